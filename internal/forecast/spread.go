package forecast

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// room is a node while pods are spread.
type room struct {
	*provisioning.ExistingNode
	free, whole size
}

func (r *room) emptiness() float64 {
	return float64(r.free[0])/float64(max(r.whole[0], 1)) + float64(r.free[1])/float64(max(r.whole[1], 1))
}

// spread offers each pod in turn to the emptiest nodes first, as kube-scheduler does, and returns those that none takes.
// Karpenter's checks decide whether a node does. Its own order packs tighter than pods ever land.
func (s *simulation) spread(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	return s.spreadFrom(ctx, pods, nil)
}

// spreadFrom is spread, but first puts each pod that it can on the successor of its node.
func (s *simulation) spreadFrom(ctx context.Context, pods []*corev1.Pod, successors map[*node]*node) ([]*corev1.Pod, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	nodes := s.worthTrying(pods)
	if len(nodes) == 0 {
		return s.unplaced(pods), nil
	}
	topology, err := s.topologyOfNodes(ctx, s.domainSamples(pods), pods)
	if err != nil {
		return nil, err
	}
	var rooms []*room
	for _, n := range nodes {
		existing := provisioning.NewExistingNode(n, topology, n.Taints(), corev1.ResourceList{}, nil, false)
		rooms = append(rooms, &room{existing, amounts(s.present[n.Name()].free()), amounts(n.Allocatable())})
	}
	named := lo.KeyBy(rooms, (*room).Name)
	// A pod that a spread constraint holds back may follow once others are placed.
	for before := 0; len(successors) > 0 && before != len(pods); pods = s.unplaced(pods) {
		before = len(pods)
		for _, pod := range pods {
			if next := successors[s.origin[pod.UID]]; next != nil && named[next.Name] != nil && accepts(pod)(named[next.Name].Node) {
				if err := s.offer(ctx, pod, []*room{named[next.Name]}); err != nil {
					return nil, err
				}
			}
		}
	}
	// refused holds the likenesses of the pods that have found no node since the last one did.
	accepting, refused := map[string][]*room{}, sets.New[string]()
	for _, pod := range pods {
		if refused.Has(s.likenessOf(pod)) {
			continue
		}
		key := constraintsKey(pod)
		if _, known := accepting[key]; !known {
			test := accepts(pod)
			accepting[key] = predicates.Filter(rooms, func(r *room) bool { return test(r.Node) })
		}
		if err := cmp.Or(ctx.Err(), s.offer(ctx, pod, accepting[key])); err != nil {
			return nil, err
		}
		if refused.Insert(s.likenessOf(pod)); s.nodeOf(pod) != nil {
			clear(refused)
		}
	}
	return s.unplaced(pods), nil
}

func (s *simulation) offer(ctx context.Context, pod *corev1.Pod, rooms []*room) error {
	needs, unusable := s.volumeNeeds(ctx, pod)
	if unusable != nil {
		return nil
	}
	volumes, err := scheduling.GetVolumes(ctx, s.client(), pod)
	if err != nil {
		return err
	}
	data := &provisioning.PodData{Requests: resources.RequestsForPods(pod), VolumeRequirements: needs}
	wanted := amounts(data.Requests)
	rooms = predicates.Filter(rooms, func(r *room) bool { return wanted.fits(r.free) })
	for _, constraint := range requiredSpread(pod) {
		// Karpenter refuses a node without the label too, but is slow about it, as it looks for a misspelling.
		rooms = predicates.Filter(rooms, func(r *room) bool { _, has := r.Node.Labels[constraint.TopologyKey]; return has })
	}
	emptier := func(a, b *room) int { return cmp.Compare(b.emptiness(), a.emptiness()) }
	for i := range rooms {
		// The emptiest nearly always takes it, which saves sorting the rest.
		switch i {
		case 0:
			best := slices.Index(rooms, slices.MinFunc(rooms, emptier))
			rooms[0], rooms[best] = rooms[best], rooms[0]
		case 1:
			slices.SortStableFunc(rooms[1:], emptier)
		}
		r := rooms[i]
		if requirements, _, refusal := r.CanAdd(ctx, pod, data, volumes, nil); refusal == nil {
			r.Add(ctx, pod, data, requirements, volumes, nil)
			r.free[0], r.free[1] = r.free[0]-wanted[0], r.free[1]-wanted[1]
			return s.bind(ctx, pod, r.Name())
		}
	}
	return nil
}

