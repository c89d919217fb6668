package update

import (
	"context"
	"errors"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// addForecast says in a plan what becomes of the pods. A plan that takes no node away reads nothing for it.
func addForecast(ctx context.Context, p *Prepared, current planned, earlier *planned) {
	change, losing := planner.ChangeOf(current.plan, p.graph.Model.Cluster, p.InstanceGroups)
	switch {
	case len(losing) == 0 || errors.Is(current.unreachable, ErrNoCluster):
	case earlier != nil && sameEffect(earlier.plan, current.plan):
		planner.SetForecast(current.plan, planner.ForecastOf(earlier.plan))
	case current.unreachable != nil:
		planner.SetForecast(current.plan, forecast.Unknown(errors.New("the cluster could not be asked"), losing...))
	default:
		source := forecast.Source{Driver: p.driver, Cluster: change.Cluster, Cloud: p.Cloud, REST: p.RESTConfig}
		planner.SetForecast(current.plan, forecast.Try(ctx, source.Gather, p.driver, change, losing...))
	}
}

// strandedPods returns the refusals of a plan's forecast, and adds its warnings to the update's.
func strandedPods(p *Prepared, forecasted *planner.Plan) finding.List {
	if p.AcceptUnschedulable {
		return nil
	}
	refusals, warnings := planner.ForecastOf(forecasted).Findings()
	p.findings = append(p.findings, warnings...)
	return refusals
}
