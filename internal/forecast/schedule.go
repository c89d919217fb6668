package forecast

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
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
func samples(pods []*corev1.Pod) []*corev1.Pod { return sortedValues(lo.KeyBy(pods, constraintsKey)) }

// poolsFor returns the dynamic pools that might launch a node for one of the pods, in Karpenter's order.
func (s *simulation) poolsFor(ctx context.Context, pods []*corev1.Pod) []*pool {
	pods = samples(pods)
	pools := predicates.Filter(sortedValues(s.pools), func(p *pool) bool {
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
	for _, p := range predicates.Filter(sortedValues(s.pools), func(p *pool) bool { return !p.isStatic() }) {
		everyPool, typesByPool[p.Name] = append(everyPool, p.NodePool), nil
	}
	nodes := s.worthTrying(valid)
	var pools []*karpv1.NodePool
	for _, p := range s.poolsFor(ctx, valid) {
		pools, typesByPool[p.Name] = append(pools, s.limitedTo(p, nodes)), p.distinctTypes()
	}
	topology, err := provisioning.NewTopology(ctx, s.client(), s.cluster, s.domainSamples(valid), everyPool, typesByPool, valid, opts...)
	if err != nil {
		return provisioning.Results{}, err
	}
	daemons := lo.Map(s.daemons, func(daemon *corev1.Pod, _ int) *corev1.Pod { return daemon.DeepCopy() })
	results, err := provisioning.NewScheduler(ctx, s.client(), pools, s.cluster, nodes, topology, typesByPool, daemons, noEvents{}, s.clock, volumeNeeds, nil, opts...).
		Solve(ctx, valid)
	return results.TruncateInstanceTypes(ctx, provisioning.MaxInstanceTypes), err
}

// worthTrying returns copies of the nodes that accept one of the pods and have room for the smallest, sorted by name.
// The scheduler would try each of the others for every pod.
func (s *simulation) worthTrying(pods []*corev1.Pod) state.StateNodes {
	var tests []func(*corev1.Node) bool
	for _, pod := range samples(pods) {
		tests = append(tests, accepts(pod))
	}
	least := size{math.MaxInt64, math.MaxInt64}
	for _, pod := range pods {
		least = size{min(least[0], s.sizeOf(pod)[0]), min(least[1], s.sizeOf(pod)[1])}
	}
	var nodes state.StateNodes
	for n := range s.cluster.Nodes() {
		p := s.present[n.Name()]
		if (s.only == "" || p.group == s.only) && slices.ContainsFunc(tests, func(test func(*corev1.Node) bool) bool { return test(n.Node) }) && least.fits(amounts(p.free())) {
			nodes = append(nodes, n.DeepCopy())
		}
	}
	slices.SortFunc(nodes, func(a, b *state.StateNode) int { return strings.Compare(a.Name(), b.Name()) })
	return nodes
}

// domainSamples returns one of each set of nodes that only their hostnames tell apart. A topology reads nodes only to learn
// its domains, which it does again for every constraint, and it needs no list of the hostnames.
func (s *simulation) domainSamples(pods []*corev1.Pod) state.StateNodes {
	byHostname := slices.ContainsFunc(samples(pods), func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(alternatives(pod), func(r scheduling.Requirements) bool { return r.Has(corev1.LabelHostname) })
	})
	var nodes state.StateNodes
	seen := sets.New[string]()
	for n := range s.cluster.Nodes() {
		if likeness := s.present[n.Name()].likeness; byHostname || !seen.Has(likeness) {
			nodes, seen = append(nodes, n), seen.Insert(likeness)
		}
	}
	return nodes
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

// provision launches what Karpenter would for one batch of pods, and puts them where it would have them.
func (s *simulation) provision(ctx context.Context, pods []*corev1.Pod) (launched bool, err error) {
	results, err := s.solve(ctx, pods)
	if err != nil {
		return false, err
	}
	// The results hold copies, with the preferences that had to go taken out.
	originals := lo.KeyBy(pods, (*corev1.Pod).GetUID)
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
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		for _, pod := range targets[name] {
			if err := s.bind(ctx, originals[pod.UID], name); err != nil {
				return false, err
			}
		}
	}
	return len(results.NewNodeClaims) > 0, nil
}

// maxBatch is how many pods the scheduler is given at once. It tries a pod on every NodeClaim of its batch,
// at many times the cost of trying it on a node, so that its time grows with the square of a batch.
const maxBatch = 500

// pack places the pods as Karpenter would. A limit is charged for the largest type that a claim could become,
// so that like the controller it takes rounds to use one up.
func (s *simulation) pack(ctx context.Context, pods []*corev1.Pod) error {
	pods = s.largestFirst(pods)
	// A pod that finds no node costs the most. So of many pods, those alike to one that found none wait until it has.
	refused, many := sets.New[string](), len(pods) > maxBatch
	if many {
		trial, err := s.solve(ctx, s.thinned(pods, func(string) bool { return true }))
		if err != nil {
			return err
		}
		for pod := range trial.PodErrors {
			refused.Insert(s.likenessOf(pod))
		}
	}
	for again := true; again && len(pods) > 0; pods = s.unplaced(pods) {
		again = false
		offered := s.thinned(pods, refused.Has)
		for batch := range slices.Chunk(offered, maxBatch) {
			launched, err := s.provision(ctx, batch)
			if err != nil {
				return err
			}
			again = again || launched
		}
		if many {
			before := refused
			refused = sets.New[string]()
			for _, pod := range s.unplaced(offered) {
				refused.Insert(s.likenessOf(pod))
			}
			// A later batch may also have made a place for a pod that waits for others.
			again = again || !refused.IsSuperset(before) || len(offered) > maxBatch && len(s.unplaced(offered)) < len(offered)
		}
	}
	return nil
}

// thinned keeps only the first of the pods that are alike, where thin accepts their likeness.
func (s *simulation) thinned(pods []*corev1.Pod, thin func(likeness string) bool) []*corev1.Pod {
	seen := sets.New[string]()
	return predicates.Filter(pods, func(pod *corev1.Pod) bool {
		likeness := s.likenessOf(pod)
		defer seen.Insert(likeness)
		return !seen.Has(likeness) || !thin(likeness)
	})
}

func (m *model) largestFirst(pods []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int { return cmp.Or(m.sizeOf(b).compare(m.sizeOf(a)), byName(a, b)) })
}

// settle places the pods as Karpenter would, and returns those that are left.
func (s *simulation) settle(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	if err := s.pack(ctx, pods); err != nil {
		return nil, err
	}
	// kube-scheduler still places a pod that Karpenter refuses, or keeps for a zone in which none of its nodes could be.
	return s.spread(ctx, s.unplaced(pods))
}
