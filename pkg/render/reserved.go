package render

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	// nodeupManifests is where nodeup writes kube-proxy's manifest.
	nodeupManifests = "/etc/kubernetes/manifests"
	hugePage        = 2 * mebibyte
	// fileSystemShare says that a file system's own tables, and a boot disk's other partitions, take a 32nd of the disk.
	fileSystemShare = 32
)

// reserveForNode adds to the class's kubeReserved what a node has less than Karpenter would think. The node's kubelet is told none of it.
func (r *Renderer) reserveForNode(g *provider.Group) {
	if !g.Compatible {
		taken := staticPodRequests(g)
		reserve(g.Kubelet.KubeReserved, corev1.ResourceCPU, *resource.NewMilliQuantity(taken.Cpu().MilliValue()-r.types.ReservedMilliCPU, resource.DecimalSI))
		reserve(g.Kubelet.KubeReserved, corev1.ResourceMemory, *taken.Memory())
		completeEviction(g.Kubelet.EvictionHard, g.InstanceGroup.Spec.Kubelet)
	}
	if pages := hugePages(g); pages > 0 && !g.Compatible {
		reserve(g.Kubelet.KubeReserved, corev1.ResourceMemory, *resource.NewQuantity(pages*hugePage, resource.BinarySI))
		g.Report.Note("spec.sysctlParameters", "Karpenter does not know that the nodes have huge pages, so it launches none for a pod that requests them",
			"Give the group a minSize, or declare the pages in a NodeOverlay")
	}
}

// reserve leaves a malformed figure for admission to report.
func reserve(reserved map[string]string, name corev1.ResourceName, more resource.Quantity) {
	text := reserved[string(name)]
	if more.Sign() <= 0 || !validThreshold(text) {
		return
	}
	if sum, err := resource.ParseQuantity(text); err == nil {
		sum.Add(more)
		reserved[string(name)] = sum.String()
	}
}

// completeEviction states the thresholds that a kubelet has turned off, for which Karpenter would assume defaults.
// A list that names any signal turns off all others.
func completeEviction(thresholds map[string]string, kubelet *kops.KubeletConfigSpec) {
	if thresholds == nil {
		return
	}
	for _, signal := range []string{"memory.available", "nodefs.available"} {
		unnamed := thresholds[signal] == "" && fi.ValueOf(kubelet.EvictionHard) != ""
		if unnamed || thresholds[signal] == "100%" || fi.ValueOf(kubelet.ExperimentalAllocatableIgnoreEviction) {
			thresholds[signal] = "0%"
		}
	}
}

// staticPodRequests sums what the pods ask for that a kubelet starts by itself. Karpenter counts only DaemonSets.
func staticPodRequests(g *provider.Group) corev1.ResourceList {
	var cpu, memory resource.Quantity
	watched := path.Clean(g.InstanceGroup.Spec.Kubelet.PodManifestPath)
	if proxy := fi.ValueOf(g.Cluster.Spec.KubeProxy); watched == nodeupManifests && *cmp.Or(proxy.Enabled, new(true)) {
		// A limit stands in for a missing request.
		cpu, memory = fi.ValueOf(proxy.CPURequest).DeepCopy(), fi.ValueOf(cmp.Or(proxy.MemoryRequest, proxy.MemoryLimit)).DeepCopy()
	}
	written := map[string]bool{}
	for _, asset := range slices.Concat(g.InstanceGroup.Spec.FileAssets, g.Cluster.Spec.FileAssets) {
		file := cmp.Or(asset.Path, path.Join("/srv/kubernetes/assets", asset.Name))
		forNodes := len(asset.Roles) == 0 || slices.Contains(asset.Roles, kops.InstanceGroupRoleNode)
		if !forNodes || written[file] || path.Dir(file) != watched || strings.HasPrefix(path.Base(file), ".") {
			continue
		}
		written[file] = true
		requests := manifestRequests(asset)
		cpu.Add(*requests.Cpu())
		memory.Add(*requests.Memory())
	}
	return corev1.ResourceList{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory}
}

// manifestRequests returns nothing for a file that the kubelet would not take for a pod.
func manifestRequests(asset kops.FileAssetSpec) corev1.ResourceList {
	content, err := []byte(asset.Content), error(nil)
	if asset.IsBase64 {
		content, err = base64.RawStdEncoding.DecodeString(asset.Content)
	}
	var pod corev1.Pod
	if err != nil || yaml.Unmarshal(content, &pod) != nil || pod.Kind != "Pod" {
		return nil
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			requests := corev1.ResourceList{}
			maps.Copy(requests, containers[i].Resources.Limits)
			maps.Copy(requests, containers[i].Resources.Requests)
			containers[i].Resources.Requests = requests
		}
	}
	return resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})
}

// hugePages reads vm.nr_hugepages. nodeup writes the Cluster's parameters after the group's, and the last one counts.
func hugePages(g *provider.Group) (pages int64) {
	for line := range strings.Lines(strings.Join(slices.Concat(g.InstanceGroup.Spec.SysctlParameters, g.Cluster.Spec.SysctlParameters), "\n")) {
		key, value, _ := strings.Cut(line, "=")
		key = strings.ReplaceAll(strings.TrimLeft(strings.TrimSpace(key), "-"), "/", ".")
		if n, err := strconv.ParseInt(strings.TrimSpace(value), 0, 32); err == nil && n >= 0 && key == "vm.nr_hugepages" {
			pages = n
		}
	}
	return pages
}

// reserveForFileSystem allows for a file system being smaller than its disk, whose size a patch may have set.
// A patch that sets the reservation itself has the last word.
func (r *Renderer) reserveForFileSystem(g *provider.Group, class *unstructured.Unstructured) {
	const name = string(corev1.ResourceEphemeralStorage)
	table := r.traits.Fields
	reserved, _ := fieldpath.Get(class.Object, table.Path("kubelet")+".kubeReserved").(map[string]any)
	size := r.kubeletDiskSize(class)
	if size == 0 || reserved[name] != g.Kubelet.KubeReserved[name] || g.Compatible {
		return
	}
	figures := map[string]string{name: g.Kubelet.KubeReserved[name]}
	reserve(figures, corev1.ResourceEphemeralStorage, *resource.NewQuantity(size/fileSystemShare/mebibyte*mebibyte, resource.BinarySI))
	reserved[name] = figures[name]
}

// kubeletDiskSize returns the bytes of the disk that Karpenter takes for a node's ephemeral storage, or 0 if the class does not say.
func (r *Renderer) kubeletDiskSize(class *unstructured.Unstructured) int64 {
	table := r.traits.Fields
	list, sizePath, found := strings.Cut(table.Path("rootVolumeSize"), "["+provider.RootVolume+"].")
	disk, marked := lo.Find(fieldpath.List(class.Object, list), func(disk any) bool { return fieldpath.Get(disk, table.RootVolumeKey) == true })
	if !found || !marked {
		return 0
	}
	text, isQuantity := fieldpath.Get(disk, sizePath).(string)
	if !isQuantity {
		text = fmt.Sprint(fieldpath.Get(disk, sizePath), "Gi")
	}
	if !validThreshold(text) {
		return 0
	}
	size, _ := resource.ParseQuantity(text) // Admission reports a malformed size.
	return size.Value()
}
