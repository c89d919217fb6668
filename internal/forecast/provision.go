package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioner "sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// This file asks Karpenter's scheduler which nodes it would launch.

type instanceType = cloudprovider.InstanceType

const (
	// maxBatch is how many pods the scheduler is given at once. Its time grows with the square of that.
	maxBatch = 120
	// maxShown is how many of the nodes it is shown as places for them.
	maxShown = 40
	// solveWork is about how many attempts to place a pod cost as much as starting the scheduler.
	solveWork = 300
)

// Admits reports whether a pool's taints and labels allow the pod, whatever its size.
func Admits(object *karpv1.NodePool, pod *corev1.Pod) bool {
	return newPool(object, nil, false).admits(pod)
}

func (p *pool) admits(pod *corev1.Pod) bool {
	return untolerated(pod, p.Spec.Template.Spec.Taints) == nil && slices.ContainsFunc(alternatives(pod), func(wanted scheduling.Requirements) bool {
		return p.requirements.IsCompatible(wanted, scheduling.AllowUndefinedWellKnownLabels)
	})
}

// admits asks the pool once for all pods with the same rules.
func (m *model) admits(p *pool, pod *podInfo) bool {
	return shared(p.admitted, m.rulesOf(pod).nodeRules, func() bool { return p.admits(m.forKarpenter(pod)) })
}

// looksAt is false for a pod that Karpenter refuses to launch anything for.
func (m *model) looksAt(ctx context.Context, pod *podInfo) bool {
	return !pod.perNode && pod.volumeProblem() == nil && shared(m.validated, m.rulesOf(pod).selects, func() bool {
		return provisioner.NewProvisioner(nil, noEvents{}, nil, nil, m.clock, nil, nil).Validate(ctx, m.forKarpenter(pod)) == nil
	})
}

// mayLaunch reports whether a dynamic pool admits a pod, and has a type within its limits that is large enough.
func (s *simulation) mayLaunch(ctx context.Context, p *pool, pod *podInfo) bool {
	return !p.isStatic() && s.canLaunch(p) && (s.only == "" || s.only == p.group) && s.admits(p, pod) && s.looksAt(ctx, pod) &&
		slices.ContainsFunc(s.resolve(ctx, p).distinct, func(t *instanceType) bool { return pod.requests.fits(p.sizes[t]) && s.withinLimits(p, t.Capacity) })
}

// canGrow reports whether any pool may launch a node for the pod.
func (s *simulation) canGrow(ctx context.Context, pod *podInfo) bool {
	return !s.unlaunchable.Has(s.rulesOf(pod)) && slices.ContainsFunc(s.poolsByWeight, func(p *pool) bool { return s.mayLaunch(ctx, p, pod) })
}

// launchFor launches what Karpenter would for pods that no node takes, and returns those that are left.
func (s *simulation) launchFor(ctx context.Context, pods []*podInfo) ([]*podInfo, error) {
	var batch []*podInfo
	// Many pods go in batches, each of which first fills what the last has left. Karpenter need not look at the nodes for those.
	many := len(pods) > maxBatch
	for i, pod := range largestFirst(pods) {
		if s.canGrow(ctx, pod) && (!many || len(s.place([]*podInfo{pod})) > 0) {
			batch = append(batch, pod)
		}
		if len(batch) == maxBatch || len(batch) > 0 && i == len(pods)-1 {
			if _, err := s.provision(ctx, batch, !many); err != nil {
				return nil, err
			}
			batch = nil
		}
	}
	return s.unplaced(pods), nil
}

