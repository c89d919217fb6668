package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// machineDescription is what a catalog keeps of a machine type.
type machineDescription struct {
	CPUs      int64  `json:"cpus"`
	MemoryMiB int64  `json:"memoryMiB"`
	ARM       bool   `json:"arm,omitempty"`
	GPUs      int64  `json:"gpus,omitempty"`
	GPUName   string `json:"gpuName,omitempty"`
}

func (Driver) InstanceCatalog(ctx context.Context, c fi.Cloud) (*cloud.InstanceCatalog, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	service, err := computeService(ctx, c)
	if err != nil {
		return nil, err
	}
	return readCatalog(ctx, service, client.Project(), client.Region())
}

func readCatalog(ctx context.Context, service *compute.Service, project, region string) (*cloud.InstanceCatalog, error) {
	machines, err := gceprovider.NewCatalog(service, project, region).MachineTypes(ctx, "")
	if err != nil {
		return nil, err
	}
	catalog := &cloud.InstanceCatalog{
		Region: region, ZoneLabels: []string{"topology.gke.io/zone"},
		Prices: cloud.PriceSource{Missing: []string{"The Compute API has no prices, so there is no cost on GCE."}},
	}
	for _, name := range slices.Sorted(maps.Keys(machines)) {
		machine := machines[name]
		described := machineDescription{CPUs: machine.GuestCpus, MemoryMiB: machine.MemoryMb, ARM: machine.Architecture == "ARM64"}
		for _, accelerator := range machine.Accelerators {
			// The provider counts the entries, not the cards in them.
			described.GPUs, described.GPUName = described.GPUs+1, accelerator.GuestAcceleratorType
		}
		description, err := json.Marshal(described)
		if err != nil {
			return nil, err
		}
		catalog.Types = append(catalog.Types, cloud.InstanceType{Name: name, Zones: machine.Zones, Description: description})
	}
	return catalog, nil
}

// capacitySpec is the part of a GCENodeClass that decides what fits on a node.
type capacitySpec struct {
	Kubelet     provider.Kubelet `json:"kubelet"`
	PodsPerCore int64            `json:"podsPerCore,omitempty"`
	BootDiskGiB int64            `json:"bootDiskGiB,omitempty"`
}

// On GCE the pools name the zones.
func (Driver) ReadNodeClass(object *unstructured.Unstructured, _ *kops.Cluster, _ *cloud.NodeClass) (*cloud.NodeClass, error) {
	typed, err := api.As[struct{ Spec gceprovider.NodeClassSpec }](object)
	if err != nil {
		return nil, err
	}
	k := fi.ValueOf(typed.Spec.KubeletConfiguration)
	spec := capacitySpec{
		Kubelet:     provider.Kubelet{MaxPods: k.MaxPods, KubeReserved: k.KubeReserved, SystemReserved: k.SystemReserved, EvictionHard: k.EvictionHard},
		PodsPerCore: int64(fi.ValueOf(k.PodsPerCore)),
	}
	for _, disk := range typed.Spec.Disks {
		if disk.Boot {
			spec.BootDiskGiB = int64(disk.SizeGiB)
		}
	}
	labels := machineRequirements("", cloud.InstanceType{}, machineDescription{}).Keys()
	class := &cloud.NodeClass{Name: object.GetName(), TypeLabels: sets.List(labels.Difference(karpv1.WellKnownLabels))}
	class.Spec, err = json.Marshal(spec)
	return class, err
}

// The provider's module cannot be imported, so this restates its labels.
func (Driver) InstanceTypes(_ context.Context, catalog *cloud.InstanceCatalog, class *cloud.NodeClass, settings map[string]string) ([]*cloudprovider.InstanceType, error) {
	var spec capacitySpec
	if err := json.Unmarshal(class.Spec, &spec); err != nil {
		return nil, err
	}
	hidden, err := strconv.ParseFloat(cmp.Or(settings["vm-memory-overhead-percent"], "0.07"), 64)
	if err != nil {
		return nil, fmt.Errorf("the controller's vm-memory-overhead-percent: %w", err)
	}
	var types []*cloudprovider.InstanceType
	for _, entry := range catalog.Types {
		var machine machineDescription
		if err := json.Unmarshal(entry.Description, &machine); err != nil {
			return nil, fmt.Errorf("machine type %s: %w", entry.Name, err)
		}
		pods := int64(*cmp.Or(spec.Kubelet.MaxPods, new(provider.DefaultMaxPods)))
		if spec.PodsPerCore > 0 {
			pods = min(pods, spec.PodsPerCore*machine.CPUs)
		}
		t := &cloudprovider.InstanceType{Name: entry.Name, Requirements: machineRequirements(catalog.Region, entry, machine), Capacity: corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewQuantity(machine.CPUs, resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(int64(float64(machine.MemoryMiB)*(1-hidden))<<20, resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(spec.BootDiskGiB<<30, resource.BinarySI),
			corev1.ResourcePods:             *resource.NewQuantity(pods, resource.DecimalSI),
			"nvidia.com/gpu":                *resource.NewQuantity(machine.GPUs, resource.DecimalSI),
		}}
		if t.Overhead, err = kubeletOverhead(spec.Kubelet, t.Capacity); err != nil {
			return nil, fmt.Errorf("spec.kubeletConfiguration: %w", err)
		}
		t.Overhead.SystemReserved = resources.Merge(t.Overhead.SystemReserved, corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(gceprovider.ReservedMilliCPU, resource.DecimalSI)})
		// Without prices, size ranks the types: a CPU counts as 8 GiB, and a GPU as 32 CPUs.
		rank := float64(machine.CPUs+32*machine.GPUs) + float64(machine.MemoryMiB)/8192
		for _, zone := range entry.Zones {
			for _, capacityType := range []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot} {
				t.Offerings = append(t.Offerings, &cloudprovider.Offering{Price: rank, Available: true, Requirements: scheduling.NewLabelRequirements(map[string]string{
					karpv1.CapacityTypeLabelKey: capacityType, corev1.LabelTopologyZone: zone,
				})})
			}
		}
		types = append(types, t)
	}
	return types, nil
}

