package cloud

import (
	"context"
	"regexp"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
)

// Migrations is the part of a Driver that converts other kinds of group.
type Migrations interface {
	// Migrator returns nil if nothing can be migrated on the cloud.
	Migrator() *Migrator
}

// Migrator is what "migrate" needs to know of a cloud.
type Migrator struct {
	// CloudGroup is what the cloud runs a group with "manager: CloudGroup" as, with its article. Suffix ends the name of a new one.
	CloudGroup, Suffix string
	// DefaultMachineType is kOps's for a cloud group of nodes.
	DefaultMachineType string
	// MixesTypes says that a cloud group honours a mixedInstancesPolicy.
	MixesTypes bool
	// ToKarpenter and ToCloudGroup adapt the copy of a group to its new manager.
	ToKarpenter, ToCloudGroup func(move *draft.Move)

	// Class describes the cloud's NodeClass.
	Class ClassRules
	// ConfiguredBy returns the group that the pool's nodes booted as, or nil.
	ConfiguredBy func(i *draft.Import) *kops.InstanceGroup
	// Infer sets the fields that only this cloud has, or that its class spells in its own way.
	Infer func(i *draft.Import)

	// OldFormats are the pools and classes of Karpenter v0.x. Legacy finds what that version made in the cloud.
	OldFormats []pools.Format
	Legacy     func(cloud fi.Cloud, clusterName string) (Legacy, error)

	// Prerequisites lists what must change in a Cluster before Karpenter can run in it.
	Prerequisites func(cluster *kops.Cluster) []Prerequisite
	// Recognizes reports whether a group that came without a Cluster is plainly this cloud's. It may be nil.
	Recognizes func(group *kops.InstanceGroup) bool
	// StandIn fills in the cloud's part of the Cluster that stands in for a missing one, and its name if that is empty and a class tells.
	StandIn func(cluster *kops.Cluster, groups []*kops.InstanceGroup, pairs []*pools.Pair)
	// StandInGroup fills in the cloud's part of a control-plane group that stands in for a missing one. It may be nil.
	StandInGroup func(group *kops.InstanceGroup, subnet kops.ClusterSubnetSpec)
	// StoreScheme starts the path of the stand-in's state store.
	StoreScheme string
}

// Prerequisite is a field of a Cluster that keeps Karpenter from running.
type Prerequisite struct {
	Field, Cause, Remedy string
	// Meet changes the field in a copy of the Cluster, so that the new groups can be rendered.
	Meet func(spec *kops.ClusterSpec)
}

// ClassRules say how the object that a group is to render comes from the user's, and from the one that it renders unpatched.
type ClassRules struct {
	// Script, Kubelet and Tags name the fields of the spec that hold the bootstrap script, the kubelet's figures and cloudLabels.
	Script, Kubelet, Tags string
	// KopsTag matches the tags that kOps derives from a group.
	KopsTag *regexp.Regexp
	// Ours are rendered whatever the user's object says.
	Ours []string
	// Additive keep what is rendered where the user's object is silent: without it a node would not be the group's.
	Additive []string
	// Defaults are the API server's. They were in force for the user's object, so they are part of it.
	Defaults map[string]any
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
