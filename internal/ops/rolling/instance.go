package rolling

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-karpenter/kops-karpenter/internal/lists"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/drain"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/hold"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pace"
)

// DeleteInstance drains an instance that FindInstance returned, and deletes it. With surge, its replacement comes first.
func DeleteInstance(ctx context.Context, f *fleet.Fleet, instance *fleet.Instance, surge bool, o Options) error {
	if instance.Ordinary != nil {
		roller, err := kopsRoller(ctx, f, &o)
		if err != nil {
			return err
		}
		return fleet.Interruptible(ctx, func() error { return roller.UpdateSingleInstance(ctx, instance.Ordinary, surge) })
	}
	m, group := instance.Machine, instance.Group
	if group == nil {
		// A pool that is not ours is only watched, under its own name.
		group = &fleet.Group{Spec: fleet.KarpenterGroup(m.PoolName())}
	}
	r := newRoller(f, group.Spec, &o, pace.Pace{AtOnce: 1, Surge: 1})
	old := []*fleet.Machine{m}
	if f.API == nil {
		return r.Sweep(ctx, drain.OneOf(old))
	}
	if o.FailOnDrainError && m.Staying() {
		// Naming the instance outweighs its node's own do-not-disrupt, as it does for Karpenter.
		if err := r.AwaitUnblocked(ctx, m); err != nil {
			return err
		}
	}
	if !surge || m.Claim == nil || m.Node == nil || !m.Staying() || group.Pool(m.PoolName()) == nil {
		return r.Retire(ctx, old)
	}
	return hold.Run(ctx, r.Operation, func(ctx context.Context, h *hold.Hold) error {
		r.hold = h
		if err := h.AllowLaunches(ctx); err != nil {
			return err
		}
		group, leaving, err := r.awaitRoom(ctx, m)
		if err != nil {
			return err
		}
		if leaving {
			return r.Retire(ctx, old)
		}
		next, err := nextStep(group, old, r.pace)
		if err != nil {
			return err
		}
		r.announce(next)
		return r.replace(ctx, next, func(fresh []*fleet.Machine) error {
			// With a node that is not ready, the cluster cannot validate until it has gone.
			if len(fresh) == 0 || !m.Ready() {
				return nil
			}
			return r.check(ctx, o.ValidateCount)
		})
	})
}

// awaitRoom waits while the pool is at its limits with nodes on their way out, unless m itself is leaving.
func (r *roller) awaitRoom(ctx context.Context, m *fleet.Machine) (group *fleet.Group, leaving bool, err error) {
	old := []*fleet.Machine{m}
	err = r.Watch(ctx, r.o.ValidationTimeout, func(g *fleet.Group) (string, error) {
		group, leaving = g, !slices.ContainsFunc(g.Claimed(fleet.ClaimNames(old)), (*fleet.Machine).Staying)
		pool := g.Pool(m.PoolName())
		if leaving || pool == nil || room(g, pool, old) > 0 {
			return "", nil
		}
		return progress.Because("room for the replacement, which nodes on their way out take up", lists.Filter(g.MachinesOf(pool.Name), (*fleet.Machine).Going)), nil
	})
	if progress.IsTimeout(err) {
		err = fmt.Errorf("%w. With --surge=false, the instance goes before its replacement comes", err)
	}
	return group, leaving, err
}
