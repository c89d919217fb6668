package forecast

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// tally counts pods by workload and reason.
type tally map[ops.Pods]int

func (t tally) add(pod *podInfo, reason string) {
	t[ops.Pods{Namespace: pod.workload.namespace, Owner: pod.workload.owner, Reason: reason}]++
}

// judge sums up the runs for a group that loses the old nodes.
func (r *runs) judge(ctx context.Context, g *GroupChange, old []*node) *ops.Forecast {
	worst, best := r.worst[g.Name], r.best[g.Name]
	unschedulable, unknown, judged, moved := tally{}, tally{}, sets.New[*podInfo](), 0
	for _, n := range old {
		for _, pod := range predicates.Filter(n.pods, comesBack) {
			moved++
			if v := worst.obstacle(pod); v.reason != "" && !v.certain {
				unknown.add(pod, v.reason)
				judged.Insert(pod)
			}
		}
	}
	open := func(pod *podInfo) bool { return !judged.Has(pod) }
	if left := predicates.Filter(worst.withoutNode[g.Name], open); len(left) > 0 {
		explain, counted := best.verdicts(ctx, g.Name), map[workload]int{}
		for _, pod := range predicates.Filter(best.withoutNode[g.Name], open) {
			counted[pod.workload]++
			switch v := explain(pod); {
			case best.unreplaced.Has(g.Name):
				unknown.add(pod, "the size of the group's new machine type is not known")
			case !v.certain:
				unknown.add(pod, v.reason)
			case best.preempted[pod] != nil && best.placements[pod.home] != nil:
				unschedulable.add(pod, best.preempted[pod].workload.String()+" preempts it, and then "+v.reason)
			default:
				unschedulable.add(pod, v.reason)
			}
		}
		// The pods that the best run placed come last, since the doubt is about them.
		unplaced, placed := lo.FilterReject(left, func(pod *podInfo, _ int) bool { return best.nodeOf(pod) == nil })
		for _, pod := range append(unplaced, placed...) {
			if counted[pod.workload]--; counted[pod.workload] < 0 {
				unknown.add(pod, best.attempt(pod).doubtAt(best.nodeOf(pod)))
			}
		}
	}

	// Launches are those of a run that has a place for every pod but the unschedulable ones.
	run, certain := r.likely, lo.Sum(lo.Values(unschedulable))
	if len(run.withoutNode[g.Name]) > certain {
		run = best
	}
	launched := predicates.Filter(run.launched, func(n *placement) bool { return n.launch.cause == g.Name })
	result := &ops.Forecast{
		Nodes: len(old), Moved: &moved, Unschedulable: unschedulable.list(), Unknown: unknown.list(),
		Warnings: run.warnings(g, old, launched), AwaitsRollingUpdate: g.AwaitsRollingUpdate,
	}
	blind := len(run.withoutNode[g.Name]) > certain || run.unreplaced.Has(g.Name) || slices.ContainsFunc(run.poolsByWeight, func(p *pool) bool {
		return p.group == g.Name && p.resolved && (!run.canLaunch(p) || len(p.types) == 0 && p.unknown != "")
	})
	if run.Catalog == nil {
		result.Notes = []string{"Launches and cost are left out: " + run.Unread[PartCatalog] + "."}
	} else if result.Notes = run.Catalog.Prices.Missing; !blind {
		nodes := lo.Map(launched, func(n *placement, _ int) *node { return n.node })
		result.Launches, result.HourlyCost = launchesOf(g.Name, nodes), run.costOf(g.Name, old, nodes)
	}
	return result
}

// consolidation forecasts which of a group's nodes Karpenter may swap for cheaper ones that its pools now allow. It is nil if there is none.
func (m *model) consolidation(ctx context.Context, g *GroupChange) *ops.Forecast {
	s, _ := m.simulate(asItRuns)
	var old, launched []*node
	moved := 0
	for _, n := range m.groups[g.Name] {
		p := m.pools[n.poolName()]
		if p == nil || !api.Consolidates(p.NodePool) || n.leaving || n.joining {
			continue
		}
		s.drain(s.placements[n])
		next := s.surgeNode(ctx, n)
		price, priced := m.priceOf(n)
		spotToSpot := next != nil && n.capacityType() == karpv1.CapacityTypeSpot && next.capacityType() == karpv1.CapacityTypeSpot
		if s.add(n); priced && next != nil && next.launch.least > 0 && next.launch.least < price && (!spotToSpot || options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation) {
			old, launched, moved = append(old, n), append(launched, next), moved+lo.CountBy(n.pods, comesBack)
		}
	}
	if len(old) == 0 {
		return nil
	}
	return &ops.Forecast{
		Nodes: len(old), Moved: &moved, ByConsolidation: true, Unschedulable: []ops.Pods{}, Unknown: []ops.Pods{},
		Launches: launchesOf(g.Name, launched), HourlyCost: m.costOf(g.Name, old, launched), Notes: m.Catalog.Prices.Missing,
	}
}

// list never returns nil, so that JSON has a list.
func (t tally) list() []ops.Pods {
	list := []ops.Pods{}
	for entry, n := range t {
		entry.Pods = n
		list = append(list, entry)
	}
	slices.SortFunc(list, func(a, b ops.Pods) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Owner, b.Owner), strings.Compare(a.Reason, b.Reason))
	})
	return list
}

func launchesOf(group string, nodes []*node) []ops.Launch {
	launches := []ops.Launch{}
	for _, n := range nodes {
		l := ops.Launch{InstanceType: n.Labels[corev1.LabelInstanceTypeStable], CapacityType: n.capacityType(), Zone: n.launch.zone}
		if n.group != group {
			l.Group = n.group
		}
		i := slices.IndexFunc(launches, func(other ops.Launch) bool { other.Count = 0; return other == l })
		if i < 0 {
			i, launches = len(launches), append(launches, l)
		}
		launches[i].Count++
	}
	slices.SortFunc(launches, func(a, b ops.Launch) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.InstanceType, b.InstanceType), strings.Compare(a.CapacityType, b.CapacityType), strings.Compare(a.Zone, b.Zone))
	})
	return launches
}

// costOf is nil unless every node has a price. After the change, the group is charged with all that is launched because of it.
func (m *model) costOf(group string, old, launched []*node) *ops.Cost {
	var before, least, most float64
	going := sets.New(old...)
	for _, n := range m.nodes {
		if n.group != group || n.leaving || n.joining && n.Spec.ProviderID == "" {
			continue
		}
		price, known := m.priceOf(n)
		if !known {
			return nil
		}
		if before += price; !going.Has(n) {
			least, most = least+price, most+price
		}
	}
	for _, n := range launched {
		if n.launch.least == 0 {
			return nil
		}
		least, most = least+n.launch.least, most+n.launch.most
	}
	prices := m.Catalog.Prices
	cost := &ops.Cost{Before: roundPrice(before), After: roundPrice(least), Currency: prices.Currency, Source: prices.Source, Date: prices.Date}
	if roundPrice(most) > cost.After {
		cost.AfterMax = roundPrice(most)
	}
	return cost
}

func roundPrice(price float64) float64 { return math.Round(price*1e5) / 1e5 }
