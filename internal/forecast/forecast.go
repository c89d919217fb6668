// Package forecast says where pods would run once nodes are taken away, and what that would cost. Karpenter's own scheduler
// decides, over a snapshot, so nothing here does I/O.
//
// A change is first played cautiously. That run drains the nodes in turn, lets the pods land as kube-scheduler spreads them, and
// counts on nothing that is in doubt. If it places a group's pods, they fit. If not, hopeful runs drain all the nodes at once
// and pack the pods well. What even they leave over is unschedulable, and what only the cautious run does is unknown.
package forecast

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Change is what is about to happen to a cluster's groups.
type Change struct {
	Cluster *kops.Cluster
	// Groups need not name a group that stays as it runs.
	Groups []GroupChange
}

// GroupChange is what is about to happen to one group.
type GroupChange struct {
	Name string
	// Objects are the NodeClass and the NodePools that it will have. If nil, the live ones stay.
	// The nodes of a pool that is no longer there go, as do those above a static pool's replicas.
	Objects []*unstructured.Unstructured
	// Ordinary is the spec of a group whose nodes the cloud replaces, and not Karpenter.
	Ordinary *kops.InstanceGroup
	// Nodes go, and are named as Nodes, NodeClaims or instances. With AllNodes, every one does.
	Nodes    []string
	AllNodes bool
	// Deleted says that the group's nodes and pools all go.
	Deleted bool
	// AwaitsRollingUpdate says that the nodes stay until a rolling update, so that only then can pods be left without a node.
	AwaitsRollingUpdate bool
	// Rolled says that a command replaces the nodes, and not Karpenter's drift. AwaitsRollingUpdate implies it.
	Rolled bool
	// Drifts says that Karpenter alone drains the nodes, which starts no pod before its predecessor has gone.
	Drifts bool
}

// step is a node that goes, a node that comes, or both.
type step struct {
	group *GroupChange
	old   *node
	// pool is the static pool that launches a node, and like the node after which an ordinary group does.
	pool *pool
	like *node
}

// maxWaves is how many turns the cautious run takes. A group of up to that many nodes is drained node by node.
const maxWaves = 5

// solveTimeout bounds a forecast, less the taking of its snapshot.
const solveTimeout = 2 * time.Minute

// Try is Run within a time limit. If it fails, the groups that are named are unknown.
func Try(ctx context.Context, s *Snapshot, driver cloud.Forecasts, change Change, groups ...string) ops.Forecasts {
	ctx, cancel := context.WithTimeout(ctx, solveTimeout)
	defer cancel()
	result, err := Run(ctx, s, driver, change)
	if err != nil {
		return ops.UnknownForecasts(fmt.Errorf("the scheduler did not finish: %w", err), groups...)
	}
	return result
}

// Run forecasts a change. The result has the groups that lose nodes.
func Run(ctx context.Context, s *Snapshot, driver cloud.Forecasts, change Change) (ops.Forecasts, error) {
	ctx = karpenterContext(ctx, s)
	m, err := newModel(s, driver, change)
	if err != nil {
		return nil, err
	}
	var steps [][]step
	for i := range change.Groups {
		steps = append(steps, m.stepsOf(ctx, &change.Groups[i]))
	}
	if !slices.ContainsFunc(slices.Concat(steps...), func(st step) bool { return st.old != nil }) {
		return ops.Forecasts{}, nil
	}
	// Each turn costs in proportion to the cluster, and the more nodes go in one, the less their order matters.
	worst, err := m.play(ctx, change.Cluster, steps, cautious, min(max(1000/len(m.nodes), 1), maxWaves), (*simulation).land)
	if err != nil {
		return nil, err
	}
	// best holds, for each group whose pods do not all find a node, the run that places the most. Neither way of placing them always wins.
	best := map[string]*outcome{}
	open := slices.Collect(maps.Keys(worst.withoutNode))
	for _, place := range []placer{(*simulation).keepTogether, (*simulation).settle} {
		if len(open) == 0 {
			break
		}
		run, err := m.play(ctx, change.Cluster, steps, hopeful, 1, place)
		if err != nil {
			return nil, err
		}
		for _, group := range open {
			if best[group] == nil || len(run.withoutNode[group]) < len(best[group].withoutNode[group]) {
				best[group] = run
			}
		}
		open = predicates.Filter(open, func(group string) bool { return run.mightPack(ctx, run.withoutNode[group]) })
	}
	result := ops.Forecasts{}
	for i, g := range change.Groups {
		if old := oldNodes(steps[i]); len(old) > 0 {
			result[g.Name] = judge(ctx, &change.Groups[i], old, worst, cmp.Or(best[g.Name], worst))
		}
	}
	return result, ctx.Err()
}

