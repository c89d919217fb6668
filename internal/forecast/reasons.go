package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// This file puts the scheduler's verdict into words. It never decides whether a pod fits.

// hurdle is how near a group comes to taking a pod.
type hurdle int

const (
	noNodes hurdle = iota
	wrongLabels
	tainted
	awayFromVolume
	tooSmall
	full
	otherPods
)

// refusal is why one group does not take a pod, with the group's field that decides it.
type refusal struct {
	hurdle        hurdle
	reason, field string
	// rank is higher for the nearer of two refusals at one hurdle: the larger node, or the one with fewer labels and taints amiss.
	rank float64
}

func (r refusal) String() string {
	if r.field == "" {
		return r.reason
	}
	return r.reason + " (" + r.field + ")"
}

func nearer(a, b refusal) refusal {
	if cmp.Or(cmp.Compare(b.hurdle, a.hurdle), cmp.Compare(b.rank, a.rank)) > 0 {
		return b
	}
	return a
}

// needs is what a pod asks of a node.
type needs struct {
	pod             *corev1.Pod
	labels, volumes []scheduling.Requirements
	requests        corev1.ResourceList
}

// whyNot returns the reason of the node or pool of a group that comes nearest to taking the pod.
func (s *simulation) whyNot(ctx context.Context, pod *corev1.Pod, group string) refusal {
	wants := needs{pod: pod, labels: alternatives(pod), requests: resources.RequestsForPods(pod)}
	wants.volumes, _ = s.volumeNeeds(ctx, pod) // obstacle reports a volume that cannot be used.
	best := refusal{reason: "the group has no nodes", field: "spec.minSize"}
	grows := false
	for _, p := range sortedValues(s.pools) {
		if p.group == group && (!p.isStatic() || len(s.resolve(ctx, p).types) == 0) {
			best, grows = nearer(best, s.poolRefusal(ctx, wants, p)), grows || !p.isStatic()
		}
	}
	// What a group that grows can launch says more than what it runs.
	if grows && best.hurdle >= full {
		return best
	}
	type class struct {
		likeness  string
		accepting bool
	}
	test, wanted, seen := accepts(pod), amounts(wants.requests), map[class]hurdle{}
	local := slices.ContainsFunc(wants.volumes, func(r scheduling.Requirements) bool { return r.Has(corev1.LabelHostname) })
	for _, n := range s.nodesByGroup()[group] {
		key := class{n.likeness, test(n.seen)}
		// Of nodes that are alike, only one with room can come nearer than the first.
		if first, known := seen[key]; known && !local && (first < tooSmall || !wanted.fits(amounts(n.free()))) || grows && !key.accepting {
			continue
		}
		r := s.nodeRefusal(wants, n)
		if r.hurdle == otherPods {
			return r
		}
		if seen[key] = r.hurdle; !grows {
			best = nearer(best, r)
		}
	}
	return best
}

func (s *simulation) nodeRefusal(wants needs, n *placement) refusal {
	labels := scheduling.NewLabelRequirements(n.seen.Labels)
	if r, refused := wants.refusedBy(func(r scheduling.Requirements) bool { return labels.IsCompatible(r) }, n.seen.Spec.Taints); refused {
		return r
	}
	if !accepts(wants.pod)(n.seen) {
		return refusal{hurdle: wrongLabels, reason: "the pod's node affinity names another node"}
	}
	fixed := predicates.Filter(n.bound, func(pod *corev1.Pod) bool { return podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) })
	if r, refused := wants.exceeds(n.Labels[corev1.LabelInstanceTypeStable], n.Status.Allocatable, fixed); refused {
		return r
	}
	if name := lacking(wants.requests, n.free()); name != "" {
		return refusal{hurdle: full, field: "spec.minSize", reason: fmt.Sprintf("the group's nodes are full, and none has %s left for the pod", describeAmount(name, wants.requests[name]))}
	}
	return wants.otherPods("spec.minSize")
}

