// Package published reads and writes what an update leaves in the state store for Karpenter:
// the addon's manifest, its entry in the bootstrap channel, and each group's nodeup config and script.
package published

const (
	// AddonName is the addon's name in the bootstrap channel. It is stock kOps's, so that an update replaces stock's addon.
	AddonName = "karpenter.sh"
	// AddonID is the addon's id in the bootstrap channel.
	AddonID = "k8s-1.19"

	// ManifestPath is where the addon's manifest lives, relative to the cluster's config base.
	ManifestPath = "addons/" + AddonName + "/" + AddonID + ".yaml"
	// ChannelPath is where the bootstrap channel lives.
	ChannelPath = "addons/bootstrap-channel.yaml"
	// GroupsPath is the folder that holds a folder for each group of role Node.
	GroupsPath = "igconfig/node"

	// GroupLabel names the InstanceGroup that owns a NodeClass or NodePool. Stock kOps does not write it.
	GroupLabel = "kops-karpenter/instance-group"
	// BurstSuffix ends the name of the dynamic pool of a group with "scaling: floor".
	BurstSuffix = "-burst"
)

// ConfigPath is where kops-controller reads the group's nodeup config.
func ConfigPath(group string) string { return GroupsPath + "/" + group + "/nodeupconfig.yaml" }

// ScriptPath is where the group's bootstrap script lives.
func ScriptPath(group string) string { return GroupsPath + "/" + group + "/nodeupscript.sh" }
