package cloudup

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// StockView returns a copy of the Cluster that kOps's own code can be given.
// On GCE it has Karpenter turned off, since kOps would refuse the cluster or install the controller for AWS.
func StockView(cluster *kops.Cluster) *kops.Cluster {
	view := cluster.DeepCopy()
	if view.GetCloudProvider() != kops.CloudProviderGCE || !view.Spec.Karpenter.IsEnabled() {
		return view
	}
	view.Spec.Karpenter = nil
	// With Karpenter on, kOps lets CoreDNS run on the control plane, since there may be no other node.
	dns := fi.ValueOf(view.Spec.KubeDNS)
	if len(dns.Tolerations) == 0 {
		dns.Tolerations = []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}}
	}
	dns.Tolerations = append(dns.Tolerations, corev1.Toleration{Key: nodelabels.RoleLabelControlPlane20, Operator: corev1.TolerationOpExists})
	view.Spec.KubeDNS = &dns
	return view
}

// groupViews returns the groups as kOps may see them, in the same order, and gathers the facts about the Karpenter ones.
func (u *update) groupViews(ctx context.Context) ([]*kops.InstanceGroup, error) {
	lookup, cluster := u.newLookup(), StockView(u.Cluster)
	views := deepCopies(u.InstanceGroups)
	var faults finding.List
	for i, ig := range u.InstanceGroups {
		if isKarpenter(ig) {
			if u.selected(ig) {
				if err := lookup.gather(ctx, views[i]); err != nil {
					return nil, err
				}
				u.markGPUs(views[i])
			}
			hideFromStock(views[i], u.Cluster.GetCloudProvider())
		}
		faults = append(faults, checkGroupView(cluster, views[i], isKarpenter(ig), u.Cloud)...)
	}
	u.findings = withoutRepeats(u.findings, faults)
	return views, nil
}

// hideFromStock takes out what kOps would refuse for an autoscaling group's reasons, or act on wrongly.
// On AWS the manager stays, because the controller's IAM policy depends on it.
func hideFromStock(view *kops.InstanceGroup, cloud kops.CloudProviderID) {
	spec := &view.Spec
	spec.Autoscale = new(false)
	spec.MachineType, spec.MinSize, spec.MaxSize = "", nil, nil
	spec.MaxPrice, spec.CPUCredits, spec.MaxInstanceLifetime = nil, nil, nil
	if policy := spec.MixedInstancesPolicy; policy != nil {
		policy.Instances, policy.InstanceRequirements, policy.OnDemandBase = nil, nil, nil
	}
	if cloud == kops.CloudProviderGCE {
		spec.Manager = kops.InstanceManagerCloudGroup
	}
}

// populated returns a group as it was written, with the defaults that kOps gave its view.
func populated(written, view *kops.InstanceGroup) *kops.InstanceGroup {
	ig := written.DeepCopy()
	ig.Spec.Image, ig.Spec.Subnets, ig.Spec.Kubelet = view.Spec.Image, view.Spec.Subnets, view.Spec.Kubelet
	ig.Spec.NodeLabels, ig.Spec.Taints = view.Spec.NodeLabels, view.Spec.Taints
	return ig
}

// markGPUs gives a group kOps's GPU label and taint when every type that it may launch has a GPU. kOps looks at machineType alone.
func (u *update) markGPUs(view *kops.InstanceGroup) {
	if u.Cluster.GetCloudProvider() != kops.CloudProviderAWS || !nvidiaEnabled(u.Cluster.Spec.Containerd) && !nvidiaEnabled(view.Spec.Containerd) {
		return
	}
	types := slices.Collect(maps.Keys(u.renderer.MachineTypes(view)))
	if u.renderer.Compatible(view) {
		types = []string{view.Spec.MachineType}
	}
	without := slices.DeleteFunc(slices.Clone(types), func(name string) bool { return u.facts.MachineTypes[name].GPU })
	if len(without) == len(types) {
		return
	}
	if len(without) > 0 {
		u.findings.For(kindGroup, view.Name).Note("spec.mixedInstancesPolicy.instances",
			"only some of the types have a GPU, so the nodes get neither the label kops.k8s.io/gpu nor its taint", "Give the GPU types a group of their own")
		return
	}
	if view.Spec.NodeLabels == nil {
		view.Spec.NodeLabels = map[string]string{}
	}
	view.Spec.NodeLabels["kops.k8s.io/gpu"] = "1"
	if !slices.ContainsFunc(view.Spec.Taints, func(taint string) bool { return strings.HasPrefix(taint, "nvidia.com/gpu") }) {
		view.Spec.Taints = append(view.Spec.Taints, "nvidia.com/gpu:NoSchedule")
	}
}

func deepCopies(groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	copies := make([]*kops.InstanceGroup, len(groups))
	for i, ig := range groups {
		copies[i] = ig.DeepCopy()
	}
	return copies
}