// mightPack reports whether a tighter packing could help some of the pods, which it cannot if no node would have them empty.
func (s *simulation) mightPack(ctx context.Context, pods []*corev1.Pod) bool {
	tried, groups := sets.New[workload](), s.groups()
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		if len(pod.Spec.Volumes) == 0 && tried.Has(workloadOf(pod)) {
			return false
		}
		tried.Insert(workloadOf(pod))
		return slices.ContainsFunc(groups, func(group string) bool { return s.accepts(pod, group) && s.whyNot(ctx, pod, group).hurdle >= full })
	})
}

func oldNodes(steps []step) []*node {
	return lo.FilterMap(steps, func(st step, _ int) (*node, bool) { return st.old, st.old != nil })
}

// stepsOf works out which of a group's nodes go, and which come whatever the pods need. Those that only come are first.
func (m *model) stepsOf(ctx context.Context, g *GroupChange) []step {
	named := sets.New(g.Nodes...)
	var going []*node
	staying := map[string][]*node{}
	for _, n := range m.nodes {
		switch poolGone := n.poolName() != "" && m.pools[n.poolName()] == nil && g.Objects != nil; {
		case n.leaving || !n.isWorker():
		case n.isNamed(named):
			// A group's spec may give its nodes the label of another.
			n.group, going = g.Name, append(going, n)
		case n.group == g.Name && (g.AllNodes || poolGone || g.Deleted && (n.claim != nil || g.Nodes == nil)):
			going = append(going, n)
		default:
			staying[n.poolName()] = append(staying[n.poolName()], n)
		}
	}

	var coming []step
	for _, p := range sortedValues(m.pools) {
		// The objects may be those of another group, which takes over.
		own := p.group == g.Name || slices.ContainsFunc(g.Objects, func(o *unstructured.Unstructured) bool { return o.GetName() == p.Name })
		if !own || !p.isStatic() || !m.resizes(p) && len(going) == 0 {
			continue
		}
		nodes, wanted := staying[p.Name], int(*p.Spec.Replicas)
		slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(m.worth(ctx, a), m.worth(ctx, b)) })
		if m.resizes(p) {
			going = append(going, nodes[:max(0, len(nodes)-wanted)]...)
		}
		coming = append(coming, slices.Repeat([]step{{group: g, pool: p}}, max(0, wanted-len(nodes)))...)
	}
	if ig := g.Ordinary; ig != nil && len(going) > 0 {
		wanted := len(going)
		if going[0].claim != nil && ig.Spec.MinSize != nil {
			// A group that takes over from Karpenter starts at its minimum.
			wanted = int(*ig.Spec.MinSize)
		}
		for i := range wanted {
			coming = append(coming, step{group: g, like: going[i%len(going)]})
		}
	}

	var steps []step
	for _, old := range going {
		st := step{group: g}
		if i := slices.IndexFunc(coming, func(c step) bool { return c.like == old || c.pool != nil && c.pool.Name == old.poolName() }); i >= 0 {
			st = coming[i]
			coming = slices.Delete(coming, i, i+1)
		}
		st.old = old
		steps = append(steps, st)
	}
	return append(coming, steps...)
}

// resizes reports whether a change gives a static pool another size than the live one has.
func (m *model) resizes(p *pool) bool {
	return !slices.ContainsFunc(m.NodePools, func(running *karpv1.NodePool) bool {
		return running.Name == p.Name && running.Spec.Replicas != nil && *running.Spec.Replicas == *p.Spec.Replicas
	})
}