// topologyOfNodes is the topology that kube-scheduler sees: its domains are those of the nodes, and not of the pools.
func (s *simulation) topologyOfNodes(ctx context.Context, nodes state.StateNodes, pods []*corev1.Pod) (*provisioning.Topology, error) {
	keys := sets.New[string]()
	note := func(pod *corev1.Pod, _ *corev1.Node) bool {
		_, terms := requiredTerms(pod)
		for _, term := range terms {
			keys.Insert(term.TopologyKey)
		}
		return true
	}
	s.cluster.ForPodsWithAntiAffinity(note)
	var unspread, spread []*corev1.Pod
	for _, pod := range pods {
		note(pod, nil)
		if len(pod.Spec.TopologySpreadConstraints) > 0 {
			// The scheduler edits a constraint's selector.
			spread, pod = append(spread, pod.DeepCopy()), pod.DeepCopy()
			pod.Spec.TopologySpreadConstraints = nil
		}
		unspread = append(unspread, pod)
	}
	topology, err := provisioning.NewTopology(ctx, s.client(), s.cluster, nodes, nil, nil, unspread, provisioning.IgnorePreferences)
	if err != nil {
		return nil, err
	}
	// An anti-affinity learns its domains from pools alone. A spread must not get these, as it counts only the nodes that the pod selects.
	for key := range keys.Delete(corev1.LabelHostname) {
		for _, n := range nodes {
			if domain, has := n.Labels()[key]; has {
				topology.Register(key, domain)
			}
		}
	}
	for _, pod := range spread {
		if err := topology.Update(ctx, pod); err != nil {
			return nil, err
		}
	}
	return topology, nil
}

// land places pods as a drain does: Karpenter launches for them, kube-scheduler spreads them, and Karpenter sees to the rest.
// They come in the order that is hardest on those for which nothing more can be launched: last, and the smallest first.
func (s *simulation) land(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	if err := s.launchAhead(ctx, pods); err != nil {
		return nil, err
	}
	pools, growing, ranks := s.poolsFor(ctx, pods), map[string]bool{}, map[types.UID]size{}
	for _, pod := range samples(pods) {
		growing[constraintsKey(pod)] = slices.ContainsFunc(pools, func(p *pool) bool { return p.admits(pod) })
	}
	for _, pod := range pods {
		rank := s.sizeOf(pod)
		if growing[constraintsKey(pod)] {
			rank = size{-1 - rank[0], -rank[1]}
		}
		ranks[pod.UID] = rank
	}
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(ranks[a.UID].compare(ranks[b.UID]), byName(a, b))
	})
	return s.spreadAndLaunch(ctx, pods, nil)
}

// launchAhead launches what Karpenter does while the pods still run on a node that waits for its replacement. It takes their
// preferences for rules, so it launches nodes that kube-scheduler would do without. It does so for a static pool's pods too,
// in any dynamic pool that takes them.
func (s *simulation) launchAhead(ctx context.Context, pods []*corev1.Pod) error {
	pods = predicates.Filter(pods, func(pod *corev1.Pod) bool {
		from := s.origin[pod.UID]
		if from == nil || s.rolled.Has(from) || s.pools[from.poolName()] == nil {
			return false
		}
		return !s.pools[from.poolName()].isStatic() || s.successors[from] != nil
	})
	if len(s.poolsFor(ctx, pods)) == 0 {
		return nil
	}
	err := s.pack(ctx, pods)
	for _, pod := range pods {
		s.unbind(pod)
	}
	return err
}

// keepTogether leaves a node's pods together on its successor, so that a change that keeps the nodes as they are leaves no pod without a node.
// It spreads the rest, the largest first.
func (s *simulation) keepTogether(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	return s.spreadAndLaunch(ctx, s.largestFirst(pods), s.successors)
}

func (s *simulation) spreadAndLaunch(ctx context.Context, pods []*corev1.Pod, successors map[*node]*node) ([]*corev1.Pod, error) {
	left, err := s.spreadFrom(ctx, pods, successors)
	switch {
	case err != nil || len(left) == 0:
		return nil, err
	case len(s.poolsFor(ctx, left)) > 0:
		return s.settle(ctx, left)
	case slices.ContainsFunc(left, waitsForOthers):
		return s.spread(ctx, left)
	}
	return left, nil
}
