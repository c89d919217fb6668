package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	corev1 "k8s.io/api/core/v1"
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
	zones                    []string
	machineTypes             []*compute.MachineType
}

func (*cloudProvider) Name() string                                 { return "gcp" }
func (*cloudProvider) RepairPolicies() []cloudprovider.RepairPolicy { return nil }
func (*cloudProvider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&GCENodeClass{}}
}

func (*cloudProvider) Reboot(context.Context, *karpv1.NodeClaim, string) error {
	return errors.ErrUnsupported
}

func (c *cloudProvider) class(ctx context.Context, ref *karpv1.NodeClassReference) (launchSpec, map[string]string, error) {
	var class GCENodeClass
	if err := c.kube.Get(ctx, client.ObjectKey{Name: ref.Name}, &class); err != nil {
		return launchSpec{}, nil, err
	}
	return class.read()
}

// cheapest returns the type that the claim gets, and the labels of that type and its offering.
func cheapest(types cloudprovider.InstanceTypes, claim *karpv1.NodeClaim) (*cloudprovider.InstanceType, map[string]string, error) {
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	for _, t := range types.OrderByPrice(wanted) {
		offerings := t.Offerings.Compatible(wanted)
		if len(offerings) == 0 || t.Requirements.Intersects(wanted) != nil || !resources.Fits(claim.Spec.Resources.Requests, t.Allocatable()) {
			continue
		}
		labels := map[string]string{}
		for _, requirements := range []scheduling.Requirements{t.Requirements, offerings.Cheapest().Requirements} {
			for key, requirement := range requirements {
				if requirement.Len() > 0 {
					labels[key] = requirement.Any()
				}
			}
		}
		return t, labels, nil
	}
	return nil, nil, cloudprovider.NewInsufficientCapacityError(fmt.Errorf("no machine type fits %s", wanted))
}

func (c *cloudProvider) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	spec, annotations, err := c.class(ctx, claim.Spec.NodeClassRef)
	if err != nil {
		return nil, err
	}
	types, err := c.instanceTypes(spec)
	if err != nil {
		return nil, err
	}
	t, labels, err := cheapest(types, claim)
	if err != nil {
		return nil, err
	}
	pool := claim.Labels[karpv1.NodePoolLabelKey]
	vm := fakegce.KarpenterVM(c.cluster, pool, "karpenter-"+claim.Name)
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
	vm.ShieldedInstanceConfig = spec.ShieldedInstanceConfig
	for _, disk := range spec.Disks {
		params := &compute.AttachedDiskInitializeParams{DiskType: disk.Category, DiskSizeGb: disk.SizeGiB}
		if disk.Boot {
			params.SourceImage = spec.ImageSelectorTerms[0].ID
		}
		vm.Disks = append(vm.Disks, &compute.AttachedDisk{Boot: disk.Boot, AutoDelete: true, InitializeParams: params})
	}
	vm.Zone = labels[corev1.LabelTopologyZone]
	// A launch that is tried again finds its VM there.
	if _, err := c.compute.Instances.Insert(c.project, vm.Zone, vm).Context(ctx).Do(); err != nil && !refused(err, http.StatusConflict) {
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

func refused(err error, status int) bool {
	refusal, ok := errors.AsType[*googleapi.Error](err)
	return ok && refusal.Code == status
}

// find takes a stopped VM for one that has gone. So does the provider when it is to delete one, which it therefore leaks.
func (c *cloudProvider) find(ctx context.Context, providerID string) (*compute.Instance, error) {
	vm, err := c.compute.Instances.Get(c.project, path.Base(path.Dir(providerID)), path.Base(providerID)).Context(ctx).Do()
	if refused(err, http.StatusNotFound) || err == nil && vm.Status == "TERMINATED" {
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
	spec, annotations, err := c.class(ctx, claim.Spec.NodeClassRef)
	switch {
	case err != nil:
		return "", client.IgnoreNotFound(err)
	case annotations[hashAnnotation] != claim.Annotations[hashAnnotation]:
		return "NodeClassDrift", nil
	case !slices.Contains(spec.ImageSelectorTerms, imageTerm{claim.Status.ImageID}):
		return "ImageDrift", nil
	}
	return "", nil
}
