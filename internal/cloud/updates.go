package cloud

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Karpenter is a cloud's built-in installation of Karpenter.
type Karpenter struct {
	Objects []*unstructured.Unstructured
	// ClusterVariables names the variables that tie its container to one cluster.
	ClusterVariables []string
	// FeatureGates holds, by the variable that sets them, the names of the provider's own gates.
	FeatureGates map[string][]string
	// MetadataHosts are the addresses of the cloud's metadata server, which no proxy can reach.
	MetadataHosts []string
	// UnlabelledNodes says that kops-controller cannot label its nodes, so that the operator needs the right to.
	UnlabelledNodes bool
}

// GateNames returns the names of the gates in one of Karpenter's FeatureGates types.
func GateNames[Gates any]() (names []string) {
	for field := range reflect.TypeFor[Gates]().Fields() {
		if field.IsExported() {
			names = append(names, field.Name)
		}
	}
	return names
}

// Hooks are the steps that only some clouds need. A driver embeds NoHooks, and overrides those that it does.
type Hooks interface {
	// WrapCloud returns the cloud that kOps and the driver are given for the length of one update.
	WrapCloud(cloud fi.Cloud) fi.Cloud
	// PinnedImages returns the images that a NodeClass launches, as an Instance names them, or none if that is not known.
	PinnedImages(class *unstructured.Unstructured) []string
	// CheckReferences reports the cloud resources that groups name and cannot use. The catalog has looked up their images and machine types.
	CheckReferences(ctx context.Context, cloud fi.Cloud, catalog provider.Catalog, cluster *kops.Cluster, groups []References) error
	// CompleteGraph does what kOps leaves undone or does wrongly in its graph, with or without Karpenter groups.
	CompleteGraph(ctx context.Context, g *Graph) error
	// RemoveWarmPool takes the default warm pool out of a Cluster, and reports whether it had one.
	RemoveWarmPool(cluster *kops.Cluster) bool
	// GrantKarpenter gives Karpenter and its nodes the access in the cloud that they need, with these NodeClasses.
	GrantKarpenter(g *Graph, classes []*unstructured.Unstructured)
	// GrantOperator lets the operator's Deployment read the state store.
	GrantOperator(ctx context.Context, g *Graph, deployment *unstructured.Unstructured) error

	// PlanFacts answers a plan's questions. known holds the answers that an earlier plan of the same update got.
	PlanFacts(ctx context.Context, cloud fi.Cloud, questions Questions, known PlanFacts) (PlanFacts, error)
	// ReviewChanges says what a change of classes needs or causes elsewhere in the cluster, which no comparison of them shows.
	ReviewChanges(ctx context.Context, g *Graph, changes []ClassChange) (Advice, error)
	// AddressesWillChange reports whether running the graph gives the API other addresses than the scripts hold now.
	AddressesWillChange(ctx context.Context, g *Graph) (bool, error)
	// AddressCount is how many addresses the API has in a real cloud, where that depends on the spec.
	AddressCount(g *Graph) int

	// FindDeletions adds the tasks that delete what the spec no longer has.
	FindDeletions(ctx context.Context, g *Graph) error
	// BeforeTasks is called with the keys of tasks that are about to run together. A task that it returns an error for fails with that.
	BeforeTasks(c *fi.CloudupContext, keys []string) map[string]error
	// RepairTask is called with a task that failed, and reports whether it is worth running again at once.
	RepairTask(c *fi.CloudupContext, task fi.CloudupTask) bool
}

// References is a Karpenter group, with the names that it uses.
type References struct {
	Group *kops.InstanceGroup
	// Images holds names by field, and MachineTypes fields by name.
	Images, MachineTypes map[string]string
	Report               finding.Reporter
}

// ClassChange is a group's NodeClass before and after an update.
type ClassChange struct {
	Group string
	// Old is nil for a new group.
	Old, New *unstructured.Unstructured
	// CAChanges says that the nodes will trust other certificates as the cluster's CA.
	CAChanges bool
}

// Advice is the result of ReviewChanges.
type Advice struct {
	// Notes go into the plan.
	Notes []string
	// TooEarly holds an error for each group that must not be published before the control plane has been updated and rolled.
	TooEarly finding.List
}

// NoHooks implements Hooks for a cloud that needs none.
type NoHooks struct{}

func (NoHooks) WrapCloud(cloud fi.Cloud) fi.Cloud { return cloud }

func (NoHooks) CompleteGraph(context.Context, *Graph) error               { return nil }
func (NoHooks) RemoveWarmPool(*kops.Cluster) bool                         { return false }
func (NoHooks) GrantKarpenter(*Graph, []*unstructured.Unstructured)       {}
func (NoHooks) AddressesWillChange(context.Context, *Graph) (bool, error) { return false, nil }
func (NoHooks) AddressCount(*Graph) int                                   { return 0 }
func (NoHooks) FindDeletions(context.Context, *Graph) error               { return nil }
func (NoHooks) BeforeTasks(*fi.CloudupContext, []string) map[string]error { return nil }
func (NoHooks) RepairTask(*fi.CloudupContext, fi.CloudupTask) bool        { return false }

func (NoHooks) ReviewChanges(context.Context, *Graph, []ClassChange) (Advice, error) {
	return Advice{}, nil
}

func (NoHooks) CheckReferences(context.Context, fi.Cloud, provider.Catalog, *kops.Cluster, []References) error {
	return nil
}

func (NoHooks) GrantOperator(context.Context, *Graph, *unstructured.Unstructured) error {
	return nil
}

func (NoHooks) PlanFacts(context.Context, fi.Cloud, Questions, PlanFacts) (PlanFacts, error) {
	return PlanFacts{}, nil
}

func (NoHooks) PinnedImages(*unstructured.Unstructured) []string { return nil }
