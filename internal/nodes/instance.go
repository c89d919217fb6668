package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// deleteInstance drains an instance and deletes it. With surge, its replacement comes first.
func deleteInstance(ctx context.Context, f *live.Fleet, instance *live.Instance, surge bool, o ops.RollOptions) error {
	if instance.Ordinary != nil {
		roller, err := kopsRoller(ctx, f, &o)
		if err != nil {
			return err
		}
		return runKopsRoller(ctx, roller, func() error { return roller.UpdateSingleInstance(ctx, instance.Ordinary, surge) })
	}
	m, group := instance.Machine, instance.Group
	if group == nil {
		// A hand-written NodePool is not locked or changed. The run only watches it, under the pool's name.
		group = &live.Group{Spec: live.KarpenterGroup(m.PoolName())}
	}
	r := newRoller(f, group.Spec, &o, api.Pace{AtOnce: 1, Surge: 1})
	old := []*live.Machine{m}
	if f.API == nil {
		return r.Sweep(ctx, OneOf(old))
	}
	if o.FailOnDrainError && m.Alive() {
		if err := r.awaitNamed(ctx, m); err != nil {
			return err
		}
	}
	if !surge || m.Claim == nil || m.Node == nil || !m.Alive() || group.Pool(m.PoolName()) == nil {
		return r.Retire(ctx, old)
	}
	return withLock(ctx, r.Operation, func(ctx context.Context, lock *groupLock) error {
		r.lock = lock
		if err := lock.AllowLaunches(ctx); err != nil {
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
		return r.replace(ctx, next, func(fresh []*live.Machine) error {
			// With a node that is not ready, the cluster cannot validate until it has gone.
			if len(fresh) == 0 || !m.Ready() {
				return nil
			}
			return r.check(ctx, o.ValidateCount)
		})
	})
}

// awaitRoom waits while the pool is at its limits with nodes on their way out, unless m itself is leaving.
func (r *roller) awaitRoom(ctx context.Context, m *live.Machine) (group *live.Group, leaving bool, err error) {
	old := []*live.Machine{m}
	err = r.Watch(ctx, r.o.ValidationTimeout, func(g *live.Group) (string, error) {
		group, leaving = g, !slices.ContainsFunc(g.Claimed(live.ClaimNames(old)), (*live.Machine).Alive)
		pool := g.Pool(m.PoolName())
		if leaving || pool == nil || room(g, pool, old) > 0 {
			return "", nil
		}
		return words.Because("room for the replacement, which nodes on their way out take up", predicates.Filter(g.MachinesOf(pool.Name), (*live.Machine).MarkedForRemoval)), nil
	})
	if progress.IsTimeout(err) {
		err = fmt.Errorf("%w. With --surge=false, the instance goes before its replacement comes", err)
	}
	return group, leaving, err
}

// DeleteInstance finds an instance, checks what becomes of its pods, and deletes it.
func DeleteInstance(ctx context.Context, f *live.Fleet, o ops.DeleteInstanceOptions) (*ops.Instance, error) {
	instance, err := f.FindInstance(ctx, o.Name)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(f.Progress.Announce(&ops.Deletion{Instance: &instance.Instance}), f.NotePauses(ctx)); err != nil {
		return nil, err
	}
	if instance.NodeName != "" || f.API == nil {
		if err := checkReplacement(ctx, f, o.Yes, o.AcceptUnschedulable, map[string][]string{cmp.Or(instance.GroupName, instance.NodePool): {instance.NodeName}}, func(*kops.InstanceGroup) bool { return o.NoSurge }); err != nil {
			return nil, err
		}
	}
	if o.Yes {
		if err := deleteInstance(ctx, f, instance, !o.NoSurge, ops.RollOptions{StepOptions: cmp.Or(o.StepOptions, ops.DefaultStepOptions())}); err != nil {
			return nil, fmt.Errorf("deleting instance %s: %w", instance, err)
		}
	}
	return &instance.Instance, nil
}
