// Package provider is what kops-karpenter needs from a cloud. Each cloud is a folder below it.
package provider

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Provider maps groups to one cloud's NodeClass. Its methods do no I/O.
type Provider interface {
	// Traits describes the cloud's Karpenter provider.
	Traits() Traits
	// CheckCluster reports what the cloud cannot do with a Cluster as it was written.
	CheckCluster(cluster *kops.Cluster, report finding.Reporter)
	// CheckOrdinaryGroup reports what would make Karpenter take another manager's instances for its own.
	CheckOrdinaryGroup(ig *kops.InstanceGroup, report finding.Reporter)
	// CheckImage says why a string cannot name an image.
	CheckImage(image string) error
	// NodeClass maps a group. What cannot be mapped is reported, and an error is a fault of the program.
	NodeClass(group *Group) (*NodeClass, error)
}

// Traits are the constants in which the clouds differ.
type Traits struct {
	NodeClass schema.GroupKind
	// CPULabel, MemoryLabel and FamilyLabel are the requirement keys for vCPUs, MiB and the instance family.
	CPULabel, MemoryLabel, FamilyLabel string
	// AcceleratorLabels are the requirement keys that only the types with a GPU or another accelerator have.
	AcceleratorLabels []string
	// MaxPoolName is the longest name that a NodePool can have, and DotsInNames says whether it can hold a dot.
	MaxPoolName int
	DotsInNames bool
	// OtherDisruptions are the reasons, drift aside, that a budget can name.
	OtherDisruptions []string
	// InStock says that stock kOps renders groups on this cloud, so that there is something to be compatible with.
	InStock bool
	// Fields maps the fields of a group to the NodeClass.
	Fields Fields
	// Types is what the names of instance types tell.
	Types TypeNaming
}

// Catalog looks facts up in a cloud.
type Catalog interface {
	// Image resolves an image in any of the forms that kOps takes.
	Image(ctx context.Context, name string) (Image, error)
	// MachineType describes an instance type that Karpenter can launch.
	MachineType(ctx context.Context, name string) (MachineType, error)
}

// Facts are the answers of a Catalog, by the name that was asked for.
type Facts struct {
	Images       map[string]Image
	MachineTypes map[string]MachineType
	// Offers may be empty.
	Offers Offers
}

// Image is a machine image.
type Image struct {
	ID string
	// Architecture is amd64 or arm64.
	Architecture string
	// RootDevice is the name of the root volume's device, on AWS.
	RootDevice string
}

// MachineType is an instance type.
type MachineType struct {
	Architecture string
	GPU          bool
	// PodAddresses is how many pods its network interfaces can address, on AWS.
	PodAddresses int32
}

// Group is one Karpenter group, with all that its NodeClass is made from.
type Group struct {
	// Cluster and InstanceGroup have kOps's defaults filled in.
	Cluster       *kops.Cluster
	InstanceGroup *kops.InstanceGroup
	// Script is the group's bootstrap script.
	Script        string
	SSHPublicKeys [][]byte
	// Images has one image for each architecture, that of spec.image first.
	Images []NamedImage
	// MachineTypes are the instance types that the group lists.
	MachineTypes map[string]MachineType
	// PatchedTypes are the types and the families that the user's patches of the NodePools name.
	PatchedTypes []string
	Kubelet      Kubelet
	// FollowImage selects images by name, so that Karpenter follows the name as it moves.
	FollowImage bool
	// Compatible asks for what kOps 1.37 renders wherever a difference would replace nodes.
	Compatible bool
	// Patch applies the user's patches to the class.
	Patch func(class *unstructured.Unstructured)
	// Report takes findings about the group, and ReportCluster those about the Cluster.
	Report, ReportCluster finding.Reporter
}

// IgnoresForCompatibility reports whether compatibility keeps a field from taking effect, and tells the user when it does.
func (g *Group) IgnoresForCompatibility(field string) bool {
	if g.Compatible {
		g.Report.Warning(field, "has no effect under compatibility: kops-1.37, because honouring it would replace the nodes",
			"Drop the compatibility setting when the nodes may be replaced")
	}
	return g.Compatible
}

// NamedImage is an image with the name that the user gave for it.
type NamedImage struct {
	Image
	Name string
}

// Kubelet holds the figures from which Karpenter works out what fits on a node. They never reach the node.
type Kubelet struct {
	MaxPods        *int32            `json:"maxPods,omitempty"`
	KubeReserved   map[string]string `json:"kubeReserved,omitempty"`
	SystemReserved map[string]string `json:"systemReserved,omitempty"`
	EvictionHard   map[string]string `json:"evictionHard,omitempty"`
}

// DefaultMaxPods is the kubelet's own default.
const DefaultMaxPods int32 = 110

// NodeClass is a group's class, and what it asks of the group's pools.
type NodeClass struct {
	Object *unstructured.Unstructured
	// Requirements keep the pools to instances that the class can launch.
	Requirements []corev1.NodeSelectorRequirement
	// CapacityTypes are what the group's nodes may be bought as.
	CapacityTypes []string
	// Reserved says that the class selects capacity reservations.
	Reserved bool
	// Prioritized says that on-demand nodes are to be of the first of the listed types.
	Prioritized bool
}

// The values of the requirement karpenter.sh/capacity-type.
const (
	OnDemand = "on-demand"
	Spot     = "spot"
	Reserved = "reserved"
)

// In is the requirement that a label has one of the values.
func In(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}
