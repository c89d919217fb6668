// Package forecast says where pods would run once nodes are taken away, and what that would cost. It works on a snapshot,
// so nothing but Gather does I/O. Pods are placed by kube-scheduler's rules, and Karpenter's own scheduler says what is launched.
//
// Where pods land depends on their order and on chance, so a change is played several times. Cautious runs drain the nodes in turn,
// and count on nothing that is in doubt. If they all place a group's pods, these fit. If not, hopeful runs pack the pods well.
// What every run leaves over is unschedulable, and what only some do is unknown.
package forecast

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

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
	// DrainsFirst says that the command launches no replacement beforehand.
	DrainsFirst bool
	// Drifts says that Karpenter alone drains the nodes, which starts no pod before its predecessor has gone.
	Drifts bool
	// NewHeadroom says that the group's headroom changes, to the PodTemplate and the CapacityBuffer in Headroom, or to none.
	NewHeadroom bool
	Headroom    []*unstructured.Unstructured
	// Widens says that a dynamic pool which consolidates may launch nodes that it could not before. These may be cheaper.
	Widens bool
}

const (
	// maxRuns and maxWork bound the runs that differ by chance. A large cluster gets none: there the pods' order matters less.
	maxRuns = 300
	maxWork = 60_000
)

// Try is Run, but if that fails, the groups that are named are unknown.
func Try(ctx context.Context, s *Snapshot, driver cloud.Forecasts, change Change, groups ...string) ops.Forecasts {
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
	m.assignNodes(change.Groups)
	p, result := &play{model: m, cluster: change.Cluster}, ops.Forecasts{}
	for i := range change.Groups {
		g := &change.Groups[i]
		steps := m.stepsOf(ctx, g)
		var f *ops.Forecast
		switch p.steps = append(p.steps, steps...); {
		case len(oldNodes(steps)) > 0:
		case g.NewHeadroom:
			if f, err = m.newHeadroom(ctx, g.Name); err != nil {
				return nil, err
			}
		case g.Widens:
			f = m.consolidation(ctx, g)
		}
		if f != nil {
			result[g.Name] = f
		}
	}
	if len(oldNodes(p.steps)) == 0 {
		return result, ctx.Err()
	}
	runs, err := p.runs(ctx)
	if err != nil {
		return nil, err
	}
	for i := range change.Groups {
		g := &change.Groups[i]
		if old := oldNodes(predicates.Filter(p.steps, func(st step) bool { return st.group == g })); len(old) > 0 {
			result[g.Name] = runs.judge(ctx, g, old)
		}
	}
	return result, ctx.Err()
}

// runs holds the outcomes that a verdict rests on.
type runs struct {
	// likely is the first cautious run, which is the one that estimates the launches.
	likely *outcome
	// worst and best hold, by group, the runs that leave the most and the fewest of its pods without a node.
	worst, best map[string]*outcome
}

func (r *runs) note(o *outcome, groups []string) {
	for _, group := range groups {
		left := len(o.withoutNode[group])
		if worst := r.worst[group]; o.stance == cautious && (worst == nil || left > len(worst.withoutNode[group])) {
			r.worst[group] = o
		}
		// Of equals, a hopeful run is the better one to give the reasons.
		if best := r.best[group]; best == nil || left < len(best.withoutNode[group]) || left == len(best.withoutNode[group]) && best.stance < o.stance {
			r.best[group] = o
		}
	}
}

// runs plays the change as often as its verdict needs.
func (p *play) runs(ctx context.Context) (*runs, error) {
	r := &runs{worst: map[string]*outcome{}, best: map[string]*outcome{}}
	groups := lo.Uniq(lo.Map(p.steps, func(st step, _ int) string { return st.group.Name }))
	run := func(how manner) error {
		o, err := p.run(ctx, how)
		if err == nil {
			r.likely = cmp.Or(r.likely, o)
			r.note(o, groups)
		}
		return err
	}
	// Another run may place more, unless no node would take the pods even if it were empty.
	mightPack := func() bool {
		return slices.ContainsFunc(groups, func(group string) bool {
			best := r.best[group]
			return len(best.withoutNode[group]) > 0 && (best.stance == cautious || best.lacksOnlyRoom(ctx, best.withoutNode[group]))
		})
	}
	if err := run(manner{stance: cautious, order: unluckily}); err != nil {
		return nil, err
	}
	for _, how := range []manner{{order: together}, {order: largest, pick: first}, {order: smallest, pick: first}} {
		if how.stance, how.turns = hopeful, 1; mightPack() {
			if err := run(how); err != nil {
				return nil, err
			}
		}
	}
	if len(r.likely.withoutNode) == 0 && r.likely.hasWayOut(ctx) {
		return r, nil
	}
	for i, start := 0, p.work; i < maxRuns && p.work-start < maxWork && start < maxWork; i++ {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		how := manner{stance: cautious, order: shuffle, random: random, pick: []pick{emptiest, emptiest, byChance}[i%3]}
		if i%2 == 1 && mightPack() {
			how.stance, how.pick = hopeful, []pick{emptiest, first, byChance}[i%3]
		}
		// Nodes that are replaced go one by one, and those that only go may do so at once.
		if how.stance == hopeful || !r.likely.large && !slices.ContainsFunc(p.steps, func(st step) bool { return st.old != nil && (st.pool != nil || st.like != nil) }) {
			how.turns = random.IntN(3)
		}
		if err := run(how); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// hasWayOut reports whether a node can still be launched for each pod that has moved, so that their order cannot matter.
func (o *outcome) hasWayOut(ctx context.Context) bool {
	return lo.EveryBy(lo.Keys(o.origin), func(pod *podInfo) bool {
		return !pod.comesBack || len(o.rulesOf(pod).affinity) == 0 && o.canGrow(ctx, pod)
	})
}

// lacksOnlyRoom reports whether some node would take one of the pods but for the others.
func (s *simulation) lacksOnlyRoom(ctx context.Context, pods []*podInfo) bool {
	return slices.ContainsFunc(lo.UniqBy(pods, s.rulesOf), func(pod *podInfo) bool {
		a := s.attempt(pod)
		takes := func(n *placement) bool {
			h := a.hurdleAt(n)
			return h >= full || h == awayFromVolume && a.volume.unbound
		}
		return slices.ContainsFunc(s.present, takes) ||
			slices.ContainsFunc(s.poolsByWeight, func(p *pool) bool {
				return !p.isStatic() && s.admits(p, pod) && slices.ContainsFunc(s.examplesOf(ctx, p, pod), takes)
			})
	})
}