// provision launches what Karpenter would for one batch of pods, and puts them where it would have them if kube-scheduler agrees.
// With showNodes, Karpenter may count on the nodes that are there, by its own rules. It returns the claims of the nodes that got a pod.
func (s *simulation) provision(ctx context.Context, pods []*podInfo, showNodes bool) ([]*provisioning.NodeClaim, error) {
	var shown []*placement
	if showNodes {
		shown = s.worthShowing(pods)
	}
	results, err := s.solve(ctx, pods, shown)
	if err != nil {
		return nil, err
	}
	byUID, targets := lo.KeyBy(pods, (*podInfo).GetUID), map[types.UID]*placement{}
	assign := func(n *placement, pods []*corev1.Pod) {
		for _, pod := range pods {
			targets[pod.UID] = n
		}
	}
	for _, n := range results.ExistingNodes {
		assign(shown[slices.IndexFunc(shown, func(p *placement) bool { return p.Name == n.Name() })], n.Pods)
	}
	slices.SortFunc(results.NewNodeClaims, func(a, b *provisioning.NodeClaim) int { return byName(byUID[a.Pods[0].UID], byUID[b.Pods[0].UID]) })
	for _, claim := range results.NewNodeClaims {
		assign(s.start(s.nodeForClaim(claim, lo.Map(claim.Pods, func(pod *corev1.Pod, _ int) *podInfo { return byUID[pod.UID] }))), claim.Pods)
	}
	left := s.placeOn(largestFirst(pods), func(pod *podInfo) *placement { return targets[pod.UID] })

	// A limit is charged for the largest type that a claim could become, so a pod may get its node in a later round.
	if len(left) == len(pods) {
		for _, pod := range predicates.Filter(left, func(pod *podInfo) bool { return targets[pod.UID] == nil && !pod.rules.waitsForOthers() && s.only == "" }) {
			s.unlaunchable.Insert(pod.rules)
		}
	}
	return predicates.Filter(results.NewNodeClaims, func(claim *provisioning.NodeClaim) bool {
		n := targets[claim.Pods[0].UID]
		used := slices.ContainsFunc(n.bound, func(pod *podInfo) bool { return !pod.template })
		if !used {
			s.drain(n)
		}
		return used
	}), nil
}

// worthShowing returns the emptiest of the nodes that accept one of the pods and have room for it.
// Karpenter is not told of volumes, so a node that cannot attach those of a pod is left out.
func (s *simulation) worthShowing(pods []*podInfo) []*placement {
	mounting := lo.Map(predicates.Filter(pods, func(pod *podInfo) bool { return len(pod.volumes) > 0 }), func(pod *podInfo, _ int) *attempt { return s.attempt(pod) })
	pods = lo.UniqBy(pods, s.rulesOf)
	nodes := predicates.Filter(s.present, func(n *placement) bool {
		return (s.only == "" || n.group == s.only) && slices.ContainsFunc(pods, func(pod *podInfo) bool { return pod.requests.fits(n.free) && pod.rules.accept(n) }) &&
			!slices.ContainsFunc(mounting, func(a *attempt) bool { return a.check(n) == attachLimit })
	})
	slices.SortStableFunc(nodes, func(a, b *placement) int { return cmp.Compare(b.free[cpu], a.free[cpu]) })
	return nodes[:min(len(nodes), maxShown)]
}

