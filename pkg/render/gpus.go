package render

import (
	"regexp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// checkGPUs reports whether every type that a group allows has a GPU that kOps sets up.
func checkGPUs(g *provider.Group, types []provider.Type) bool {
	all := len(types) > 0 && !slices.ContainsFunc(types, func(t provider.Type) bool { return !t.GPU })
	listed := slices.ContainsFunc(types, func(t provider.Type) bool { return g.MachineTypes[t.Name].GPU })
	enabled := hasNvidia(g.Cluster.Spec.Containerd) || hasNvidia(g.InstanceGroup.Spec.Containerd)
	if (all || listed) && !enabled {
		g.Report.Warning("spec.containerd.nvidiaGPU",
			"is not enabled, so kOps installs no driver on the group's GPU types, and Karpenter would wait in vain for a new node to offer its GPUs",
			"Enable it, on a cloud where kOps supports that. Else have the image or an operator bring the driver and the device plugin, "+
				"keep other pods off with the taint nvidia.com/gpu:NoSchedule, and accept this field")
	}
	return all && enabled
}

// acceleratorKey matches the requirement keys by which a user asks for types that may have an accelerator.
var acceleratorKey = regexp.MustCompile(`/instance-(type|family|category)$|gpu|accelerator`)

func choosesAccelerators(r requirement) bool {
	return acceleratorKey.MatchString(r.Key) && r.Operator != corev1.NodeSelectorOpNotIn && r.Operator != corev1.NodeSelectorOpDoesNotExist
}

// noAccelerators keeps a group that has not asked for accelerators from buying them for a pod that wants one.
// No device plugin would run on such a node, so the pod would go on waiting.
func (r *Renderer) noAccelerators(g *provider.Group, requirements []requirement) []requirement {
	if g.Compatible || hasNvidia(g.InstanceGroup.Spec.Containerd) || slices.ContainsFunc(requirements, choosesAccelerators) {
		return nil
	}
	return lo.Map(r.traits.AcceleratorLabels, func(key string, _ int) requirement {
		return requirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
	})
}

func hasNvidia(c *kops.ContainerdConfig) bool {
	return fi.ValueOf(fi.ValueOf(fi.ValueOf(c).NvidiaGPU).Enabled)
}
