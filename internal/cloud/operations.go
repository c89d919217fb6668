package cloud

import (
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodeidentity"
	"k8s.io/kops/pkg/resources"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Operations is the part of a Driver that looks after running nodes, and deletes a cluster.
type Operations interface {
	// NodeTraits describes the cloud's nodes and kOps's groups of them.
	NodeTraits() NodeTraits
	// PinnedImages returns the images that a NodeClass launches, as an Instance names them, or none if that is not known.
	PinnedImages(class *unstructured.Unstructured) []string
	// ReportRetries returns the cloud with a client that calls report with each error after which it tries again by itself.
	ReportRetries(cloud fi.Cloud, report func(error)) fi.Cloud
	// Teardown prepares the deletion of a cluster. It makes no request.
	Teardown(cloud fi.Cloud, cluster *kops.Cluster) (Teardown, error)
}

// NodeTraits are the constants in which the clouds' running nodes differ.
type NodeTraits struct {
	// LabelDomains hold the node labels whose values follow from the instance, and are set by the provider.
	LabelDomains []string
	// GroupPerZone says that kOps makes a cloud group in each zone of an ordinary InstanceGroup.
	GroupPerZone bool
}

// NodeLabeler is a Driver whose Karpenter nodes kops-controller cannot identify, so that the operator has to label them.
type NodeLabeler interface {
	// NodeIdentifier finds a node's labels, and none for a node that is left to kops-controller.
	NodeIdentifier(ctx context.Context, cluster *kops.Cluster, isGroup func(name string) bool) (nodeidentity.Identifier, error)
}

// LeavesStopped is a Driver whose Karpenter provider takes a stopped instance for a deleted one, so that the operator has to delete it.
type LeavesStopped interface {
	// OwnInstances is Driver.Instances with the credentials of the process, which has no cloud of kOps's.
	OwnInstances(ctx context.Context, cluster *kops.Cluster) (provider.Instances, error)
}

// ExternalDriver is a Driver that can find a cluster's resources by the cluster's name alone, for "delete cluster --external".
type ExternalDriver interface {
	Driver
	ExternalCloud(region, clusterName string) (fi.Cloud, error)
}

// External returns the driver for clusters that are in no state store.
func (r Registry) External() (ExternalDriver, error) {
	for _, driver := range r {
		if external, ok := driver.(ExternalDriver); ok {
			return external, nil
		}
	}
	return nil, errors.New("none of the clouds can find a cluster that is in no state store")
}

// Teardown is what the deletion of a cluster needs beyond kOps's listing and deleters.
type Teardown interface {
	// CorrectListing adds what kOps's listing misses, and removes what is not the cluster's alone. It returns what it removed.
	CorrectListing(ctx context.Context, found Listing) ([]Spared, error)
	// StopGroups has every cloud group give up its machines for good, and names those that still exist.
	// remove tries once to delete resources, and returns the keys of those that remain.
	StopGroups(ctx context.Context, found Listing, remove func(Listing) []string) ([]string, error)
	// Resource shows one of Karpenter's instances as kOps would show an instance.
	Resource(instance provider.Instance) *resources.Resource
}

// Spared is a resource that kOps takes for the cluster's, but that belongs to another cluster or to both.
type Spared struct {
	Type, Name string
	// Cluster is the other cluster.
	Cluster string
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
