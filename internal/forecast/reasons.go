package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// This file puts into words what keeps a pod off a group's nodes. It never decides whether a pod fits.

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

// whyNot returns the reason of the node or pool of a group that comes nearest to taking the pod.
func (s *simulation) whyNot(ctx context.Context, pod *podInfo, g *groupView) refusal {
	a := s.attempt(pod)
	if r, known := g.worded[a.rules.nodeRules]; known {
		return r
	}
	running, launched := a.nearestOf(g.nodes), refusal{}
	for _, p := range g.pools {
		launched = nearer(launched, a.poolRefusal(ctx, p))
	}
	r := nearer(running, launched)
	switch pinned := running.hurdle >= tooSmall && lo.CountBy(g.nodes, a.rules.selects.passes) == 1 && launched.hurdle <= wrongLabels && pinsNode(pod.Pod); {
	case pinned:
		r.field = ""
	case launched.hurdle != noNodes && (launched.hurdle >= full || running.hurdle >= full):
		// What the group launches says more than what it runs: more nodes help only if a new one would do.
		r = launched
	case r.hurdle == noNodes:
		r = refusal{reason: "the group has no nodes", field: "spec.minSize"}
	}
	if max(running.hurdle, launched.hurdle) <= tainted {
		g.worded[a.rules.nodeRules] = r
	}
	return r
}

// pinsNode reports whether a pod asks for nodes by name.
func pinsNode(pod *corev1.Pod) bool {
	return slices.Contains(append(lo.Keys(pod.Spec.NodeSelector), keysOf(requiredNodeTerms(pod))...), corev1.LabelHostname) ||
		slices.ContainsFunc(requiredNodeTerms(pod), func(t corev1.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 })
}

// poolRefusal is empty if a new node would do but none is launched for such a pod, as in a static pool.
func (a *attempt) poolRefusal(ctx context.Context, p *pool) refusal {
	examples := a.examplesOf(ctx, p, a.pod)
	switch r := a.nearestOf(examples); {
	case r.hurdle <= tainted:
		return r
	case p.hibernation() != nil:
		return refusal{hurdle: full, reason: "the group was " + p.hibernation().String()}
	case p.class == nil:
		return refusal{hurdle: tooSmall, reason: "the NodeClass " + p.Spec.Template.Spec.NodeClassRef.Name + " of NodePool " + p.Name + " does not exist"}
	case len(p.types) == 0:
		return refusal{hurdle: tooSmall, reason: "no instance type that the group allows is on sale in its zones", field: "spec.machineType"}
	case r.hurdle < inDoubt:
		return lo.Ternary(p.isStatic() && r.hurdle >= full, refusal{}, r)
	case p.isStatic() || a.pod.perNode:
		return refusal{}
	case !a.canLaunch(p):
		return refusal{hurdle: full, reason: "NodePool " + p.Name + ` is not Ready, and "validate cluster" says why`}
	case !a.looksAt(ctx, a.pod):
		return refusal{hurdle: full, reason: "Karpenter launches no node for a pod that selects by matchFields, or by a label that it restricts, such as " + corev1.LabelHostname}
	case !slices.ContainsFunc(examples, func(n *placement) bool { return a.check(n) >= inDoubt && a.withinLimits(p, n.Status.Capacity) }):
		return refusal{hurdle: full, reason: "the group is at its limit of " + describeLimits(p.Spec.Limits), field: "spec.maxSize"}
	}
	return refusal{hurdle: full, reason: "a new node would do, but Karpenter launches none that does, as it reads the pod's needs differently from kube-scheduler"}
}

