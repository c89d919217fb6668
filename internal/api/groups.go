package api

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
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
