package fleet

import (
	"cmp"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// pace is a group's rollingUpdate settings, worked out for its size.
type pace struct {
	// atOnce is how many nodes kOps's roller would replace at a time.
	atOnce int
	// surge is how many of those get their replacement first, room permitting, and unavailable is how many need not.
	surge, unavailable int
	// mustSurge is maxUnavailable set to 0, as opposed to left out.
	mustSurge bool
	// disabled is drainAndTerminate set to false.
	disabled bool
}

func paceOf(cluster *kops.Cluster, group *kops.InstanceGroup, size int) pace {
	own, inherited := cmp.Or(group.Spec.RollingUpdate, &kops.RollingUpdate{}), cmp.Or(cluster.Spec.RollingUpdate, &kops.RollingUpdate{})
	maxSurge, maxUnavailable := cmp.Or(own.MaxSurge, inherited.MaxSurge), cmp.Or(own.MaxUnavailable, inherited.MaxUnavailable)
	enabled := cmp.Or(own.DrainAndTerminate, inherited.DrainAndTerminate)

	p := pace{disabled: enabled != nil && !*enabled}
	// kOps has validated both, and an unset one gives 0.
	p.surge, _ = intstr.GetScaledValueFromIntOrPercent(maxSurge, size, true)
	p.unavailable, _ = intstr.GetScaledValueFromIntOrPercent(maxUnavailable, size, false)
	if maxUnavailable != nil && maxUnavailable.Type == intstr.String {
		p.unavailable = max(p.unavailable, 1)
	}
	p.atOnce = max(p.surge+p.unavailable, 1)
	if maxSurge == nil {
		p.surge = p.atOnce
	}
	p.mustSurge = maxUnavailable != nil && p.unavailable == 0 && p.surge > 0
	return p
}

// step returns how many of the waiting nodes to replace now, and how many of those get their replacement first.
// It returns none if that cannot be done within maxUnavailable.
func (p pace) step(waiting, room int) (nodes, surge int) {
	surge = min(p.surge, room, waiting)
	nodes = min(surge+p.unavailable, p.atOnce, waiting)
	if nodes == 0 && !p.mustSurge {
		nodes = min(waiting, 1)
	}
	return nodes, surge
}

// room is how many nodes like these, taken in order, fit under the pool's limits beside those that it has.
func (g *Group) room(pool *Pool, like []*Member) int {
	room := math.MaxInt
	if limit, ok := pool.Spec.Limits[resources.Node]; ok {
		room = max(int(limit.Value())-len(g.membersOf(pool.Name)), 0)
	}
	used := corev1.ResourceList{}
	for _, m := range g.membersOf(pool.Name) {
		resources.MergeInto(used, m.Claim.Status.Capacity)
	}
	for i, m := range like {
		if resources.MergeInto(used, m.Claim.Status.Capacity); i == room || pool.Spec.Limits.ExceededBy(used) != nil {
			return i
		}
	}
	return len(like)
}