func (s *simulation) poolRefusal(ctx context.Context, wants needs, p *pool) refusal {
	allows := func(r scheduling.Requirements) bool {
		return p.requirements.IsCompatible(r, scheduling.AllowUndefinedWellKnownLabels)
	}
	if r, refused := wants.refusedBy(allows, p.Spec.Template.Spec.Taints); refused {
		return r
	}
	switch s.resolve(ctx, p); {
	case !p.isStatic() && s.provisioner.Validate(ctx, wants.pod) != nil:
		return refusal{hurdle: wrongLabels, reason: "Karpenter launches no node for a pod that selects by matchFields, or by a label that it restricts, such as " + corev1.LabelHostname}
	case p.class == nil:
		return refusal{hurdle: tooSmall, reason: "the NodeClass " + p.Spec.Template.Spec.NodeClassRef.Name + " of NodePool " + p.Name + " does not exist"}
	case !s.canLaunch(p):
		return refusal{hurdle: full, reason: "NodePool " + p.Name + ` is not Ready, and "validate cluster" says why`}
	case len(p.types) == 0:
		return refusal{hurdle: tooSmall, reason: "no instance type that the group allows is on sale in its zones", field: "spec.machineType"}
	}
	offers := func(t *instanceType, r scheduling.Requirements) bool {
		return allows(r) && t.Requirements.Intersects(r) == nil && t.Offerings.HasCompatible(r)
	}
	if r, refused := wants.refusedBy(func(r scheduling.Requirements) bool {
		return slices.ContainsFunc(p.types, func(t *instanceType) bool { return offers(t, r) })
	}, nil); refused {
		return r
	}
	best := refusal{hurdle: wrongLabels, reason: "no instance type of the group has all the labels that the pod needs", field: "spec.machineType"}
	usage := s.usage(p)
	for _, t := range p.distinctTypes() {
		if !slices.ContainsFunc(wants.labels, func(r scheduling.Requirements) bool { return offers(t, r) }) {
			continue
		}
		example := &corev1.Node{Spec: corev1.NodeSpec{Taints: p.Spec.Template.Spec.Taints}}
		example.Labels = s.labelsOf(choice{t, t.Offerings[0]}, p.requirements)
		r, refused := wants.exceeds(t.Name, t.Allocatable(), s.daemonsOn(example))
		if !refused {
			r = refusal{hurdle: full, reason: "the group is at its limit of " + describeLimits(p.Spec.Limits), field: "spec.maxSize"}
			if p.Spec.Limits.ExceededBy(resources.Merge(usage, t.Capacity)) == nil {
				return wants.otherPods("")
			}
		}
		best = nearer(best, r)
	}
	return best
}

// refusedBy tries the pod's labels, then the taints, then the volumes.
func (n needs) refusedBy(allows func(scheduling.Requirements) bool, taints []corev1.Taint) (refusal, bool) {
	unmet := func(alternatives []scheduling.Requirements) *scheduling.Requirement {
		if len(alternatives) == 0 || slices.ContainsFunc(alternatives, allows) {
			return nil
		}
		for _, key := range sets.List(alternatives[0].Keys()) {
			if one := alternatives[0][key]; !allows(scheduling.NewRequirements(one)) {
				return one
			}
		}
		return nil
	}
	if label := unmet(n.labels); label != nil {
		amiss := len(predicates.Filter(n.labels[0].Values(), func(one *scheduling.Requirement) bool { return !allows(scheduling.NewRequirements(one)) }))
		if untolerated(n.pod, taints) != nil {
			amiss++
		}
		r := refusal{hurdle: wrongLabels, rank: -float64(amiss), reason: "the pod is tied to a node by " + describeRequirement(label)}
		if label.Key != corev1.LabelHostname {
			r.field, r.reason = fieldOfLabel(label.Key), "the pod selects "+describeRequirement(label)+", which the group's nodes do not match"
		}
		return r, true
	}
	if taint := untolerated(n.pod, taints); taint != nil {
		switch taint.Key {
		case corev1.TaintNodeUnschedulable:
			return refusal{hurdle: tainted, reason: "the group's nodes are cordoned"}, true
		case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
			return refusal{hurdle: tainted, reason: "the group's nodes are not ready"}, true
		}
		return refusal{hurdle: tainted, field: "spec.taints", reason: "the pod does not tolerate the taint " + taint.ToString()}, true
	}
	if label := unmet(n.volumes); label != nil {
		where := strings.Join(slices.Sorted(slices.Values(label.Values())), " or ")
		switch label.Key {
		case corev1.LabelHostname:
			return refusal{hurdle: awayFromVolume, reason: "the pod's volume is local to node " + where}, true
		case corev1.LabelTopologyZone:
			return refusal{hurdle: awayFromVolume, field: fieldOfLabel(label.Key), reason: "the pod's volume is in zone " + where + ", and the group's nodes are not"}, true
		}
		return refusal{hurdle: awayFromVolume, field: fieldOfLabel(label.Key), reason: "the pod's volume needs a node with " + describeRequirement(label)}, true
	}
	return refusal{}, false
}

