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

const (
	// AddonName is the addon's name in the bootstrap channel. It is stock kOps's, so that an update replaces stock's addon.
	AddonName = "karpenter.sh"
	// AddonID is the addon's id in the bootstrap channel.
	AddonID = "k8s-1.19"
)

// Places in the state store, relative to the cluster's config base.
const (
	// ManifestPath is the addon's manifest.
	ManifestPath = "addons/" + AddonName + "/" + AddonID + ".yaml"
	// ChannelPath is the bootstrap channel.
	ChannelPath = "addons/bootstrap-channel.yaml"
	// GroupsPath is the folder that holds a folder for each group of role Node.
	GroupsPath = "igconfig/node"

	// OwnPath holds this project's own files. kOps's "delete cluster" refuses a file outside the folders it knows.
	OwnPath = "addons/kops-karpenter"
	// LocksPath is the folder of the lock that keeps two runs from publishing at once.
	LocksPath = OwnPath + "/locks"
	// RecordPath describes the manifest that was last published.
	RecordPath = OwnPath + "/record.json"
	// JournalPath holds, while an update is being written, the files that the cluster still runs on.
	// If the update is killed, the next plan starts from there.
	JournalPath = OwnPath + "/journal.json"
	// SpecsPath holds the specs that the published groups were rendered from, for a later rollback.
	SpecsPath = OwnPath + "/specs.json"
	// HistoryPath lists the last changes, and the versions that were rolled back.
	HistoryPath = OwnPath + "/history.json"
	// EarlierFolder holds an EarlierPath for each group that can be rolled back.
	EarlierFolder = OwnPath + "/earlier"
)

// EarlierPath holds what a group had before its last replacing change.
func EarlierPath(group string) string { return EarlierFolder + "/" + group + ".json" }

// ConfigPath is where kops-controller reads the group's nodeup config.
func ConfigPath(group string) string { return GroupsPath + "/" + group + "/nodeupconfig.yaml" }

// ScriptPath is where the group's bootstrap script lives.
func ScriptPath(group string) string { return GroupsPath + "/" + group + "/nodeupscript.sh" }

// The kinds that keep a group's headroom.
const (
	KindPodTemplate = "PodTemplate"
	KindBuffer      = "CapacityBuffer"
	BufferGroup     = "autoscaling.x-k8s.io"
)

// The marks that commands leave on NodePools, NodeClaims and Nodes.
const (
	// HoldAnnotation keeps the operator off a NodePool's group until the time in its value.
	HoldAnnotation = Prefix + "hold"
	// RestoreAnnotation records on a NodePool what a run has changed in it, so that a later run can undo it.
	RestoreAnnotation = Prefix + "restore"
	// PausedAnnotation says on a NodePool who ran "pause cluster", and when.
	PausedAnnotation = Prefix + "paused"
	// HibernatedAnnotation says on a NodePool who ran "hibernate cluster" and when, and what the pool's size was.
	HibernatedAnnotation = Prefix + "hibernated"
	// RolloutAnnotation says on a NodePool that its drift and consolidation are held until a command has seen a change through.
	RolloutAnnotation = Prefix + "rollout"
	// TemplateHashLabel holds the label pod-template-hash of a pod that a drain has taken from its ReplicaSet, so that its successor starts first.
	TemplateHashLabel = Prefix + "pod-template-hash"
	// DoingAnnotation holds, on a run's Lease, its last line of progress.
	DoingAnnotation = Prefix + "doing"
	// ForcedAnnotation marks the NodeClaims that --force replaces, with the creation time of the newest.
	ForcedAnnotation = Prefix + "forced"
	// ReplacesAnnotation names, on a NodeClaim that a rolling update created, the one that it replaces.
	ReplacesAnnotation = Prefix + "replaces"
	// UncheckedAnnotation lists, on a new NodeClaim, the workloads that its step of a rolling update moves, until they are ready again.
	UncheckedAnnotation = Prefix + "unchecked"
	// CordonedAnnotation marks a Node that a command has cordoned, to tell that from the user's cordon.
	CordonedAnnotation = Prefix + "cordoned"
	// DrainingTaint keeps evicted pods from landing on another node of a group that is being emptied.
	DrainingTaint = Prefix + "draining"

	// NeedsUpdateAnnotation is kOps's mark on a Node that a rolling update is to replace.
	NeedsUpdateAnnotation = "kops.k8s.io/needs-update"
	// UpdateTaint is kOps's. It steers evicted pods to the nodes that are up to date.
	UpdateTaint = "kops.k8s.io/scheduled-for-update"
)

// LeasePrefix and a group's name are the name of the Lease in kube-system that a run holds while it works on the group.
const LeasePrefix = "kops-karpenter-group-"

// RolloutLease names the Lease in kube-system that an update holds while it sees its change through.
const RolloutLease = "kops-karpenter-rollout"
