package update

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Compare returns the plan for going from one prepared update to another. With a snapshot, it counts the nodes and forecasts their pods.
func Compare(ctx context.Context, before, after *Prepared, snapshot *forecast.Snapshot) (_ *ops.DiffResult, err error) {
	driver := after.driver
	in := planner.Input{
		Driver: driver, Old: before.side(), New: after.side(), Default: addon.Schemas{}.Default,
		AddressesChange: driver.AddressCount(before.graph.Graph) != driver.AddressCount(after.graph.Graph),
	}
	if after.addon != nil {
		in.Default, in.Rollouts = after.addon.input.Validator.Default, after.addon.input.rollouts()
	}
	if snapshot != nil {
		in.Live = &planner.Live{Claims: snapshot.NodeClaims, Now: snapshot.Time}
	}
	// No cluster has been made, so only the answers about images would be true.
	questions := cloud.Questions{Images: planner.Ask(driver, in.Old.Manifest, in.New.Manifest).Images}
	if in.Facts, err = driver.PlanFacts(ctx, after.Cloud, questions, cloud.PlanFacts{}); err != nil {
		return nil, err
	}
	p, err := planner.Compute(in)
	if err != nil {
		return nil, err
	}
	if snapshot != nil {
		// The specs may configure kube-scheduler anew.
		profiles, err := forecast.ReadProfiles(ctx, after.Clientset, after.Cluster)
		if err != nil {
			return nil, err
		}
		if profiles != nil {
			snapshot = new(*snapshot)
			snapshot.Profiles = profiles
		}
		p.Forecast(after.Cluster, after.InstanceGroups, func(change forecast.Change, losing ...string) ops.Forecasts {
			return forecast.Try(ctx, snapshot, driver, change, losing...)
		})
	}
	p.Notes, err = unplanned(before, after)
	p.Notes = append(p.Notes, newProfileNotes(before, after)...)
	refusals, warnings := p.Refusals(ops.Consent{}, func(string) bool { return false })
	return &ops.DiffResult{Plan: p.Plan, Findings: append(after.Findings(), warnings...), Refusals: refusals}, cmp.Or(err, ctx.Err())
}

// unplanned names the changes of spec that reach beyond the Karpenter groups, and so beyond what Compare can tell.
func unplanned(before, after *Prepared) ([]string, error) {
	var notes []string
	fields, err := input.Differences(before.Cluster, after.Cluster)
	if err != nil {
		return nil, err
	}
	// Only the Karpenter groups and their controller read the annotations.
	if fields = slices.DeleteFunc(fields, func(field string) bool { return strings.HasPrefix(field, "metadata.annotations") }); len(fields) > 0 {
		notes = append(notes, fmt.Sprintf("Cluster/%s changes in %s.", after.Cluster.Name, words.Brief(fields, ", ")))
	}

	sides := map[string][2]*kops.InstanceGroup{}
	for side, groups := range [][]*kops.InstanceGroup{before.InstanceGroups, after.InstanceGroups} {
		for _, group := range groups {
			pair := sides[group.Name]
			pair[side] = group
			sides[group.Name] = pair
		}
	}
	ordinary := func(group *kops.InstanceGroup) bool { return group != nil && !api.IsKarpenter(group) }
	for _, name := range slices.Sorted(maps.Keys(sides)) {
		switch was, is := sides[name][0], sides[name][1]; {
		case !ordinary(was) && !ordinary(is):
		case was == nil:
			notes = append(notes, "InstanceGroup/"+name+" is added.")
		case is == nil:
			notes = append(notes, "InstanceGroup/"+name+" is removed.")
		default:
			if fields, err = input.Differences(was, is); err != nil {
				return nil, err
			} else if len(fields) > 0 {
				notes = append(notes, fmt.Sprintf("InstanceGroup/%s changes in %s.", name, words.Brief(fields, ", ")))
			}
		}
	}
	if len(notes) > 0 {
		notes = append(notes, "diff does not plan the control plane, ordinary groups or other cloud resources. `update cluster -f` does.")
	}
	return notes, nil
}
