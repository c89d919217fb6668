package forecast

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// launch is how a node that a simulation made up comes about.
type launch struct {
	// cause is the group whose change launches it. It is empty for a node that is launched anyway.
	cause string
	// zone is empty if the cloud chooses among several.
	zone string
	// least and most bound its price. They are 0 if that is not known.
	least, most float64
	// guessed holds, for each label that the node may turn out not to have, the reason.
	guessed map[string]string
	// leastAllocatable is what it has for certain.
	leastAllocatable corev1.ResourceList
}

// start adds a made-up node. The search for a node begins there, as it is the emptiest.
func (s *simulation) start(n *node) *placement {
	p := s.add(s.named(n))
	s.launched, s.next = append(s.launched, p), len(s.present)-1
	return p
}

// named gives a made-up node a name that sorts last, so that Karpenter's scheduler fills the running nodes first, as it does before one has joined.
func (m *model) named(n *node) *node {
	n.Name = fmt.Sprintf("~new-%06d", m.nodeIDs)
	n.Labels[corev1.LabelHostname] = n.Name
	return m.enrol(n)
}

// choice is one thing that the cloud might launch.
type choice struct {
	*instanceType
	offering *cloudprovider.Offering
}

// choices returns what the cloud might launch for a claim, the cheapest first. It takes spot where it can, and then
// any type. Otherwise it takes the cheapest type, in any zone.
func (m *model) choices(types []*instanceType, claim scheduling.Requirements) []choice {
	prices := map[*instanceType]float64{}
	for _, t := range types {
		prices[t] = cheapestPrice(t, claim)
	}
	types = slices.SortedFunc(slices.Values(types), func(a, b *instanceType) int {
		return cmp.Or(cmp.Compare(prices[a], prices[b]), strings.Compare(a.Name, b.Name))
	})
	var all []choice
	for _, t := range m.driver.LaunchChoices(types, claim) {
		for _, offering := range t.Offerings.Compatible(claim) {
			all = append(all, choice{t, offering})
		}
	}
	slices.SortStableFunc(all, func(a, b choice) int { return cmp.Compare(a.offering.Price, b.offering.Price) })
	if spot := predicates.Filter(all, func(c choice) bool { return c.offering.CapacityType() == karpv1.CapacityTypeSpot }); len(spot) > 0 {
		return spot
	}
	return predicates.Filter(all, func(c choice) bool { return c.Name == all[0].Name })
}

// labelsOf returns the labels that a node gets from its claim, its type and its offering.
func (m *model) labelsOf(c choice, claim scheduling.Requirements) map[string]string {
	all := scheduling.NewRequirements(slices.Concat(claim.Values(), c.Requirements.Values(), c.offering.Requirements.Values())...)
	labels := map[string]string{}
	for key, requirement := range all {
		if requirement.Operator() == corev1.NodeSelectorOpIn {
			labels[key] = slices.Min(requirement.Values())
		}
	}
	m.aliasZone(labels)
	for deprecated, key := range karpv1.NormalizedLabels {
		if value, has := labels[key]; has {
			labels[deprecated] = value
		}
	}
	return labels
}

// chosen returns, of the choices that cost the least, one in the zone given if there is any.
func chosen(choices []choice, zone string) choice {
	return choices[max(0, slices.IndexFunc(choices, func(c choice) bool { return c.Name == choices[0].Name && c.offering.Zone() == zone }))]
}

// nodeFor makes up a node of a pool, which is like the running nodes of its group and type.
func (m *model) nodeFor(p *pool, choices []choice, claim scheduling.Requirements, zone string) *node {
	chosen := chosen(choices, zone)
	l := &launch{zone: chosen.offering.Zone(), guessed: map[string]string{}, leastAllocatable: chosen.Allocatable()}
	for i, c := range choices {
		price, known := m.price(c.Name, c.offering.CapacityType(), c.offering.Zone())
		if i == 0 || known && l.least > 0 {
			l.least, l.most = min(cmp.Or(l.least, price), price), max(l.most, price)
		}
		if c.offering.Zone() != chosen.offering.Zone() {
			l.zone = ""
		}
	}
	n := &node{group: p.group, launch: l, Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: m.labelsOf(chosen, claim)},
		Spec:       corev1.NodeSpec{Taints: p.Spec.Template.Spec.Taints},
		Status:     corev1.NodeStatus{Capacity: chosen.Capacity, Allocatable: chosen.Allocatable()},
	}}
	if typical := m.typicalNode(p.group, chosen.Name); typical != nil {
		n.inherit(typical, typical.isLaunchedWith)
	}
	return n
}

