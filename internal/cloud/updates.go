package cloud

import (
	"context"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"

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
	// ReadAhead starts the reads that every update makes, and returns a cloud that makes each read only once until the context ends.
	ReadAhead(ctx context.Context, cloud fi.Cloud, cluster *kops.Cluster) fi.Cloud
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

func (NoHooks) ReadAhead(_ context.Context, cloud fi.Cloud, _ *kops.Cluster) fi.Cloud { return cloud }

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

// PlanFacts is what the cloud says about the selectors that changed. Where it is empty, as offline,
// two selectors select the same only if they are the same.
type PlanFacts struct {
	// Subnets and SecurityGroups hold all that the selectors could match, or are nil if the cloud was not asked.
	Subnets, SecurityGroups []Resource
	// Images holds the ID of the image that each of Questions.Images stands for.
	Images map[string]string
	// InstanceTypes holds the labels, such as CPU and memory, that follow from each of Questions.InstanceTypes.
	InstanceTypes map[string]map[string]string
}

// Resource is a subnet or a security group.
type Resource struct {
	ID, Name, Zone string
	Tags           map[string]string
}

// Questions is what a plan would like to have in its PlanFacts.
type Questions struct {
	Subnets, SecurityGroups bool
	// Images holds images as an InstanceGroup spells them: "ssm:<parameter>" or "<owner>/<name>".
	Images        []string
	InstanceTypes []string
}

// Review collects the problems of one object.
type Review interface {
	// Refuse adds a problem at a path such as spec.tags[a.b/c]. The message is a clause, and the remedy a sentence.
	Refuse(path, message, remedy string)
	// Decode reads the object as Karpenter does. If it returns false, the object has been refused.
	Decode(into any) bool
	// GateIsOff reads a feature gate from a variable of Karpenter's controller. It is false if that is not known.
	GateIsOff(variable, gate string, byDefault bool) bool
}

// TurnGateOn is the remedy for a gate in FEATURE_GATES that is off.
const TurnGateOn = "Turn it on in the Cluster's spec.karpenter.featureGates, or in controller.env if that sets FEATURE_GATES"

// IsQuantity reports whether a figure for the kubelet is a quantity of 0 or more.
func IsQuantity(value string) bool {
	quantity, err := resource.ParseQuantity(value)
	return err == nil && quantity.Sign() >= 0 && strings.IndexAny(value, "+.0123456789") == 0
}

// Drift describes how a provider compares a node with its NodeClass and NodePool. Every field is optional.
type Drift struct {
	// Hash differs between two defaulted classes when the provider's hash does. Without it, any change of the spec counts.
	Hash func(class *unstructured.Unstructured, caBundle string) (string, error)
	// HashAnnotation holds the hash on a NodeClaim. It is set only if Hash returns that very value.
	HashAnnotation string

	// Selectors are the fields of a class's spec that select what a node is compared with, instead of being hashed.
	Selectors []Selector
	// ImageName spells an image term that has no ID as Questions.Images does, or returns "".
	ImageName func(term map[string]any) string
	// ReservationLabel holds the ID of a node's capacity reservation.
	ReservationLabel string

	// TypeLabels returns the labels that follow from the name of an instance type.
	TypeLabels func(instanceType string) map[string]string
	// ImpliedLabel returns the value that a label has on every node of a class whose pool does not require one, or "".
	ImpliedLabel func(class map[string]any, key string) string
}

// Selector is a list of terms in a class's spec. A term has an id, a name or tags.
type Selector struct {
	Field string
	Of    Selectable
}

// Selectable is a kind of resource that a NodeClass selects.
type Selectable int

// The kinds of resource.
const (
	SelectsImages Selectable = iota
	SelectsSubnets
	SelectsSecurityGroups
	SelectsReservations
)

// TasksAtOnce bounds the requests that an update has in flight.
const TasksAtOnce = 24

// Graph is kOps's task graph for a cluster, built and not yet run.
type Graph struct {
	Tasks map[string]fi.CloudupTask
	// Model holds kOps's copies of the Cluster and the groups, with its defaults filled in. The tasks point to the same objects.
	Model  *model.KopsModelContext
	Assets *assets.AssetBuilder

	// SecurityLifecycle and ClusterLifecycle are those that kOps gives the tasks of these phases.
	SecurityLifecycle, ClusterLifecycle fi.Lifecycle
	LifecycleOverrides                  map[string]fi.Lifecycle
	Deletions                           fi.DeletionProcessingMode

	Cloud fi.Cloud
	// Base is the cluster's folder in the state store.
	Base     vfs.Path
	Keystore fi.Keystore
	Secrets  fi.SecretStore
}

// BuilderContext is the context in which a model builder adds to the graph.
func (g *Graph) BuilderContext(ctx context.Context) *fi.CloudupModelBuilderContext {
	return (&fi.CloudupModelBuilderContext{Tasks: g.Tasks, LifecycleOverrides: g.LifecycleOverrides}).WithContext(ctx)
}

// TaskContext is the context for running tasks. With no target, it serves those that only compute.
func (g *Graph) TaskContext(ctx context.Context, target fi.CloudupTarget) *fi.CloudupContext {
	// The constructor has no way to fail.
	c, _ := fi.NewCloudupContext(ctx, g.Deletions, target, g.Model.Cluster, g.Cloud, g.Keystore, g.Secrets, g.Base, g.Tasks)
	return c
}

// Take removes the first task of type T that matches from the graph, and returns it. It returns nil if there is none.
func Take[T fi.CloudupTask](tasks map[string]fi.CloudupTask, matches func(T) bool) (found T) {
	for key, task := range tasks {
		if task, ok := task.(T); ok && matches(task) {
			delete(tasks, key)
			return task
		}
	}
	return found
}

// AddressTasks returns the tasks that give the control plane its addresses.
func AddressTasks(tasks map[string]fi.CloudupTask) []fi.HasAddress {
	var found []fi.HasAddress
	for _, task := range tasks {
		if task, ok := task.(fi.HasAddress); ok && len(task.GetWellKnownServices()) > 0 {
			found = append(found, task)
		}
	}
	return found
}