// worth orders the nodes of a static pool that shrinks, as Karpenter does: the one with the least to disrupt goes first.
func (m *model) worth(ctx context.Context, n *node) float64 {
	worth := disruption.ReschedulingCost(ctx, n.pods)
	if slices.ContainsFunc(n.pods, func(pod *corev1.Pod) bool { return podutils.IsDoNotDisruptActive(pod, m.clock, nil) }) {
		worth += 1e6
	}
	return worth
}

// outcome is a change that has been played.
type outcome struct {
	*simulation
	// withoutNode holds the pods that the change leaves without a node, by the group that they ran in.
	withoutNode map[string][]*corev1.Pod
	// unreplaced holds the ordinary groups whose new nodes could not be made up.
	unreplaced sets.Set[string]
}

// placer places pods, and returns those that are left.
type placer func(*simulation, context.Context, []*corev1.Pod) ([]*corev1.Pod, error)

func (m *model) play(ctx context.Context, cluster *kops.Cluster, steps [][]step, stance stance, waves int, place placer) (*outcome, error) {
	s, waiting, err := m.simulate(ctx, stance)
	if err != nil {
		return nil, err
	}
	o := &outcome{simulation: s, withoutNode: map[string][]*corev1.Pod{}, unreplaced: sets.New[string]()}
	var left []*corev1.Pod
	if stance == cautious {
		// Pods that wait already get what they can first. The rest take any room that the change makes.
		if waiting, err = s.settle(ctx, waiting); err != nil {
			return nil, err
		}
		left = slices.Clone(waiting)
	}
	for wave := range waves {
		before := len(left)
		for _, group := range steps {
			for _, st := range inWave(group, wave, waves) {
				if st.old != nil {
					left = append(left, s.drain(st.old)...)
				}
				if err := o.replace(ctx, cluster, st); err != nil {
					return nil, err
				}
			}
		}
		if len(left) > before || wave == waves-1 {
			if left, err = place(s, ctx, left); err != nil {
				return nil, err
			}
		}
	}

	// A workload is no worse off if one of its pods took the place of another.
	gained := map[workload]int{}
	for _, pod := range waiting {
		if s.nodeOf(pod) != nil {
			gained[workloadOf(pod)]++
		}
	}
	slices.SortFunc(left, byName)
	for _, pod := range left {
		if from := s.origin[pod.UID]; from != nil {
			if gained[workloadOf(pod)]--; gained[workloadOf(pod)] < 0 {
				o.withoutNode[from.group] = append(o.withoutNode[from.group], pod)
			}
		}
	}
	return o, nil
}

// inWave returns the steps of a group that one turn takes. Each pool has a disruption budget of its own, so a group's pools
// are drained side by side. Nodes that only come are in the first turn.
func inWave(steps []step, wave, waves int) []step {
	going, gone := map[string]int{}, map[string]int{}
	for _, n := range oldNodes(steps) {
		going[n.poolName()]++
	}
	return predicates.Filter(steps, func(st step) bool {
		if st.old == nil {
			return wave == 0
		}
		pool := st.old.poolName()
		gone[pool]++
		return (gone[pool]-1)*min(waves, going[pool])/going[pool] == wave
	})
}

// replace launches the node that a step brings, if it brings one.
func (o *outcome) replace(ctx context.Context, cluster *kops.Cluster, st step) error {
	var n *node
	if st.pool != nil {
		n = o.staticNode(ctx, st.pool, st.old)
	} else if st.like != nil {
		if n = o.ordinaryNode(ctx, cluster, st.group.Ordinary, st.like); n == nil {
			o.unreplaced.Insert(st.group.Name)
		}
	}
	if st.old != nil && (st.group.Rolled || st.group.AwaitsRollingUpdate) {
		// The hopeful runs do without a dynamic pool's surge, as a rolling update does at the pool's limit.
		if o.rolled.Insert(st.old); n == nil && o.stance == cautious {
			n = o.surgeNode(ctx, st.old)
		}
	}
	if n == nil {
		return nil
	}
	n.launch.cause = st.group.Name
	o.successors[st.old] = n
	return o.start(ctx, n)
}
