package forecast

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// step is a node that goes, a node that comes, or both.
type step struct {
	group *GroupChange
	old   *node
	// pool is the static pool that launches a node, and like the node after which an ordinary group does.
	pool *pool
	like *node
}

func oldNodes(steps []step) []*node {
	return lo.FilterMap(steps, func(st step, _ int) (*node, bool) { return st.old, st.old != nil })
}

// assignNodes gives each group the nodes that its change names, since a group's spec may give its nodes the label of another.
func (m *model) assignNodes(groups []GroupChange) {
	for _, g := range groups {
		named := sets.New(g.Nodes...)
		for _, n := range m.nodes {
			if n.isWorker() && n.isNamed(named) {
				n.group = g.Name
			}
		}
	}
}

// stepsOf works out which of a group's nodes go, and which come whatever the pods need. Those that only come are first.
func (m *model) stepsOf(ctx context.Context, g *GroupChange) []step {
	named := sets.New(g.Nodes...)
	var going []*node
	staying := map[string][]*node{}
	for _, n := range m.nodes {
		switch poolGone := n.poolName() != "" && m.pools[n.poolName()] == nil && g.Objects != nil; {
		case n.leaving || !n.isWorker():
		case n.group == g.Name && (n.isNamed(named) || g.AllNodes || poolGone || g.Deleted && (n.claim != nil || g.Nodes == nil)):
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
		if m.resizes(p) {
			worth := lo.SliceToMap(nodes, func(n *node) (*node, float64) { return n, m.worth(ctx, n) })
			slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(worth[a], worth[b]) })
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
		st, poolName := step{group: g}, old.poolName()
		if i := slices.IndexFunc(coming, func(c step) bool { return c.like == old || c.pool != nil && c.pool.Name == poolName }); i >= 0 {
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
	worth := disruption.ReschedulingCost(ctx, objectsOf(n.pods))
	if slices.ContainsFunc(n.pods, func(pod *podInfo) bool { return podutils.IsDoNotDisruptActive(pod.Pod, m.clock, nil) }) {
		worth += 1e6
	}
	return worth
}

// inTurns divides steps into at most that many turns, or with 0 into as many as it takes to drain node by node.
// Each pool has a disruption budget of its own, so pools are drained side by side. Nodes that only come are in the first turn.
func inTurns(steps []step, most int) [][]step {
	going, gone := lo.CountValuesBy(oldNodes(steps), (*node).poolName), map[string]int{}
	turns := make([][]step, cmp.Or(most, lo.Max(lo.Values(going))))
	for _, st := range steps {
		turn := 0
		if st.old != nil {
			pool := st.old.poolName()
			turn = gone[pool] * min(len(turns), going[pool]) / going[pool]
			gone[pool]++
		}
		turns[turn] = append(turns[turn], st)
	}
	return turns
}
