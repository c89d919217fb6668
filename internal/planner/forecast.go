package planner

import (
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// These are functions, as a method of Plan would be part of the public API.

// shrinks reports whether a static pool gets fewer replicas, which no budget holds back.
func shrinks(before, after *published.Group) bool {
	if before == nil || after == nil {
		return false
	}
	old := poolsByName(before)
	return slices.ContainsFunc(after.NodePools, func(pool *unstructured.Unstructured) bool {
		return old[pool.GetName()] != nil && replicas(pool) < replicas(old[pool.GetName()])
	})
}

func replicas(pool *unstructured.Unstructured) int64 {
	n, _, _ := unstructured.NestedNumberAsFloat64(pool.Object, "spec", "replicas")
	return int64(n)
}

// Forecast has the pods of the groups that lose nodes, or may, forecast by try. specs are the groups after the update.
func (p *Result) Forecast(cluster *kops.Cluster, specs []*kops.InstanceGroup, try func(change forecast.Change, losing ...string) ops.Forecasts) {
	change := forecast.Change{Cluster: cluster}
	var losing []string
	for _, g := range p.Groups {
		if g.Action == ops.ActionNone {
			continue
		}
		before, after := p.planner.Old.Manifest.Groups[g.Name], p.planner.New.Manifest.Groups[g.Name]
		c := forecast.GroupChange{Name: g.Name, Deleted: after == nil}
		if after != nil {
			c.Objects = after.Objects()
		} else if spec := api.GroupNamed(specs, g.Name); spec != nil && !api.IsKarpenter(spec) {
			c.Ordinary = spec
		}
		loses := shrinks(before, after)
		// A pause holds drift too, but nothing looks at the pods when it ends.
		c.AwaitsRollingUpdate = !loses && after != nil && after.Pause() == nil
		for _, pool := range g.Pools {
			if count := lo.Ternary(pool.Deleted, pool.Nodes, pool.Replaced); count == nil || *count > 0 {
				loses, c.AwaitsRollingUpdate = true, c.AwaitsRollingUpdate && pool.Held
			}
			c.Nodes = append(c.Nodes, p.planner.drifted[pool.Name]...)
		}
		if change.Groups = append(change.Groups, c); loses {
			losing = append(losing, g.Name)
		}
	}
	if len(losing) > 0 {
		forecasts := try(change, losing...)
		for i, g := range p.Groups {
			p.Groups[i].Forecast = forecasts[g.Name]
		}
	}
}
