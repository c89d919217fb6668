package hold

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/lists"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/state/override"
)

// noticeTimeout is how long Karpenter is given to show that it has seen a change of ours. If it is down, it will
// find that change and the next together.
const noticeTimeout = 15 * time.Second

// endSurges takes back every surge in the held pools, and keeps the old nodes.
func (h *Hold) endSurges(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(h.wanted)) {
		if _, err := h.EndSurge(ctx, name, nil, nil); err != nil {
			return err
		}
	}
	return nil
}

// EndSurge deletes the old nodes' claims, and whatever else the surge has left the pool with too many of.
// If one of the fresh nodes that replace them has begun to go, the old ones stay, and it returns false.
func (h *Hold) EndSurge(ctx context.Context, name string, old, fresh []*fleet.Machine) (replaced bool, err error) {
	surged := h.wanted[name].Surge > 0
	if surged {
		// Were the replicas lowered first, Karpenter would choose which nodes go, and it prefers the new, empty ones.
		// Were the claims deleted first, it would launch more. So the limit holds it back while we do both.
		if err := h.Change(ctx, name, func(c *override.Changes) { c.Limit = override.NoLaunches }); err != nil {
			return false, err
		}
		if err := h.awaitPoolsNoticed(ctx); err != nil {
			return false, err
		}
	}
	group, err := h.Look(ctx)
	if err != nil {
		return false, err
	}
	if replaced = len(lists.Filter(group.Claimed(fleet.ClaimNames(fresh)), (*fleet.Machine).Staying)) == len(fresh); !replaced {
		old = nil
	}
	pool := group.Pool(name)
	if pool == nil || !surged {
		// A replacement that is ready stays: a rerun uses it, or else consolidation removes it.
		failed := lists.Filter(group.MachinesOf(name), func(m *fleet.Machine) bool {
			return m.Staying() && m.Replaces() != "" && !m.ClaimIs(karpv1.ConditionTypeInitialized)
		})
		return replaced, h.DeleteClaims(ctx, slices.Concat(old, failed))
	}

	leaving := slices.Concat(old, Excess(group.MachinesOf(name), old, pool.OwnReplicas()))
	if err := h.DeleteClaims(ctx, leaving); err != nil {
		return false, err
	}
	err = h.awaitNotice(ctx, func(g *fleet.Group) bool {
		return !slices.ContainsFunc(g.Claimed(fleet.ClaimNames(leaving)), func(m *fleet.Machine) bool {
			return !m.ClaimIs(karpv1.ConditionTypeInstanceTerminating) && (m.Node == nil || m.Node.DeletionTimestamp == nil)
		})
	})
	if err != nil {
		return false, err
	}
	return replaced, h.Change(ctx, name, func(c *override.Changes) { c.Surge, c.Limit = 0, override.OwnLimit })
}

// StopLaunches keeps every pool from launching nodes. It always publishes that: the group is to go, and an apply that
// comes late may then bring back a pool, but not a node.
func (h *Hold) StopLaunches(ctx context.Context) error {
	h.publishing.Store(true)
	if err := h.edit(ctx, func(_ string, c *override.Changes) { c.Limit = override.NoLaunches }); err != nil {
		return err
	}
	return h.awaitPoolsNoticed(ctx)
}

func (h *Hold) awaitPoolsNoticed(ctx context.Context) error {
	return h.awaitNotice(ctx, func(g *fleet.Group) bool {
		return !slices.ContainsFunc(g.Pools, func(p *fleet.Pool) bool {
			return fleet.Lags(fleet.FindCondition(p.Status.Conditions, status.ConditionReady), p)
		})
	})
}

// awaitNotice waits for a sign that Karpenter has seen a change, and a moment more for its other controllers.
func (h *Hold) awaitNotice(ctx context.Context, noticed func(*fleet.Group) bool) error {
	quiet := *h.Operation
	quiet.Reporter = progress.New(io.Discard, "")
	err := quiet.Watch(ctx, noticeTimeout, func(g *fleet.Group) (string, error) {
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
func Excess(machines, old []*fleet.Machine, replicas int) []*fleet.Machine {
	leaving := fleet.ClaimNames(old)
	rest := lists.Filter(machines, func(m *fleet.Machine) bool { return !m.Going() && !leaving.Has(m.Claim.Name) })
	joined := func(m *fleet.Machine) bool { return m.ClaimIs(karpv1.ConditionTypeInitialized) }
	rest = slices.Concat(lists.Filter(rest, joined), slices.DeleteFunc(rest, joined))
	return rest[min(replicas, len(rest)):]
}
