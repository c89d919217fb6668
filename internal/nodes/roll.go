// Package nodes works on the nodes of a running cluster: it rolls, drains, deletes, pauses and validates them.
package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/instancegroups"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/validation"
	"k8s.io/utils/ptr"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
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

// rollOrdinary hands the chosen cloud groups to kOps's roller.
func rollOrdinary(ctx context.Context, f *live.Fleet, all map[string]*cloudinstances.CloudInstanceGroup, o *ops.RollOptions, left map[string]int, chosen func(*kops.InstanceGroup) bool) error {
	groups := maps.Clone(all)
	maps.DeleteFunc(groups, func(_ string, g *cloudinstances.CloudInstanceGroup) bool {
		return !chosen(g.InstanceGroup) || len(g.NeedUpdate) == 0 && !o.Force
	})
	if len(groups) == 0 {
		return nil
	}
	roller, err := kopsRoller(ctx, f, o)
	if err != nil {
		return err
	}
	if o.MaxNodes > 0 {
		limitGroups(groups, o, left)
		roller.Force = false
	}
	err = live.Interruptible(ctx, func() error { return roller.RollingUpdate(ctx, groups, f.List) })
	if err == nil && !roller.Interactive {
		o.Confirm = nil // the user may have answered "always"
	}
	return err
}

func kopsRoller(ctx context.Context, f *live.Fleet, o *ops.RollOptions) (*instancegroups.RollingUpdateCluster, error) {
	roller := &instancegroups.RollingUpdateCluster{
		Clientset: f.Clientset, Cluster: f.Cluster, ClusterName: f.Cluster.Name, Cloud: f.KopsCloud, CloudOnly: f.API == nil,
		Force: o.Force, Interactive: o.Confirm != nil, FailOnDrainError: o.FailOnDrainError, FailOnValidate: o.FailOnValidate,
		MasterInterval: o.ControlPlaneInterval, NodeInterval: o.NodeInterval, BastionInterval: o.BastionInterval,
		PostDrainDelay: o.PostDrainDelay, DrainTimeout: o.DrainTimeout, ValidationTimeout: o.ValidationTimeout, ValidateCount: o.ValidateCount,
		ValidateTickDuration: progress.ReminderInterval, ValidateSuccessDuration: validationInterval,
	}
	// On other clouds the roller needs the cloud's own type.
	if f.Driver != nil {
		roller.Cloud = f.Cloud(ctx)
	}
	// A lone API server cannot be drained once it is out of its load balancer.
	servers := 0
	for _, group := range f.Groups() {
		if role := group.Spec.Role; role == kops.InstanceGroupRoleControlPlane || role == kops.InstanceGroupRoleAPIServer {
			servers += int(ptr.Deref(group.Spec.MinSize, 1))
		}
	}
	roller.Options.DeregisterControlPlaneNodes = servers > 1
	if f.API == nil {
		return roller, nil
	}
	var err error
	roller.K8sClient = f.API.Kube
	roller.ClusterValidator, err = validation.NewClusterValidator(f.Cluster, roller.Cloud, f.List, nil, nil, 0, f.API.Config, f.API.Kube)
	return roller, err
}

// limitGroups shows kOps's roller no more than --max-nodes instances of an InstanceGroup as needing an update.
func limitGroups(groups map[string]*cloudinstances.CloudInstanceGroup, o *ops.RollOptions, left map[string]int) {
	taken := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		group := *groups[key]
		if o.Force {
			group.NeedUpdate, group.Ready = slices.Concat(group.NeedUpdate, group.Ready), nil
		}
		name := group.InstanceGroup.Name
		n := min(len(group.NeedUpdate), o.MaxNodes-taken[name])
		taken[name] += n
		left[name] += len(group.NeedUpdate) - n
		group.NeedUpdate, group.Ready = group.NeedUpdate[:n:n], slices.Concat(group.Ready, group.NeedUpdate[n:])
		groups[key] = &group
	}
}

// rollCloudOnly deletes instances with no drain and no wait for their replacements, as kOps does.
func (r *roller) rollCloudOnly(ctx context.Context, old []*live.Machine) (left int, err error) {
	old = predicates.Filter(old, (*live.Machine).Alive)
	r.Total = len(old)
	old = old[:min(len(old), r.allowance())]
	for len(old) > 0 {
		n := min(r.pace.AtOnce, len(old))
		if r.o.Confirm != nil {
			n = 1
		}
		if err := r.Launched.Delete(ctx, live.InstancesOf(old[:n])); err != nil {
			return 0, err
		}
		r.Done += n
		r.Say("deleted %s without a drain", words.Brief(old[:n], ", "))
		if err := progress.Sleep(ctx, r.o.NodeInterval); err != nil {
			return 0, err
		}
		if old = old[n:]; len(old) > 0 {
			if err := r.confirm(); err != nil {
				return 0, err
			}
		}
	}
	return r.Total - r.Done, nil
}

// judgeByCloud finds the machines whose image or boot script is not the published one.
func judgeByCloud(ctx context.Context, f *live.Fleet, group *live.Group, want *published.Group) error {
	if want == nil || want.NodeClass == nil {
		return nil
	}
	images := f.Driver.PinnedImages(want.NodeClass)
	scripts := map[string]string{}
	for _, m := range predicates.Filter(group.Machines, (*live.Machine).Alive) {
		if len(images) > 0 && !slices.Contains(images, m.Instance.Image) {
			m.Reason = live.ReasonImage
			continue
		}
		script, known := scripts[m.Instance.BootKey]
		if !known || m.Instance.BootKey == "" {
			var err error
			if script, err = f.Launched.BootScript(ctx, *m.Instance); err != nil {
				return err
			}
			scripts[m.Instance.BootKey] = script
		}
		if strings.TrimSpace(script) != strings.TrimSpace(want.Script()) {
			m.Reason = live.ReasonScript
		}
	}
	return nil
}
