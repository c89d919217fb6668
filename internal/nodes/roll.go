// Package rolling replaces nodes. Ordinary groups go through kOps's own roller, in the same run as the Karpenter groups.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/instancegroups"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// RollOptions are the flags of "rolling-update cluster".
type RollOptions struct {
	// Yes replaces the nodes. Without it Roll only prints its table.
	Yes   bool
	Force bool
	// Groups and Roles choose the groups. Empty chooses all.
	Groups, Roles []string
	// MaxNodes is the most nodes to replace in each group. Zero is no limit.
	MaxNodes int
	// Soak is how long the workloads that a step has moved are watched once they are ready.
	Soak time.Duration

	FailOnDrainError, FailOnValidate                    bool
	DrainTimeout, PostDrainDelay, ValidationTimeout     time.Duration
	ValidateCount                                       int
	ControlPlaneInterval, NodeInterval, BastionInterval time.Duration

	// Confirm, if set, makes the run interactive: one node at a time, and a call after each.
	// It returns whether to go on asking, or an error to stop.
	Confirm func(replaced string) (askAgain bool, err error)
	// Forecast, if set, is given the instances that would be replaced, by group. An error stops the run before any is.
	Forecast func(context.Context, map[string][]string) error
	// Out receives the table and the verdict. It may be nil.
	Out io.Writer
}

// DefaultRollOptions has kOps's defaults.
func DefaultRollOptions() RollOptions {
	return RollOptions{
		FailOnDrainError: true, FailOnValidate: true,
		DrainTimeout: DefaultDrainOptions().Timeout, PostDrainDelay: 5 * time.Second, ValidationTimeout: 15 * time.Minute, ValidateCount: 2,
		ControlPlaneInterval: 15 * time.Second, NodeInterval: 15 * time.Second, BastionInterval: 15 * time.Second,
	}
}

func (o *RollOptions) drain() DrainOptions {
	return DrainOptions{Timeout: o.DrainTimeout, Overrule: !o.FailOnDrainError}
}

// Roll replaces the nodes that need it, in kOps's order: bastions, the control plane, API servers, then workers by group name.
func Roll(ctx context.Context, f *live.Fleet, o RollOptions) error {
	if o.Out == nil {
		o.Out = io.Discard
	}
	switch {
	case o.MaxNodes < 0 || o.Soak < 0:
		return errors.New("--max-nodes and --soak must not be negative")
	case o.Soak > 0 && f.API == nil:
		return errors.New("--soak watches pods, which --cloudonly cannot see")
	}
	specs, err := choose(f, o.Groups, o.Roles)
	if err != nil {
		return err
	}
	plan, err := planRoll(ctx, f, specs, len(specs) == len(f.Groups()))
	if errors.As(err, &live.APIError{}) {
		return fmt.Errorf("%w. With --cloudonly, nodes are replaced without it, and without a drain", err)
	}
	if err != nil {
		return err
	}
	// A control plane that is to be replaced may be what keeps the addon from being applied.
	controlPlaneFirst := slices.ContainsFunc(slices.Collect(maps.Values(plan.ordinary)), func(g *cloudinstances.CloudInstanceGroup) bool {
		return !isWorker(g.InstanceGroup) && (o.Force || len(g.NeedUpdate) > 0)
	})
	// A pause that was killed before it was published would be waited for as a difference.
	if o.Yes && !controlPlaneFirst && plan.checkPauses(o.Force) == nil {
		if plan, err = replan(ctx, f, plan, &o); err != nil {
			return err
		}
	}
	if needed, err := plan.print(ctx, f, &o); err != nil || !needed || !o.Yes {
		return err
	}

	if err := plan.checkPauses(o.Force); err != nil {
		return err
	}

	left := map[string]int{}
	if err := rollOrdinary(ctx, f, plan.ordinary, &o, left, func(g *kops.InstanceGroup) bool { return !isWorker(g) }); err != nil {
		return err
	}
	if controlPlaneFirst {
		if plan, err = replan(ctx, f, plan, &o); err != nil {
			return err
		}
		// More nodes may have drifted, now that the addon is applied.
		if err := plan.forecast(ctx, f, &o); err != nil {
			return err
		}
	}
	if err := rollWorkers(ctx, f, plan, &o, left); err != nil {
		return err
	}
	var remaining []string
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if left[name] > 0 {
			remaining = append(remaining, nodeCount(left[name])+" of "+name)
		}
	}
	if len(remaining) > 0 {
		_, err = fmt.Fprintf(o.Out, "\nStopped at --max-nodes=%d. Remaining: %s. Run the command again to replace more.\n", o.MaxNodes, strings.Join(remaining, ", "))
		return err
	}
	_, err = fmt.Fprintf(o.Out, "\nRolling update completed for cluster %q.\n", f.Cluster.Name)
	return err
}