// nearestOf words the hurdle of the nodes that come nearest.
func (a *attempt) nearestOf(nodes []*placement) (best refusal) {
	var nearest []*placement
	for _, n := range nodes {
		if h := a.hurdleAt(n); h > best.hurdle {
			best.hurdle, nearest = h, append(nearest[:0], n)
		} else if h == best.hurdle {
			nearest = append(nearest, n)
		}
	}
	switch best.hurdle {
	case noNodes, inDoubt, cleared:
		return best
	case wrongLabels:
		return lo.MaxBy(lo.Map(lo.UniqBy(nearest, func(n *placement) string { return n.likeness }), func(n *placement, _ int) refusal { return a.wrongLabel(n) }),
			func(r, other refusal) bool { return r.rank > other.rank })
	case tooSmall:
		return a.tooLargeFor(lo.MaxBy(nearest, func(n, other *placement) bool { return a.share(n) > a.share(other) }))
	}
	n := nearest[0]
	a.check(n)
	best.reason, best.field = a.word(best.hurdle, n, len(nearest) == 1 && (a.pod.perNode || pinsNode(a.pod.Pod)))
	return best
}

// word describes the hurdle that check has just found.
func (a *attempt) word(h hurdle, n *placement, onlyNode bool) (reason, field string) {
	switch h {
	case tainted:
		switch taint := untolerated(a.pod.Pod, n.taints); taint.Key {
		case corev1.TaintNodeUnschedulable:
			return "the group's nodes are cordoned", ""
		case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
			return "the group's nodes are not ready", ""
		default:
			return "the pod does not tolerate the taint " + taint.ToString(), "spec.taints"
		}
	case awayFromVolume:
		return a.wrongVolume(n)
	case full:
		wanted := a.describe(a.pod.requests, a.pod.requests.lacking(n.free))
		if onlyNode {
			return fmt.Sprintf("node %s does not have %s left for the pod", n.Name, wanted), ""
		}
		return fmt.Sprintf("the group's nodes are full, and none has %s left for the pod", wanted), "spec.minSize"
	case portTaken:
		return fmt.Sprintf("another pod has the host port %d on each node with room", a.port), "spec.minSize"
	case attachLimit:
		return fmt.Sprintf("each node with room has as many volumes of %s as it can attach", a.volume.driver), "spec.minSize"
	case claimInUse:
		return "another pod uses the claim " + a.volume.name + ", which is ReadWriteOncePod", ""
	}
	field = lo.Ternary(a.term.key == corev1.LabelHostname, "spec.minSize", fieldOfLabel(a.term.key))
	switch {
	case h == repelled:
		other, _ := lo.Find(a.term.repelledBy, func(other *podInfo) bool {
			return slices.ContainsFunc(a.nodesOf(other), func(host *placement) bool { return host.Labels[a.term.key] == n.Labels[a.term.key] })
		})
		return fmt.Sprintf("the anti-affinity of %s keeps the pod off, by %s", other.workload, a.term.key), field
	case h == skewed && len(a.pod.Spec.TopologySpreadConstraints) == 0:
		return "no node of the group satisfies kube-scheduler's default topology spread by " + a.term.key, field
	}
	return "no node of the group satisfies the pod's " + map[hurdle]string{skewed: "topology spread", noCompanion: "affinity", antiAffinity: "anti-affinity"}[h] + " by " + a.term.key, field
}

// unmet returns the requirements that a node's labels do not meet, by key.
func unmet(wanted scheduling.Requirements, n *placement) []*scheduling.Requirement {
	return predicates.Filter(sortedValues(wanted), func(r *scheduling.Requirement) bool {
		if value, has := n.Labels[r.Key]; has {
			return !r.Has(value)
		}
		return r.Operator() != corev1.NodeSelectorOpNotIn && r.Operator() != corev1.NodeSelectorOpDoesNotExist
	})
}

func (a *attempt) wrongLabel(n *placement) refusal {
	amiss := unmet(alternatives(a.pod.Pod)[0], n)
	if len(amiss) == 0 {
		return refusal{hurdle: wrongLabels, reason: "the pod's node affinity names another node"}
	}
	r := refusal{hurdle: wrongLabels, rank: -float64(len(amiss)), reason: "the pod is tied to a node by " + describeRequirement(amiss[0])}
	if !a.rules.tolerates.passes(n) {
		r.rank--
	}
	if amiss[0].Key != corev1.LabelHostname {
		r.field, r.reason = fieldOfLabel(a.normalized(amiss[0].Key)), "the pod selects "+describeRequirement(amiss[0])+", which the group's nodes do not match"
	}
	return r
}

