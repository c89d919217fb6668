package gce

import "github.com/kops-karpenter/kops-karpenter/pkg/provider"

const rootDisk = "spec.disks[" + provider.RootVolume + "]"

var table = provider.Fields{
	Group: []provider.Field{
		provider.Maps("image", "`imageSelectorTerms`; the architecture requirement. An error for an image that is obsolete or lacks UEFI", provider.To("spec.imageSelectorTerms")),
		provider.Maps("rootVolumeSize", "The boot disk; 128 GiB by default", provider.To(rootDisk+".sizeGiB")),
		provider.Maps("rootVolumeType", "The boot disk; pd-standard by default, or the first kind that the machine types take. With no machine type, pd-balanced and a disk-type requirement",
			provider.To(rootDisk+".category"),
			provider.FieldOutput{Path: rootDisk, Cause: "the root volume"},
			provider.FieldOutput{Path: provider.RequirementPath(diskTypeLabelPrefix + "*"), Cause: provider.Itself}),
		provider.Maps("rootVolumeIops", "`provisionedIOPS`", provider.To(rootDisk+".provisionedIOPS")),
		provider.Maps("rootVolumeThroughput", "`provisionedThroughput`", provider.To(rootDisk+".provisionedThroughput")),
		provider.Maps("rootVolumeEncryptionKey", "`kmsKeyName` of the boot disk", provider.To(rootDisk+".kmsKeyName")),
		{Field: "volumes", Handling: provider.Refused("kOps attaches further volumes only on AWS", "Add disks in the annotation kops-karpenter/nodeclass")},
		provider.Maps("subnets", "`networkConfig.subnetwork`, in the network's project", provider.To("spec.networkConfig.subnetwork")),
		provider.Maps("zones", "The zone requirement. A warning for a zone that does not sell a listed type, and an error if none does"),
		provider.Maps("associatePublicIp", "`networkConfig.enablePrivateNodes`", provider.To("spec.networkConfig.enablePrivateNodes")),
		provider.Maps("cloudLabels", "`labels`. An error for what GCE refuses, and for Karpenter's ownership keys", provider.To("spec.labels"), provider.To("spec.labels[*]")),
		{Field: "kubelet", Outputs: []provider.FieldOutput{provider.To("spec.kubeletConfiguration")}},
		provider.Maps("additionalUserData", "Shell scripts run from `startupScript`, once, in the order of their names. Any other type is an error",
			provider.FieldOutput{Path: "spec.startupScript", Cause: "the bootstrap script"}),
		{Field: "containerd", Handling: provider.Nodeup("`nvidiaGPU` is an error, as in kOps")},
		provider.Maps("guestAccelerators", "Accepted if they are the GPUs that the machine type has built in, with a warning if nothing installs a driver. Any others are an error"),
		provider.Maps("gcpProvisioningModel", "`SPOT` is capacity type spot"),
		{Outputs: []provider.FieldOutput{{Path: "spec.metadata.ssh-keys", Cause: "the SSH keys"}}},
	},
	Cluster: []provider.Field{
		{Field: provider.NameField, Outputs: []provider.FieldOutput{
			{Path: "spec.networkTags", Cause: provider.Itself},
			{Path: "spec.subnetRangeName", Cause: provider.Itself},
			{Path: "spec.labels.k8s-io-cluster-name", Cause: "cloudLabels"},
		}},
		provider.Maps("sshKeyName", "Not read. Stored SSH public keys become the metadata `ssh-keys`"),
		provider.Maps("subnets", "ID, region and type: the subnetwork and the public address"),
		provider.Maps("networkID", "The subnetwork's project"),
		provider.Maps("networking", "`subnetRangeName` for alias ranges; Cilium's startup taint; the firewall rules that let pods reach CoreDNS on the control plane. An error for a CNI that needs IP forwarding"),
		{Field: "nonMasqueradeCIDR", Handling: provider.Nodeup("IPv6 is an error")},
		{Field: "kubeControllerManager.nodeCIDRMaskSize", Handling: provider.Warns("the pod range follows maxPods; reported where the two differ", "")},
		provider.Maps("cloudConfig.gceServiceAccount", "`serviceAccount`, with a warning that kOps grants it nothing. `default` is the project's default account",
			provider.FieldOutput{Path: "spec.serviceAccount", Cause: provider.Itself}),
		provider.Maps("cloudConfig.gceUseStartupScript", "The script is a startup script either way"),
		provider.Maps("karpenter.image", "The controller's image; required"),
	},
	Owned: []provider.Protection{
		provider.Ownership("spec.labels.k8s-io-cluster-name"),
		provider.Ownership("spec.labels.k8s-io-instance-group"),
		provider.Ownership("spec.labels.k8s-io-role-node"),
		provider.Ownership("spec.metadata.kops-k8s-io-instance-group-name"),
		{
			Path: "spec.networkTags", Entry: "network tag", Suffix: "-k8s-io-role-node", Reason: "the cluster's firewall rules match it",
			Remedy: "Keep it in the list, or add to the list with {op: add, path: /spec/networkTags/-, value: ...}",
		},
	},
	Secret:        []string{"spec.metadata"},
	RootVolumeKey: "boot",
	Check:         checkAccelerators,
	// A group that is refused on one cloud for its labels is refused on the other.
	ReservedLabelDomains: []string{"karpenter.k8s.aws"},
}
