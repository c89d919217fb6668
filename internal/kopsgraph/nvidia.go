package kopsgraph

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
)

// NvidiaEnabled reports whether a Cluster's or a group's containerd turns GPU support on.
func NvidiaEnabled(containerd *kops.ContainerdConfig) bool {
	return fi.ValueOf(fi.ValueOf(fi.ValueOf(containerd).NvidiaGPU).Enabled)
}

const (
	gpuLabel = "kops.k8s.io/gpu"
	gpuTaint = "nvidia.com/gpu"
)

// MarkGPU gives a group, as it was written, the label and the taint that kOps gives GPU nodes.
func MarkGPU(ig *kops.InstanceGroup) {
	ig.Spec.NodeLabels = labels.Merge(ig.Spec.NodeLabels, labels.Set{gpuLabel: "1"})
	if !slices.ContainsFunc(ig.Spec.Taints, func(taint string) bool { return strings.HasPrefix(taint, gpuTaint) }) {
		ig.Spec.Taints = append(ig.Spec.Taints, gpuTaint+":NoSchedule")
	}
}

// WithGPUMarks is MarkGPU for a group that has kOps's defaults. It returns a copy, or nil if the group has the marks.
func WithGPUMarks(ig *kops.InstanceGroup) *kops.InstanceGroup {
	marked := ig.DeepCopy()
	if MarkGPU(marked); ig.Spec.NodeLabels[gpuLabel] == "1" && len(marked.Spec.Taints) == len(ig.Spec.Taints) {
		return nil
	}
	kubelet := marked.Spec.Kubelet
	kubelet.NodeLabels = labels.Merge(kubelet.NodeLabels, labels.Set{gpuLabel: "1"})
	kubelet.Taints = slices.Compact(slices.Sorted(slices.Values(slices.Concat(kubelet.Taints, marked.Spec.Taints))))
	return marked
}

// nvidiaDefaults lets a group turn on GPU support by itself. kOps then adds its NVIDIA addon, but cannot render it,
// as it reads the addon's image from the Cluster. This task puts it there after the nodes' configs are built, so that they stay as they are.
type nvidiaDefaults struct{ cluster *kops.Cluster }

func (g *Graph) completeNvidiaAddon() {
	cluster := g.Model.Cluster
	if !NvidiaEnabled(cluster.Spec.Containerd) &&
		slices.ContainsFunc(g.Model.AllInstanceGroups, func(ig *kops.InstanceGroup) bool { return NvidiaEnabled(ig.Spec.Containerd) }) {
		g.Tasks["nvidiaDefaults/addon"] = &nvidiaDefaults{cluster: cluster}
	}
}

func (*nvidiaDefaults) GetDependencies(tasks map[string]fi.CloudupTask) []fi.CloudupTask {
	var scripts []fi.CloudupTask
	for _, task := range tasks {
		if _, ok := task.(*model.BootstrapScript); ok {
			scripts = append(scripts, task)
		}
	}
	return scripts
}

func (t *nvidiaDefaults) Run(*fi.CloudupContext) error {
	config := fi.ValueOf(t.cluster.Spec.Containerd.NvidiaGPU)
	if config.DevicePluginImage == "" {
		config.DevicePluginImage = kops.NvidiaDevicePluginImage
	}
	t.cluster.Spec.Containerd.NvidiaGPU = &config
	return nil
}

// isolateNvidia gives the Cluster a copy of its GPU settings until the result is called.
// kOps merges a group's settings into the Cluster's own, from where they would reach every group that is built later.
func isolateNvidia(cluster *kops.Cluster, ig *kops.InstanceGroup) (restore func()) {
	shared := fi.ValueOf(cluster.Spec.Containerd).NvidiaGPU
	if shared == nil || fi.ValueOf(ig.Spec.Containerd).NvidiaGPU == nil {
		return func() {}
	}
	cluster.Spec.Containerd.NvidiaGPU = shared.DeepCopy()
	return func() { cluster.Spec.Containerd.NvidiaGPU = shared }
}
