package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	// driftTimeout is how long Karpenter is given to find the nodes that a change has put out of date, where the plan expects some.
	driftTimeout = 45 * time.Second
	// stallTimeout is how long Karpenter may go without replacing a node: the time for one to join, and for another to drain.
	stallTimeout = 30 * time.Minute
)

// RolloutOptions says which rollouts an update sees through, and how.
type RolloutOptions struct {
	Groups []string
	Soak   time.Duration
	Wait   bool
	// GoingBack leaves out all groups but those that have been rolled back after a failure.
	GoingBack bool
	// Forecast finds out again which workloads will find no node, for a user who has accepted that.
	Forecast bool
}

// RollOut sees through the changes for which the groups are held, one group after another, and says how far each got.
// If workloads fail on new nodes, the error is a BadNodesError. After any error the group stays held, and another call carries on.
func RollOut(ctx context.Context, f *live.Fleet, o RolloutOptions) (ends []ops.Rollout, err error) {
	due, ends, err := dueGroups(ctx, f, o)
	switch {
	case err != nil || len(due) == 0 && !o.Wait:
		return ends, err
	case f.API == nil && len(due) > 0:
		return ends, fmt.Errorf("the change is published, and %s stays held: %w. Mend that, and run the command again", words.Brief(due, ", "), f.Unreachable)
	case f.API == nil:
		return ends, fmt.Errorf("--wait: %w", f.Unreachable)
	}
	roll := &ops.RollOptions{Yes: true, Soak: o.Soak, AcceptUnschedulable: true, StepOptions: ops.DefaultStepOptions()}
	// The soaks and the watch on the workloads do what kOps's pauses are for.
	roll.NodeInterval, roll.ValidateCount = 0, 1
	err = withGuards(ctx, f, roll, func(ctx context.Context, g *guarded) error {
		g.byUpdate = true
		defer func() { ends = append(ends, g.ends...) }()
		if err := g.inTurn(ctx, due, o); err != nil || !o.Wait {
			return err
		}
		return g.awaitDrift(ctx, o.Groups)
	})
	return ends, err
}

// dueGroups returns the held groups that can be carried on with now, those that are going back first, and why the others cannot.
func dueGroups(ctx context.Context, f *live.Fleet, o RolloutOptions) (due []string, waiting []ops.Rollout, _ error) {
	manifest, err := published.ReadPools(ctx, f.Base)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range o.Groups {
		group := manifest.Groups[name]
		switch hold := group.Hold(); {
		case hold == nil || o.GoingBack && hold.Failure == "":
		case whyWaiting(group) != "":
			waiting = append(waiting, ops.Rollout{Group: name, Outcome: ops.Held, Detail: whyWaiting(group)})
		case hold.Failure != "":
			due = slices.Insert(due, 0, name)
		default:
			due = append(due, name)
		}
	}
	return due, waiting, nil
}

// whyWaiting says what an update may not carry on with a held group for, or nothing if it may.
func whyWaiting(g *published.Group) string {
	switch hold := g.Hold(); {
	case g.Pause() != nil:
		return fmt.Sprintf(`it was %s. Run "resume cluster", and then the update again`, g.Pause())
	case hold.AwaitsRoll:
		return `it waits for "rolling-update cluster --yes"`
	case hold.Canary && hold.Failure == "" && !slices.ContainsFunc(g.NodePools, func(pool *unstructured.Unstructured) bool { return published.DriftBudget(pool, 1, time.Now()) > 0 }):
		return outsideWindow
	}
	return ""
}

const outsideWindow = "its disruption budgets allow no drift at this hour. Run the update again when they do"

