package forecast

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

type instanceType = cloudprovider.InstanceType

// samples returns one pod for each way of selecting and tolerating nodes.
func samples(pods []*corev1.Pod) []*corev1.Pod {
	byKey := map[string]*corev1.Pod{}
	for _, pod := range pods {
		byKey[constraintsKey(pod)] = pod
	}
	return sortedValues(byKey)
}

// poolsFor returns the dynamic pools that might launch a node for one of the pods, in Karpenter's order.
func (s *simulation) poolsFor(ctx context.Context, pods []*corev1.Pod) []*pool {
	pods = samples(pods)
	pools := filter(sortedValues(s.pools), func(p *pool) bool {
		return !p.isStatic() && s.canLaunch(p) && (s.only == "" || s.only == p.group) &&
			slices.ContainsFunc(pods, p.admits) && len(s.resolve(ctx, p).types) > 0 && s.hasHeadroom(p)
	})
	slices.SortFunc(pools, byWeight)
	return pools
}

// solve runs Karpenter's scheduler once, and changes nothing. A pod that Karpenter would refuse to look at is left out.
func (s *simulation) solve(ctx context.Context, pods []*corev1.Pod) (provisioning.Results, error) {
	volumeNeeds := map[types.UID][]scheduling.Requirements{}
	var valid []*corev1.Pod
	for _, pod := range pods {
		if needs, err := s.volumeNeeds(ctx, pod); err == nil && s.provisioner.Validate(ctx, pod) == nil {
			valid, volumeNeeds[pod.UID] = append(valid, withoutResourceClaims(pod)), needs
		}
	}
	settings := options.FromContext(ctx)
	opts := []provisioning.Options{provisioning.MinValuesPolicy(settings.MinValuesPolicy)}
	if settings.PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, provisioning.IgnorePreferences)
	}

	// Every dynamic pool adds its zones to the topology, whether or not it can take these pods.
	var everyPool []*karpv1.NodePool
	typesByPool := map[string][]*instanceType{}
	for _, p := range filter(sortedValues(s.pools), func(p *pool) bool { return !p.isStatic() }) {
		everyPool, typesByPool[p.Name] = append(everyPool, p.NodePool), nil
	}
	all := s.cluster.DeepCopyNodes()
	nodes := s.worthTrying(all, valid)
	var pools []*karpv1.NodePool
	for _, p := range s.poolsFor(ctx, valid) {
		pools, typesByPool[p.Name] = append(pools, s.limitedTo(p, nodes)), p.distinctTypes()
	}
	topology, err := provisioning.NewTopology(ctx, s.client(), s.cluster, all, everyPool, typesByPool, valid, opts...)
	if err != nil {
		return provisioning.Results{}, err
	}
	daemons := make([]*corev1.Pod, len(s.daemons))
	for i, daemon := range s.daemons {
		daemons[i] = daemon.DeepCopy()
	}
	results, err := provisioning.NewScheduler(ctx, s.client(), pools, s.cluster, nodes, topology, typesByPool, daemons, noEvents{}, s.clock, volumeNeeds, nil, opts...).
		Solve(ctx, valid)
	return results.TruncateInstanceTypes(ctx, provisioning.MaxInstanceTypes), err
}

// worthTrying leaves out the nodes that accept none of the pods. The scheduler would try each of them for every pod.
func (s *simulation) worthTrying(nodes state.StateNodes, pods []*corev1.Pod) state.StateNodes {
	var tests []func(*corev1.Node) bool
	for _, pod := range samples(pods) {
		tests = append(tests, accepts(pod))
	}
	return filter(nodes, func(n *state.StateNode) bool {
		return (s.only == "" || s.present[n.Name()].group == s.only) && slices.ContainsFunc(tests, func(test func(*corev1.Node) bool) bool { return test(n.Node) })
	})
}

// limitedTo lowers a pool's limits by the nodes that the scheduler is not shown, since it counts only the others.
func (s *simulation) limitedTo(p *pool, shown state.StateNodes) *karpv1.NodePool {
	hidden := s.usage(p)
	for _, n := range shown {
		if n.Labels()[karpv1.NodePoolLabelKey] == p.Name {
			hidden = resources.Subtract(hidden, n.Capacity())
		}
	}
	limited := p.DeepCopy()
	limited.Spec.Limits = karpv1.Limits(resources.Subtract(corev1.ResourceList(p.Spec.Limits), hidden))
	return limited
}

