package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/utils/ptr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// IsKarpenter reports whether a group asks for Karpenter. kOps's own test also wants the role Node, and so would hide a wrong one.
func IsKarpenter(ig *kops.InstanceGroup) bool {
	return ig.Spec.Manager == kops.InstanceManagerKarpenter
}

// KarpenterGroups returns the groups that ask for Karpenter.
func KarpenterGroups(groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	return slices.DeleteFunc(slices.Clone(groups), func(ig *kops.InstanceGroup) bool { return !IsKarpenter(ig) })
}

// Rendering is a number that rises with each release whose objects would replace or remove the nodes of a group whose spec is the same.
// An update asks for consent before it does that to a group that was published with another value.
const Rendering = "3"

// RenderingOf returns the value of a NodeClass's RenderingAnnotation. v0.2 wrote it under another name, and v0.1 wrote none.
func RenderingOf(class metav1.Object) string {
	return cmp.Or(class.GetAnnotations()[RenderingAnnotation], class.GetAnnotations()[Prefix+"revision"])
}

// Decode reads one form of an object into another. It goes through JSON, since the reflective converter mishandles Karpenter's durations.
func Decode(from, into any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// As returns an object as its Go type.
func As[T any](object *unstructured.Unstructured) (*T, error) {
	typed := new(T)
	if err := Decode(object.Object, typed); err != nil {
		return nil, fmt.Errorf("reading %s/%s: %w", object.GetKind(), object.GetName(), err)
	}
	return typed, nil
}

// Condition returns one of an object's conditions, which has no status if it is missing. Karpenter's own accessor writes to the object.
func Condition(conditions []status.Condition, conditionType string) status.Condition {
	found, _ := lo.Find(conditions, func(c status.Condition) bool { return c.Type == conditionType })
	return found
}

// ClaimIs reports whether a condition of a NodeClaim is true.
func ClaimIs(claim *karpv1.NodeClaim, conditionType string) bool {
	return Condition(claim.Status.Conditions, conditionType).Status == metav1.ConditionTrue
}

// HoldsDrift reports whether a budget that is always in force allows no drifted node of a pool to go.
func HoldsDrift(pool *karpv1.NodePool) bool {
	return slices.ContainsFunc(pool.Spec.Disruption.Budgets, func(b karpv1.Budget) bool {
		return b.Schedule == nil && (b.Nodes == "0" || b.Nodes == "0%") && (b.Reasons == nil || slices.Contains(b.Reasons, karpv1.DisruptionReasonDrifted))
	})
}

// GroupNamed returns the group of that name, or nil.
func GroupNamed(groups []*kops.InstanceGroup, name string) *kops.InstanceGroup {
	group, _ := lo.Find(groups, func(g *kops.InstanceGroup) bool { return g.Name == name })
	return group
}

// NamesOf returns the names of objects.
func NamesOf[T metav1.Object](objects []T) []string {
	return lo.Map(objects, func(object T, _ int) string { return object.GetName() })
}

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
