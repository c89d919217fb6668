package nodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// rollPlan is the chosen groups as they are now.
type rollPlan struct {
	specs     []*kops.InstanceGroup
	ordinary  map[string]*cloudinstances.CloudInstanceGroup
	karpenter []*live.Group
	// behind holds, by group, how the cluster differs from what was published.
	behind map[string][]Problem
	// unfinished holds the groups that are held, or in which an earlier run has left its marks.
	unfinished sets.Set[string]
	// manifest is nil unless there is a Karpenter group among them.
	manifest *published.Manifest
}

func planRoll(ctx context.Context, f *live.Fleet, specs []*kops.InstanceGroup, warnUnmatched bool) (*rollPlan, error) {
	status, err := f.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	plan := &rollPlan{specs: specs, behind: map[string][]Problem{}, unfinished: sets.New[string]()}
	if plan.ordinary, err = f.OrdinaryGroups(specs, status, warnUnmatched); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(specs, api.IsKarpenter) {
		return plan, nil
	}
	for _, spec := range predicates.Filter(specs, api.IsKarpenter) {
		plan.karpenter = append(plan.karpenter, status.Groups[spec.Name])
	}
	want, err := ReadExpected(ctx, f)
	if err != nil {
		return nil, err
	}
	for _, group := range plan.karpenter {
		spec := group.Spec
		marked := slices.ContainsFunc(group.Machines, func(m *live.Machine) bool { return cordonedByUs(m) || m.Alive() && unchecked(m) })
		if want.Manifest.Groups[spec.Name].Hold() != nil || f.API != nil && (marked || len(want.Changed(group)) > 0) {
			plan.unfinished.Insert(spec.Name)
		}
		if f.API == nil {
			if err := judgeByCloud(ctx, f, group, want.Manifest.Groups[spec.Name]); err != nil {
				return nil, err
			}
			continue
		}
		left, err := want.LeftChanged(ctx, f, group)
		if err != nil {
			return nil, err
		}
		plan.behind[spec.Name] = slices.Concat(want.Differences(group), left)
	}
	plan.manifest = want.Manifest
	return plan, nil
}

// checkPauses refuses a run that would come to a paused group, before it has touched any other.
func (p *rollPlan) checkPauses(force bool) error {
	for _, g := range p.karpenter {
		waiting := predicates.Filter(g.Machines, func(m *live.Machine) bool { return force || m.Outdated() })
		if pause := cmp.Or(g.Pause(), p.manifest.Groups[g.Spec.Name].Pause()); pause != nil && len(waiting) > 0 {
			return pausedError(g.Spec.Name, pause, len(waiting))
		}
	}
	return nil
}

// table returns the groups as kOps lists them.
func (p *rollPlan) table(f *live.Fleet, force bool) *ops.Roll {
	roll := &ops.Roll{CloudOnly: f.API == nil}
	for _, g := range p.ordinary {
		roll.Groups = append(roll.Groups, ops.RollGroup{
			Name: g.InstanceGroup.Name, Status: g.Status(), NeedUpdate: len(g.NeedUpdate), Ready: len(g.Ready), Min: g.MinSize, Target: g.TargetSize, Max: &g.MaxSize,
			Nodes: lo.CountBy(slices.Concat(g.Ready, g.NeedUpdate), func(i *cloudinstances.CloudInstance) bool { return i.Node != nil }),
		})
	}
	for _, g := range p.karpenter {
		minimum, target, maximum := g.Sizes()
		row := ops.RollGroup{
			Name: g.Spec.Name, Status: "Ready", Min: minimum, Target: target, Max: lo.EmptyableToPtr(maximum),
			NeedUpdate: lo.CountBy(g.Machines, (*live.Machine).Outdated),
			Ready:      lo.CountBy(g.Machines, func(m *live.Machine) bool { return m.Alive() && !m.Outdated() }),
			Nodes:      lo.CountBy(g.Machines, func(m *live.Machine) bool { return m.Node != nil }),
		}
		switch {
		case row.NeedUpdate > 0:
			row.Status = "NeedsUpdate"
		case len(p.behind[row.Name]) > 0 || p.unfinished.Has(row.Name):
			row.Status = "Pending"
		}
		roll.Groups = append(roll.Groups, row)
	}
	slices.SortStableFunc(roll.Groups, func(a, b ops.RollGroup) int { return strings.Compare(a.Name, b.Name) })
	roll.Needed = force || slices.ContainsFunc(roll.Groups, func(g ops.RollGroup) bool { return g.Status != "Ready" })
	return roll
}

