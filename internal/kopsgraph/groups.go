package kopsgraph

import (
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// KopsGroups returns copies of the groups that kOps's own code can be given. A Karpenter group loses what kOps
// would refuse for an autoscaling group's reasons, or act on wrongly.
func KopsGroups(driver cloud.Driver, groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	copies := DeepCopies(groups)
	for _, ig := range api.KarpenterGroups(copies) {
		spec := &ig.Spec
		spec.Manager, spec.Autoscale = driver.Profile().KopsManager, new(false)
		spec.MachineType, spec.MinSize, spec.MaxSize = "", nil, nil
		spec.MaxPrice, spec.CPUCredits, spec.MaxInstanceLifetime = nil, nil, nil
		if policy := spec.MixedInstancesPolicy; policy != nil {
			policy.Instances, policy.InstanceRequirements, policy.OnDemandBase = nil, nil, nil
		}
	}
	return copies
}

// populated returns a group as it was written, with the defaults that kOps gave its copy.
func populated(written, copied *kops.InstanceGroup) *kops.InstanceGroup {
	ig := written.DeepCopy()
	ig.Spec.Image, ig.Spec.Subnets, ig.Spec.Kubelet = copied.Spec.Image, copied.Spec.Subnets, copied.Spec.Kubelet
	ig.Spec.NodeLabels, ig.Spec.Taints = copied.Spec.NodeLabels, copied.Spec.Taints
	return ig
}

// DeepCopies copies each group.
func DeepCopies(groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	copies := make([]*kops.InstanceGroup, len(groups))
	for i, ig := range groups {
		copies[i] = ig.DeepCopy()
	}
	return copies
}