// nodeForClaim makes up the node that a dynamic pool launches, and blames the group that most of its pods come from.
func (s *simulation) nodeForClaim(claim *provisioning.NodeClaim, pods []*podInfo) *node {
	p := s.pools[claim.NodePoolName]
	// A preference may have narrowed the claim to some of the types that are otherwise alike.
	types := lo.FlatMap(claim.InstanceTypeOptions, func(leader *instanceType, _ int) []*instanceType {
		return predicates.Filter(p.alike[leader], func(t *instanceType) bool { return t.Requirements.Intersects(claim.Requirements) == nil })
	})
	counts, cause, zone := map[string]int{}, "", ""
	for _, pod := range pods {
		if from := s.origin[pod]; from != nil {
			if counts[from.group]++; counts[from.group] > counts[cause] {
				cause, zone = from.group, from.Labels[corev1.LabelTopologyZone]
			}
		}
	}
	n := s.nodeFor(p, s.choices(types, claim.Requirements), claim.Requirements, zone)
	n.launch.cause = cause
	return n
}

// staticNode makes up a node of a static pool, which Karpenter launches with no regard to pods. It is nil if none can be.
// old is a node that it replaces, if there is one.
func (s *simulation) staticNode(ctx context.Context, p *pool, old *node) *node {
	if len(s.resolve(ctx, p).types) == 0 || !s.canLaunch(p) {
		return nil
	}
	choices := shared(s.staticChoices, p, func() []choice { return s.choices(p.types, p.requirements) })
	zone := s.zoneFor(p, choices, old)
	return shared(s.prototypes, prototypeID{pool: p, zone: zone}, func() *node {
		n := s.nodeFor(p, choices, p.requirements, zone)
		own := s.labelsOf(chosen(choices, zone), p.requirements)
		for _, c := range choices {
			labels := s.labelsOf(c, p.requirements)
			for key, value := range own {
				if labels[key] == value {
					continue
				}
				n.launch.guessed[key] = fmt.Sprintf("the pod depends on the label %s, and the cloud chooses the instance type of %s's new nodes", key, p.group)
				if c.Name == choices[0].Name {
					n.launch.guessed[key] = fmt.Sprintf(`the pod depends on zones, and the cloud chooses those of %s's new nodes. The setting "spread: zones" fixes them`, p.group)
				}
			}
			n.launch.leastAllocatable = resources.MinResources(n.launch.leastAllocatable, c.Allocatable())
		}
		return n
	}).successorOf(old)
}

// prototypeID names a node that is made up once, and then copied.
type prototypeID struct {
	pool                             *pool
	zone, instanceType, capacityType string
}

// successorOf returns a copy of a made-up node that is like the old one, which may be nil, in what is added to a node once it has joined.
func (n *node) successorOf(old *node) *node {
	if n == nil {
		return nil
	}
	next := &node{Node: n.DeepCopy(), group: n.group, launch: new(*n.launch)}
	if next.launch.guessed = maps.Clone(n.launch.guessed); old != nil && old.claim != nil {
		next.inherit(old, old.isLaunchedWith)
	}
	return next
}

// twinNode makes up a node of a dynamic pool with the type, zone and capacity type of an old one. It is nil if the pool no longer has such a node, or one as large.
func (s *simulation) twinNode(ctx context.Context, old *node) *node {
	p := s.pools[old.poolName()]
	if p == nil || p.isStatic() || !s.canLaunch(p) || !s.withinLimits(p, old.counted()) || !slices.ContainsFunc(old.pods, comesBack) {
		return nil
	}
	id := prototypeID{p, old.Labels[corev1.LabelTopologyZone], old.Labels[corev1.LabelInstanceTypeStable], old.capacityType()}
	twin := shared(s.prototypes, id, func() *node {
		claim := scheduling.NewLabelRequirements(map[string]string{corev1.LabelTopologyZone: id.zone, corev1.LabelInstanceTypeStable: id.instanceType, karpv1.CapacityTypeLabelKey: id.capacityType})
		claim.Add(p.requirements.Values()...)
		return s.cheapest(ctx, p, claim, nil, id.zone)
	})
	if twin == nil || !lo.EveryBy(predicates.Filter(old.pods, comesBack), func(pod *podInfo) bool { return s.admits(p, pod) }) {
		return nil
	}
	return twin.successorOf(old)
}

