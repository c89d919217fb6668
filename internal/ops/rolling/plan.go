package rolling

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/validate"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// rollPlan is the chosen groups as they are now.
type rollPlan struct {
	specs     []*kops.InstanceGroup
	ordinary  map[string]*cloudinstances.CloudInstanceGroup
	karpenter []*fleet.Group
	// behind holds, by group, how the cluster differs from what was published.
	behind    map[string][]validate.Problem
	cloudOnly bool
}

func planRoll(ctx context.Context, f *fleet.Fleet, specs []*kops.InstanceGroup, warnUnmatched bool) (*rollPlan, error) {
	status, err := f.Status(ctx)
	if err != nil {
		return nil, err
	}
	plan := &rollPlan{specs: specs, behind: map[string][]validate.Problem{}, cloudOnly: f.API == nil}
	if plan.ordinary, err = f.OrdinaryGroups(specs, status, warnUnmatched); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(specs, api.IsKarpenter) {
		return plan, nil
	}
	want, err := validate.ReadExpected(ctx, f)
	if err != nil {
		return nil, err
	}
	for _, spec := range fleet.Filter(specs, api.IsKarpenter) {
		group := status.Groups[spec.Name]
		plan.karpenter = append(plan.karpenter, group)
		if !plan.cloudOnly {
			plan.behind[spec.Name] = slices.Concat(want.Differences(group), validate.LeftChanged(group))
		} else if err := judgeByCloud(ctx, f, group, want.Manifest.Groups[spec.Name]); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// judgeByCloud finds the machines whose image or boot script is not the published one.
func judgeByCloud(ctx context.Context, f *fleet.Fleet, group *fleet.Group, want *published.Group) error {
	if want == nil || want.NodeClass == nil {
		return nil
	}
	images := f.Driver.PinnedImages(want.NodeClass)
	scripts := map[string]string{}
	for _, m := range fleet.Filter(group.Machines, (*fleet.Machine).Staying) {
		if len(images) > 0 && !slices.Contains(images, m.Instance.Image) {
			m.Reason = fleet.ReasonImage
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
			m.Reason = fleet.ReasonScript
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
		joined := fleet.Filter(slices.Concat(g.Ready, g.NeedUpdate), func(i *cloudinstances.CloudInstance) bool { return i.Node != nil })
		rows = append(rows, rollRow{
			name: g.InstanceGroup.Name, status: g.Status(), needUpdate: len(g.NeedUpdate), ready: len(g.Ready),
			minimum: g.MinSize, target: g.TargetSize, maximum: g.MaxSize, joined: len(joined),
		})
	}
	for _, g := range p.karpenter {
		row := rollRow{
			name: g.Spec.Name, status: "Ready", needUpdate: len(fleet.Filter(g.Machines, (*fleet.Machine).Outdated)),
			ready:  len(fleet.Filter(g.Machines, func(m *fleet.Machine) bool { return m.Staying() && !m.Outdated() })),
			joined: len(fleet.Filter(g.Machines, func(m *fleet.Machine) bool { return m.Node != nil })),
		}
		row.minimum, row.target, row.maximum = g.Sizes()
		row.unlimited = row.maximum == 0
		switch {
		case row.needUpdate > 0:
			row.status = "NeedsUpdate"
		case len(p.behind[row.name]) > 0 || slices.ContainsFunc(g.Pools, (*fleet.Pool).Marked):
			row.status = "Pending"
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b rollRow) int { return strings.Compare(a.name, b.name) })
	return rows
}

// print writes the table and the verdict, and reports whether there is work to do.
func (p *rollPlan) print(o *Options, notes io.Writer) (needed bool, err error) {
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
	if err := fleet.PrintTable(o.Out, table); err != nil {
		return false, err
	}

	for _, group := range p.karpenter {
		if behind := p.behind[group.Spec.Name]; len(behind) > 0 {
			fmt.Fprintf(notes, "More nodes of %s may need updating once the cluster holds what was published: %s.\n", group.Spec.Name, progress.Brief(behind, "; "))
		}
	}
	if p.cloudOnly && len(p.karpenter) > 0 {
		fmt.Fprintln(notes, "With --cloudonly, Karpenter nodes are judged by their boot script and pinned AMI alone, and come back only while Karpenter runs.")
	}
	switch {
	case !needed:
		_, err = fmt.Fprintln(o.Out, "\nNo rolling-update required.")
	case !o.Yes:
		_, err = fmt.Fprintln(o.Out, "\nMust specify --yes to rolling-update.")
	}
	return needed, err
}
