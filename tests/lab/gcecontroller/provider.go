package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

const poolLabel = "karpenter-sh-nodepool"

type cloudProvider struct {
	kube                     client.Client
	compute                  *compute.Service
	project, region, cluster string
	types                    []*cloudprovider.InstanceType
}

func (*cloudProvider) Name() string                                 { return "gcp" }
func (*cloudProvider) RepairPolicies() []cloudprovider.RepairPolicy { return nil }
func (*cloudProvider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&GCENodeClass{}}
}

func (*cloudProvider) Reboot(context.Context, *karpv1.NodeClaim, string) error {
	return errors.ErrUnsupported
}

func (c *cloudProvider) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return slices.Clone(c.types), nil
}

// loadInstanceTypes offers each machine type in each zone of the region, at a price that grows with its memory.
func (c *cloudProvider) loadInstanceTypes(ctx context.Context) error {
	region, err := c.compute.Regions.Get(c.project, c.region).Context(ctx).Do()
	if err != nil {
		return err
	}
	machineTypes, err := c.compute.MachineTypes.List(c.project, path.Base(region.Zones[0])).Context(ctx).Do()
	if err != nil {
		return err
	}
	for _, m := range machineTypes.Items {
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
		karpv1.WellKnownLabels.Insert(slices.Collect(maps.Keys(labels))...)
		t := &cloudprovider.InstanceType{
			Name: m.Name, Requirements: scheduling.NewLabelRequirements(labels), Overhead: &cloudprovider.InstanceTypeOverhead{},
			Capacity: corev1.ResourceList{
				corev1.ResourceCPU:    *resource.NewQuantity(m.GuestCpus, resource.DecimalSI),
				corev1.ResourceMemory: *resource.NewQuantity(m.MemoryMb<<20, resource.BinarySI),
				corev1.ResourcePods:   resource.MustParse("64"),
			},
		}
		var zones []string
		for _, zone := range region.Zones {
			zones = append(zones, path.Base(zone))
			for capacityType, price := range map[string]float64{karpv1.CapacityTypeOnDemand: 1, karpv1.CapacityTypeSpot: 0.3} {
				t.Offerings = append(t.Offerings, &cloudprovider.Offering{
					Available: true, Price: price * float64(m.MemoryMb) / 1e5,
					Requirements: scheduling.NewLabelRequirements(map[string]string{corev1.LabelTopologyZone: path.Base(zone), karpv1.CapacityTypeLabelKey: capacityType}),
				})
			}
		}
		t.Requirements.Add(scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zones...),
			scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot))
		c.types = append(c.types, t)
	}
	return nil
}

func (c *cloudProvider) class(ctx context.Context, claim *karpv1.NodeClaim) (launchSpec, map[string]string, error) {
	var class GCENodeClass
	if err := c.kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, &class); err != nil {
		return launchSpec{}, nil, err
	}
	return class.read()
}

// cheapest returns the type that the claim gets, and the labels of that type and its offering.
func (c *cloudProvider) cheapest(claim *karpv1.NodeClaim) (*cloudprovider.InstanceType, map[string]string, error) {
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	for _, t := range cloudprovider.InstanceTypes(slices.Clone(c.types)).OrderByPrice(wanted) {
		offerings := t.Offerings.Compatible(wanted)
		if len(offerings) == 0 || t.Requirements.Intersects(wanted) != nil || !resources.Fits(claim.Spec.Resources.Requests, t.Allocatable()) {
			continue
		}
		labels := map[string]string{}
		for _, requirements := range []scheduling.Requirements{t.Requirements, offerings.Cheapest().Requirements} {
			for key, requirement := range requirements {
				labels[key] = requirement.Any()
			}
		}
		return t, labels, nil
	}
	return nil, nil, cloudprovider.NewInsufficientCapacityError(fmt.Errorf("no machine type fits %s", wanted))
}

