package forecast

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/lists"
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
	pools := lists.Filter(sortedValues(s.pools), func(p *pool) bool {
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
	for _, p := range lists.Filter(sortedValues(s.pools), func(p *pool) bool { return !p.isStatic() }) {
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
	return lists.Filter(nodes, func(n *state.StateNode) bool {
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
