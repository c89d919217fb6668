package node

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"
)

// manifestFolder is where nodeup writes its own manifests, whichever folder the kubelet watches.
const manifestFolder = "/etc/kubernetes/manifests"

// Requests returns what a pod takes of a node, its place among the pods included.
func Requests(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

// Lacks returns a resource of which the static pods and the running ones leave too little for a pod, or "" if it fits.
func (n Node) Lacks(pod *corev1.Pod, running []*corev1.Pod) corev1.ResourceName {
	free := n.Free()
	for _, other := range running {
		subtract(free, Requests(other))
	}
	requests := Requests(pod)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		// The kubelet lets a pod ask for an extended resource that the node does not list.
		left, listed := free[name]
		if wanted := requests[name]; (listed || !strings.Contains(string(name), "/")) && !wanted.IsZero() && wanted.Cmp(left) > 0 {
			return name
		}
	}
	return ""
}

func staticPods(config *nodeup.Config, manifests [][]byte) ([]corev1.Pod, error) {
	watched := path.Clean(config.KubeletConfig.PodManifestPath)
	var pods []corev1.Pod
	if watched == manifestFolder {
		pods = append(nodeupPods(config), parsePods(manifests)...)
	}
	var assets [][]byte
	written := map[string]bool{}
	for _, asset := range config.FileAssets {
		file := cmp.Or(asset.Path, path.Join("/srv/kubernetes/assets", asset.Name))
		// The group's assets come first, and keep the cluster's from the same path.
		if written[file] || path.Dir(file) != watched || strings.HasPrefix(path.Base(file), ".") {
			continue
		}
		written[file] = true
		content := []byte(asset.Content)
		if asset.IsBase64 {
			var err error
			if content, err = base64.RawStdEncoding.DecodeString(asset.Content); err != nil {
				return nil, fmt.Errorf("the file asset %s: %w", asset.Name, err)
			}
		}
		assets = append(assets, content)
	}
	return append(pods, parsePods(assets)...), nil
}

// nodeupPods returns the pods whose manifests nodeup builds itself.
func nodeupPods(config *nodeup.Config) []corev1.Pod {
	var pods []corev1.Pod
	add := func(name, image, priority, defaultCPU string, cpu, memory, memoryLimit *resource.Quantity) {
		requests := corev1.ResourceList{corev1.ResourceCPU: *cmp.Or(cpu, new(resource.MustParse(defaultCPU)))}
		if memory = cmp.Or(memory, memoryLimit); memory != nil {
			requests[corev1.ResourceMemory] = *memory
		}
		pods = append(pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name, Labels: map[string]string{"k8s-app": name}},
			Spec: corev1.PodSpec{
				HostNetwork: true, PriorityClassName: priority,
				Containers: []corev1.Container{{Name: name, Image: image, Resources: corev1.ResourceRequirements{Requests: requests}}},
			},
		})
	}
	const nodeCritical, clusterCritical = "system-node-critical", "system-cluster-critical"
	if c := config.KubeProxy; c != nil {
		add("kube-proxy", c.Image, nodeCritical, "100m", c.CPURequest, c.MemoryRequest, c.MemoryLimit)
	}
	if config.APIServerConfig != nil {
		c := config.APIServerConfig.KubeAPIServer
		add("kube-apiserver", c.Image, clusterCritical, "150m", c.CPURequest, c.MemoryRequest, c.MemoryLimit)
	}
	if config.ControlPlaneConfig != nil {
		c, s := config.ControlPlaneConfig.KubeControllerManager, config.ControlPlaneConfig.KubeScheduler
		add("kube-controller-manager", c.Image, clusterCritical, "100m", c.CPURequest, c.MemoryRequest, c.MemoryLimit)
		add("kube-scheduler", s.Image, clusterCritical, "100m", s.CPURequest, s.MemoryRequest, s.MemoryLimit)
	}
	return pods
}

// parsePods reads manifests as the kubelet does: it passes over a file that is no pod, and takes a limit for a missing request.
func parsePods(manifests [][]byte) []corev1.Pod {
	var pods []corev1.Pod
	for _, manifest := range manifests {
		var pod corev1.Pod
		if err := yaml.Unmarshal(manifest, &pod); err != nil || pod.Kind != "Pod" {
			continue
		}
		pod.Namespace = cmp.Or(pod.Namespace, metav1.NamespaceDefault)
		for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				requests := corev1.ResourceList{}
				maps.Copy(requests, containers[i].Resources.Limits)
				maps.Copy(requests, containers[i].Resources.Requests)
				containers[i].Resources.Requests = requests
			}
		}
		pods = append(pods, pod)
	}
	return pods
}
