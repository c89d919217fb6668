package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/clouds"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/vfs/acls"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// The values that kOps takes for NewClusterOptions.InstanceManager.
const (
	ManagerKarpenter   = "karpenter"
	ManagerCloudGroups = "cloudgroups"
)

// ClusterOptions adds to kOps's options those that its own command applies afterwards.
type ClusterOptions struct {
	cloudup.NewClusterOptions

	ControlPlane, Nodes MachineOptions
	AssociatePublicIP   *bool
	// CloudLabels is a list such as `team=web,note="a=b"`.
	CloudLabels       string
	DisableSubnetTags bool
	APIPublicName     string
	// Sets and Unsets are applied to the Cluster last.
	Sets, Unsets []string
}

// MachineOptions apply to all groups of one role.
type MachineOptions struct {
	Tenancy        string
	SecurityGroups []string
	VolumeSize     int32
	VolumeType     string
}

// NewCluster returns a new Cluster and its groups. Nothing is stored.
func NewCluster(clientset simple.Clientset, drivers cloud.Registry, options ClusterOptions) (*cloudup.NewClusterResult, error) {
	labels, err := parseLabels(options.CloudLabels)
	if err != nil {
		return nil, fmt.Errorf("--cloud-labels: %w", err)
	}
	result, err := newCluster(clientset, drivers, options.NewClusterOptions)
	if err != nil {
		return nil, err
	}

	for _, group := range result.InstanceGroups {
		group.Labels = map[string]string{kops.LabelClusterName: options.ClusterName}
		group.Spec.AssociatePublicIP = cmp.Or(options.AssociatePublicIP, group.Spec.AssociatePublicIP)
		if group.Spec.Role.HasControlPlane() {
			options.ControlPlane.apply(&group.Spec)
		} else if group.Spec.Role.HasNode() {
			options.Nodes.apply(&group.Spec)
		}
		if api.IsKarpenter(group) {
			group.Spec.MaxSize = new(cmp.Or(fi.ValueOf(group.Spec.MinSize), defaultMaxSize))
		}
	}

	spec := &result.Cluster.Spec
	spec.DNSZone = cmp.Or(options.DNSZone, spec.DNSZone)
	spec.API.PublicName = cmp.Or(options.APIPublicName, spec.API.PublicName)
	if len(labels) > 0 {
		spec.CloudLabels = labels
	}
	if cidrs := options.NetworkCIDRs; len(cidrs) > 0 {
		spec.Networking.NetworkCIDR = cidrs[0]
		spec.Networking.AdditionalNetworkCIDRs = append(spec.Networking.AdditionalNetworkCIDRs, cidrs[1:]...)
	}
	if options.DisableSubnetTags {
		spec.Networking.TagSubnets = new(false)
	}
	if err := input.Edit(result.Cluster, options.Unsets, options.Sets); err != nil {
		return nil, err
	}

	// Calico's eBPF mode and kube-proxy want the same port.
	if calico := spec.Networking.Calico; calico != nil && calico.BPFEnabled {
		spec.KubeProxy = cmp.Or(spec.KubeProxy, &kops.KubeProxyConfig{})
		spec.KubeProxy.Enabled = cmp.Or(spec.KubeProxy.Enabled, new(false))
	}
	return result, nil
}

