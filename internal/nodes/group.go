package nodes

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// roller replaces the nodes of one Karpenter group.
type roller struct {
	*Drainer
	lock *groupLock
	o    *ops.RollOptions
	pace api.Pace
	// known are the claims that the group had at the start, and targets those of them that have needed replacing.
	known, targets sets.Set[string]
	// proven is set once a node that is up to date has joined. Until then, nodes are replaced one at a time.
	proven bool
	// replaced counts the nodes of this run's steps, and last is the latest of those until its workloads have been checked.
	replaced int
	last     *moved
	// excused are the nodes whose pods do not count in a validation.
	excused sets.Set[string]
}

func newRoller(f *live.Fleet, spec *kops.InstanceGroup, o *ops.RollOptions, p api.Pace) *roller {
	return &roller{Drainer: &Drainer{Operation: f.Begin(spec), Timeout: o.DrainTimeout, Overrule: !o.FailOnDrainError}, o: o, pace: p, targets: sets.New[string]()}
}

// rollKarpenter returns how many nodes --max-nodes has left. changed says that an earlier run has not put the pools back.
func rollKarpenter(ctx context.Context, f *live.Fleet, group *live.Group, changed bool, o *ops.RollOptions) (left int, err error) {
	r := newRoller(f, group.Spec, o, api.PaceOf(f.Cluster, group.Spec, len(group.Machines)))
	old := predicates.Filter(group.Machines, (*live.Machine).Outdated)
	if r.pace.Disabled && len(old) > 0 {
		r.Say("not replacing %d nodes, as rollingUpdate.drainAndTerminate is false", len(old))
		old = nil
	}
	switch {
	case len(old) == 0 && !changed:
		return 0, nil
	case f.API == nil:
		return r.rollCloudOnly(ctx, old)
	case len(group.Pools) == 0:
		return 0, fmt.Errorf("the cluster has no NodePool to replace %s from", words.Brief(old, ", "))
	}
	err = withLock(ctx, r.Operation, func(ctx context.Context, lock *groupLock) (err error) {
		r.lock = lock
		if err := lock.AllowLaunches(ctx); err != nil || r.pace.Disabled {
			return err
		}
		if strays := predicates.Filter(old, func(m *live.Machine) bool { return m.Claim == nil }); len(strays) > 0 {
			r.Say("removing %s, which no NodeClaim owns", words.Brief(strays, ", "))
			if err := r.Retire(ctx, strays); err != nil {
				return err
			}
		}
		left, err = r.run(ctx)
		return errors.Join(r.withWayBack(err, group), r.untaint(ctx))
	})
	if left > 0 && driftIsOn(group) {
		r.Say(`Karpenter goes on to replace the other nodes, unless the group has the setting "rollout: manual" or you run: %s`, r.command("pause"))
	}
	return left, err
}

func (r *roller) run(ctx context.Context) (left int, err error) {
	if err := r.inheritUnchecked(ctx); err != nil {
		return 0, err
	}
	for count := min(r.o.ValidateCount, 1); ; count = r.o.ValidateCount {
		waiting, err := r.settle(ctx)
		if err != nil || len(r.targets) == 0 {
			return 0, err
		}
		if err := r.awaitRefill(ctx); err != nil {
			return 0, err
		}
		if err := r.check(ctx, count); err != nil {
			return 0, err
		}
		if err := r.checkWorkloads(ctx); err != nil {
			return 0, err
		}
		if len(waiting) == 0 {
			// Drift may have been found meanwhile, or a replacement may have it.
			if waiting, err = r.settle(ctx); err != nil {
				return 0, err
			}
			if len(waiting) == 0 {
				r.Say("every node is up to date")
				return 0, nil
			}
		}
		if r.allowance() == 0 {
			return len(waiting), nil
		}
		if r.Done > 0 {
			if err := r.confirm(); err != nil {
				return 0, err
			}
		}
		if err := r.step(ctx); err != nil {
			return 0, err
		}
	}
}

// allowance is how many more nodes --max-nodes lets the run replace.
func (r *roller) allowance() int {
	if r.o.MaxNodes == 0 {
		return math.MaxInt
	}
	return r.o.MaxNodes - r.replaced
}

