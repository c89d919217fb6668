// Package nodes works on the nodes of a running cluster: it rolls, drains, deletes, pauses and validates them.
package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/instancegroups"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func isWorker(group *kops.InstanceGroup) bool { return group.Spec.Role.HasNode() }

// tolerate applies --fail-on-validate-error.
func tolerate(f *live.Fleet, err error, o *ops.RollOptions) error {
	if failedCheck(err) && !o.FailOnValidate {
		f.Progress.Say(fmt.Sprintf("Going on, as --fail-on-validate-error is false: %v", err))
		return nil
	}
	return err
}

// rollWorkers goes on after a group that could not be drained, as kOps does, and stops at any other failure.
// left receives, by group, how many nodes --max-nodes has left.
func rollWorkers(ctx context.Context, f *live.Fleet, plan *rollPlan, o *ops.RollOptions, left map[string]int) error {
	if o.Force {
		if err := markForced(ctx, f, plan.karpenter); err != nil {
			return err
		}
	}
	return withGuards(ctx, f, o, func(ctx context.Context, guards *guarded) error {
		var errs []error
		for _, spec := range predicates.Filter(plan.specs, isWorker) {
			var err error
			var fatal bool
			if i := slices.IndexFunc(plan.karpenter, func(g *live.Group) bool { return g.Spec == spec }); i >= 0 {
				left[spec.Name], err = guards.roll(ctx, plan, plan.karpenter[i])
				fatal = !errors.As(err, &drainError{})
			} else {
				err = rollOrdinary(ctx, f, plan.ordinary, o, left, func(g *kops.InstanceGroup) bool { return g == spec })
				fatal = errors.Is(err, &instancegroups.ValidationTimeoutError{}) || errors.Is(err, &instancegroups.DeregisterError{})
			}
			if err == nil {
				continue
			}
			if !errors.As(err, new(*BadNodesError)) {
				err = fmt.Errorf("rolling %s: %w", spec.Name, err)
			}
			if errs = append(errs, err); fatal || ctx.Err() != nil {
				break
			}
		}
		return errors.Join(errs...)
	})
}

// markForced marks the claims that a forced run replaces, so that a rerun can tell them from their replacements.
func markForced(ctx context.Context, f *live.Fleet, groups []*live.Group) error {
	var machines []*live.Machine
	for _, group := range groups {
		if !api.PaceOf(f.Cluster, group.Spec, 0).Disabled {
			machines = append(machines, group.Machines...)
		}
	}
	var newest, earlier time.Time
	for _, m := range machines {
		if m.Created().After(newest) {
			newest = m.Created()
		}
		if m.Claim != nil {
			if mark, err := time.Parse(time.RFC3339, m.Claim.Annotations[api.ForcedAnnotation]); err == nil && mark.After(earlier) {
				earlier = mark
			}
		}
	}
	if !earlier.IsZero() {
		newest = earlier
		f.Progress.Say(fmt.Sprintf("Carrying on with an earlier forced update: nodes created after %s are kept.", newest.Format(time.RFC3339)))
	}
	machines = predicates.Filter(machines, func(m *live.Machine) bool { return !m.Created().After(newest) })
	for _, m := range predicates.Filter(machines, func(m *live.Machine) bool { return !m.Outdated() && (f.API == nil || m.Claim != nil) }) {
		m.Reason = live.ReasonForced
	}
	unmarked := predicates.Filter(machines, func(m *live.Machine) bool { return m.Claim != nil && m.Claim.Annotations[api.ForcedAnnotation] == "" })
	return annotate(ctx, f, unmarked, api.ForcedAnnotation, new(newest.UTC().Format(time.RFC3339)))
}

// Roll replaces the nodes that need it, in kOps's order: bastions, the control plane, API servers, then workers by group name.
// Ordinary groups go through kOps's own roller.
func Roll(ctx context.Context, f *live.Fleet, o ops.RollOptions) (*ops.Roll, error) {
	o.StepOptions = cmp.Or(o.StepOptions, ops.DefaultStepOptions())
	switch {
	case o.MaxNodes < 0 || o.Soak < 0:
		return nil, errors.New("--max-nodes and --soak must not be negative")
	case o.Soak > 0 && f.API == nil:
		return nil, errors.New("--soak watches pods, which --cloudonly cannot see")
	}
	if err := f.CheckGroups(o.Groups); err != nil {
		return nil, err
	}
	specs := predicates.Filter(f.Groups(), func(g *kops.InstanceGroup) bool {
		return (len(o.Groups) == 0 || slices.Contains(o.Groups, g.Name)) && (len(o.Roles) == 0 || slices.Contains(o.Roles, g.Spec.Role))
	})
	plan, err := planRoll(ctx, f, specs, len(specs) == len(f.Groups()))
	if errors.As(err, &live.APIError{}) {
		return nil, fmt.Errorf("%w. With --cloudonly, nodes are replaced without it, and without a drain", err)
	}
	// A run first waits for the addon to be applied, but for two cases. An outdated control plane may be what keeps it from
	// being applied. And a paused group makes the run refuse, so there is no point in waiting.
	if err == nil && o.Yes && !plan.rollsControlPlane(o.Force) && plan.checkPauses(o.Force) == nil {
		plan, err = plan.onceApplied(ctx, f, &o)
	}
	if err != nil {
		return nil, err
	}

	roll := plan.table(f, o.Force)
	if err := f.Progress.Announce(roll); err != nil {
		return nil, err
	}
	for _, note := range plan.notes(f) {
		f.Progress.Say(note)
	}
	if err := plan.checkPods(ctx, f, &o); err != nil || !roll.Needed || !o.Yes {
		return roll, err
	}
	roll.Remaining, err = plan.execute(ctx, f, &o)
	return roll, err
}

func (p *rollPlan) rollsControlPlane(force bool) bool {
	return slices.ContainsFunc(lo.Values(p.ordinary), func(g *cloudinstances.CloudInstanceGroup) bool {
		return !isWorker(g.InstanceGroup) && (force || len(g.NeedUpdate) > 0)
	})
}

// execute returns, by group, how many nodes --max-nodes has left.
func (p *rollPlan) execute(ctx context.Context, f *live.Fleet, o *ops.RollOptions) (_ map[string]int, err error) {
	if err := p.checkPauses(o.Force); err != nil {
		return nil, err
	}
	left := map[string]int{}
	if p.rollsControlPlane(o.Force) {
		if err := rollOrdinary(ctx, f, p.ordinary, o, left, func(g *kops.InstanceGroup) bool { return !isWorker(g) }); err != nil {
			return nil, err
		}
		if p, err = p.onceApplied(ctx, f, o); err != nil {
			return nil, err
		}
		if err := p.checkPods(ctx, f, o); err != nil {
			return nil, err
		}
	}
	err = rollWorkers(ctx, f, p, o, left)
	return lo.OmitByValues(left, []int{0}), err
}