// newCluster is kOps's NewCluster, with Karpenter on every cloud that has a driver.
func newCluster(clientset simple.Clientset, drivers cloud.Registry, options cloudup.NewClusterOptions) (*cloudup.NewClusterResult, error) {
	id, err := cloudOf(clientset, options)
	driver := slices.Index(drivers.IDs(), string(id))
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(options.Zones, ""):
		return nil, errors.New("--zones: a zone is empty")
	case id == kops.CloudProviderAzure && options.AzureSubscriptionID == "":
		return nil, errors.New("--azure-subscription-id is required on Azure")
	case options.InstanceManager == ManagerKarpenter && driver < 0:
		names := drivers.IDs()
		for i := range names {
			names[i] = strings.ToUpper(names[i])
		}
		return nil, fmt.Errorf("--instance-manager=%s needs %s, not %s", ManagerKarpenter, strings.Join(names, " or "), id)
	case options.InstanceManager != ManagerKarpenter || drivers[driver].Traits().InStock:
		return cloudup.NewCluster(&options, clientset)
	}

	// kOps would insist on the OIDC store that its own Karpenter needs. So take its groups, one a zone, and make them one.
	options.InstanceManager = ManagerCloudGroups
	result, err := cloudup.NewCluster(&options, clientset)
	if err != nil {
		return nil, err
	}
	isNodes := func(g *kops.InstanceGroup) bool { return g.Spec.Role.HasNode() }
	first := slices.IndexFunc(result.InstanceGroups, isNodes)
	nodes := karpenterNodes(options, result.InstanceGroups[first])
	result.InstanceGroups = slices.Insert(slices.DeleteFunc(result.InstanceGroups, isNodes), first, nodes)
	result.Cluster.Spec.Karpenter = &kops.KarpenterConfig{Enabled: true}
	return result, nil
}

// karpenterNodes returns the group that kOps makes where it has Karpenter, with the image and subnet that it chose for this cloud.
func karpenterNodes(options cloudup.NewClusterOptions, like *kops.InstanceGroup) *kops.InstanceGroup {
	group := &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{
		Role: kops.InstanceGroupRoleNode, Manager: kops.InstanceManagerKarpenter,
		Image: like.Spec.Image, Subnets: like.Spec.Subnets, Zones: options.Zones,
	}}
	group.Name = "nodes"
	group.AddInstanceGroupNodeLabel()
	if options.NodeCount > 0 {
		group.Spec.MinSize = new(options.NodeCount)
	}
	if len(options.NodeSizes) > 0 {
		group.Spec.MachineType = options.NodeSizes[0]
	}
	if len(options.NodeSizes) > 1 {
		group.Spec.MixedInstancesPolicy = &kops.MixedInstancesPolicySpec{Instances: options.NodeSizes}
	}
	return group
}

func cloudOf(clientset simple.Clientset, options cloudup.NewClusterOptions) (kops.CloudProviderID, error) {
	if options.CloudProvider != "" {
		return kops.CloudProviderID(options.CloudProvider), nil
	}
	cluster := &kops.Cluster{}
	cluster.Name, cluster.Spec.ConfigStore.Base = options.ClusterName, options.ConfigBase
	base, err := clientset.ConfigBaseFor(cluster)
	if err != nil {
		return "", err
	}
	cloud, err := clouds.GuessCloudForPath(base.Path())
	if err != nil {
		return "", fmt.Errorf("--cloud is required with this state store: %w", err)
	}
	return cloud, nil
}

func (o MachineOptions) apply(spec *kops.InstanceGroupSpec) {
	spec.Tenancy = cmp.Or(o.Tenancy, spec.Tenancy)
	if len(o.SecurityGroups) > 0 {
		spec.AdditionalSecurityGroups = o.SecurityGroups
	}
	if o.VolumeSize != 0 || o.VolumeType != "" {
		spec.RootVolume = cmp.Or(spec.RootVolume, &kops.InstanceRootVolumeSpec{})
	}
	if o.VolumeSize != 0 {
		spec.RootVolume.Size = new(o.VolumeSize)
	}
	if o.VolumeType != "" {
		spec.RootVolume.Type = new(o.VolumeType)
	}
}

func parseLabels(list string) (map[string]string, error) {
	labels := map[string]string{}
	for pair := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		reader := csv.NewReader(strings.NewReader(pair))
		reader.Comma, reader.TrimLeadingSpace = '=', true
		parts, err := reader.Read()
		if err != nil || len(parts) != 2 {
			return nil, fmt.Errorf("%q is not of the form key=value; quote a value that holds an equals sign", pair)
		}
		labels[parts[0]] = parts[1]
	}
	return labels, nil
}