// inTurn rolls the groups under the Lease of a rollout, which keeps two updates from carrying on at once, and shows that one is.
func (g *guarded) inTurn(ctx context.Context, names []string, o RolloutOptions) error {
	if len(names) == 0 {
		return nil
	}
	p := g.f.Reporter()
	var l *lease
	err := p.Until(ctx, progress.Forever, func() (_ string, err error) {
		l, err = acquire(ctx, g.f.API, progress.New(nil, ""), "")
		if busy, is := errors.AsType[busyError](err); is {
			return "the rollout of " + busy.holder + " to end", nil
		}
		return "", lo.Ternary(err == nil, nil, progress.Permanent(err))
	})
	if err != nil {
		return err
	}
	// The groups' own Leases guard the writes, so losing this one does no harm.
	lasting := context.WithoutCancel(ctx)
	defer l.release(lasting) //nolint:errcheck // A Lease that cannot be deleted expires.
	defer progress.Every(lasting, leaseRenewal, func(ctx context.Context) { _ = l.renew(ctx, 0) })()

	for _, name := range names {
		switch err := g.carryOn(ctx, name, o); {
		case errors.Is(err, errOutsideWindow):
			g.ends = append(g.ends, ops.Rollout{Group: name, Outcome: ops.Held, Detail: outsideWindow})
		case errors.As(err, new(*BadNodesError)):
			return err
		case err != nil:
			return fmt.Errorf("rolling out the change to %s: %w\nKarpenter replaces no node of a group that is held. Run the command again to carry on, or go back with:\n  %s",
				name, err, command(g.f, "rollback", name))
		}
	}
	return nil
}

// carryOn waits until the cluster has a group's change and Karpenter has found the nodes that it concerns, and rolls those.
func (g *guarded) carryOn(ctx context.Context, name string, o RolloutOptions) error {
	spec, err := g.f.Group(name)
	if err == nil {
		err = WaitDriftKnown(ctx, g.f, g.o.ValidationTimeout, name)
	}
	if err != nil {
		return err
	}
	unready := WaitPublished(ctx, g.f, g.o.ValidationTimeout, name)
	plan, err := planRoll(ctx, g.f, []*kops.InstanceGroup{spec}, false)
	if err != nil {
		return err
	}
	hold := plan.manifest.Groups[name].Hold()
	if progress.IsTimeout(unready) && fi.ValueOf(hold).Canary && len(plan.behind[name]) == 0 {
		// The cluster has the objects, and Karpenter can launch nothing from them.
		r, err := g.start(ctx, plan.karpenter[0], hold)
		if err != nil {
			return err
		}
		return r.badNodes(unready, plan.karpenter[0])
	}
	if unready != nil {
		return unready
	}
	if hold == nil {
		return g.endedElsewhere(ctx, name, o)
	}
	// A hold that ended before Karpenter had found any drift would leave the change untried.
	isAffected := func(m *live.Machine) bool { return m.Outdated() || !m.Created().Before(hold.Since) }
	if machines := plan.karpenter[0].Machines; hold.Canary && len(machines) > 0 && !slices.ContainsFunc(machines, isAffected) {
		err := g.f.Begin(spec).Watch(ctx, driftTimeout, func(group *live.Group) (string, error) {
			return lo.Ternary(slices.ContainsFunc(group.Machines, isAffected), "", "Karpenter to find the nodes that have drifted"), nil
		})
		if err != nil && !progress.IsTimeout(err) {
			return err
		}
		if plan, err = planRoll(ctx, g.f, plan.specs, false); err != nil {
			return err
		}
	}
	if o.Forecast {
		quiet := *g.f
		quiet.Progress = progress.From(progress.Printing(ctx, nil, nil))
		if err := plan.checkPods(ctx, &quiet, g.o); err != nil {
			return err
		}
		g.f.Stranded = quiet.Stranded
	}
	_, err = g.roll(ctx, plan, plan.karpenter[0])
	return err
}

// endedElsewhere is for a group whose hold another command has ended. It fails if that was a rollback.
func (g *guarded) endedElsewhere(ctx context.Context, name string, o RolloutOptions) error {
	history, err := published.ReadHistory(ctx, g.f.Base)
	if err == nil && !o.GoingBack && history.WasRolledBack(name) {
		return errors.New("another command has rolled the group back meanwhile")
	}
	return err
}
