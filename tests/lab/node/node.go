// Package node works out what a machine offers to pods once nodeup has set it up and the kubelet has started.
//
// It follows those two programs and shares no code with the renderer, so that it can judge what the renderer tells Karpenter.
package node

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
)

// The share of a type's memory that the hypervisor and the kernel keep. The real share varies by type and image.
// These are the figures that Karpenter's providers assume until they have seen a node, so no slack hides a missed reservation.
const (
	HiddenOnAWS = 0.075
	HiddenOnGCE = 0.065
)

// HugePages is the resource of the pages that vm.nr_hugepages sets aside.
const HugePages corev1.ResourceName = corev1.ResourceHugePagesPrefix + "2Mi"

const defaultMaxPods = 110

// Machine is an instance type with the disks of a launch.
type Machine struct {
	// CPUs and MemoryMiB are the type's nominal figures.
	CPUs, MemoryMiB int64
	// HiddenMemory is the share of MemoryMiB that the kubelet never sees, such as HiddenOnAWS.
	HiddenMemory float64
	// Interfaces and AddressesPerInterface are an EC2 type's limits. They bound the pods where those get addresses of the VPC.
	Interfaces, AddressesPerInterface int64
	// RootDiskGiB is the size of the boot disk, and DisksGiB that of each further one by its device.
	RootDiskGiB int64
	DisksGiB    map[string]int64
}

// Node is what a kubelet reports and runs before any pod is bound to it.
type Node struct {
	Capacity, Allocatable corev1.ResourceList
	// StaticPods have the names of their manifests, to which a mirror pod's name adds the node's.
	StaticPods []corev1.Pod
}

// Derive returns the node that a published nodeup config makes of a machine, or why its kubelet would not start.
// The manifests are those that the config names in the state store: etcd's and channels', on the control plane only.
func Derive(m Machine, config *nodeup.Config, manifests ...[]byte) (Node, error) {
	memoryMiB := m.MemoryMiB - int64(float64(m.MemoryMiB)*m.HiddenMemory)
	disk := kubeletDiskGiB(m, config) << 30
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(m.CPUs, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memoryMiB<<20, resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(maxPods(m, config), resource.DecimalSI),
		// The inode tables of ext4 take 256 bytes for every 16 KiB.
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(disk-disk/64, resource.BinarySI),
	}
	if pages := min(hugePages(config.SysctlParameters), memoryMiB/2); pages > 0 {
		capacity[HugePages] = *resource.NewQuantity(pages<<21, resource.BinarySI)
	}
	allocatable, err := Allocatable(capacity, &config.KubeletConfig)
	if err != nil {
		return Node{}, err
	}
	pods, err := staticPods(config, manifests)
	return Node{Capacity: capacity, Allocatable: allocatable, StaticPods: pods}, err
}

// Free returns what the static pods leave of Allocatable. DaemonSets are not counted.
func (n Node) Free() corev1.ResourceList {
	free := n.Allocatable.DeepCopy()
	for i := range n.StaticPods {
		subtract(free, Requests(&n.StaticPods[i]))
	}
	return free
}

func maxPods(m Machine, config *nodeup.Config) int64 {
	if set := config.KubeletConfig.MaxPods; set != nil {
		return cmp.Or(int64(*set), defaultMaxPods)
	}
	cilium := config.Networking.Cilium
	inVPC := config.Networking.AmazonVPC != nil || cilium != nil && cilium.IPAM == kops.CiliumIpamEni
	if inVPC && m.Interfaces > 0 && m.AddressesPerInterface > 0 {
		// Each interface keeps an address for itself, and two pods use the host's network.
		return min(m.Interfaces*(m.AddressesPerInterface-1)+2, defaultMaxPods)
	}
	return defaultMaxPods
}

// kubeletDiskGiB returns the size of the disk that holds the kubelet's folder. A later mount covers an earlier one.
func kubeletDiskGiB(m Machine, config *nodeup.Config) int64 {
	folder := path.Clean(cmp.Or(config.KubeletConfig.RootDir, "/var/lib/kubelet"))
	size := m.RootDiskGiB
	for _, mount := range config.VolumeMounts {
		if disk, attached := m.DisksGiB[mount.Device]; attached && strings.HasPrefix(folder+"/", path.Clean(mount.Path)+"/") {
			size = disk
		}
	}
	return size
}

