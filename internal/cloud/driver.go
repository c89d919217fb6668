// Package cloud says what the shared code needs from a cloud. Each cloud is a folder below it, and package drivers lists them.
package cloud

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/nodeidentity"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Registry holds the drivers that a program knows.
type Registry []Driver

// For returns the driver of a cluster's cloud. A cloud that has none is an error.
func (r Registry) For(cluster *kops.Cluster) (Driver, error) {
	return ByID(r, cluster.GetCloudProvider())
}

// ByID returns a cloud's driver or simulator.
func ByID[T interface{ ID() kops.CloudProviderID }](all []T, id kops.CloudProviderID) (T, error) {
	found, ok := lo.Find(all, func(one T) bool { return one.ID() == id })
	if !ok {
		known := lo.Map(all, func(one T, _ int) string { return string(one.ID()) })
		return found, fmt.Errorf("Karpenter is supported on %s, not on %q", strings.Join(known, " and "), id) //nolint:staticcheck // It is a name.
	}
	return found, nil
}

// Connect returns the cloud that is given, or else kOps's client for the Cluster's.
func Connect(given fi.Cloud, cluster *kops.Cluster) (fi.Cloud, error) {
	if given != nil {
		return given, nil
	}
	built, err := stock.BuildCloud(cluster)
	if err != nil {
		return nil, fmt.Errorf("connecting to the cloud: %w", err)
	}
	return built, nil
}

// Driver is all that differs by cloud.
type Driver interface {
	provider.Provider
	// ID is kOps's name for the cloud.
	ID() kops.CloudProviderID
	// NodeClassKind is the kind and version of the cloud's NodeClass.
	NodeClassKind() schema.GroupVersionKind
	Profile() Profile
	// Migrator returns nil if nothing can be migrated on the cloud.
	Migrator() *Migrator

	// KopsCluster returns a copy of the Cluster that kOps's own code can be given.
	KopsCluster(cluster *kops.Cluster) *kops.Cluster
	// Catalog looks up images and machine types.
	Catalog(ctx context.Context, cloud fi.Cloud, cluster *kops.Cluster) (provider.Catalog, error)
	// Targets returns the target that calls the cloud's API, and the project that Terraform's provider needs, if it has one.
	Targets(cloud fi.Cloud) (direct fi.CloudupTarget, project string, err error)
	// RemoveCloudGroups removes the tasks by which kOps would launch the machines of the model's Karpenter groups.
	RemoveCloudGroups(tasks map[string]fi.CloudupTask, context *model.KopsModelContext)
	// Karpenter returns Karpenter's CRDs and the objects that run it.
	Karpenter(ctx context.Context, g *Graph, config *kops.KarpenterConfig) (*Karpenter, error)
	// CheckNodeClass finds what the schema lets through and Karpenter or the cloud would refuse. The class has its defaults.
	CheckNodeClass(class map[string]any, review Review)
	// Drift says when the cloud's Karpenter provider replaces a node.
	Drift() Drift

	// Instances returns the machines that Karpenter launched for a cluster.
	Instances(ctx context.Context, cloud fi.Cloud, clusterName string) (provider.Instances, error)
	// Teardown prepares the deletion of a cluster, and makes no request. The cloud that it returns calls
	// retrying with each error after which its client tries again by itself.
	Teardown(cloud fi.Cloud, cluster *kops.Cluster, retrying func(error)) (Teardown, fi.Cloud, error)

	Forecasts
	Hooks
}

// Profile holds the constants in which the clouds differ. Those that rendering needs are in the provider's Traits.
type Profile struct {
	// KopsManager is the manager that a Karpenter group has in the copy that kOps is given.
	KopsManager kops.InstanceManager
	// NodeClassSchema is an OpenAPI schema, in YAML, for a class whose CRD keeps any field. It may be nil.
	NodeClassSchema []byte
	// LabelDomains hold the node labels whose values follow from the instance, and are set by the provider.
	LabelDomains []string
	// RegionalSubnets says that a subnet spans the region. A group then has one subnet and names its zones,
	// and kOps makes a cloud group in each zone of an ordinary one.
	RegionalSubnets bool
	// KopsChecksTypes says that kOps asks the cloud about a machine type before it stores a group.
	KopsChecksTypes bool
	// Image, MachineType and ZoneSuffix, which follows a region's name, are for a group that stands in for a missing one.
	Image, MachineType, ZoneSuffix string
}

// Profile returns that of a cluster's cloud, which is empty if the cloud has no driver.
func (r Registry) Profile(cluster *kops.Cluster) Profile {
	driver, err := r.For(cluster)
	if err != nil {
		return Profile{}
	}
	return driver.Profile()
}

// IDs returns kOps's names for the clouds, in the order of the drivers.
func (r Registry) IDs() []string {
	return lo.Map(r, func(driver Driver, _ int) string { return string(driver.ID()) })
}

// NodeKeeper is a Driver whose nodes need the operator: kops-controller cannot identify them,
// and Karpenter's provider takes a stopped instance for a deleted one.
type NodeKeeper interface {
	// NodeIdentifier finds a node's labels, and none for a node that is left to kops-controller.
	NodeIdentifier(ctx context.Context, cluster *kops.Cluster, isGroup func(name string) bool) (nodeidentity.Identifier, error)
	// OwnInstances is Driver.Instances with the credentials of the process, which has no cloud of kOps's.
	OwnInstances(ctx context.Context, cluster *kops.Cluster) (provider.Instances, error)
}
