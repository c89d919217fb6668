package nodes

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// noticeTimeout is how long Karpenter is given to show that it has seen a change of ours. If it is down, it will
// find that change and the next together.
const noticeTimeout = 15 * time.Second

// EndSurge deletes the old nodes' claims, and whatever else the surge has left the pool with too many of.
// If one of the fresh nodes that replace them has begun to go, the old ones stay, and it returns false.
func (lock *groupLock) EndSurge(ctx context.Context, name string, old, fresh []*live.Machine) (replaced bool, err error) {
	surged := lock.wanted[name].Surge > 0
	if surged {
		// Were the replicas lowered first, Karpenter would choose which nodes go, and it prefers the new, empty ones.
		// Were the claims deleted first, it would launch more. So the limit holds it back while we do both.
		if err := lock.Change(ctx, name, func(c *published.Override) { c.Limit = published.NoLaunches }); err != nil {
			return false, err
		}
		if err := lock.awaitPoolsNoticed(ctx); err != nil {
			return false, err
		}
	}
	group, err := lock.Look(ctx)
	if err != nil {
		return false, err
	}
	if replaced = len(live.Alive(group.Claimed(live.ClaimNames(fresh)))) == len(fresh); !replaced {
		old = nil
	}
	pool := group.Pool(name)
	if pool == nil || !surged {
		// A replacement that is ready stays: a rerun uses it, or else consolidation removes it.
		failed := predicates.Filter(group.MachinesOf(name), func(m *live.Machine) bool {
			return m.Alive() && m.Replaces() != "" && !m.ClaimIs(karpv1.ConditionTypeInitialized)
		})
		return replaced, lock.DeleteClaims(ctx, slices.Concat(old, failed))
	}

	leaving := slices.Concat(old, Excess(group.MachinesOf(name), old, pool.OwnReplicas()))
	if err := lock.DeleteClaims(ctx, leaving); err != nil {
		return false, err
	}
	err = lock.awaitNotice(ctx, func(g *live.Group) bool {
		return !slices.ContainsFunc(g.Claimed(live.ClaimNames(leaving)), func(m *live.Machine) bool {
			return !m.ClaimIs(karpv1.ConditionTypeInstanceTerminating) && (m.Node == nil || m.Node.DeletionTimestamp == nil)
		})
	})
	if err != nil {
		return false, err
	}
	return replaced, lock.Change(ctx, name, func(c *published.Override) { c.Surge, c.Limit = 0, published.OwnLimit })
}

// undoStep gives lone pods back to their ReplicaSets, and then takes back every surge in the locked pools. The old nodes stay.
func (lock *groupLock) undoStep(ctx context.Context) error {
	group, err := lock.Look(ctx)
	if err == nil {
		err = (&Drainer{Operation: lock.Operation}).takeBack(ctx, group.Machines)
	}
	for _, name := range slices.Sorted(maps.Keys(lock.wanted)) {
		if err == nil {
			_, err = lock.EndSurge(ctx, name, nil, nil)
		}
	}
	return err
}

// StopLaunches keeps every pool from launching nodes. It always publishes that: the group is to go, and an apply that
// comes late may then bring back a pool, but not a node.
func (lock *groupLock) StopLaunches(ctx context.Context) error {
	lock.publishing.Store(true)
	if err := lock.edit(ctx, func(_ string, c *published.Override) { c.Limit = published.NoLaunches }); err != nil {
		return err
	}
	return lock.awaitPoolsNoticed(ctx)
}

func (lock *groupLock) awaitPoolsNoticed(ctx context.Context) error {
	return lock.awaitNotice(ctx, func(g *live.Group) bool {
		return !slices.ContainsFunc(g.Pools, func(p *live.Pool) bool {
			return live.Lags(api.Condition(p.Status.Conditions, status.ConditionReady), p)
		})
	})
}

// awaitNotice waits for a sign that Karpenter has seen a change, and a moment more for its other controllers.
func (lock *groupLock) awaitNotice(ctx context.Context, noticed func(*live.Group) bool) error {
	quiet := *lock.Operation
	quiet.Reporter = progress.New(nil, "")
	err := quiet.Watch(ctx, noticeTimeout, func(g *live.Group) (string, error) {
		if noticed(g) {
			return "", nil
		}
		return "Karpenter", nil
	})
	if err != nil && !progress.IsTimeout(err) {
		return err
	}
	return progress.Sleep(ctx, progress.PollInterval)
}

// Excess returns the machines beyond the replicas once the old ones, and any that Karpenter is replacing, are gone:
// first those that never joined, then the newest.
func Excess(machines, old []*live.Machine, replicas int) []*live.Machine {
	leaving := live.ClaimNames(old)
	rest := predicates.Filter(machines, func(m *live.Machine) bool { return !m.MarkedForRemoval() && !leaving.Has(m.Claim.Name) })
	joined := func(m *live.Machine) bool { return m.ClaimIs(karpv1.ConditionTypeInitialized) }
	rest = slices.Concat(predicates.Filter(rest, joined), slices.DeleteFunc(rest, joined))
	return rest[min(replicas, len(rest)):]
}
