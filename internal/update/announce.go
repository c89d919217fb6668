package update

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func sameEffect(a, b *ops.Plan) bool {
	return slices.EqualFunc(a.Groups, b.Groups, func(a, b ops.GroupPlan) bool {
		return a.Name == b.Name && a.Action == b.Action && a.ReplacesNodes == b.ReplacesNodes && a.RemovesNodes == b.RemovesNodes && a.ByRelease == b.ByRelease
	})
}

// inspect compares the store with all that stage 2 would write but the channel.
func inspect(ctx context.Context, p *Prepared) (*published.State, error) {
	files, err := p.addon.files()
	if err != nil {
		return nil, err
	}
	return files.Inspect(ctx, p.graph.Base, p.stored, p.managers())
}

// planned is what an update has found out and announced about its effect. Plan is nil if it has none.
type planned struct {
	observed
	planner.Result
	refusals finding.List
}

// announce works out the plan, shows it, and fails if it needs consent that was not given.
// The first plan allows for what stage 1 is about to do. One that follows an earlier is shown only if its effect differs.
func announce(ctx context.Context, p *Prepared, earlier *planned) (current planned, err error) {
	if !p.publishes() {
		return current, nil
	}
	var before *observed
	if earlier != nil {
		before = &earlier.observed
	}
	seen, in, err := observe(ctx, p, before)
	if err != nil {
		return current, err
	}
	result, err := planner.Compute(in)
	if err != nil {
		return current, err
	}
	advice, err := review(ctx, p, in.Old.Manifest)
	if err != nil {
		return current, err
	}
	current = planned{observed: seen, Result: *result}
	current.Notes = slices.Concat(seen.notes, advice.Notes, lo.Map(seen.edits, editNote))
	current.Overwritten = seen.state.Record.Overwritten(p.stored, p.managers())

	isNews := earlier == nil || !sameEffect(earlier.Plan, current.Plan)
	current.Forecast(p.graph.Model.Cluster, p.InstanceGroups, func(change forecast.Change, losing ...string) ops.Forecasts {
		switch {
		case !isNews:
			return earlier.Forecasts()
		case p.NoCluster:
			return nil
		case seen.unreachable != nil:
			return ops.UnknownForecasts(errors.New("the cluster could not be asked"), losing...)
		}
		return forecast.OfCluster(ctx, &live.Fleet{Driver: p.driver, Cluster: change.Cluster, KopsCloud: p.Cloud, API: p.API}, change, losing...)
	})
	if err := ctx.Err(); err != nil {
		return current, err
	}
	if isNews {
		if earlier != nil {
			current.Notes = append(current.Notes, "This plan replaces the one above: the cloud resources are now up to date, and the nodes' scripts depend on them.")
		}
		if err := progress.From(ctx).Announce(current.Plan); err != nil {
			return current, err
		}
	}

	refusals, warnings := current.Refusals(p.Consent, func(name string) bool {
		ig := api.GroupNamed(p.addon.input.Nodes.Groups, name)
		return ig != nil && p.addon.input.Renderer.Compatible(ig)
	})
	current.refusals, p.findings = refusals, append(p.findings, warnings...)
	// A preview does not refuse what comes too early, and has the plan's note instead. Else it would stop reconcile, which keeps the order.
	if !p.dryRun() && len(refusals)+len(advice.TooEarly) > 0 {
		return current, slices.Concat(p.Findings(), refusals, advice.TooEarly)
	}
	return current, nil
}
