// Package api holds the names that users, clusters and state stores rely on. Once released, none of them changes.
package api

// The kinds of the objects that a user writes, and of the one that all clouds share.
const (
	KindCluster       = "Cluster"
	KindInstanceGroup = "InstanceGroup"
	KindNodePool      = "NodePool"
	KindCRD           = "CustomResourceDefinition"
)

// Prefix starts our annotations, labels and taints.
const Prefix = "kops-karpenter/"

// The annotations of a Cluster or an InstanceGroup.
const (
	// NodePoolAnnotation patches the group's NodePools, and NodeClassAnnotation its NodeClass.
	NodePoolAnnotation  = Prefix + "nodepool"
	NodeClassAnnotation = Prefix + "nodeclass"
	// SettingsAnnotation holds what kOps's schema has no field for.
	SettingsAnnotation = Prefix + "settings"
	// MigrationAnnotation is on a group for as long as "migrate" is moving nodes to it.
	MigrationAnnotation = "migrate." + Prefix + "from"
)

const (
	// GroupLabel names the InstanceGroup that owns a NodeClass or NodePool. Stock kOps does not write it.
	GroupLabel = Prefix + "instance-group"
	// RenderingAnnotation says on a NodeClass how its group was rendered: by Rendering's rules, or as stock kOps would.
	RenderingAnnotation = Prefix + "rendering"
	// EarlierPodsAnnotation holds, on a NodePool, how many pods its earlier nodes could take, where that is more than new ones can.
	EarlierPodsAnnotation = Prefix + "earlier-max-pods"
	// BurstSuffix ends the name of the dynamic pool of a group with "scaling: floor".
	BurstSuffix = "-burst"
)