// Clusters stores Clusters, also those that kOps refuses only because it has no Karpenter on their cloud.
type Clusters struct {
	Clientset simple.Clientset
	Drivers   cloud.Registry
}

// Check runs the checks that kOps makes before it stores a Cluster. For a new Cluster, old and status are nil.
func (s Clusters) Check(cluster, old *kops.Cluster, status *kops.ClusterStatus) field.ErrorList {
	cluster = cluster.DeepCopy()
	if s.refusedByKops(cluster) {
		cluster.Spec.Karpenter = nil
	}
	// kOps's check of karpenter.enabled panics without this section.
	if cluster.Spec.Karpenter.IsEnabled() && cluster.Spec.IAM == nil {
		cluster.Spec.IAM = &kops.IAMSpec{}
	}
	if old == nil {
		return validation.ValidateCluster(cluster, false, s.Clientset.VFSContext())
	}
	return validation.ValidateClusterUpdate(cluster, status, old, s.Clientset.VFSContext())
}

// refusedByKops reports whether kOps's clientset would hold the Cluster to the rules for Karpenter on another cloud.
func (s Clusters) refusedByKops(cluster *kops.Cluster) bool {
	driver, err := s.Drivers.For(cluster)
	return err == nil && cluster.Spec.Karpenter.IsEnabled() && !driver.Traits().InStock
}

// Create stores a new Cluster.
func (s Clusters) Create(ctx context.Context, cluster *kops.Cluster) error {
	if err := s.put(ctx, cluster, nil, nil); err != nil {
		return fmt.Errorf("creating cluster %q: %w", cluster.Name, err)
	}
	return nil
}

// Update replaces a stored Cluster. The status, which may be nil, tells which etcd clusters exist in the cloud.
func (s Clusters) Update(ctx context.Context, cluster *kops.Cluster, status *kops.ClusterStatus) error {
	old, err := s.Clientset.GetCluster(ctx, cluster.Name)
	if err == nil {
		err = s.put(ctx, cluster, old, status)
	}
	if err != nil {
		return fmt.Errorf("replacing cluster %q: %w", cluster.Name, err)
	}
	return nil
}

func (s Clusters) put(ctx context.Context, cluster, old *kops.Cluster, status *kops.ClusterStatus) (err error) {
	if errs := s.Check(cluster, old, status); len(errs) > 0 {
		return errs.ToAggregate()
	}
	_, files := s.Clientset.(*vfsclientset.VFSClientset)
	switch {
	case files && s.refusedByKops(cluster):
		err = writeClusterFile(ctx, s.Clientset, cluster, old)
	case old == nil:
		_, err = s.Clientset.CreateCluster(ctx, cluster)
	default:
		_, err = s.Clientset.UpdateCluster(ctx, cluster, status)
	}
	return err
}

// writeClusterFile writes the bytes that kOps's clientset would, had it accepted the Cluster.
func writeClusterFile(ctx context.Context, clientset simple.Clientset, cluster, old *kops.Cluster) error {
	if old == nil && cluster.CreationTimestamp.IsZero() {
		cluster.CreationTimestamp = metav1.Now()
	}
	if old != nil && !equality.Semantic.DeepEqual(old.Spec, cluster.Spec) {
		cluster.Generation = old.Generation + 1
	}
	data, err := kopscodecs.ToVersionedYamlWithVersion(cluster, vfsclientset.StoreVersion)
	if err != nil {
		return err
	}

	folder, err := Folder(clientset, cluster.Name)
	if err != nil {
		return err
	}
	file := folder.Join(registry.PathCluster)
	acl, err := acls.GetACL(ctx, file, cluster)
	if err != nil {
		return err
	}
	if old == nil {
		return file.CreateFile(ctx, bytes.NewReader(data), acl)
	}
	return file.WriteFile(ctx, bytes.NewReader(data), acl)
}