// provision launches what Karpenter would for the pods. With bind, it also puts them where Karpenter would have them.
func (s *simulation) provision(ctx context.Context, pods []*corev1.Pod, bind bool) (launched bool, err error) {
	results, err := s.solve(ctx, pods)
	if err != nil {
		return false, err
	}
	// The results hold copies, with the preferences that had to go taken out.
	originals := map[types.UID]*corev1.Pod{}
	for _, pod := range pods {
		originals[pod.UID] = pod
	}
	targets := map[string][]*corev1.Pod{}
	for _, n := range results.ExistingNodes {
		targets[n.Name()] = n.Pods
	}
	slices.SortFunc(results.NewNodeClaims, func(a, b *provisioning.NodeClaim) int { return byName(a.Pods[0], b.Pods[0]) })
	for _, claim := range results.NewNodeClaims {
		n := s.nodeForClaim(claim)
		if err := s.start(ctx, n); err != nil {
			return false, err
		}
		targets[n.Name] = claim.Pods
	}
	if bind {
		for _, name := range slices.Sorted(maps.Keys(targets)) {
			for _, pod := range targets[name] {
				if err := s.bind(ctx, originals[pod.UID], name); err != nil {
					return false, err
				}
			}
		}
	}
	return len(results.NewNodeClaims) > 0, nil
}

// settle places the pods as Karpenter would, and returns those that are left. A limit is charged for the largest type
// that a claim could become, so that like the controller it takes rounds to use one up.
func (s *simulation) settle(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	for launched := true; launched && len(pods) > 0; pods = s.unplaced(pods) {
		var err error
		if launched, err = s.provision(ctx, pods, true); err != nil {
			return nil, err
		}
	}
	// kube-scheduler still places a pod that Karpenter refuses, or keeps for a zone in which none of its nodes could be.
	return s.spread(ctx, pods)
}

// room is a node while pods are spread.
type room struct {
	*provisioning.ExistingNode
	// free and whole hold CPU and memory.
	free, whole [2]int64
}

func amounts(list corev1.ResourceList) [2]int64 {
	return [2]int64{list.Cpu().MilliValue(), list.Memory().Value()}
}

func (r *room) emptiness() float64 {
	return float64(r.free[0])/float64(max(r.whole[0], 1)) + float64(r.free[1])/float64(max(r.whole[1], 1))
}

// spread offers each pod in turn to the emptiest nodes first, as kube-scheduler does, and returns those that none takes.
// Karpenter's checks decide whether a node does. Its own order packs tighter than pods ever land.
func (s *simulation) spread(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	if len(pods) == 0 {
		return nil, nil
	}
	all := s.cluster.DeepCopyNodes()
	slices.SortFunc(all, func(a, b *state.StateNode) int { return strings.Compare(a.Name(), b.Name()) })
	topology, err := s.topologyOfNodes(ctx, all, pods)
	if err != nil {
		return nil, err
	}
	var rooms []*room
	for _, n := range s.worthTrying(all, pods) {
		existing := provisioning.NewExistingNode(n, topology, n.Taints(), corev1.ResourceList{}, nil, false)
		rooms = append(rooms, &room{existing, amounts(n.Available()), amounts(n.Allocatable())})
	}
	accepting := map[string][]*room{}
	for _, pod := range pods {
		key := constraintsKey(pod)
		if _, known := accepting[key]; !known {
			test := accepts(pod)
			accepting[key] = filter(rooms, func(r *room) bool { return test(r.Node) })
		}
		if err := cmp.Or(ctx.Err(), s.offer(ctx, pod, accepting[key])); err != nil {
			return nil, err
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
	rooms = filter(rooms, func(r *room) bool { return r.free[0] >= wanted[0] && r.free[1] >= wanted[1] })
	emptier := func(a, b *room) int { return cmp.Compare(b.emptiness(), a.emptiness()) }
	for i := range rooms {
		// The emptiest nearly always takes it, which saves sorting the rest.
		if i == 0 {
			best := slices.Index(rooms, slices.MinFunc(rooms, emptier))
			rooms[0], rooms[best] = rooms[best], rooms[0]
		} else if i == 1 {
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
	// Only a dynamic pool's drift launches ahead, and so gets to honour the pods' preferences with more nodes.
	ahead := filter(pods, func(pod *corev1.Pod) bool {
		from := s.origin[pod.UID]
		return from != nil && s.pools[from.poolName()] != nil && !s.pools[from.poolName()].isStatic()
	})
	if len(s.poolsFor(ctx, ahead)) > 0 {
		if _, err := s.provision(ctx, ahead, false); err != nil {
			return nil, err
		}
	}
	pools, growing, ranks := s.poolsFor(ctx, pods), map[string]bool{}, map[types.UID][2]int64{}
	for _, pod := range samples(pods) {
		growing[constraintsKey(pod)] = slices.ContainsFunc(pools, func(p *pool) bool { return p.admits(pod) })
	}
	for _, pod := range pods {
		rank := amounts(resources.RequestsForPods(pod))
		if growing[constraintsKey(pod)] {
			rank = [2]int64{-1 - rank[0], -rank[1]}
		}
		ranks[pod.UID] = rank
	}
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(ranks[a.UID][0], ranks[b.UID][0]), cmp.Compare(ranks[a.UID][1], ranks[b.UID][1]), byName(a, b))
	})
	left, err := s.spread(ctx, pods)
	if err != nil || len(left) == 0 {
		return nil, err
	}
	return s.settle(ctx, left)
}
