// Package cloud says what the shared code needs from a cloud. Each cloud is a folder below it, and package drivers lists them.
package cloud

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/nodeidentity"
	"k8s.io/kops/pkg/resources"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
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
		return found, fmt.Errorf("Karpenter is supported on %s, not on %q", strings.Join(known, " and "), id)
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
	// NeedsAllOffers says that only the list of all machine types tells their sizes, and which kinds of boot disk they take.
	NeedsAllOffers bool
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

// Teardown is what the deletion of a cluster needs beyond kOps's listing and deleters.
type Teardown interface {
	// CorrectListing adds what kOps's listing misses, and removes what is not the cluster's alone. It returns what it removed.
	CorrectListing(ctx context.Context, found Listing) ([]ops.Spared, error)
	// StopGroups has every cloud group give up its machines for good, and names those that still exist.
	// remove tries once to delete resources, and returns the keys of those that remain.
	StopGroups(ctx context.Context, found Listing, remove func(Listing) []string) ([]string, error)
	// Resource shows one of Karpenter's instances as kOps would show an instance.
	Resource(instance provider.Instance) *resources.Resource
}

// Listing holds a cluster's resources by their ResourceKey.
type Listing map[string]*resources.Resource

// ResourceKey is kOps's key for a resource.
func ResourceKey(r *resources.Resource) string { return r.Type + ":" + r.ID }

// Add adds a resource, or replaces its entry.
func (l Listing) Add(r *resources.Resource) { l[ResourceKey(r)] = r }

// AddNew keeps an entry of kOps's, which knows more of the resource's dependencies.
func (l Listing) AddNew(r *resources.Resource) {
	if l[ResourceKey(r)] == nil {
		l.Add(r)
	}
}

// OfType returns the resources of a type, in a stable order.
func (l Listing) OfType(resourceType string) []*resources.Resource {
	var found []*resources.Resource
	for _, key := range slices.Sorted(maps.Keys(l)) {
		if l[key].Type == resourceType {
			found = append(found, l[key])
		}
	}
	return found
}

// Migrator is what "migrate" needs to know of a cloud.
type Migrator struct {
	// CloudGroup is what the cloud runs a group with "manager: CloudGroup" as, with its article. Suffix ends the name of a new one.
	CloudGroup, Suffix string
	// DefaultMachineType is kOps's for a cloud group of nodes.
	DefaultMachineType string
	// MixesTypes says that a cloud group honours a mixedInstancesPolicy.
	MixesTypes bool
	// CloudGroupNames returns the names by which the cluster autoscaler knows a cloud group.
	CloudGroupNames func(cluster *kops.Cluster, group *kops.InstanceGroup) []string
	// ToKarpenter and ToCloudGroup adapt the copy of a group to its new manager.
	ToKarpenter, ToCloudGroup func(move *draft.Move)
	// Reservations returns the capacity reservations that each cloud group's instances use. It is nil where Karpenter's would use them too.
	Reservations func(ctx context.Context, cloud fi.Cloud, clusterName string) (map[string][]string, error)

	// ClassDefaults holds what the API server fills into a class, by path.
	ClassDefaults map[string]any
	// Wildcards holds, by label, the format of the entry of excludedInstanceTypes that excludes one of its values.
	Wildcards map[string]string
	// ConfiguredBy returns the group that the pool's nodes booted as, or nil.
	ConfiguredBy func(i *draft.Import) *kops.InstanceGroup
	// Infer sets the fields that only this cloud has, or that its class spells in its own way.
	Infer func(i *draft.Import)

	// Formats are the versions of pools and classes that can be converted, today's first.
	Formats []draft.Format
	// Legacy finds what Karpenter v0.x made in the cloud. It is nil where that version never ran.
	Legacy func(cloud fi.Cloud, clusterName string) (Legacy, error)

	// Prerequisites lists what must change in a Cluster before Karpenter can run in it.
	Prerequisites func(cluster *kops.Cluster) []Prerequisite
	// Recognizes reports whether a group that came without a Cluster is plainly this cloud's. It may be nil.
	Recognizes func(group *kops.InstanceGroup) bool
	// StandIn fills in the cloud's part of the Cluster that stands in for a missing one, and its name if that is empty and a class tells.
	StandIn func(cluster *kops.Cluster, groups []*kops.InstanceGroup, pairs []*draft.Pair)
}