func (c *cloudProvider) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	spec, annotations, err := c.class(ctx, claim)
	if err != nil {
		return nil, err
	}
	t, labels, err := c.cheapest(claim)
	if err != nil {
		return nil, err
	}
	pool := claim.Labels[karpv1.NodePoolLabelKey]
	vm := fakegce.KarpenterVM(c.cluster, pool, fmt.Sprintf("karpenter-%s-%05x", pool, rand.N(1<<20)))
	vm.MachineType, vm.Tags = t.Name, &compute.Tags{Items: spec.NetworkTags}
	vm.NetworkInterfaces = []*compute.NetworkInterface{{Subnetwork: spec.NetworkConfig.Subnetwork}}
	vm.Labels["karpenter-k8s-gcp-gcenodeclass"] = claim.Spec.NodeClassRef.Name
	maps.Copy(vm.Labels, spec.Labels)
	// The group's name comes from the class's metadata alone, as it does with the provider.
	vm.Metadata.Items = []*compute.MetadataItems{{Key: "cluster-name", Value: &c.cluster}, {Key: "startup-script", Value: &spec.StartupScript}}
	for key, value := range spec.Metadata {
		vm.Metadata.Items = append(vm.Metadata.Items, &compute.MetadataItems{Key: key, Value: &value})
	}
	if labels[karpv1.CapacityTypeLabelKey] == karpv1.CapacityTypeSpot {
		vm.Scheduling = &compute.Scheduling{ProvisioningModel: "SPOT", Preemptible: true}
	}
	vm.Zone = labels[corev1.LabelTopologyZone]
	if _, err := c.compute.Instances.Insert(c.project, vm.Zone, vm).Context(ctx).Do(); err != nil {
		return nil, err
	}
	launched := c.claimOf(vm)
	launched.Labels, launched.Annotations = labels, annotations
	launched.Status.ImageID, launched.Status.Capacity, launched.Status.Allocatable = spec.ImageSelectorTerms[0].ID, t.Capacity, t.Allocatable()
	return launched, nil
}

func (c *cloudProvider) claimOf(vm *compute.Instance) *karpv1.NodeClaim {
	created, _ := time.Parse(time.RFC3339, vm.CreationTimestamp) // A VM that is being launched has none.
	return &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: vm.Name, CreationTimestamp: metav1.NewTime(created)},
		Status:     karpv1.NodeClaimStatus{ProviderID: "gce://" + path.Join(c.project, path.Base(vm.Zone), vm.Name)},
	}
}

// find takes a stopped VM for one that has gone. So does the provider, which therefore leaks it.
func (c *cloudProvider) find(ctx context.Context, providerID string) (*compute.Instance, error) {
	vm, err := c.compute.Instances.Get(c.project, path.Base(path.Dir(providerID)), path.Base(providerID)).Context(ctx).Do()
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok && refusal.Code == http.StatusNotFound || err == nil && vm.Status == "TERMINATED" {
		return nil, cloudprovider.NewNodeClaimNotFoundError(fmt.Errorf("no VM runs as %s", providerID))
	}
	return vm, err
}

func (c *cloudProvider) Get(ctx context.Context, providerID string) (*karpv1.NodeClaim, error) {
	vm, err := c.find(ctx, providerID)
	if err != nil {
		return nil, err
	}
	return c.claimOf(vm), nil
}

func (c *cloudProvider) Delete(ctx context.Context, claim *karpv1.NodeClaim) error {
	vm, err := c.find(ctx, claim.Status.ProviderID)
	if err == nil && vm.Status != "STOPPING" {
		_, err = c.compute.Instances.Delete(c.project, path.Base(vm.Zone), vm.Name).Context(ctx).Do()
	}
	return err
}

func (c *cloudProvider) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	var claims []*karpv1.NodeClaim
	err := c.compute.Instances.AggregatedList(c.project).Filter("labels."+poolLabel+":*").Pages(ctx, func(page *compute.InstanceAggregatedList) error {
		for _, zone := range page.Items {
			for _, vm := range zone.Instances {
				if fakegce.Metadata(vm, "cluster-name") == c.cluster && vm.Status != "TERMINATED" {
					claims = append(claims, c.claimOf(vm))
				}
			}
		}
		return nil
	})
	return claims, err
}

func (c *cloudProvider) IsDrifted(ctx context.Context, claim *karpv1.NodeClaim) (cloudprovider.DriftReason, error) {
	spec, annotations, err := c.class(ctx, claim)
	switch {
	case err != nil:
		return "", client.IgnoreNotFound(err)
	case annotations[hashAnnotation] != claim.Annotations[hashAnnotation]:
		return "NodeClassDrift", nil
	case spec.ImageSelectorTerms[0].ID != claim.Status.ImageID:
		return "ImageDrift", nil
	}
	return "", nil
}
