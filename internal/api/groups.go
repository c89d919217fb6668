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
	"k8s.io/kops/pkg/apis/kops"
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

// Rendering changes with each release whose objects would replace or remove the nodes of a group whose spec is the same.
// An update asks for consent before it does that to a group that was published with another value.
const Rendering = "2"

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
