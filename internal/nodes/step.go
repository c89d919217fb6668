package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// step replaces the next nodes that nothing protects, or none if the group must settle again. It returns false if a canary has no step left to take.
func (r *roller) step(ctx context.Context) (more bool, _ error) {
	var next step
	var earlier sets.Set[string]
	var waiting []*live.Machine
	var mayLeave bool
	err := r.Watch(ctx, r.Limit(), func(g *live.Group) (waitingFor string, err error) {
		next, more, mayLeave = step{}, true, r.mayLeave(g)
		if waiting, err = r.waiting(g); err != nil {
			return "", err
		}
		if pause := g.Pause(); pause != nil {
			return "", progress.Permanent(pausedError(r.Spec.Name, pause, len(waiting)))
		}
		// Karpenter may still carry out a disruption that it chose just before its budget was set to zero.
		if leaving, begun := underWay(g, waiting); len(leaving)+len(begun) > 0 || len(waiting) == 0 {
			return "", nil
		}
		free, blocked, err := r.choose(ctx, g, waiting)
		if err != nil || len(free) == 0 {
			if err == nil && r.rolledBack {
				err = r.rescue(ctx, waiting)
			}
			if more = err != nil || !mayLeave || len(blocked) > 0 && !r.cordons.isBlocked(); !more {
				return "", nil
			}
			return words.Because("a node that can be drained", blocked), err
		}
		earlier = live.ClaimNames(g.Machines)
		next, err = nextStep(g, free, r.pace)
		return "", err
	})
	if err != nil || len(next.old) == 0 {
		return more, asDrainError(err)
	}
	if err := r.SetTaint(ctx, waiting, UpdateTaint, true); err != nil {
		return false, err
	}
	r.announce(next)
	r.last = &moved{earlier: earlier}
	err = r.replace(ctx, next, func(fresh []*live.Machine) error { return r.checkFresh(ctx, next.old, fresh) })
	if protected, is := errors.AsType[protectedError](err); is && (protected.more || mayLeave) {
		r.Say("%v; leaving that node for now", err)
		r.last = nil
		return true, errors.Join(r.lock.undoStep(ctx), r.clearUnchecked(ctx))
	} else if err != nil {
		return false, err
	}
	r.Done, r.replaced, r.unsoaked = r.Done+len(next.old), r.replaced+len(next.old), true
	r.Say("removed %s", words.Brief(next.old, ", "))
	return true, progress.Sleep(ctx, r.o.NodeInterval)
}

// mayLeave reports whether the run may leave protected nodes to Karpenter. An update may, once the change has been tried on a node.
func (r *roller) mayLeave(g *live.Group) bool {
	return r.byUpdate && !r.rolledBack && slices.ContainsFunc(g.Machines, func(m *live.Machine) bool {
		// A replacement whose old node is still there has had none of its pods.
		return m.Ready() && r.trial.isNew(m) && len(g.Claimed(sets.New(m.Replaces()))) == 0
	})
}

// rescue deletes the pods that fail on the nodes of a change that has been rolled back, so that they do not wait for a protected neighbour.
func (r *roller) rescue(ctx context.Context, bad []*live.Machine) error {
	pods, err := r.API.PodsOfAll(ctx, bad)
	pods = predicates.Filter(pods, func(pod *corev1.Pod) bool { return r.failsOnBadNode(pod) && live.HealthOf(pod, time.Now()).Troubled() })
	if err != nil || len(pods) == 0 {
		return err
	}
	if err := r.SetTaint(ctx, bad, UpdateTaint, true); err != nil {
		return err
	}
	return progress.Each(ctx, r.Reporter, pods, func(pod *corev1.Pod) error { return r.API.Delete(ctx, pod.DeepCopy()) })
}

// choose returns the nodes of the next step, all of one pool and one zone, or else what protects those that it would take.
// They are the ones that test the most workloads, or after a rollback the broken ones.
func (r *roller) choose(ctx context.Context, g *live.Group, waiting []*live.Machine) (free []*live.Machine, blocked []Obstacle, _ error) {
	c, err := coverageOf(ctx, r.Fleet, g, r.tested)
	if err != nil {
		return nil, nil, err
	}
	order := func(machines []*live.Machine, taken ...*live.Machine) []*live.Machine {
		if r.rolledBack {
			return c.brokenFirst(machines)
		}
		return c.order(machines, taken...)
	}
	wanted := waiting
	patience := r.Limit()
	if r.mayLeave(g) {
		patience = lo.Ternary(r.toEnd, leastPatience, 0)
	}
	if !r.toEnd && r.mayLeave(g) {
		wanted = predicates.Filter(waiting, func(m *live.Machine) bool { return len(c.of(m)) > 0 })
	}
	if r.byUpdate && !r.rolledBack && len(wanted) > 0 {
		wanted = predicates.Filter(wanted, func(m *live.Machine) bool {
			pool := g.Pool(m.PoolName())
			return pool == nil || published.DriftBudget(pool.Object, len(g.Machines), time.Now()) > 0
		})
		if len(wanted) == 0 {
			return nil, nil, progress.Permanent(errOutsideWindow)
		}
	}
	most := min(r.pace.AtOnce, r.allowance())
	if !r.proven || r.replaced == 0 || r.o.Confirm != nil {
		most = 1
	}
	if free, blocked, err = r.Next(ctx, order(wanted), 1, patience); err != nil || len(free) == 0 || most == 1 || r.cordons.chosen != nil {
		return free, blocked, err
	}
	zoneOf := func(m *live.Machine) string { return m.Claim.Labels[corev1.LabelTopologyZone] }
	peers := predicates.Filter(waiting, func(m *live.Machine) bool {
		return m != free[0] && m.PoolName() == free[0].PoolName() && zoneOf(m) == zoneOf(free[0])
	})
	others, _, err := r.Unblocked(ctx, order(peers, free[0]), most-1)
	return append(free, others...), nil, err
}

// nextStep takes as many of the machines, which are of one pool, as the pace allows.
func nextStep(g *live.Group, machines []*live.Machine, p api.Pace) (step, error) {
	pool := g.Pool(machines[0].PoolName())
	if pool == nil {
		return step{}, progress.Permanent(fmt.Errorf("the cluster has no NodePool %s to replace %s from", machines[0].PoolName(), machines[0]))
	}
	// A replacement that exists already needs no more room under the pool's limit.
	nodes, surge := p.Step(len(machines), room(g, pool, machines)+len(spares(g, pool, machines)))
	if nodes == 0 {
		return step{}, progress.Permanent(fmt.Errorf("NodePool %s is at its limits and maxUnavailable is 0, so no node can be replaced: raise maxSize or maxUnavailable", pool.Name))
	}
	return step{pool: pool, old: machines[:nodes], surge: surge}, nil
}

func (r *roller) announce(st step) {
	for i, m := range st.old {
		order := "new node first"
		switch {
		case i >= st.surge && i < r.pace.Surge:
			order = "old node first, as the pool is at its limits"
		case i >= st.surge:
			order = "old node first"
		}
		if m.Outdated() {
			order = m.Reason + "; " + order
		}
		r.Say("replacing %s (%s)", m, order)
	}
}

// errOutsideWindow ends a canary at an hour at which the group's budgets allow no drift.
var errOutsideWindow = errors.New(outsideWindow)
