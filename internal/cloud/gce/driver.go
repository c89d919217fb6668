// Package gce is the driver for GCE and karpenter-provider-gcp.
package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	kopsidentity "k8s.io/kops/pkg/nodeidentity"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/nodeidentity"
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
		NodeClassSchema: nodeClassSchema, RegionalSubnets: true, NeedsAllOffers: true,
		LabelDomains: []string{"k8s.gcp", "gke.io", "cloud.google.com"},
		// Every region has a zone b. Some lack a.
		Image: "placeholder/image", MachineType: "e2-medium", ZoneSuffix: "-b",
	}
}

// Google's clients retry nothing themselves.
func (Driver) Teardown(c fi.Cloud, cluster *kops.Cluster, _ func(error)) (cloud.Teardown, fi.Cloud, error) {
	client, err := clientOf(c)
	return &teardown{client: client, cluster: cluster}, c, err
}

// kops-controller knows a node by its MIG, and Karpenter's VMs have none.
func (Driver) NodeIdentifier(ctx context.Context, cluster *kops.Cluster, isGroup func(string) bool) (kopsidentity.Identifier, error) {
	return nodeidentity.NewGCE(ctx, nodeidentity.GCEOptions{
		Project: cluster.Spec.CloudProvider.GCE.Project, ClusterName: cluster.Name, MIG: leaveToKops{}, IsGroup: isGroup,
	})
}

func (Driver) OwnInstances(ctx context.Context, cluster *kops.Cluster) (provider.Instances, error) {
	subnets := cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return nil, errors.New("the Cluster has no subnet that tells its region")
	}
	service, err := computeService(ctx, nil)
	if err != nil {
		return nil, err
	}
	return gceprovider.NewInstances(service, cluster.Spec.CloudProvider.GCE.Project, subnets[0].Region, cluster.Name), nil
}

// leaveToKops is the identifier for the nodes of a MIG, which kops-controller labels.
type leaveToKops struct{}

func (leaveToKops) IdentifyNode(context.Context, *corev1.Node) (*kopsidentity.Info, error) {
	return &kopsidentity.Info{}, nil
}

const imageTermsField = "imageSelectorTerms"

func (Driver) Drift() cloud.Drift {
	return cloud.Drift{
		Hash:      hashNodeClass,
		Selectors: []cloud.Selector{{Field: imageTermsField, Of: cloud.SelectsImages}},
		ImpliedLabel: func(class map[string]any, key string) string {
			category, ok := strings.CutPrefix(key, "disk-type.gke.io/")
			if ok && slices.ContainsFunc(fieldpath.List(class, "spec.disks"), func(disk any) bool { return fieldpath.Get(disk, "category") == category }) {
				return "true"
			}
			return ""
		},
	}
}

// hashNodeClass stands for the provider's hash, whose module cannot be imported. That covers all but the image,
// and ignores order and zero values.
func hashNodeClass(class *unstructured.Unstructured, _ string) (string, error) {
	spec, _ := class.Object["spec"].(map[string]any)
	spec = maps.Clone(spec)
	delete(spec, imageTermsField)
	if spec["gpuDriverVersion"] == "default" {
		delete(spec, "gpuDriverVersion")
	}
	data, err := json.Marshal(asHashed("", spec))
	return string(data), err
}

// asHashed sorts lists and drops zero values. A false or a 0 stays where the provider's type has a pointer,
// and so does an empty entry of a map. An empty list or map stays too: to the provider, only a missing one is zero.
func asHashed(field string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for name, entry := range value {
			if field != "labels" && field != "metadata" {
				entry = asHashed(name, entry)
			}
			if entry != nil {
				kept[name] = entry
			}
		}
		return kept
	case []any:
		entries := []string{}
		for _, entry := range value {
			data, _ := json.Marshal(asHashed(field, entry)) // An object holds only what JSON can.
			entries = append(entries, string(data))
		}
		slices.Sort(entries)
		return entries
	}
	if value == "" || value == false && (field == "boot" || field == "autoGPUTaint") {
		return nil
	}
	return value
}
