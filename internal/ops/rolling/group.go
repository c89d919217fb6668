package rolling

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/drain"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/hold"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/validate"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pace"
	"github.com/kops-karpenter/kops-karpenter/internal/state/override"
)

// roller replaces the nodes of one Karpenter group.
type roller struct {
	*drain.Drainer
	hold *hold.Hold
	o    *Options
	pace pace.Pace
	// known are the claims that the group had at the start, and targets those of them that have needed replacing.
	known, targets sets.Set[string]
	// proven is set once a node that is up to date has joined. Until then, nodes are replaced one at a time.
	proven bool
}

func newRoller(f *fleet.Fleet, spec *kops.InstanceGroup, o *Options, p pace.Pace) *roller {
	return &roller{Drainer: &drain.Drainer{Operation: f.Begin(spec), Options: o.drain()}, o: o, pace: p, targets: sets.New[string]()}
}

func rollKarpenter(ctx context.Context, f *fleet.Fleet, group *fleet.Group, o *Options) error {
	r := newRoller(f, group.Spec, o, pace.Of(f.Cluster, group.Spec, len(group.Machines)))
	old := fleet.Filter(group.Machines, (*fleet.Machine).Outdated)
	marked := slices.ContainsFunc(group.Pools, (*fleet.Pool).Marked)
	if r.pace.Disabled && len(old) > 0 {
		r.Say("not replacing %d nodes, as rollingUpdate.drainAndTerminate is false", len(old))
		old = nil
	}
	switch {
	case len(old) == 0 && !marked:
		return nil
	case f.API == nil:
		return r.rollCloudOnly(ctx, old)
	case len(group.Pools) == 0:
		return fmt.Errorf("the cluster has no NodePool to replace %s from", progress.Brief(old, ", "))
	}
	return hold.Run(ctx, r.Operation, func(ctx context.Context, h *hold.Hold) error {
		r.hold = h
		for _, name := range h.Pools {
			// A deletion that was killed leaves the pool unable to launch.
			err := r.hold.EditPool(ctx, name, func(pool *unstructured.Unstructured) error {
				override.Restore(pool, override.Limits)
				return nil
			})
			if err != nil {
				return err
			}
		}
		if r.pace.Disabled {
			return nil
		}
		if strays := fleet.Filter(old, func(m *fleet.Machine) bool { return m.Claim == nil }); len(strays) > 0 {
			r.Say("removing %s, which no NodeClaim owns", progress.Brief(strays, ", "))
			if err := r.Retire(ctx, strays); err != nil {
				return err
			}
		}
		return r.run(ctx)
	})
}

func (r *roller) run(ctx context.Context) error {
	for count := min(r.o.ValidateCount, 1); ; count = r.o.ValidateCount {
		waiting, err := r.settle(ctx)
		if err != nil || len(r.targets) == 0 {
			return err
		}
		if err := r.awaitRefill(ctx); err != nil {
			return err
		}
		if err := r.check(ctx, count); err != nil {
			return err
		}
		if len(waiting) == 0 {
			// Drift may have been found meanwhile, or a replacement may have it.
			if waiting, err = r.settle(ctx); err != nil {
				return err
			}
			if len(waiting) == 0 {
				r.Say("every node is up to date")
				return nil
			}
		}
		if r.Done > 0 {
			if err := r.confirm(); err != nil {
				return err
			}
		}
		if err := r.step(ctx); err != nil {
			return err
		}
	}
}

// confirm asks whether to go on, in an interactive run.
func (r *roller) confirm() error {
	if r.o.Confirm == nil {
		return nil
	}
	again, err := r.o.Confirm(fmt.Sprintf("%d of %d nodes of %s", r.Done, r.Total, r.Spec.Name))
	if !again {
		r.o.Confirm = nil
	}
	return err
}

// waiting returns the machines that are still to be replaced, and brings the counts up to date.
func (r *roller) waiting(g *fleet.Group) ([]*fleet.Machine, error) {
	if r.known == nil {
		r.known = fleet.ClaimNames(g.Machines)
	}
	old := fleet.Filter(g.Machines, (*fleet.Machine).Outdated)
	for _, m := range old {
		// Replacing it in turn might never end.
		if !r.known.Has(m.Claim.Name) && m.Staying() {
			return nil, progress.Permanent(fmt.Errorf("%s was launched during this run and already needs updating (%s). If the spec has changed meanwhile, run the command again", m, m.Reason))
		}
		r.targets.Insert(m.Claim.Name)
	}
	r.Total, r.Done = len(r.targets), len(r.targets)-len(old)
	r.proven = r.proven || slices.ContainsFunc(g.Machines, func(m *fleet.Machine) bool { return m.Ready() && !m.Outdated() })
	return old, nil
}

// settle sees through what Karpenter or an earlier run has begun, so that no more nodes are out than the pace allows.
func (r *roller) settle(ctx context.Context) (waiting []*fleet.Machine, err error) {
	for {
		var leaving []*fleet.Machine
		err := r.Watch(ctx, r.o.ValidationTimeout, func(g *fleet.Group) (waitingFor string, err error) {
			if waiting, err = r.waiting(g); err != nil {
				return "", err
			}
			var begun []*fleet.Machine
			if leaving, begun = underWay(g, waiting); len(begun) == 0 {
				return "", nil
			}
			return "Karpenter, which has begun to replace " + progress.Brief(begun, ", ") + g.WhyNotReady(), nil
		})
		if err != nil || len(leaving) == 0 {
			return waiting, err
		}
		if err := r.Retire(ctx, leaving); err != nil {
			return nil, err
		}
	}
}