// solve runs Karpenter's scheduler once, and changes nothing.
func (s *simulation) solve(ctx context.Context, pods []*podInfo, shown []*placement) (provisioning.Results, error) {
	s.work += solveWork
	settings := options.FromContext(ctx)
	opts := []provisioning.Options{provisioning.MinValuesPolicy(settings.MinValuesPolicy)}
	if settings.PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, provisioning.IgnorePreferences)
	}
	// Every dynamic pool adds its zones to the topology, whether or not it can take these pods.
	var everyPool, pools []*karpv1.NodePool
	typesByPool := map[string][]*instanceType{}
	for _, p := range predicates.Filter(s.poolsByWeight, func(p *pool) bool { return !p.isStatic() }) {
		everyPool, typesByPool[p.Name] = append(everyPool, p.NodePool), nil
		if slices.ContainsFunc(pods, func(pod *podInfo) bool { return s.mayLaunch(ctx, p, pod) }) {
			pools, typesByPool[p.Name] = append(pools, s.limitedTo(p, shown)), p.distinct
		}
	}
	api := s.reader(shown...)
	cluster, err := s.stateFor(ctx, api, pods)
	if err != nil {
		return provisioning.Results{}, err
	}
	nodes := slices.SortedFunc(cluster.Nodes(), func(a, b *state.StateNode) int { return strings.Compare(a.Name(), b.Name()) })
	asking := lo.Map(pods, func(pod *podInfo, _ int) *corev1.Pod { return s.forKarpenter(pod) })
	topology, err := provisioning.NewTopology(ctx, api, cluster, nodes, everyPool, typesByPool, asking, opts...)
	if err != nil {
		return provisioning.Results{}, err
	}
	volumes := lo.SliceToMap(pods, func(pod *podInfo) (types.UID, []scheduling.Requirements) { return pod.UID, s.volumeRequirements(pod) })
	// Karpenter knows only of DaemonSets.
	daemons := lo.FilterMap(s.daemons, func(daemon *podInfo, _ int) (*corev1.Pod, bool) {
		return s.forKarpenter(daemon), podutils.IsOwnedByDaemonSet(daemon.Pod)
	})
	nodes = predicates.Filter(nodes, func(n *state.StateNode) bool { return api.shown[n.Name()] != nil })
	results, err := provisioning.NewScheduler(ctx, api, pools, cluster, nodes, topology, typesByPool, daemons, noEvents{}, s.clock, volumes, nil, opts...).Solve(ctx, asking)
	return results.TruncateInstanceTypes(ctx, provisioning.MaxInstanceTypes), err
}

// stateFor returns as much of Karpenter's state as bears on the pods: the nodes that it is shown, one node of each topology domain, and the pods that repel these.
func (s *simulation) stateFor(ctx context.Context, api reader, pods []*podInfo) (*state.Cluster, error) {
	nodes := sets.New(lo.Values(api.shown)...)
	if slices.ContainsFunc(pods, func(pod *podInfo) bool { return pod.Spec.Affinity != nil || len(s.spreadOf(pod.Pod)) > 0 }) {
		nodes.Insert(lo.UniqBy(s.present, func(n *placement) string { return n.likeness })...)
	}
	var repellers []corev1.Pod
	for _, t := range lo.Uniq(lo.FlatMap(pods, func(pod *podInfo, _ int) []*term { return s.index.termsMatching(pod) })) {
		domains := sets.New[string]()
		for _, pod := range t.repelledBy {
			for _, n := range s.nodesOf(pod) {
				if domain := n.Labels[t.key]; !domains.Has(domain) && (t.key != corev1.LabelHostname || api.shown[n.Name] != nil) {
					domains, nodes, repellers = domains.Insert(domain), nodes.Insert(n), append(repellers, boundTo(pod, n))
				}
			}
		}
	}
	cluster := state.NewCluster(s.clock, api, nil)
	for n := range nodes {
		if err := cluster.UpdateNode(ctx, s.asKarpenterSees(n)); err != nil {
			return nil, fmt.Errorf("reading node %s: %w", n.Name, err)
		}
	}
	for i, pod := range repellers {
		// Only UpdatePod records a pod's anti-affinity.
		if err := cluster.UpdatePod(ctx, &repellers[i]); err != nil {
			return nil, fmt.Errorf("reading pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	return cluster, nil
}

// limitedTo lowers a pool's limits by the nodes that the scheduler is not shown, since it counts only the others.
func (s *simulation) limitedTo(p *pool, shown []*placement) *karpv1.NodePool {
	hidden := s.usage[p.Name]
	for _, n := range predicates.Filter(shown, func(n *placement) bool { return n.poolName() == p.Name }) {
		hidden = resources.Subtract(hidden, n.counted())
	}
	limited := *p.NodePool
	limited.Spec.Limits = karpv1.Limits(resources.Subtract(corev1.ResourceList(p.Spec.Limits), hidden))
	return &limited
}
