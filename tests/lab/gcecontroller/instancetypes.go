package main

import (
	"cmp"
	"context"
	"maps"
	"math"
	"path"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

const (
	// hiddenMemory is the provider's default for VM_MEMORY_OVERHEAD_PERCENT.
	hiddenMemory  = 0.07
	diskTypeLabel = "disk-type.gke.io/"
)

// loadCatalogue reads the region's zones and machine types. Each type is sold in each zone.
func (c *cloudProvider) loadCatalogue(ctx context.Context) error {
	region, err := c.compute.Regions.Get(c.project, c.region).Context(ctx).Do()
	if err != nil {
		return err
	}
	for _, zone := range region.Zones {
		c.zones = append(c.zones, path.Base(zone))
	}
	list, err := c.compute.MachineTypes.List(c.project, c.zones[0]).Context(ctx).Do()
	if err != nil {
		return err
	}
	c.machineTypes = list.Items
	for _, m := range c.machineTypes {
		for key := range labelsOf(m) {
			karpv1.WellKnownLabels.Insert(key)
		}
	}
	return nil
}

func labelsOf(m *compute.MachineType) map[string]string {
	family, _, _ := strings.Cut(m.Name, "-")
	labels := map[string]string{
		corev1.LabelInstanceTypeStable: m.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
		group + "/instance-family": family,
		group + "/instance-cpu":    strconv.FormatInt(m.GuestCpus, 10),
		group + "/instance-memory": strconv.FormatInt(m.MemoryMb, 10),
	}
	if m.Architecture == "ARM64" {
		labels[corev1.LabelArchStable] = "arm64"
	}
	for _, diskType := range fakegce.LabelledDiskTypes(m.Name) {
		labels[diskTypeLabel+diskType] = "true"
	}
	return labels
}

func (c *cloudProvider) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	spec, _, err := c.class(ctx, pool.Spec.Template.Spec.NodeClassRef)
	if err != nil {
		return nil, err
	}
	return c.instanceTypes(spec)
}

// instanceTypes offers each machine type with a class's disk and kubelet, at a price that grows with its memory.
func (c *cloudProvider) instanceTypes(spec launchSpec) (cloudprovider.InstanceTypes, error) {
	var types cloudprovider.InstanceTypes
	for _, m := range c.machineTypes {
		t := &cloudprovider.InstanceType{Name: m.Name, Requirements: scheduling.NewLabelRequirements(labelsOf(m)), Capacity: capacityOf(m, spec)}
		var err error
		if t.Overhead, err = overheadOf(t.Capacity, spec); err != nil {
			return nil, err
		}
		// A well-known label that a type says nothing of would match any requirement.
		for key := range karpv1.WellKnownLabels {
			if strings.HasPrefix(key, diskTypeLabel) && !t.Requirements.Has(key) {
				t.Requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
			}
		}
		for _, zone := range c.zones {
			for capacityType, price := range map[string]float64{karpv1.CapacityTypeOnDemand: 1, karpv1.CapacityTypeSpot: 0.3} {
				t.Offerings = append(t.Offerings, &cloudprovider.Offering{
					Available: true, Price: price * float64(m.MemoryMb) / 1e5,
					Requirements: scheduling.NewLabelRequirements(map[string]string{corev1.LabelTopologyZone: zone, karpv1.CapacityTypeLabelKey: capacityType}),
				})
			}
		}
		t.Requirements.Add(scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, c.zones...),
			scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot))
		types = append(types, t)
	}
	return types, nil
}

func capacityOf(m *compute.MachineType, spec launchSpec) corev1.ResourceList {
	memory := m.MemoryMb << 20
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(m.GuestCpus, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memory-int64(float64(memory)*hiddenMemory), resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(cmp.Or(spec.KubeletConfiguration.MaxPods, 110), resource.DecimalSI),
	}
	for _, disk := range spec.Disks {
		if disk.Boot {
			capacity[corev1.ResourceEphemeralStorage] = *resource.NewQuantity(disk.SizeGiB<<30, resource.BinarySI)
		}
	}
	return capacity
}

// overheadOf follows the provider for a class that states each kubeReserved, as ours do. For one that it leaves out, the provider has GKE's formula.
func overheadOf(capacity corev1.ResourceList, spec launchSpec) (*cloudprovider.InstanceTypeOverhead, error) {
	kubelet := spec.KubeletConfiguration
	signals := map[string]string{"memory.available": "100Mi", "nodefs.available": "10%"}
	maps.Copy(signals, kubelet.EvictionHard)
	eviction := corev1.ResourceList{}
	for name, signal := range map[corev1.ResourceName]string{corev1.ResourceMemory: "memory.available", corev1.ResourceEphemeralStorage: "nodefs.available"} {
		number, relative := strings.CutSuffix(signals[signal], "%")
		amount, err := resource.ParseQuantity(number)
		if err != nil {
			return nil, err
		}
		if whole := capacity[name]; relative {
			amount = *resource.NewQuantity(int64(math.Ceil(whole.AsApproximateFloat64()*amount.AsApproximateFloat64()/100)), resource.BinarySI)
		}
		eviction[name] = amount
	}
	kubeProxy := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	return &cloudprovider.InstanceTypeOverhead{
		KubeReserved: kubelet.KubeReserved, SystemReserved: resources.Merge(kubeProxy, kubelet.SystemReserved), EvictionThreshold: eviction,
	}, nil
}
