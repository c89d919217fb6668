package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// roller replaces the nodes of one Karpenter group.
type roller struct {
	*Drainer
	lock  *groupLock
	trial *trial
	o     *ops.RollOptions
	pace  api.Pace

	// hold is nil unless the group is held. update is the history's entry for the change, if the group goes back when that fails.
	hold   *published.Hold
	update int
	// canary says that the workloads are watched after the first step and the last, whatever the options say.
	canary bool
	// byUpdate says that an update does the rolling: it keeps to the budgets' hours, and does not wait for protected nodes.
	// Unless toEnd is set, it stops once every workload has run on a new node.
	byUpdate, toEnd bool

	// known are the claims that the group had at the start, and targets those of them that have needed replacing.
	known, targets sets.Set[string]
	// proven is set once a node that is up to date has joined. Until then, nodes are replaced one at a time.
	proven bool
	// replaced counts the nodes of this run's steps, and last is the latest of those until its workloads have been checked.
	replaced int
	last     *moved
	// excused are the nodes whose pods do not count in a validation.
	excused sets.Set[string]
	// watched are the workloads that the run has moved, and tested those that have been ready on a new node. untested is set at the end.
	watched  []*workload
	tested   sets.Set[string]
	untested []string
	// soaks counts the run's soaks, and unsoaked says that there are new nodes that none has covered.
	soaks    int
	unsoaked bool
}

func newRoller(f *live.Fleet, spec *kops.InstanceGroup, o *ops.RollOptions, p api.Pace) *roller {
	d := newDrainer(f, spec, ops.DrainOptions{Timeout: o.DrainTimeout, Overrule: !o.FailOnDrainError})
	d.podTimeout, d.goOn = o.ValidationTimeout, !o.FailOnValidate
	return &roller{Drainer: d, o: o, pace: p, toEnd: true, targets: sets.New[string](), tested: sets.New[string]()}
}

// roll returns how many nodes it has left. old are the outdated machines that the plan found.
func (r *roller) roll(ctx context.Context, group *live.Group, old []*live.Machine) (left int, err error) {
	err = withLock(ctx, r.Operation, func(ctx context.Context, lock *groupLock) (err error) {
		r.lock = lock
		if err := lock.AllowLaunches(ctx); err != nil {
			return err
		}
		if strays := predicates.Filter(old, func(m *live.Machine) bool { return m.Claim == nil }); len(strays) > 0 {
			r.Say("removing %s, which no NodeClaim owns", words.Brief(strays, ", "))
			if err := r.Retire(ctx, strays); err != nil {
				return err
			}
		}
		left, err = r.run(ctx, group)
		if err = r.verdict(ctx, err, group); ctx.Err() == nil && r.update > 0 && errors.As(err, new(*BadNodesError)) {
			// Taking the step back takes a while.
			r.Say("stopping: %v", errors.Unwrap(err))
		}
		return errors.Join(err, r.removeUpdateTaints(ctx))
	})
	return left, err
}

func (r *roller) run(ctx context.Context, group *live.Group) (left int, err error) {
	if err := r.inheritUnchecked(ctx); err != nil {
		return 0, err
	}
	if fi.ValueOf(r.hold).Shrinks {
		if err := r.shrink(ctx); err != nil {
			return 0, err
		}
	}
	// After a rollback, the nodes of the new zones are not to be relied on until they have been replaced.
	if !r.rolledBack && slices.ContainsFunc(group.Pools, func(p *live.Pool) bool { return p.Extra() > 0 }) {
		if _, err := r.settle(ctx); err != nil {
			return 0, err
		}
		if err := r.checkWorkloads(ctx); err != nil {
			return 0, err
		}
		if err := r.move(ctx); err != nil {
			return 0, err
		}
	}
	if !r.pace.Disabled && (!r.byUpdate || r.canary || r.rolledBack) {
		if left, err = r.steps(ctx); err != nil {
			return 0, err
		}
	}
	if r.rolledBack {
		err = r.move(ctx)
	}
	if err == nil && r.canary && r.unsoaked {
		err = tolerate(r.Fleet, r.soak(ctx, cmp.Or(r.o.Soak, canarySoak)), r.o)
	}
	if err == nil && left > 0 {
		err = r.nameUntested(ctx)
	}
	return left, err
}

// steps replaces nodes until none is left, --max-nodes is reached, or a canary has done its part.
func (r *roller) steps(ctx context.Context) (left int, err error) {
	for count := min(r.o.ValidateCount, 1); ; count = r.o.ValidateCount {
		waiting, err := r.settle(ctx)
		if err != nil || len(r.targets) == 0 && r.last == nil {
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
		if r.allowance() <= 0 {
			return len(waiting), nil
		}
		if r.Done > 0 {
			if err := r.confirm(); err != nil {
				return 0, err
			}
		}
		if more, err := r.step(ctx); err != nil || !more {
			return len(waiting), err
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

// removeUpdateTaints lets the nodes that the run leaves take pods as before: after a rollback they are up to date, and stay.
func (r *roller) removeUpdateTaints(ctx context.Context) error {
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	group, err := r.Look(ctx)
	if err != nil {
		return err
	}
	return r.SetTaint(ctx, live.Alive(group.Machines), UpdateTaint, false)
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
	old := live.Outdated(g.Machines)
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
	if r.byUpdate && r.rolledBack {
		// The cluster cannot validate until the bad nodes have gone.
		return nil
	}
	if err := tolerate(r.Fleet, AwaitValid(ctx, r.Operation, r.o.ValidationTimeout, count, r.excused), r.o); err != nil {
		return invalidError{err}
	}
	return nil
}
