package api

import (
	"slices"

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