func machineRequirements(region string, entry cloud.InstanceType, machine machineDescription) scheduling.Requirements {
	const prefix = "karpenter.k8s.gcp/instance-"
	parts := append(strings.Split(entry.Name, "-"), "", "")
	labels := map[string]string{
		corev1.LabelInstanceTypeStable: entry.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: karpv1.ArchitectureAmd64, corev1.LabelTopologyRegion: region,
		prefix + "cpu": strconv.FormatInt(machine.CPUs, 10), prefix + "memory": strconv.FormatInt(machine.MemoryMiB, 10),
		prefix + "family": parts[0], prefix + "shape": parts[1], prefix + "size": parts[2],
		prefix + "generation": strings.Trim(parts[0], "abcdefghijklmnopqrstuvwxyz"),
		prefix + "gpu-name":   machine.GPUName, prefix + "gpu-count": "", "cloud.google.com/gke-accelerator": machine.GPUName,
	}
	if machine.ARM {
		labels[corev1.LabelArchStable] = karpv1.ArchitectureArm64
	}
	if machine.GPUs > 0 {
		labels[prefix+"gpu-count"] = strconv.FormatInt(machine.GPUs, 10)
	}
	requirements := scheduling.NewRequirements(
		scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, entry.Zones...),
		scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot),
	)
	for key, value := range labels {
		if value == "" {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
		} else {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value))
		}
	}
	return requirements
}

// kubeletOverhead is what the kubelet keeps back, with its defaults for eviction.
func kubeletOverhead(kubelet provider.Kubelet, capacity corev1.ResourceList) (*cloudprovider.InstanceTypeOverhead, error) {
	var lists [3]corev1.ResourceList
	for i, amounts := range []map[string]string{kubelet.KubeReserved, kubelet.SystemReserved, {
		string(corev1.ResourceMemory):           cmp.Or(kubelet.EvictionHard["memory.available"], "100Mi"),
		string(corev1.ResourceEphemeralStorage): cmp.Or(kubelet.EvictionHard["nodefs.available"], "10%"),
	}} {
		lists[i] = corev1.ResourceList{}
		for key, text := range amounts {
			number, isShare := strings.CutSuffix(text, "%")
			amount, err := resource.ParseQuantity(number)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
			name := corev1.ResourceName(key)
			if whole := capacity[name]; isShare {
				amount = *resource.NewQuantity(int64(whole.AsApproximateFloat64()*amount.AsApproximateFloat64()/100), resource.BinarySI)
			}
			lists[i][name] = amount
		}
	}
	return &cloudprovider.InstanceTypeOverhead{KubeReserved: lists[0], SystemReserved: lists[1], EvictionThreshold: lists[2]}, nil
}

// What boots from a persistent disk also attaches it. Hyperdisk is not judged, and nor is a class that names no kind, as in an older snapshot.
func (Driver) DiskNeeds(class *storagev1.StorageClass) []*scheduling.Requirement {
	kind := class.Parameters["type"]
	if class.Provisioner != "pd.csi.storage.gke.io" && class.Provisioner != "kubernetes.io/gce-pd" || !strings.HasPrefix(kind, "pd-") {
		return nil
	}
	return lo.Map(gceprovider.FamiliesFor(kind), func(r corev1.NodeSelectorRequirement, _ int) *scheduling.Requirement {
		return scheduling.NewRequirement(r.Key, r.Operator, r.Values...)
	})
}

// The provider tries the types in the order of their prices.
func (Driver) LaunchChoices(types []*cloudprovider.InstanceType, _ scheduling.Requirements) []*cloudprovider.InstanceType {
	return types
}
