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

// Driver implements cloud.Driver.
type Driver struct {
	gceprovider.Provider
	cloud.NoUpdateHooks
}

// ID implements cloud.Driver.
func (Driver) ID() kops.CloudProviderID { return kops.CloudProviderGCE }

// NodeClassKind implements cloud.Driver.
func (d Driver) NodeClassKind() schema.GroupVersionKind {
	return d.Traits().NodeClass.WithVersion("v1alpha1")
}

// Instances implements cloud.Driver.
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
