package planner

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

var moveCause = cause{field: "subnets zones", text: "static nodes move between zones"}

// isEmpty reports whether a pool is known to have no node.
func (p *planner) isEmpty(pool string) bool {
	return (p.Live != nil || p.Instances != nil) && len(p.claims[pool])+p.Instances[pool] == 0
}

// runningOf returns how many of a static pool's replicas run, or may.
func (p *planner) runningOf(pool *unstructured.Unstructured) int {
	switch name := pool.GetName(); {
	case p.Live != nil:
		return min(published.Replicas(pool), len(p.claims[name]))
	case p.isEmpty(name):
		return 0
	}
	return published.Replicas(pool)
}

// planMove reports whether running nodes of some static pools give way to new ones in others, and adds those to the group's plan.
func (p *planner) planMove(g *ops.GroupPlan, before, after *published.Group) (moves bool) {
	old, wanted := poolsByName(before), poolsByName(after)
	if !slices.ContainsFunc(after.NodePools, func(pool *unstructured.Unstructured) bool {
		return published.Replicas(pool) > published.Replicas(old[pool.GetName()])
	}) {
		return false
	}
	first, err := api.As[karpv1.NodePool](after.NodePools[0])
	for _, pool := range before.NodePools {
		name := pool.GetName()
		extra := p.runningOf(pool) - published.Replicas(wanted[name])
		if extra <= 0 {
			continue
		}
		i := slices.IndexFunc(g.Pools, func(other ops.PoolPlan) bool { return other.Name == name })
		if moves = true; i < 0 {
			i, g.Pools = len(g.Pools), append(g.Pools, ops.PoolPlan{Name: name, Held: err == nil && api.HoldsDrift(first), Paused: after.Pause() != nil})
		}
		if effect := &g.Pools[i]; p.Live != nil {
			effect.Nodes, effect.Replaced, effect.AtOnce = new(len(p.claims[name])), new(max(fi.ValueOf(effect.Replaced), extra)), new(max(fi.ValueOf(effect.AtOnce), 1))
		}
	}
	return moves
}

// withSpread names the setting spread for the changes of size and zone that follow when a group's static pool is divided by zone, or its pools are joined.
func (p *planner) withSpread(causes []cause, before, after *published.Group) []cause {
	was, is := before.StaticPools(), after.StaticPools()
	if len(was) == 0 || len(is) == 0 || len(was) == len(is) || lo.SumBy(was, published.Replicas) != lo.SumBy(is, published.Replicas) {
		return causes
	}
	zones := func(pools []*unstructured.Unstructured) sets.Set[string] {
		return sets.New(lo.FlatMap(pools, func(pool *unstructured.Unstructured, _ int) []string {
			zone, _ := lo.Find(fieldpath.List(pool.Object, requirementsPath), func(r any) bool { return fieldpath.Text(r, "key") == corev1.LabelTopologyZone })
			return lo.Map(fieldpath.List(zone, "values"), func(value any, _ int) string { return fmt.Sprint(value) })
		})...)
	}
	subnets := func(g *published.Group) any {
		return fieldpath.Get(fi.ValueOf(g.NodeClass).Object, p.table.Path("subnets"))
	}
	sameZones := reflect.DeepEqual(subnets(before), subnets(after)) && (zones(was).Len() == 0 || zones(is).Len() == 0 || zones(was).Equal(zones(is)))
	zoneCause := p.requirementCause(corev1.LabelTopologyZone, false)
	for i, c := range causes {
		if strings.Contains(c.field, "minSize") || strings.Contains(c.field, "maxSize") || c.field == zoneCause.field {
			causes[i].text = lo.Ternary(sameZones, "spread changed", zoneCause.text)
		}
	}
	return causes
}
