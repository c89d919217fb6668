// Package gce is the driver for GCE and karpenter-provider-gcp.
package gce

import (
	"context"
	"fmt"

	"google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

type Driver struct {
	gceprovider.Provider
	cloud.NoHooks
}

func (Driver) ID() kops.CloudProviderID { return kops.CloudProviderGCE }

func (d Driver) NodeClassKind() schema.GroupVersionKind {
	return d.Traits().NodeClass.WithVersion("v1alpha1")
}

func (Driver) Instances(ctx context.Context, c fi.Cloud, clusterName string) (provider.Instances, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	service, err := computeService(ctx, c)
	if err != nil {
		return nil, err
	}
	return gceprovider.NewInstances(service, client.Project(), client.Region(), clusterName), nil
}

func clientOf(c fi.Cloud) (kopsgce.GCECloud, error) {
	client, ok := c.(kopsgce.GCECloud)
	if !ok {
		return nil, fmt.Errorf("the cluster is on GCE, and its cloud is a %T", c)
	}
	return client, nil
}

// computeService returns a client for the calls that kOps's own lacks: it can neither filter VMs nor list them across zones.
func computeService(ctx context.Context, c fi.Cloud) (*compute.Service, error) {
	if c, ok := c.(interface{ ComputeService() *compute.Service }); ok {
		return c.ComputeService(), nil
	}
	service, err := compute.NewService(ctx)
	if err != nil {
		return nil, fmt.Errorf("making a Compute client: %w", err)
	}
	return service, nil
}

func (Driver) Profile() cloud.Profile {
	return cloud.Profile{
		// kOps refuses Karpenter groups on GCE.
		KopsManager:     kops.InstanceManagerCloudGroup,
		NodeClassSchema: nodeClassSchema, RegionalSubnets: true,
		LabelDomains: []string{"k8s.gcp", "gke.io", "cloud.google.com"},
		// Every region has a zone b. Some lack a.
		Image: "placeholder/image", MachineType: "e2-medium", ZoneSuffix: "-b",
	}
}