// underWay returns what must be seen through before the next step: the machines to finish removing,
// or failing those the waiting ones that Karpenter has begun to replace.
func underWay(g *fleet.Group, waiting []*fleet.Machine) (leaving, begun []*fleet.Machine) {
	// One that has not joined holds no pods, and may be stuck on the very setting that has been corrected.
	leaving = fleet.Filter(waiting, func(m *fleet.Machine) bool { return !m.Staying() || !m.ClaimIs(karpv1.ConditionTypeRegistered) })
	if len(leaving) > 0 || len(waiting) == 0 {
		return leaving, nil
	}
	// One that is leaving still counts against a static pool's limit.
	leaving = fleet.Filter(g.Machines, func(m *fleet.Machine) bool {
		pool := g.Pool(m.PoolName())
		return !m.Staying() && pool != nil && pool.Spec.Replicas != nil
	})
	if len(leaving) > 0 {
		return leaving, nil
	}
	return nil, fleet.Filter(waiting, (*fleet.Machine).Disrupted)
}

// awaitRefill waits for the nodes that Karpenter launches in place of those that went without a replacement.
// It does not heed --fail-on-validate-error, which would let a bad spec empty the group.
func (r *roller) awaitRefill(ctx context.Context) error {
	if r.Done == 0 {
		return nil
	}
	err := r.Watch(ctx, r.o.ValidationTimeout, func(g *fleet.Group) (string, error) {
		if _, err := r.waiting(g); err != nil {
			return "", err
		}
		joining := slices.ContainsFunc(g.Machines, func(m *fleet.Machine) bool {
			return m.Staying() && !r.known.Has(m.Claim.Name) && !m.ClaimIs(karpv1.ConditionTypeInitialized)
		})
		if joining && !r.proven || len(validate.Short(g, r.proven)) > 0 {
			return "new nodes" + g.WhyNotReady(), nil
		}
		// A claim that cannot launch at all is deleted too soon to be seen.
		for _, pool := range g.Pools {
			if failing := pool.LaunchHealth(); failing != "" && !r.proven {
				return "a new node of NodePool " + pool.Name + failing, nil
			}
		}
		return "", nil
	})
	if progress.IsTimeout(err) {
		return fmt.Errorf("new nodes fail to join: %w", err)
	}
	return err
}

// check validates the cluster by kOps's rule: failures of other worker groups do not count.
func (r *roller) check(ctx context.Context, count int) error {
	return tolerate(r.Fleet, validate.AwaitValid(ctx, r.Operation, r.o.ValidationTimeout, count, func(e *validation.ValidationError) bool {
		return e.InstanceGroup == nil || e.InstanceGroup == r.Spec || e.InstanceGroup.IsControlPlane()
	}), r.o)
}

// step replaces the next nodes that nothing protects, or none if the group must settle again.
func (r *roller) step(ctx context.Context) error {
	var next step
	var waiting []*fleet.Machine
	err := r.Watch(ctx, r.Limit(), func(g *fleet.Group) (waitingFor string, err error) {
		next = step{}
		if waiting, err = r.waiting(g); err != nil {
			return "", err
		}
		// Karpenter still acts on what it decided just before the pause.
		if leaving, begun := underWay(g, waiting); len(leaving)+len(begun) > 0 {
			return "", nil
		}
		most := r.pace.AtOnce
		if !r.proven || r.o.Confirm != nil {
			most = 1
		}
		free, blocked, err := r.Unblocked(ctx, waiting, most)
		if err != nil || len(free) == 0 {
			return progress.Because("a node that can be drained", blocked), err
		}
		next, err = nextStep(g, free, r.pace)
		return "", err
	})
	if err != nil || len(next.old) == 0 {
		return drain.AsError(err)
	}

	if err := r.SetTaint(ctx, waiting, drain.UpdateTaint, true); err != nil {
		return err
	}
	r.announce(next)
	if err := r.replace(ctx, next, r.o.ValidationTimeout, func() error { return r.check(ctx, min(r.o.ValidateCount, 1)) }); err != nil {
		return err
	}
	r.Done += len(next.old)
	r.Say("removed %s", progress.Brief(next.old, ", "))
	return progress.Sleep(ctx, r.o.NodeInterval)
}

// nextStep takes from the machines as many of the first one's pool as the pace allows.
func nextStep(g *fleet.Group, machines []*fleet.Machine, p pace.Pace) (step, error) {
	pool := g.Pool(machines[0].PoolName())
	if pool == nil {
		return step{}, progress.Permanent(fmt.Errorf("the cluster has no NodePool %s to replace %s from", machines[0].PoolName(), machines[0]))
	}
	machines = fleet.Filter(machines, func(m *fleet.Machine) bool { return m.PoolName() == pool.Name })
	// A spare takes no further room.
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

// rollCloudOnly deletes instances with no drain and no wait for their replacements, as kOps does.
func (r *roller) rollCloudOnly(ctx context.Context, old []*fleet.Machine) error {
	old = fleet.Filter(old, (*fleet.Machine).Staying)
	r.Total = len(old)
	for len(old) > 0 {
		n := min(r.pace.AtOnce, len(old))
		if r.o.Confirm != nil {
			n = 1
		}
		if err := r.Launched.Delete(ctx, fleet.InstancesOf(old[:n])); err != nil {
			return err
		}
		r.Done += n
		r.Say("deleted %s without a drain", progress.Brief(old[:n], ", "))
		if err := progress.Sleep(ctx, r.o.NodeInterval); err != nil {
			return err
		}
		if old = old[n:]; len(old) > 0 {
			if err := r.confirm(); err != nil {
				return err
			}
		}
	}
	return nil
}