// surgeNode makes up the cheapest node that meets a Replacement. It is nil if there is none, or no pod needs it.
func (s *simulation) surgeNode(ctx context.Context, old *node) *node {
	p := s.pools[old.poolName()]
	if p == nil || p.isStatic() || !s.canLaunch(p) {
		return nil
	}
	claim, requests := Replacement(p.requirements, old.Labels, objectsOf(old.pods), karpv1.WellKnownLabels.Has)
	if claim == nil {
		return nil
	}
	return s.cheapest(ctx, p, claim, requests, old.Labels[corev1.LabelTopologyZone]).successorOf(old)
}

// cheapest makes up the node that a pool launches for a claim, or nil.
func (s *simulation) cheapest(ctx context.Context, p *pool, claim scheduling.Requirements, requests corev1.ResourceList, zone string) *node {
	s.work += solveWork
	types := predicates.Filter(s.resolve(ctx, p).types, func(t *instanceType) bool {
		return resources.Fits(requests, t.Allocatable()) && s.withinLimits(p, t.Capacity) && t.Requirements.Intersects(claim) == nil && t.Offerings.HasCompatible(claim)
	})
	if len(types) == 0 {
		return nil
	}
	return s.nodeFor(p, s.choices(types, claim), claim, zone)
}

// isLaunchedWith reports whether a label is one that a Karpenter node has from the start.
func (n *node) isLaunchedWith(key string) bool {
	return lo.HasKey(n.claim.Labels, key) || isKubernetesLabel(key)
}

// zoneFor hopes for the best: the zone of the node that is replaced, or else the one where the pool has the fewest.
func (s *simulation) zoneFor(p *pool, choices []choice, old *node) string {
	if old != nil && p.requirements.Get(corev1.LabelTopologyZone).Has(old.Labels[corev1.LabelTopologyZone]) {
		return old.Labels[corev1.LabelTopologyZone]
	}
	counts := map[string]int{}
	for _, n := range s.present {
		if n.poolName() == p.Name {
			counts[n.Labels[corev1.LabelTopologyZone]]++
		}
	}
	return slices.MinFunc(choices, func(a, b choice) int { return cmp.Compare(counts[a.offering.Zone()], counts[b.offering.Zone()]) }).offering.Zone()
}

// isKubernetesLabel reports whether a label is one of those that the kubelet, the cloud, kOps or Karpenter put on a node.
func isKubernetesLabel(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.ContainsFunc([]string{"kubernetes.io", "beta.kubernetes.io", "failure-domain.beta.kubernetes.io", "topology.kubernetes.io",
		"node.kubernetes.io", "kops.k8s.io", "karpenter.sh"}, func(known string) bool { return domain == known })
}

// inherit guesses that a new node gets the labels and resources that something else, such as a DaemonSet, gave the old one.
func (n *node) inherit(old *node, accountedFor func(key string) bool) {
	for key, value := range old.Labels {
		if _, has := n.Labels[key]; !has && !accountedFor(key) {
			n.Labels[key] = value
			n.launch.guessed[key] = fmt.Sprintf("the pod depends on the label %s, which a running node has but the group's spec does not give a new one", key)
		}
	}
	sameType := old.Labels[corev1.LabelInstanceTypeStable] == n.Labels[corev1.LabelInstanceTypeStable]
	n.Status.Allocatable = lo.Assign(n.Status.Allocatable, lo.PickBy(old.Status.Allocatable, func(name corev1.ResourceName, _ resource.Quantity) bool {
		// A device plugin may also offer a device in slices.
		return !lo.HasKey(n.Status.Capacity, name) || sameType && strings.Contains(string(name), "/")
	}))
}

// typicalNode returns a running node of a group, of that type if there is one, with only the labels on which all such nodes agree. It is nil if the group has none.
func (m *model) typicalNode(group, instanceType string) *node {
	return shared(m.typical, [2]string{group, instanceType}, func() *node {
		nodes := predicates.Filter(m.groups[group], func(n *node) bool { return n.claim != nil && !n.joining })
		if same := predicates.Filter(nodes, func(n *node) bool { return n.Labels[corev1.LabelInstanceTypeStable] == instanceType }); len(same) > 0 {
			nodes = same
		}
		if len(nodes) == 0 {
			return nil
		}
		typical := &node{Node: nodes[0].DeepCopy(), claim: nodes[0].claim}
		maps.DeleteFunc(typical.Labels, func(key, value string) bool {
			return slices.ContainsFunc(nodes, func(n *node) bool { return n.Labels[key] != value })
		})
		return typical
	})
}