func isWorker(group *kops.InstanceGroup) bool { return group.Spec.Role.HasNode() }

func choose(f *live.Fleet, names, roleNames []string) ([]*kops.InstanceGroup, error) {
	for _, name := range names {
		if _, err := f.Group(name); err != nil {
			return nil, err
		}
	}
	roles, err := ParseRoles(roleNames)
	if err != nil {
		return nil, err
	}
	return predicates.Filter(f.Groups(), func(g *kops.InstanceGroup) bool {
		return (len(names) == 0 || slices.Contains(names, g.Name)) && (len(roles) == 0 || slices.Contains(roles, g.Spec.Role))
	}), nil
}

// ParseRoles reads the values of --instance-group-roles.
func ParseRoles(names []string) (roles []kops.InstanceGroupRole, _ error) {
	for _, name := range names {
		role, known := kops.ParseInstanceGroupRole(name, true)
		if !known {
			return nil, fmt.Errorf("--instance-group-roles: invalid instance group role %q", name)
		}
		roles = append(roles, role)
	}
	return roles, nil
}

// replan waits for the published objects, and looks again.
func replan(ctx context.Context, f *live.Fleet, plan *rollPlan, o *RollOptions) (*rollPlan, error) {
	if f.API == nil || len(plan.karpenter) == 0 {
		return plan, nil
	}
	var names []string
	for _, group := range plan.karpenter {
		names = append(names, group.Spec.Name)
	}
	if err := tolerate(f, WaitPublished(ctx, f, o.ValidationTimeout, names...), o); err != nil {
		return nil, err
	}
	return planRoll(ctx, f, plan.specs, false)
}

// tolerate applies --fail-on-validate-error.
func tolerate(f *live.Fleet, err error, o *RollOptions) error {
	if failedCheck(err) && !o.FailOnValidate {
		fmt.Fprintf(f.Log, "Going on, as --fail-on-validate-error is false: %v\n", err)
		return nil
	}
	return err
}

// rollWorkers goes on after a group that could not be drained, as kOps does, and stops at any other failure.
// left receives, by group, how many nodes --max-nodes has left.
func rollWorkers(ctx context.Context, f *live.Fleet, plan *rollPlan, o *RollOptions, left map[string]int) error {
	if o.Force {
		if err := markForced(ctx, f, plan.karpenter); err != nil {
			return err
		}
	}
	var errs []error
	for _, spec := range predicates.Filter(plan.specs, isWorker) {
		var err error
		var fatal bool
		if i := slices.IndexFunc(plan.karpenter, func(g *live.Group) bool { return g.Spec == spec }); i >= 0 {
			left[spec.Name], err = rollKarpenter(ctx, f, plan.karpenter[i], plan.changed.Has(spec.Name), o)
			fatal = !errors.As(err, &drainError{})
		} else {
			err = rollOrdinary(ctx, f, plan.ordinary, o, left, func(g *kops.InstanceGroup) bool { return g == spec })
			fatal = errors.Is(err, &instancegroups.ValidationTimeoutError{}) || errors.Is(err, &instancegroups.DeregisterError{})
		}
		if err == nil {
			continue
		}
		errs = append(errs, fmt.Errorf("rolling %s: %w", spec.Name, err))
		if fatal || ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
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
		fmt.Fprintf(f.Log, "Carrying on with an earlier forced update: nodes created after %s are kept.\n", newest.Format(time.RFC3339))
	}
	machines = predicates.Filter(machines, func(m *live.Machine) bool { return !m.Created().After(newest) })
	for _, m := range predicates.Filter(machines, func(m *live.Machine) bool { return !m.Outdated() && (f.API == nil || m.Claim != nil) }) {
		m.Reason = live.ReasonForced
	}
	unmarked := predicates.Filter(machines, func(m *live.Machine) bool { return m.Claim != nil && m.Claim.Annotations[api.ForcedAnnotation] == "" })
	return annotate(ctx, f, unmarked, api.ForcedAnnotation, new(newest.UTC().Format(time.RFC3339)))
}
