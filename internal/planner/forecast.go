package planner

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// These are functions, as a method of Plan would be part of the public API.

// WithNodes works a plan out again, now that the nodes are known.
func WithNodes(p *Plan, live *Live) (*Plan, error) {
	in := p.planner.Input
	in.Live = live
	again, err := Compute(in)
	if err == nil {
		again.Notes = p.Notes
	}
	return again, err
}

// WithSecrets returns a copy of a plan whose changes hide nothing.
func WithSecrets(p *Plan) (*Plan, error) {
	in := p.planner.Input
	in.Secrets = true
	open, err := Compute(in)
	if err != nil {
		return nil, err
	}
	shown := *p
	shown.Groups, shown.Controller = slices.Clone(p.Groups), open.Controller
	for i := range shown.Groups {
		shown.Groups[i].Changes = open.Groups[i].Changes
	}
	return &shown, nil
}

// ChangeOf returns a plan as a forecast takes it, and the groups that lose nodes, or may. specs are the groups after the update.
func ChangeOf(p *Plan, cluster *kops.Cluster, specs []*kops.InstanceGroup) (change forecast.Change, losing []string) {
	change.Cluster = cluster
	for _, g := range p.Groups {
		if g.Action == ActionNone {
			continue
		}
		before, after := p.planner.Old.Manifest.Groups[g.Name], p.planner.New.Manifest.Groups[g.Name]
		c := forecast.GroupChange{Name: g.Name, Deleted: after == nil}
		if after != nil {
			c.Objects = after.Objects()
		} else if i := slices.IndexFunc(specs, func(ig *kops.InstanceGroup) bool { return ig.Name == g.Name && !api.IsKarpenter(ig) }); i >= 0 {
			c.Ordinary = specs[i]
		}
		loses := shrinks(before, after)
		// A pause holds nodes too, but nothing looks at the pods when it ends.
		c.Held = !loses && after != nil && after.Pause() == nil
		for _, pool := range g.Pools {
			count := pool.Replaced
			if pool.Deleted {
				count = pool.Nodes
			}
			if count == nil || *count > 0 {
				loses, c.Held = true, c.Held && pool.Held
			}
			c.Nodes = append(c.Nodes, p.planner.drifted[pool.Name]...)
		}
		if change.Groups = append(change.Groups, c); loses {
			losing = append(losing, g.Name)
		}
	}
	return change, losing
}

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

// SetForecast puts each group's forecast into the plan.
func SetForecast(p *Plan, result forecast.Result) {
	for i, g := range p.Groups {
		p.Groups[i].Forecast = result[g.Name]
	}
}

// ForecastOf returns what SetForecast was given. The plan may be nil.
func ForecastOf(p *Plan) forecast.Result {
	result := forecast.Result{}
	if p == nil {
		return result
	}
	for _, g := range p.Groups {
		if g.Forecast != nil {
			result[g.Name] = g.Forecast
		}
	}
	return result
}
