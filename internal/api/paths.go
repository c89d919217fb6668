package api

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
	// EarlierFolder holds an EarlierPath for each group that can be rolled back.
	EarlierFolder = OwnPath + "/earlier"
)

// EarlierPath holds what a group had before its last replacing change.
func EarlierPath(group string) string { return EarlierFolder + "/" + group + ".json" }

// ConfigPath is where kops-controller reads the group's nodeup config.
func ConfigPath(group string) string { return GroupsPath + "/" + group + "/nodeupconfig.yaml" }

// ScriptPath is where the group's bootstrap script lives.
func ScriptPath(group string) string { return GroupsPath + "/" + group + "/nodeupscript.sh" }
