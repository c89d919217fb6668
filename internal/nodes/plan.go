package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// rollPlan is the chosen groups as they are now.
type rollPlan struct {
	specs     []*kops.InstanceGroup
	ordinary  map[string]*cloudinstances.CloudInstanceGroup
	karpenter []*live.Group
	// behind holds, by group, how the cluster differs from what was published.
	behind map[string][]Problem
	// changed holds the groups whose pools a run has changed and not put back.
	changed sets.Set[string]
	// manifest is nil unless there is a Karpenter group among them.
	manifest  *published.Manifest
	cloudOnly bool
}

func planRoll(ctx context.Context, f *live.Fleet, specs []*kops.InstanceGroup, warnUnmatched bool) (*rollPlan, error) {
	status, err := f.Status(ctx)
	if err != nil {
		return nil, err
	}
	plan := &rollPlan{specs: specs, behind: map[string][]Problem{}, changed: sets.New[string](), cloudOnly: f.API == nil}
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
		if plan.cloudOnly {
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
		if len(want.Changed(group)) > 0 {
			plan.changed.Insert(spec.Name)
		}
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

// rollRow is a row of kOps's table.
type rollRow struct {
	name, status                                        string
	needUpdate, ready, minimum, target, maximum, joined int
	unlimited                                           bool
}

func (p *rollPlan) rows() []rollRow {
	var rows []rollRow
	for _, g := range p.ordinary {
		joined := predicates.Filter(slices.Concat(g.Ready, g.NeedUpdate), func(i *cloudinstances.CloudInstance) bool { return i.Node != nil })
		rows = append(rows, rollRow{
			name: g.InstanceGroup.Name, status: g.Status(), needUpdate: len(g.NeedUpdate), ready: len(g.Ready),
			minimum: g.MinSize, target: g.TargetSize, maximum: g.MaxSize, joined: len(joined),
		})
	}
	for _, g := range p.karpenter {
		row := rollRow{
			name: g.Spec.Name, status: "Ready", needUpdate: len(predicates.Filter(g.Machines, (*live.Machine).Outdated)),
			ready:  len(predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Staying() && !m.Outdated() })),
			joined: len(predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Node != nil })),
		}
		row.minimum, row.target, row.maximum = g.Sizes()
		row.unlimited = row.maximum == 0
		switch {
		case row.needUpdate > 0:
			row.status = "NeedsUpdate"
		case len(p.behind[row.name]) > 0 || p.changed.Has(row.name):
			row.status = "Pending"
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b rollRow) int { return strings.Compare(a.name, b.name) })
	return rows
}

// print writes the table, the forecast and the verdict, and reports whether there is work to do.
func (p *rollPlan) print(ctx context.Context, f *live.Fleet, o *RollOptions) (needed bool, err error) {
	table := [][]string{{"NAME", "STATUS", "NEEDUPDATE", "READY", "MIN", "TARGET", "MAX", "NODES"}}
	needed = o.Force
	for _, row := range p.rows() {
		cells := []string{row.name, row.status}
		for _, n := range []int{row.needUpdate, row.ready, row.minimum, row.target, row.maximum, row.joined} {
			cells = append(cells, strconv.Itoa(n))
		}
		if row.unlimited {
			cells[slices.Index(table[0], "MAX")] = ""
		}
		table = append(table, cells)
		needed = needed || row.status != "Ready"
	}
	if p.cloudOnly {
		for i, cells := range table {
			table[i] = cells[:len(cells)-1]
		}
	}
	if err := live.PrintTable(o.Out, table); err != nil {
		return false, err
	}

	for _, group := range p.karpenter {
		if behind := p.behind[group.Spec.Name]; len(behind) > 0 {
			fmt.Fprintf(f.Log, "More nodes of %s may need updating once the cluster holds what was published: %s.\n", group.Spec.Name, progress.Brief(behind, "; "))
		}
	}
	if p.manifest != nil {
		for _, note := range p.manifest.PauseNotes() {
			fmt.Fprintln(f.Log, note)
		}
	}
	if p.cloudOnly && len(p.karpenter) > 0 {
		fmt.Fprintln(f.Log, "With --cloudonly, Karpenter nodes are judged by their boot script and pinned AMI alone, and come back only while Karpenter runs.")
	}
	if err := p.forecast(ctx, f, o); err != nil {
		return false, err
	}
	switch {
	case !needed:
		_, err = fmt.Fprintln(o.Out, "\nNo rolling-update required.")
	case !o.Yes:
		_, err = fmt.Fprintln(o.Out, "\nMust specify --yes to rolling-update.")
	}
	return needed, err
}