func (a *attempt) wrongVolume(n *placement) (reason, field string) {
	var amiss []*scheduling.Requirement
	if need, found := lo.Find(a.volume.needs, func(need volumeNeed) bool { return !need.passes(n) }); found {
		amiss = unmet(scheduling.NewNodeSelectorRequirements(need.terms[0].MatchExpressions...), n)
	}
	if len(amiss) == 0 {
		return "the pod's claim " + a.volume.name + " can get no volume on the group's nodes", ""
	}
	switch where := strings.Join(slices.Sorted(slices.Values(amiss[0].Values())), " or "); a.normalized(amiss[0].Key) {
	case corev1.LabelHostname:
		return "the pod's volume is local to node " + where, ""
	case corev1.LabelTopologyZone:
		return "the pod's volume " + lo.Ternary(a.volume.unbound, "must be", "is") + " in zone " + where + ", and the group's nodes are not", fieldOfLabel(corev1.LabelTopologyZone)
	}
	return "the pod's volume needs a node with " + describeRequirement(amiss[0]), fieldOfLabel(amiss[0].Key)
}

// share is how much of the pod fits on a node that is too small for it.
func (a *attempt) share(n *placement) float64 {
	i := a.pod.requests.lacking(n.room)
	return float64(max(n.room[i], 0)) / float64(a.pod.requests[i])
}

func (a *attempt) tooLargeFor(n *placement) refusal {
	i := a.pod.requests.lacking(n.room)
	r := refusal{hurdle: tooSmall, rank: a.share(n), field: "spec.machineType", reason: "the pod requests " + a.describe(a.pod.requests, i) + ", and the group's nodes have none to give"}
	if r.rank > 0 {
		r.reason = fmt.Sprintf("the pod requests %s, and the group's largest node (%s) has %s for pods", a.describe(a.pod.requests, i), n.Labels[corev1.LabelInstanceTypeStable], a.describe(n.room, i))
	}
	switch a.resources[i] {
	case corev1.ResourcePods:
		r.reason, r.field = "DaemonSets and static pods alone fill the group's nodes", "spec.kubelet.maxPods"
	case corev1.ResourceEphemeralStorage:
		r.field = "spec.rootVolumeSize"
	}
	return r
}

func (m *model) describe(all amounts, i int) string {
	return describeAmount(m.resources[i], *resource.NewScaledQuantity(all[i], lo.Ternary(i == cpu, resource.Milli, 0)))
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
func (s *simulation) whyNowhere(ctx context.Context, pod *podInfo, own string, groups []*groupView) string {
	refusals := lo.SliceToMap(groups, func(g *groupView) (string, refusal) { return g.name, s.whyNot(ctx, pod, g) })
	text, nearestGroup := "", ""
	nearest, remains := refusals[own]
	if remains {
		text = "in " + own + ", " + nearest.String() + "; "
	} else if nearest.hurdle = -1; own != "" {
		text = own + " is gone; "
	}
	for _, g := range groups {
		r := refusals[g.name]
		if remains && r.hurdle > nearest.hurdle && (r.hurdle > tainted || nearest.hurdle < wrongLabels) || !remains && nearer(nearest, r) != nearest {
			nearest, nearestGroup = r, g.name
		}
	}
	switch {
	case nearestGroup == "":
		return text + "no other group can take it"
	case nearest.hurdle == noNodes:
		return text + "no other group has a node"
	case lo.EveryBy(lo.Values(refusals), func(r refusal) bool { return r.reason == nearest.reason }):
		return text + lo.Ternary(own == "", "in every group, ", "in every other group, ") + nearest.String()
	}
	return text + "the nearest is " + nearestGroup + ", where " + nearest.String()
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