// notes says what the table cannot.
func (p *rollPlan) notes(f *live.Fleet) (notes []string) {
	for _, group := range p.karpenter {
		if behind := p.behind[group.Spec.Name]; len(behind) > 0 {
			notes = append(notes, fmt.Sprintf("More nodes of %s may need updating once the cluster holds what was published: %s.", group.Spec.Name, words.Brief(behind, "; ")))
		}
	}
	if p.manifest != nil {
		notes = slices.Concat(notes, p.manifest.PauseNotes(), p.manifest.HoldNotes())
	}
	if f.API == nil && len(p.karpenter) > 0 {
		notes = append(notes, "With --cloudonly, Karpenter nodes are judged by their boot script and pinned AMI alone, and come back only while Karpenter runs.")
	}
	return notes
}

// checkPods forecasts what becomes of the pods on the instances that the plan replaces.
func (p *rollPlan) checkPods(ctx context.Context, f *live.Fleet, o *ops.RollOptions) error {
	instances := map[string][]string{}
	ordinary := maps.Clone(p.ordinary)
	if o.MaxNodes > 0 {
		limitGroups(ordinary, o, map[string]int{})
	}
	for _, g := range ordinary {
		for _, instance := range slices.Concat(g.NeedUpdate, g.Ready) {
			if name := g.InstanceGroup.Name; (o.Force && o.MaxNodes == 0 || slices.Contains(g.NeedUpdate, instance)) && instance.Node != nil {
				instances[name] = append(instances[name], instance.Node.Name)
			}
		}
	}
	for _, g := range p.karpenter {
		var excess []*live.Machine
		if fi.ValueOf(p.manifest.Groups[g.Spec.Name].Hold()).Shrinks {
			excess = aboveLimit(g)
		}
		due := predicates.Filter(g.Machines, func(m *live.Machine) bool { return o.Force || m.Outdated() || slices.Contains(excess, m) })
		if o.MaxNodes > 0 && len(due) > o.MaxNodes && f.API != nil {
			c, err := coverageOf(ctx, f, g, sets.New[string]())
			if err != nil {
				return err
			}
			due = c.order(due)[:o.MaxNodes]
		}
		for _, m := range due {
			instances[g.Spec.Name] = append(instances[g.Spec.Name], m.ID())
		}
	}
	for _, spec := range p.specs {
		if api.PaceOf(f.Cluster, spec, 0).Disabled {
			delete(instances, spec.Name)
		}
	}
	return checkReplacement(ctx, f, o.Yes, o.AcceptUnschedulable, instances, func(spec *kops.InstanceGroup) bool { return api.PaceOf(f.Cluster, spec, 1).Surge == 0 })
}

// onceApplied waits until the cluster holds the published objects, and plans again, as more nodes may then have drifted.
func (p *rollPlan) onceApplied(ctx context.Context, f *live.Fleet, o *ops.RollOptions) (*rollPlan, error) {
	if f.API == nil || len(p.karpenter) == 0 {
		return p, nil
	}
	if err := tolerate(f, WaitPublished(ctx, f, o.ValidationTimeout, api.NamesOf(p.specs)...), o); err != nil {
		return nil, err
	}
	return planRoll(ctx, f, p.specs, false)
}
