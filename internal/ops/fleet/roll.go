package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/instancegroups"
	"k8s.io/kops/pkg/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// RollOptions are the flags of "rolling-update cluster".
type RollOptions struct {
	// Yes replaces the nodes. Without it Roll only prints its table.
	Yes   bool
	Force bool
	// Groups and Roles choose the groups. Empty chooses all.
	Groups, Roles []string

	FailOnDrainError, FailOnValidate                    bool
	DrainTimeout, PostDrainDelay, ValidationTimeout     time.Duration
	ValidateCount                                       int
	ControlPlaneInterval, NodeInterval, BastionInterval time.Duration

	// Confirm, if set, makes the run interactive: one node at a time, and a call after each.
	// It returns whether to go on asking, or an error to stop.
	Confirm func(replaced string) (askAgain bool, err error)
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
func (f *Fleet) Roll(ctx context.Context, o RollOptions) error {
	if o.Out == nil {
		o.Out = io.Discard
	}
	specs, err := f.choose(o.Groups, o.Roles)
	if err != nil {
		return err
	}
	plan, err := f.planRoll(ctx, specs, len(specs) == len(f.groups))
	if errors.As(err, &apiError{}) {
		return fmt.Errorf("%w. With --cloudonly, nodes are replaced without it, and without a drain", err)
	}
	if err != nil {
		return err
	}
	// A control plane that is to be replaced may be what keeps the addon from being applied.
	controlPlaneFirst := slices.ContainsFunc(slices.Collect(maps.Values(plan.ordinary)), func(g *cloudinstances.CloudInstanceGroup) bool {
		return !isWorker(g.InstanceGroup) && (o.Force || len(g.NeedUpdate) > 0)
	})
	if o.Yes && !controlPlaneFirst {
		if plan, err = f.replan(ctx, plan, &o); err != nil {
			return err
		}
	}
	if needed, err := plan.print(&o, f.log); err != nil || !needed || !o.Yes {
		return err
	}

	if err := f.rollOrdinary(ctx, plan.ordinary, &o, func(g *kops.InstanceGroup) bool { return !isWorker(g) }); err != nil {
		return err
	}
	if controlPlaneFirst {
		if plan, err = f.replan(ctx, plan, &o); err != nil {
			return err
		}
	}
	if err := f.rollWorkers(ctx, plan, &o); err != nil {
		return err
	}
	_, err = fmt.Fprintf(o.Out, "\nRolling update completed for cluster %q.\n", f.cluster.Name)
	return err
}

func isWorker(group *kops.InstanceGroup) bool { return group.Spec.Role.HasNode() }

func (f *Fleet) choose(names, roleNames []string) ([]*kops.InstanceGroup, error) {
	for _, name := range names {
		if _, err := f.group(name); err != nil {
			return nil, err
		}
	}
	var roles []kops.InstanceGroupRole
	for _, name := range roleNames {
		role, ok := kops.ParseInstanceGroupRole(name, true)
		if !ok {
			return nil, fmt.Errorf("invalid instance group role %q", name)
		}
		roles = append(roles, role)
	}
	return filter(f.groups, func(g *kops.InstanceGroup) bool {
		return (len(names) == 0 || slices.Contains(names, g.Name)) && (len(roles) == 0 || slices.Contains(roles, g.Spec.Role))
	}), nil
}

// replan waits for the published objects, and looks again.
func (f *Fleet) replan(ctx context.Context, plan *rollPlan, o *RollOptions) (*rollPlan, error) {
	if f.api == nil || len(plan.karpenter) == 0 {
		return plan, nil
	}
	var names []string
	for _, group := range plan.karpenter {
		names = append(names, group.Spec.Name)
	}
	if err := f.tolerate(f.WaitPublished(ctx, o.ValidationTimeout, names...), o); err != nil {
		return nil, err
	}
	return f.planRoll(ctx, plan.specs, false)
}

// tolerate applies --fail-on-validate-error.
func (f *Fleet) tolerate(err error, o *RollOptions) error {
	if isTimeout(err) && !o.FailOnValidate {
		fmt.Fprintf(f.log, "Going on, as --fail-on-validate-error is false: %v\n", err)
		return nil
	}
	return err
}

// rollWorkers goes on after a group that could not be drained, as kOps does, and stops at any other failure.
func (f *Fleet) rollWorkers(ctx context.Context, plan *rollPlan, o *RollOptions) error {
	if o.Force {
		if err := f.markForced(ctx, plan.karpenter); err != nil {
			return err
		}
	}
	var errs []error
	for _, spec := range filter(plan.specs, isWorker) {
		var err error
		var fatal bool
		if i := slices.IndexFunc(plan.karpenter, func(g *Group) bool { return g.Spec == spec }); i >= 0 {
			err = f.rollKarpenter(ctx, plan.karpenter[i], o)
			fatal = !errors.As(err, &drainError{})
		} else {
			err = f.rollOrdinary(ctx, plan.ordinary, o, func(g *kops.InstanceGroup) bool { return g == spec })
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
func (f *Fleet) markForced(ctx context.Context, groups []*Group) error {
	var members []*Member
	for _, group := range groups {
		if !paceOf(f.cluster, group.Spec, 0).disabled {
			members = append(members, group.Members...)
		}
	}
	var newest, earlier time.Time
	for _, m := range members {
		if m.Created().After(newest) {
			newest = m.Created()
		}
		if m.Claim != nil {
			if mark, err := time.Parse(time.RFC3339, m.Claim.Annotations[forcedAnnotation]); err == nil && mark.After(earlier) {
				earlier = mark
			}
		}
	}
	if !earlier.IsZero() {
		newest = earlier
		fmt.Fprintf(f.log, "Carrying on with an earlier forced update: nodes created after %s are kept.\n", newest.Format(time.RFC3339))
	}
	members = filter(members, func(m *Member) bool { return !m.Created().After(newest) })
	for _, m := range filter(members, func(m *Member) bool { return !outdated(m) && (f.api == nil || m.Claim != nil) }) {
		m.Reason = ReasonForced
	}
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, forcedAnnotation, newest.UTC().Format(time.RFC3339)))
	unmarked := filter(members, func(m *Member) bool { return m.Claim != nil && m.Claim.Annotations[forcedAnnotation] == "" })
	return each(ctx, f.newProgress(f.cluster.Name), unmarked, func(m *Member) error { return f.api.Patch(ctx, m.Claim.DeepCopy(), patch) })
}

// rollOrdinary hands the chosen cloud groups to kOps's roller.
func (f *Fleet) rollOrdinary(ctx context.Context, all map[string]*cloudinstances.CloudInstanceGroup, o *RollOptions, chosen func(*kops.InstanceGroup) bool) error {
	groups := maps.Clone(all)
	maps.DeleteFunc(groups, func(_ string, g *cloudinstances.CloudInstanceGroup) bool {
		return !chosen(g.InstanceGroup) || len(g.NeedUpdate) == 0 && !o.Force
	})
	if len(groups) == 0 {
		return nil
	}
	roller, err := f.kopsRoller(ctx, o)
	if err != nil {
		return err
	}
	err = interruptible(ctx, func() error { return roller.RollingUpdate(ctx, groups, f.list) })
	if err == nil && !roller.Interactive {
		o.Confirm = nil // the user may have answered "always"
	}
	return err
}

func (f *Fleet) kopsRoller(ctx context.Context, o *RollOptions) (*instancegroups.RollingUpdateCluster, error) {
	roller := &instancegroups.RollingUpdateCluster{
		Clientset: f.clientset, Cluster: f.cluster, ClusterName: f.cluster.Name, Cloud: f.cloud, K8sClient: f.kube, CloudOnly: f.api == nil,
		Force: o.Force, Interactive: o.Confirm != nil, FailOnDrainError: o.FailOnDrainError, FailOnValidate: o.FailOnValidate,
		MasterInterval: o.ControlPlaneInterval, NodeInterval: o.NodeInterval, BastionInterval: o.BastionInterval,
		PostDrainDelay: o.PostDrainDelay, DrainTimeout: o.DrainTimeout, ValidationTimeout: o.ValidationTimeout, ValidateCount: o.ValidateCount,
		ValidateTickDuration: reminderInterval, ValidateSuccessDuration: revalidateInterval,
	}
	// On other clouds the roller needs the cloud's own type.
	if _, ok := classKinds[f.cluster.GetCloudProvider()]; ok {
		roller.Cloud = f.Cloud(ctx)
	}
	// A lone API server cannot be drained once it is out of its load balancer.
	servers := 0
	for _, group := range f.groups {
		if role := group.Spec.Role; role == kops.InstanceGroupRoleControlPlane || role == kops.InstanceGroupRoleAPIServer {
			servers += int(ptr.Deref(group.Spec.MinSize, 1))
		}
	}
	roller.Options.DeregisterControlPlaneNodes = servers > 1
	if f.api == nil {
		return roller, nil
	}
	var err error
	roller.ClusterValidator, err = validation.NewClusterValidator(f.cluster, roller.Cloud, f.list, nil, nil, 0, f.rest, f.kube)
	return roller, err
}

// interruptible returns when ctx ends, for work in kOps that sleeps through that.
func interruptible(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
