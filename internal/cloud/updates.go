package cloud

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Updates is the part of a Driver that an update needs.
type Updates interface {
	// KopsCluster returns a copy of the Cluster that kOps's own code can be given.
	KopsCluster(cluster *kops.Cluster) *kops.Cluster
	// KopsManager is the manager that a Karpenter group has in the copy that kOps is given.
	KopsManager() kops.InstanceManager
	// Catalog looks up images and machine types.
	Catalog(ctx context.Context, cloud fi.Cloud, cluster *kops.Cluster) (provider.Catalog, error)
	// Targets returns the target that calls the cloud's API, and the project that Terraform's provider needs, if it has one.
	Targets(cloud fi.Cloud) (direct fi.CloudupTarget, project string, err error)
	// RemoveCloudGroups removes the tasks by which kOps would launch the machines of the model's Karpenter groups.
	RemoveCloudGroups(tasks map[string]fi.CloudupTask, context *model.KopsModelContext)
	// Karpenter returns Karpenter's CRDs and the objects that run it.
	Karpenter(ctx context.Context, g *Graph, config *kops.KarpenterConfig) (*Karpenter, error)

	UpdateHooks
}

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

// UpdateHooks are the steps that only some clouds need. A driver embeds NoUpdateHooks, and overrides those that it does.
type UpdateHooks interface {
	// WrapCloud returns the cloud that kOps and the driver are given for the length of one update.
	WrapCloud(cloud fi.Cloud) fi.Cloud
	// CheckGroup reports what the cloud cannot do with a Karpenter group in which kOps found no fault.
	CheckGroup(ig *kops.InstanceGroup, report finding.Reporter)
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

// NoUpdateHooks implements UpdateHooks for a cloud that needs none.
type NoUpdateHooks struct{}

func (NoUpdateHooks) WrapCloud(cloud fi.Cloud) fi.Cloud                         { return cloud }
func (NoUpdateHooks) CheckGroup(*kops.InstanceGroup, finding.Reporter)          {}
func (NoUpdateHooks) CompleteGraph(context.Context, *Graph) error               { return nil }
func (NoUpdateHooks) RemoveWarmPool(*kops.Cluster) bool                         { return false }
func (NoUpdateHooks) GrantKarpenter(*Graph, []*unstructured.Unstructured)       {}
func (NoUpdateHooks) AddressesWillChange(context.Context, *Graph) (bool, error) { return false, nil }
func (NoUpdateHooks) AddressCount(*Graph) int                                   { return 0 }
func (NoUpdateHooks) FindDeletions(context.Context, *Graph) error               { return nil }
func (NoUpdateHooks) BeforeTasks(*fi.CloudupContext, []string) map[string]error { return nil }
func (NoUpdateHooks) RepairTask(*fi.CloudupContext, fi.CloudupTask) bool        { return false }

func (NoUpdateHooks) ReviewChanges(context.Context, *Graph, []ClassChange) (Advice, error) {
	return Advice{}, nil
}

func (NoUpdateHooks) CheckReferences(context.Context, fi.Cloud, provider.Catalog, *kops.Cluster, []References) error {
	return nil
}

func (NoUpdateHooks) GrantOperator(context.Context, *Graph, *unstructured.Unstructured) error {
	return nil
}

func (NoUpdateHooks) PlanFacts(context.Context, fi.Cloud, Questions, PlanFacts) (PlanFacts, error) {
	return PlanFacts{}, nil
}
