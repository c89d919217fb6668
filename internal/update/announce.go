package update

import (
	"context"
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// planned is what an update has found out and announced about its effect.
type planned struct {
	plan *planner.Plan
	// state is the store as the plan saw it.
	state    *published.State
	refusals finding.List
	// edits are the objects that have been changed in the cluster. The plan starts from these.
	edits []live.Edit
	// replacing names the groups whose nodes the update would replace if they had any, and live holds the nodes if they were seen.
	replacing []string
	live      *planner.Live
	// tooEarly holds the errors for the groups that must wait for the control plane.
	tooEarly finding.List

	// A later plan of the same update does not ask again for facts, or try a cluster that was unreachable.
	facts       cloud.PlanFacts
	unreachable error
}

// announce works out the plan, shows it, and fails if it needs consent that was not given.
// The first plan allows for what stage 1 is about to do. One that follows an earlier is shown only if its effect differs.
func announce(ctx context.Context, p *Prepared, earlier *planned) (planned, error) {
	if !p.publishes() {
		return planned{}, nil
	}
	current, err := makePlan(ctx, p, earlier)
	if err != nil {
		return current, err
	}
	addForecast(ctx, p, current, earlier)
	if err := ctx.Err(); err != nil {
		return current, err
	}
	if earlier == nil || !sameEffect(earlier.plan, current.plan) {
		if earlier != nil {
			current.plan.Notes = append(current.plan.Notes, "This plan replaces the one above: the cloud resources are now up to date, and the nodes' scripts depend on them.")
		}
		if err := show(p.Options, current.plan); err != nil {
			return current, err
		}
	}
	in := p.addon.input
	current.refusals = current.plan.Refusals(planner.Consent{Replacement: p.AcceptReplacement, PoolDeletion: p.AcceptPoolDeletion}, func(name string) bool {
		return slices.ContainsFunc(in.Nodes.Groups, func(ig *kops.InstanceGroup) bool { return ig.Name == name && in.Renderer.Compatible(ig) })
	})
	// A preview has the plan's note. As a refusal it would stop reconcile, which keeps the order.
	if p.Target != stock.TargetDryRun {
		current.refusals = append(current.refusals, current.tooEarly...)
	}
	current.refusals = append(current.refusals, strandedPods(p, current.plan)...)
	if p.Target == stock.TargetDryRun || len(current.refusals) == 0 {
		return current, nil
	}
	return current, slices.Concat(p.Findings(), current.refusals)
}

func show(o Options, p *planner.Plan) error {
	if o.Announce != nil {
		return o.Announce(p)
	}
	return p.Print(o.Out, false)
}

func sameEffect(a, b *planner.Plan) bool {
	return slices.EqualFunc(a.Groups, b.Groups, func(a, b planner.Group) bool {
		return a.Name == b.Name && a.Action == b.Action && a.ReplacesNodes == b.ReplacesNodes && a.RemovesNodes == b.RemovesNodes && a.ByRelease == b.ByRelease
	})
}

func makePlan(ctx context.Context, p *Prepared, earlier *planned) (current planned, err error) {
	current = fi.ValueOf(earlier)
	if current.state, err = inspect(ctx, p); err != nil {
		return current, err
	}
	state := current.state
	current.edits = findEdits(ctx, p, state.Baseline())
	in := planner.Input{
		Driver:           p.driver,
		Old:              planner.Side{Manifest: live.WithEdits(state.Baseline(), current.edits), Configs: state.Configs},
		New:              p.side(),
		Default:          p.addon.input.Validator.Default,
		Stranded:         state.Stranded,
		OldIsUnannounced: state.Announced == nil,
	}
	if current.facts, err = p.driver.PlanFacts(ctx, p.Cloud, planner.Ask(p.driver, in.Old.Manifest, in.New.Manifest), current.facts); err != nil {
		return current, err
	}
	in.Facts = current.facts
	if in.OtherRelease, err = fromOtherRelease(ctx, p, in.Old.Manifest); err != nil {
		return current, err
	}
	if earlier == nil && !p.addonOnly && len(in.Old.Manifest.Groups) > 0 && p.Target != stock.TargetTerraform {
		if in.AddressesChange, err = p.driver.AddressesWillChange(ctx, p.graph.Graph); err != nil {
			return current, err
		}
	}
	if current.plan, err = planner.Compute(in); err != nil {
		return current, err
	}
	current.replacing = nil
	for _, g := range current.plan.Groups {
		if len(g.Pools) > 0 && p.addon.Configs[g.Name] != nil {
			current.replacing = append(current.replacing, g.Name)
		}
	}
	if current.plan.NeedsNodes() {
		seen := observe(ctx, p, in.Old.Manifest, current.unreachable, current.plan.DeletesPools())
		in.Live, in.Instances, current.unreachable = seen.live, seen.instances, seen.unreachable
		if current.plan, err = planner.Compute(in); err != nil {
			return current, err
		}
		current.plan.Notes, current.live = seen.notes, seen.live
	}
	advice, err := review(ctx, p, in.Old.Manifest)
	if err != nil {
		return current, err
	}
	current.plan.Notes, current.tooEarly = slices.Concat(current.plan.Notes, advice.Notes, editNotes(current.edits)), advice.TooEarly
	current.plan.Overwritten = state.Record.Overwritten(p.stored, p.managers())
	return current, ctx.Err()
}

// inspect compares the store with all that stage 2 would write but the channel.
func inspect(ctx context.Context, p *Prepared) (*published.State, error) {
	files, err := p.addon.files()
	if err != nil {
		return nil, err
	}
	return files.Inspect(ctx, p.graph.Base, p.stored, p.managers())
}
