package api

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/utils/ptr"
)

// Pace is a group's rollingUpdate settings, worked out for its size.
type Pace struct {
	// AtOnce is how many nodes kOps's roller would replace at a time.
	AtOnce int
	// Surge is how many of those get their replacement first, room permitting, and Unavailable is how many need not.
	Surge, Unavailable int
	// MustSurge is maxUnavailable set to 0, as opposed to left out.
	MustSurge bool
	// Disabled is drainAndTerminate set to false.
	Disabled bool
}

// RollingUpdateOf returns the group's rollingUpdate, with the Cluster's for what it leaves out.
func RollingUpdateOf(cluster *kops.Cluster, group *kops.InstanceGroup) kops.RollingUpdate {
	own, inherited := ptr.Deref(group.Spec.RollingUpdate, kops.RollingUpdate{}), ptr.Deref(cluster.Spec.RollingUpdate, kops.RollingUpdate{})
	return kops.RollingUpdate{
		MaxSurge:          cmp.Or(own.MaxSurge, inherited.MaxSurge),
		MaxUnavailable:    cmp.Or(own.MaxUnavailable, inherited.MaxUnavailable),
		DrainAndTerminate: cmp.Or(own.DrainAndTerminate, inherited.DrainAndTerminate),
	}
}

// PaceOf rounds percentages as kOps does: maxSurge up, and maxUnavailable down but not below one node.
func PaceOf(cluster *kops.Cluster, group *kops.InstanceGroup, size int) Pace {
	s := RollingUpdateOf(cluster, group)
	p := Pace{
		Surge: scale(s.MaxSurge, size, true), Unavailable: scale(s.MaxUnavailable, size, false),
		Disabled: !ptr.Deref(s.DrainAndTerminate, true),
	}
	if s.MaxUnavailable != nil && s.MaxUnavailable.Type == intstr.String {
		p.Unavailable = max(p.Unavailable, 1)
	}
	p.AtOnce = max(p.Surge+p.Unavailable, 1)
	if s.MaxSurge == nil {
		p.Surge = p.AtOnce
	}
	p.MustSurge = s.MaxUnavailable != nil && p.Unavailable == 0 && p.Surge > 0
	return p
}

// scale gives 0 for a value that is unset or malformed. kOps's validation reports the latter.
func scale(value *intstr.IntOrString, size int, roundUp bool) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, size, roundUp)
	return max(n, 0)
}

// Step returns how many of the waiting nodes to replace now, and how many of those get their replacement first.
// It returns none if that cannot be done within maxUnavailable.
func (p Pace) Step(waiting, room int) (nodes, surge int) {
	surge = min(p.Surge, room, waiting)
	nodes = min(surge+p.Unavailable, p.AtOnce, waiting)
	if nodes == 0 && !p.MustSurge {
		nodes = min(waiting, 1)
	}
	return nodes, surge
}