// hugePages reads the parameters as sysctl does: the last valid line for a key wins.
func hugePages(parameters []string) (pages int64) {
	for line := range strings.Lines(strings.Join(parameters, "\n")) {
		key, value, _ := strings.Cut(line, "=")
		key = strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(key), "-"), "/", ".")
		if n, err := strconv.ParseInt(strings.TrimSpace(value), 0, 64); err == nil && n >= 0 && key == "vm.nr_hugepages" {
			pages = n
		}
	}
	return pages
}

// Allocatable returns what a kubelet leaves of a capacity: that less its reservations, its hard eviction thresholds and huge pages.
func Allocatable(capacity corev1.ResourceList, kubelet *kops.KubeletConfigSpec) (corev1.ResourceList, error) {
	allocatable := capacity.DeepCopy()
	for _, reserved := range []map[string]string{kubelet.KubeReserved, kubelet.SystemReserved} {
		for name, text := range reserved {
			amount, err := resource.ParseQuantity(text)
			if err != nil {
				return nil, fmt.Errorf("the reservation of %s: %w", name, err)
			}
			subtract(allocatable, corev1.ResourceList{corev1.ResourceName(name): amount})
		}
	}
	thresholds, err := hardEviction(capacity, kubelet)
	if err != nil {
		return nil, err
	}
	subtract(allocatable, thresholds)
	for name, left := range allocatable {
		if left.Sign() < 0 {
			return nil, fmt.Errorf("the kubelet reserves more %s than the machine has", name)
		}
	}
	subtract(allocatable, corev1.ResourceList{corev1.ResourceMemory: capacity[HugePages]})
	if allocatable.Memory().Sign() < 0 {
		allocatable[corev1.ResourceMemory] = resource.Quantity{}
	}
	return allocatable, nil
}

// hardEviction returns the thresholds that count against allocatable. Naming any signal drops the defaults of all others.
func hardEviction(capacity corev1.ResourceList, kubelet *kops.KubeletConfigSpec) (corev1.ResourceList, error) {
	thresholds := corev1.ResourceList{}
	if ignore := kubelet.ExperimentalAllocatableIgnoreEviction; ignore != nil && *ignore {
		return thresholds, nil
	}
	list := "memory.available<100Mi,nodefs.available<10%"
	if kubelet.EvictionHard != nil {
		list = cmp.Or(*kubelet.EvictionHard, list)
	}
	signals := map[string]corev1.ResourceName{"memory.available": corev1.ResourceMemory, "nodefs.available": corev1.ResourceEphemeralStorage}
	for entry := range strings.SplitSeq(list, ",") {
		signal, value, ok := strings.Cut(entry, "<")
		if !ok {
			return nil, fmt.Errorf(`the eviction threshold %q has no "<"`, entry)
		}
		name, counts := signals[strings.TrimSpace(signal)]
		if !counts {
			continue
		}
		var err error
		if thresholds[name], err = threshold(strings.TrimSpace(value), capacity[name]); err != nil {
			return nil, fmt.Errorf("the eviction threshold %q: %w", entry, err)
		}
	}
	return thresholds, nil
}

func threshold(value string, capacity resource.Quantity) (resource.Quantity, error) {
	number, relative := strings.CutSuffix(value, "%")
	switch {
	case !relative:
		return resource.ParseQuantity(value)
	case number == "100":
		// This turns the signal off, as 0% does.
		return resource.Quantity{}, nil
	}
	// The kubelet keeps the share in 32 bits, which shows in the last digits.
	percent, err := strconv.ParseFloat(number, 32)
	return *resource.NewQuantity(int64(float64(capacity.Value())*float64(float32(percent)/100)), resource.BinarySI), err
}

// subtract takes amounts off the resources that the list has.
func subtract(list, amounts corev1.ResourceList) {
	for name, amount := range amounts {
		if left, has := list[name]; has {
			left.Sub(amount)
			list[name] = left
		}
	}
}
