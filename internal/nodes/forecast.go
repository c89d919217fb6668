package nodes

import (
	"context"
	"slices"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// forecast hands Options.Forecast the instances that a plan replaces.
func (p *rollPlan) forecast(ctx context.Context, f *live.Fleet, o *RollOptions) error {
	if o.Forecast == nil {
		return nil
	}
	instances := map[string][]string{}
	for _, g := range p.ordinary {
		for _, instance := range slices.Concat(g.NeedUpdate, g.Ready) {
			if name := g.InstanceGroup.Name; (o.Force || slices.Contains(g.NeedUpdate, instance)) && instance.Node != nil {
				instances[name] = append(instances[name], instance.Node.Name)
			}
		}
	}
	for _, g := range p.karpenter {
		for _, m := range g.Machines {
			if o.Force || m.Outdated() {
				instances[g.Spec.Name] = append(instances[g.Spec.Name], m.ID())
			}
		}
	}
	for _, spec := range p.specs {
		if api.PaceOf(f.Cluster, spec, 0).Disabled {
			delete(instances, spec.Name)
		}
	}
	return o.Forecast(ctx, instances)
}
