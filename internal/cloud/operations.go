package cloud

import (
	"context"
	"maps"
	"slices"

	"k8s.io/kops/pkg/resources"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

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
