package hold

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/state/override"
)

// noticeTimeout is how long Karpenter is given to show that it has seen a change of ours. If it is down, it will
// find that change and the next together.
const noticeTimeout = 15 * time.Second

// endSurges takes back every surge in the held pools, and keeps the old nodes.
func (h *Hold) endSurges(ctx context.Context) error {
	for _, name := range h.Pools {
		if err := h.EndSurge(ctx, name, nil); err != nil {
			return err
		}
	}
	return nil
}

// EndSurge deletes the old nodes' claims, and whatever else the surge has left the pool with too many of.
func (h *Hold) EndSurge(ctx context.Context, name string, old []*fleet.Machine) error {
	group, err := h.Look(ctx)
	if err != nil {
		return err
	}
	pool := group.Pool(name)
	if pool == nil {
		return nil
	}
	if !override.Has(pool.Object, override.Replicas) {
		// A replacement that is ready stays: a rerun uses it, or else consolidation removes it.
		failed := fleet.Filter(group.MachinesOf(name), func(m *fleet.Machine) bool {
			return m.Staying() && m.Replaces() != "" && !m.ClaimIs(karpv1.ConditionTypeInitialized)
		})
		return h.DeleteClaims(ctx, slices.Concat(old, failed))
	}

	// Were the replicas lowered first, Karpenter would choose which nodes go, and it prefers the new, empty ones.
	// Were the claims deleted first, it would launch more. So the limit holds it back while we do both.
	if err := h.StopLaunches(ctx, name); err != nil {
		return err
	}
	if group, err = h.Look(ctx); err != nil {
		return err
	}
	leaving := slices.Concat(old, Excess(group.MachinesOf(name), old, pool.OwnReplicas()))
	if err := h.DeleteClaims(ctx, leaving); err != nil {
		return err
	}
	err = h.awaitNotice(ctx, func(g *fleet.Group) bool {
		return !slices.ContainsFunc(g.Claimed(fleet.ClaimNames(leaving)), func(m *fleet.Machine) bool {
			return !m.ClaimIs(karpv1.ConditionTypeInstanceTerminating) && (m.Node == nil || m.Node.DeletionTimestamp == nil)
		})
	})
	if err != nil {
		return err
	}
	return h.EditPool(ctx, name, func(pool *unstructured.Unstructured) error {
		override.Restore(pool, override.Replicas, override.Limits)
		return nil
	})
}

// StopLaunches keeps the pools from launching nodes until their limits are restored.
func (h *Hold) StopLaunches(ctx context.Context, pools ...string) error {
	for _, name := range pools {
		err := h.EditPool(ctx, name, func(pool *unstructured.Unstructured) error {
			override.ForbidLaunches(pool)
			return nil
		})
		if err != nil {
			return err
		}
	}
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
	rest := fleet.Filter(machines, func(m *fleet.Machine) bool { return !m.Going() && !leaving.Has(m.Claim.Name) })
	joined := func(m *fleet.Machine) bool { return m.ClaimIs(karpv1.ConditionTypeInitialized) }
	rest = slices.Concat(fleet.Filter(rest, joined), slices.DeleteFunc(rest, joined))
	return rest[min(replicas, len(rest)):]
}