// Prerequisite is a field of a Cluster that keeps Karpenter from running.
type Prerequisite struct {
	Field, Cause, Remedy string
	// Meet changes the field in a copy of the Cluster, so that the new groups can be rendered.
	Meet func(spec *kops.ClusterSpec)
}

// Legacy is what Karpenter v0.x made in the cloud.
type Legacy interface {
	// Disown hides the old instances from v1, which would take them for its own strays.
	Disown(ctx context.Context) error
	// Terminate terminates the old instances, and says which are still there.
	Terminate(ctx context.Context) (waitingFor string, err error)
	// DeleteTemplates deletes the templates that the old instances were launched from.
	DeleteTemplates(ctx context.Context, groups []*kops.InstanceGroup) error
}

// Forecasts is the part of a Driver that tells Karpenter's scheduler what can be launched. Only InstanceCatalog does I/O.
type Forecasts interface {
	// InstanceCatalog reads the region's instance types and prices. Prices that cannot be read are no error.
	InstanceCatalog(ctx context.Context, cloud fi.Cloud) (*InstanceCatalog, error)
	// ReadNodeClass takes what scheduling needs from a NodeClass. One that was rendered has no status, which the
	// Cluster and the live class of its name make up for. Either may be nil.
	ReadNodeClass(object *unstructured.Unstructured, cluster *kops.Cluster, live *NodeClass) (*NodeClass, error)
	// InstanceTypes returns what a class can launch, as the provider would with these settings of its controller.
	// The offerings' prices rank them, and are not for showing: the catalog has those.
	InstanceTypes(ctx context.Context, catalog *InstanceCatalog, class *NodeClass, settings map[string]string) ([]*cloudprovider.InstanceType, error)
	// LaunchChoices returns those of a NodeClaim's types, which come cheapest first, that the provider would let the cloud choose from.
	LaunchChoices(types []*cloudprovider.InstanceType, claim scheduling.Requirements) []*cloudprovider.InstanceType
	// DiskNeeds returns what a machine must be to attach a volume of that class.
	DiskNeeds(class *storagev1.StorageClass) []*scheduling.Requirement
}

// InstanceCatalog is what a region sells.
type InstanceCatalog struct {
	Region string `json:"region"`
	// ZoneIDs holds the ID of each zone, on a cloud that has such.
	ZoneIDs map[string]string `json:"zoneIDs,omitempty"`
	// ZoneLabels are the labels by which the cloud's storage drivers name a zone.
	ZoneLabels []string       `json:"zoneLabels,omitempty"`
	Types      []InstanceType `json:"types"`
	Prices     PriceSource    `json:"prices"`
}

// InstanceType is one entry of a catalog. A price is for an hour, and is absent unless it is known for this region.
type InstanceType struct {
	Name     string             `json:"name"`
	Zones    []string           `json:"zones"`
	OnDemand float64            `json:"onDemand,omitempty"`
	Spot     map[string]float64 `json:"spot,omitempty"`
	// Description is the cloud's own, which only its driver reads.
	Description json.RawMessage `json:"description"`
}

// PriceSource says where a catalog's prices come from.
type PriceSource struct {
	Source   string `json:"source,omitempty"`
	Date     string `json:"date,omitempty"`
	Currency string `json:"currency,omitempty"`
	// Spot says that spot prices were read, so that a type without one is not sold as spot.
	Spot bool `json:"spot,omitempty"`
	// Missing says in sentences which prices could not be read, and why.
	Missing []string `json:"missing,omitempty"`
}

// NodeClass is what scheduling needs of a NodeClass. It holds no script, tag or metadata.
type NodeClass struct {
	Name string `json:"name"`
	// Zones and Architectures narrow what the pools allow. Empty, they do not.
	Zones         []string `json:"zones,omitempty"`
	Architectures []string `json:"architectures,omitempty"`
	// TypeLabels are the labels that follow from an instance type, less those that Karpenter's packages know.
	TypeLabels []string `json:"typeLabels,omitempty"`
	// Spec holds the fields that decide a node's capacity, which only the driver reads.
	Spec json.RawMessage `json:"spec"`
	// Unknown is a clause that says why InstanceTypes cannot tell what the class launches.
	Unknown string `json:"unknown,omitempty"`
	// ReservesStaticPods says that what Spec keeps back includes the requests of static pods, such as kube-proxy.
	ReservesStaticPods bool `json:"reservesStaticPods,omitempty"`
	// Reserved says that it also launches into capacity reservations, which InstanceTypes leaves out.
	Reserved bool `json:"reserved,omitempty"`
}