// exceeds reports whether the pod is too large for a node that holds only the pods that every node does.
func (n needs) exceeds(instanceType string, allocatable corev1.ResourceList, fixed []*corev1.Pod) (refusal, bool) {
	room := resources.Subtract(allocatable, resources.RequestsForPods(fixed...))
	name := lacking(n.requests, room)
	if name == "" {
		return refusal{}, false
	}
	wanted, most := n.requests[name], room[name]
	r := refusal{hurdle: tooSmall, field: "spec.machineType", reason: "the pod requests " + describeAmount(name, wanted) + ", and the group's nodes have none to give"}
	if most.Sign() > 0 {
		r.rank = most.AsApproximateFloat64() / wanted.AsApproximateFloat64()
		r.reason = fmt.Sprintf("the pod requests %s, and the group's largest node (%s) has %s for pods", describeAmount(name, wanted), instanceType, describeAmount(name, most))
	}
	switch name {
	case corev1.ResourcePods:
		r.reason, r.field = "DaemonSets and static pods alone fill the group's nodes", "spec.kubelet.maxPods"
	case corev1.ResourceEphemeralStorage:
		r.field = "spec.rootVolumeSize"
	}
	return r, true
}

func lacking(requests, room corev1.ResourceList) corev1.ResourceName {
	for _, name := range sets.List(sets.KeySet(requests)) {
		if wanted := requests[name]; wanted.Sign() > 0 && wanted.Cmp(room[name]) > 0 {
			return name
		}
	}
	return ""
}

// otherPods names the rules that are left when a node has the labels and the room.
func (n needs) otherPods(field string) refusal {
	var rules []string
	affinity, antiAffinity := requiredTerms(n.pod)
	for _, term := range antiAffinity {
		rules = append(rules, "anti-affinity by "+term.TopologyKey)
	}
	for _, term := range affinity {
		rules = append(rules, "affinity by "+term.TopologyKey)
	}
	for _, constraint := range requiredSpread(n.pod) {
		rules = append(rules, "topology spread by "+constraint.TopologyKey)
	}
	if slices.Contains(labelKeys(n.pod), corev1.LabelTopologyZone) && len(rules) > 0 {
		field = fieldOfLabel(corev1.LabelTopologyZone)
	}
	for _, port := range scheduling.GetHostPorts(n.pod) {
		rules = append(rules, fmt.Sprint("host port ", port.Port))
	}
	if len(rules) == 0 {
		return refusal{hurdle: otherPods, field: field, reason: "another pod's anti-affinity, or a limit on attached volumes, keeps the pod off"}
	}
	return refusal{hurdle: otherPods, field: field, reason: "no node of the group satisfies the pod's " + strings.Join(slices.Compact(rules), " and ")}
}

// fieldOfLabel returns the field of an InstanceGroup that decides a label of its nodes.
func fieldOfLabel(key string) string {
	switch {
	case key == corev1.LabelTopologyZone:
		return "spec.subnets or spec.zones"
	case key == corev1.LabelArchStable:
		return "spec.image"
	case key == corev1.LabelInstanceTypeStable || strings.HasPrefix(key, "karpenter.k8s."):
		return "spec.machineType"
	case key == karpv1.CapacityTypeLabelKey:
		return "spec.mixedInstancesPolicy, or requirements in the annotation " + api.NodePoolAnnotation
	case isKubernetesLabel(key):
		return ""
	}
	return "spec.nodeLabels"
}

