package render

import (
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// checkGPUs reports whether every type that a group allows has a GPU that kOps sets up.
func checkGPUs(g *provider.Group, types []provider.Type) bool {
	all := len(types) > 0 && !slices.ContainsFunc(types, func(t provider.Type) bool { return !t.GPU })
	listed := slices.ContainsFunc(types, func(t provider.Type) bool { return g.MachineTypes[t.Name].GPU })
	enabled := slices.ContainsFunc([]*kops.ContainerdConfig{g.Cluster.Spec.Containerd, g.InstanceGroup.Spec.Containerd}, func(c *kops.ContainerdConfig) bool {
		return fi.ValueOf(fi.ValueOf(fi.ValueOf(c).NvidiaGPU).Enabled)
	})
	if (all || listed) && !enabled {
		g.Report.Warning("spec.containerd.nvidiaGPU",
			"is not enabled, so kOps installs no driver on the group's GPU types, and Karpenter would wait in vain for a new node to offer its GPUs",
			"Enable it, on a cloud where kOps supports that. Else have the image or an operator bring the driver and the device plugin, "+
				"keep other pods off with the taint nvidia.com/gpu:NoSchedule, and accept this field")
	}
	return all && enabled
}
