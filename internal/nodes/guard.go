package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// guarded is one command's work on Karpenter groups. The pods on a group's new nodes stay under watch from its turn until the command ends.
type guarded struct {
	f       *live.Fleet
	o       *ops.RollOptions
	history *published.History
	// byUpdate is as for a roller.
	byUpdate bool
	abort    context.CancelCauseFunc
	stops    []func()
	rollers  map[string]*roller
	// ends says how far each held group got.
	ends []ops.Rollout
}

// withGuards runs work under a context that ends, with a BadNodesError, as soon as a workload fails on the new nodes of a group.
func withGuards(ctx context.Context, f *live.Fleet, o *ops.RollOptions, work func(context.Context, *guarded) error) error {
	history, err := published.ReadHistory(ctx, f.Base)
	if err != nil {
		return err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	g := &guarded{f: f, o: o, history: history, abort: abort, rollers: map[string]*roller{}}
	err = work(ctx, g)
	for _, stop := range g.stops {
		stop()
	}
	if cause := context.Cause(ctx); errors.As(cause, new(*BadNodesError)) && !errors.Is(err, cause) {
		return cause
	}
	return err
}

// start makes a group's roller, and begins to watch its new nodes. hold may be nil.
func (g *guarded) start(ctx context.Context, group *live.Group, hold *published.Hold) (_ *roller, err error) {
	r := newRoller(g.f, group.Spec, g.o, api.PaceOf(g.f.Cluster, group.Spec, len(group.Machines)))
	r.hold, r.byUpdate = hold, g.byUpdate
	r.rolledBack = fi.ValueOf(hold).Failure != "" || g.history.WasRolledBack(group.Spec.Name) && slices.ContainsFunc(group.Machines, hasDrifted)
	r.canary = fi.ValueOf(hold).Canary && !r.rolledBack
	r.toEnd = !g.byUpdate || r.rolledBack || mustRollToEnd(group, r.pace)
	if g.rollers[group.Spec.Name] = r; g.f.API == nil {
		return r, nil
	}
	if r.trial, err = startTrial(ctx, r.Operation, group, hold); err != nil {
		return nil, err
	}
	r.unsoaked = slices.ContainsFunc(group.Machines, r.trial.isNew)
	// A change goes back unasked only if it had a canary, and the version before it was kept.
	if e := r.trial.earlier; e != nil && (r.canary && hold.Update == e.Update || hold == nil && g.byUpdate && g.history.Of(e.Update, group.Spec.Name).Outcome == ops.Released) {
		r.update = e.Update
	}
	if g.o.FailOnValidate {
		// The roller's own reporter belongs to its goroutine.
		alarm := g.f.Begin(group.Spec)
		g.stops = append(g.stops, r.trial.guard(ctx, func(err error) {
			alarm.Say("stopping: %v", err)
			g.abort(r.badNodes(err, group))
		}))
	}
	return r, nil
}

// hasDrifted is false for a machine that goes only because the user has asked for that.
func hasDrifted(m *live.Machine) bool {
	return m.Outdated() && m.Reason != live.ReasonForced && m.Reason != live.ReasonAnnotated && m.Reason != live.ReasonNoNodeClaim
}

// mustRollToEnd reports whether Karpenter's drift cannot be trusted with the rest of a group.
func mustRollToEnd(g *live.Group, pace api.Pace) bool {
	var atOnce []int
	for _, pool := range g.Pools {
		machines := g.MachinesOf(pool.Name)
		stale := lo.CountBy(machines, (*live.Machine).Outdated)
		// In a race, Karpenter 1.15 may delete a static pool's replacement, and go on counting it against the limit. Drift then stalls until Karpenter restarts.
		if _, limited := pool.Spec.Limits[resources.Node]; stale > 0 && limited && pool.Spec.Replicas != nil {
			return true
		}
		atOnce = append(atOnce, min(stale, published.DriftBudget(pool.Object, len(machines), time.Now())))
	}
	// Each pool has a budget of its own, so together they may go faster than rollingUpdate allows.
	return lo.Sum(atOnce) > max(pace.AtOnce, lo.Max(atOnce))
}

// roll replaces the outdated nodes of a Karpenter group of the plan, and ends its hold. It returns how many nodes it has left.
func (g *guarded) roll(ctx context.Context, plan *rollPlan, group *live.Group) (left int, err error) {
	name, stored := group.Spec.Name, plan.manifest.Groups[group.Spec.Name]
	old := live.Outdated(group.Machines)
	if len(old) == 0 && !plan.unfinished.Has(name) {
		return 0, nil
	}
	r, err := g.start(ctx, group, stored.Hold())
	if err != nil {
		return 0, err
	}
	if r.pace.Disabled && len(old) > 0 {
		r.Say("not replacing %d nodes, as rollingUpdate.drainAndTerminate is false", len(old))
		old = nil
	}
	switch {
	case g.f.API == nil:
		left, err = r.rollCloudOnly(ctx, old)
	case len(group.Pools) == 0 && len(old) > 0:
		err = fmt.Errorf("the cluster has no NodePool to replace %s from", words.Brief(old, ", "))
	case len(group.Pools) > 0:
		left, err = r.roll(ctx, group, old)
	}
	switch {
	case err != nil:
		return left, err
	case r.hold == nil:
		if left > 0 && g.f.API != nil && driftIsOn(group) {
			r.Say(`Karpenter goes on to replace the other nodes, unless you run: %s`, command(g.f, "pause", name))
		}
		return left, nil
	case left > 0 && !g.byUpdate || g.f.API == nil && stored.KeepsExtra():
		r.Say("the group stays held")
		return left, nil
	}
	end := ops.Rollout{Group: name, Outcome: ops.Finished, Untested: r.untested}
	switch {
	case r.hold.Failure != "":
		end = ops.Rollout{Group: name, Outcome: ops.RolledBack, Detail: r.hold.Failure}
	case !r.canary && g.byUpdate && len(old) == 0 && r.hold.Shrinks:
		end.Outcome, end.Detail = ops.Applied, words.Count(r.replaced, "node")+" removed"
	case !r.canary && g.byUpdate:
		end.Outcome = ops.LeftToDrift
	case left > 0:
		end.Outcome = ops.Released
	}
	if err := release(ctx, g.f, r.hold, end); err != nil {
		return left, err
	}
	g.ends = append(g.ends, end)
	return left, nil
}
