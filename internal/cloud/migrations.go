package cloud

import (
	"context"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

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