// whyNowhere explains a pod that found no node: by the group that it comes from, and by any other that comes nearer.
func (s *simulation) whyNowhere(ctx context.Context, pod *corev1.Pod, own string) string {
	groups := s.groups()
	text, nearest, nearestGroup := "", refusal{hurdle: -1}, ""
	if slices.Contains(groups, own) {
		nearest = s.whyNot(ctx, pod, own)
		text = "in " + own + ", " + nearest.String() + "; "
	} else if own != "" {
		text = own + " has no nodes left; "
	}
	reasons := sets.New[string]()
	for _, group := range groups {
		r := s.whyNot(ctx, pod, group)
		isNearer := nearer(nearest, r) != nearest
		if slices.Contains(groups, own) {
			isNearer = r.hurdle > nearest.hurdle && (r.hurdle > tainted || nearest.hurdle < wrongLabels)
		}
		if reasons.Insert(r.reason); isNearer {
			nearest, nearestGroup = r, group
		}
	}
	switch {
	case nearestGroup == "":
		return text + "no other group can take it"
	case reasons.Len() == 1:
		return text + "in every group, " + nearest.String()
	}
	return text + "the nearest is " + nearestGroup + ", where " + nearest.String()
}

// mightGrow says why a group that has refused a pod might take it after all.
func (s *simulation) mightGrow(ctx context.Context, pod *corev1.Pod, group string) string {
	ordinary := true
	for _, p := range sortedValues(s.pools) {
		if p.group != group {
			continue
		}
		if ordinary = false; p.admits(pod) && s.resolve(ctx, p).unknown != "" {
			return "what " + group + " launches is not known, because " + p.unknown
		}
	}
	if ordinary && s.ClusterAutoscaler && s.whyNot(ctx, pod, group).hurdle >= full {
		return "the cluster autoscaler may add a node to " + group
	}
	return ""
}

// doubt says why a pod that has a place in a hopeful simulation has none in a cautious one.
func (s *simulation) doubt(ctx context.Context, pod *corev1.Pod) string {
	const order = "the pod fits only if the pods land in a good order, as there is little room to spare"
	n := s.nodeOf(pod)
	switch {
	case n == nil:
		return order
	case n.joining:
		return "the pod needs node " + n.Name + ", which has not finished joining"
	case n.launch == nil:
		return order
	case s.pools[n.poolName()] != nil && s.pools[n.poolName()].notReady:
		return "the pod needs a new node of NodePool " + n.poolName() + ", which is not Ready"
	}
	keys := labelKeys(pod)
	volumes, _ := s.volumeNeeds(ctx, pod)
	for _, requirements := range volumes {
		keys = append(keys, requirements.Keys().UnsortedList()...)
	}
	slices.Sort(keys)
	for _, key := range keys {
		if reason := n.launch.guessed[key]; reason != "" {
			return reason
		}
	}
	if name := lacking(resources.RequestsForPods(pod), n.launch.leastAllocatable); name != "" {
		return fmt.Sprintf("a new node of %s may not have the %s that the pod requests", n.group, name)
	}
	return order
}

func describeRequirement(r *scheduling.Requirement) string {
	selector := r.NodeSelectorRequirement()
	slices.Sort(selector.Values)
	switch {
	case selector.Operator == corev1.NodeSelectorOpIn && len(selector.Values) == 1:
		return r.Key + "=" + selector.Values[0]
	case len(selector.Values) == 0:
		return fmt.Sprint(r.Key, " ", selector.Operator)
	}
	return fmt.Sprintf("%s %s (%s)", r.Key, selector.Operator, strings.Join(selector.Values, ", "))
}

func describeAmount(name corev1.ResourceName, amount resource.Quantity) string {
	switch name {
	case corev1.ResourceCPU:
		return fmt.Sprintf("%g CPU", float64(amount.MilliValue())/1000)
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return fmt.Sprintf("%s of %s", resource.NewQuantity(amount.Value()>>20<<20, resource.BinarySI), name)
	case corev1.ResourcePods:
		return "a place"
	}
	return fmt.Sprint(amount.String(), " ", name)
}

func describeLimits(limits karpv1.Limits) string {
	var texts []string
	for _, name := range sets.List(sets.KeySet(limits)) {
		amount := limits[name]
		switch _, byNodes := limits[resources.Node]; {
		case name == resources.Node:
			texts = append(texts, words.Count(int(amount.Value()), "node"))
		case name == corev1.ResourcePods && byNodes:
			// This one only makes the other hold within a batch.
		case name == corev1.ResourcePods:
			texts = append(texts, words.Count(int(amount.Value()), "pod"))
		default:
			texts = append(texts, describeAmount(name, amount))
		}
	}
	return strings.Join(texts, " or ")
}