// untaint lets the nodes that the run leaves take pods as before: after a rollback they are up to date, and stay.
func (r *roller) untaint(ctx context.Context) error {
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	group, err := r.Look(ctx)
	if err != nil {
		return err
	}
	return r.SetTaint(ctx, predicates.Filter(group.Machines, (*live.Machine).Alive), UpdateTaint, false)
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
func (r *roller) waiting(g *live.Group) ([]*live.Machine, error) {
	if r.known == nil {
		r.known = live.ClaimNames(g.Machines)
	}
	old := predicates.Filter(g.Machines, (*live.Machine).Outdated)
	for _, m := range old {
		// If the replacement is out of date too, replacing it again could go on for ever.
		if !r.known.Has(m.Claim.Name) && m.Alive() {
			return nil, progress.Permanent(fmt.Errorf("%s was launched during this run and already needs updating (%s). If the spec has changed meanwhile, run the command again", m, m.Reason))
		}
		r.targets.Insert(m.Claim.Name)
	}
	r.Total, r.Done = len(r.targets), len(r.targets)-len(old)
	// Nodes that came after an up-to-date one are those of a change that was rolled back. Their pods must not keep them there.
	r.excused = sets.New[string]()
	if good := slices.IndexFunc(g.Machines, func(m *live.Machine) bool { return m.Ready() && !m.Outdated() }); good >= 0 {
		for _, m := range predicates.Filter(g.Machines[good:], func(m *live.Machine) bool { return m.Outdated() && m.Node != nil }) {
			r.excused.Insert(m.Node.Name)
		}
		r.proven = true
	}
	return old, nil
}

// settle finishes the replacements that Karpenter or an earlier run has begun, so that no more nodes are unavailable than rollingUpdate allows.
func (r *roller) settle(ctx context.Context) (waiting []*live.Machine, err error) {
	for {
		var leaving []*live.Machine
		err := r.Watch(ctx, r.o.ValidationTimeout, func(g *live.Group) (waitingFor string, err error) {
			if waiting, err = r.waiting(g); err != nil {
				return "", err
			}
			var begun []*live.Machine
			if leaving, begun = underWay(g, waiting); len(begun) == 0 {
				return "", nil
			}
			return "Karpenter, which has begun to replace " + words.Brief(begun, ", ") + g.WhyNotReady(), nil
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
func underWay(g *live.Group, waiting []*live.Machine) (leaving, begun []*live.Machine) {
	// One that has not joined holds no pods, and may be stuck on the very setting that has been corrected.
	leaving = predicates.Filter(waiting, func(m *live.Machine) bool { return !m.Alive() || !m.ClaimIs(karpv1.ConditionTypeRegistered) })
	if len(leaving) > 0 || len(waiting) == 0 {
		return leaving, nil
	}
	// One that is leaving still counts against a static pool's limit.
	leaving = predicates.Filter(g.Machines, func(m *live.Machine) bool {
		pool := g.Pool(m.PoolName())
		return !m.Alive() && pool != nil && pool.Spec.Replicas != nil
	})
	if len(leaving) > 0 {
		return leaving, nil
	}
	return nil, predicates.Filter(waiting, (*live.Machine).Disrupted)
}

// awaitRefill waits for the nodes that Karpenter launches in place of those that went without a replacement.
// It does not heed --fail-on-validate-error, which would let a bad spec empty the group.
func (r *roller) awaitRefill(ctx context.Context) error {
	if r.Done == 0 {
		return nil
	}
	err := r.watchJoins(ctx, r.o.ValidationTimeout, func(g *live.Group) (string, error) {
		if _, err := r.waiting(g); err != nil {
			return "", err
		}
		joining := slices.ContainsFunc(g.Machines, func(m *live.Machine) bool {
			return m.Alive() && !r.known.Has(m.Claim.Name) && !m.ClaimIs(karpv1.ConditionTypeInitialized)
		})
		if joining && !r.proven || len(shortPools(g, r.proven)) > 0 {
			return "new nodes" + g.WhyNotReady(), nil
		}
		// Karpenter deletes a claim that cannot launch so quickly that polling may never see it.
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

// check validates the cluster.
func (r *roller) check(ctx context.Context, count int) error {
	return tolerate(r.Fleet, AwaitValid(ctx, r.Operation, r.o.ValidationTimeout, count, r.excused), r.o)
}

// step replaces the next nodes that nothing protects, or none if the group must settle again.
func (r *roller) step(ctx context.Context) error {
	var next step
	var earlier sets.Set[string]
	var waiting []*live.Machine
	err := r.Watch(ctx, r.Limit(), func(g *live.Group) (waitingFor string, err error) {
		next = step{}
		if waiting, err = r.waiting(g); err != nil {
			return "", err
		}
		if pause := g.Pause(); pause != nil {
			return "", progress.Permanent(pausedError(r.Spec.Name, pause, len(waiting)))
		}
		// Karpenter may still carry out a disruption that it chose just before its budget was set to zero.
		if leaving, begun := underWay(g, waiting); len(leaving)+len(begun) > 0 {
			return "", nil
		}
		most := min(r.pace.AtOnce, r.allowance())
		if !r.proven || r.replaced == 0 || r.o.Confirm != nil {
			most = 1
		}
		free, blocked, err := r.Unblocked(ctx, waiting, most)
		if err != nil || len(free) == 0 {
			return words.Because("a node that can be drained", blocked), err
		}
		earlier = live.ClaimNames(g.Machines)
		next, err = nextStep(g, free, r.pace)
		return "", err
	})
	if err != nil || len(next.old) == 0 {
		return asDrainError(err)
	}

	if err := r.SetTaint(ctx, waiting, UpdateTaint, true); err != nil {
		return err
	}
	r.announce(next)
	r.last = &moved{earlier: earlier}
	if err := r.replace(ctx, next, func(fresh []*live.Machine) error { return r.checkFresh(ctx, next.old, fresh) }); err != nil {
		return err
	}
	r.Done += len(next.old)
	r.replaced += len(next.old)
	r.Say("removed %s", words.Brief(next.old, ", "))
	return progress.Sleep(ctx, r.o.NodeInterval)
}

// nextStep takes from the machines as many of the first one's pool as the pace allows.
func nextStep(g *live.Group, machines []*live.Machine, p api.Pace) (step, error) {
	pool := g.Pool(machines[0].PoolName())
	if pool == nil {
		return step{}, progress.Permanent(fmt.Errorf("the cluster has no NodePool %s to replace %s from", machines[0].PoolName(), machines[0]))
	}
	machines = predicates.Filter(machines, func(m *live.Machine) bool { return m.PoolName() == pool.Name })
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
