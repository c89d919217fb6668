package gce

import "github.com/kops-karpenter/kops-karpenter/internal/spec/fields"

const rootDisk = "spec.disks[" + fields.RootVolume + "]"

var table = fields.Table{
	Group: []fields.Row{
		fields.Maps("image", "`imageSelectorTerms`; the architecture requirement. An error for an image that is obsolete or lacks UEFI", fields.To("spec.imageSelectorTerms")),
		fields.Maps("rootVolumeSize", "The boot disk; 128 GiB by default", fields.To(rootDisk+".sizeGiB")),
		fields.Maps("rootVolumeType", "The boot disk; pd-standard by default, or the first kind that the machine types take. With no machine type, pd-balanced and a disk-type requirement",
			fields.To(rootDisk+".category"),
			fields.Output{Path: rootDisk, Cause: "the root volume"},
			fields.Output{Path: fields.Requirement(diskTypeLabelPrefix + "*"), Cause: fields.Itself}),
		fields.Maps("rootVolumeIops", "`provisionedIOPS`", fields.To(rootDisk+".provisionedIOPS")),
		fields.Maps("rootVolumeThroughput", "`provisionedThroughput`", fields.To(rootDisk+".provisionedThroughput")),
		fields.Maps("rootVolumeEncryptionKey", "`kmsKeyName` of the boot disk", fields.To(rootDisk+".kmsKeyName")),
		{Field: "volumes", Handling: fields.Refused("kOps attaches further volumes only on AWS", "Add disks in the annotation kops-karpenter/nodeclass")},
		fields.Maps("subnets", "`networkConfig.subnetwork`, in the network's project", fields.To("spec.networkConfig.subnetwork")),
		fields.Maps("zones", "The zone requirement. A warning for a zone that does not sell a listed type, and an error if none does"),
		fields.Maps("associatePublicIp", "`networkConfig.enablePrivateNodes`", fields.To("spec.networkConfig.enablePrivateNodes")),
		fields.Maps("cloudLabels", "`labels`. An error for what GCE refuses, and for Karpenter's ownership keys", fields.To("spec.labels"), fields.To("spec.labels[*]")),
		{Field: "kubelet", Outputs: []fields.Output{fields.To("spec.kubeletConfiguration")}},
		fields.Maps("additionalUserData", "Shell scripts run from `startupScript`, once, in the order of their names. Any other type is an error",
			fields.Output{Path: "spec.startupScript", Cause: "the bootstrap script"}),
		{Field: "containerd", Handling: fields.Nodeup("`nvidiaGPU` is an error, as in kOps")},
		fields.Maps("guestAccelerators", "Accepted if they are the GPUs that the machine type has built in, with a warning if nothing installs a driver. Any others are an error"),
		fields.Maps("gcpProvisioningModel", "`SPOT` is capacity type spot"),
		{Outputs: []fields.Output{{Path: "spec.metadata.ssh-keys", Cause: "the SSH keys"}}},
	},
	Cluster: []fields.Row{
		{Field: fields.Name, Outputs: []fields.Output{
			{Path: "spec.networkTags", Cause: fields.Itself},
			{Path: "spec.subnetRangeName", Cause: fields.Itself},
			{Path: "spec.labels.k8s-io-cluster-name", Cause: "cloudLabels"},
		}},
		fields.Maps("sshKeyName", "Not read. Stored SSH public keys become the metadata `ssh-keys`"),
		fields.Maps("subnets", "ID, region and type: the subnetwork and the public address"),
		fields.Maps("networkID", "The subnetwork's project"),
		fields.Maps("networking", "`subnetRangeName` for alias ranges; Cilium's startup taint; the firewall rules that let pods reach CoreDNS on the control plane. An error for a CNI that needs IP forwarding"),
		{Field: "nonMasqueradeCIDR", Handling: fields.Nodeup("IPv6 is an error")},
		{Field: "kubeControllerManager.nodeCIDRMaskSize", Handling: fields.Warns("the pod range follows maxPods; reported where the two differ", "")},
		fields.Maps("cloudConfig.gceServiceAccount", "`serviceAccount`, with a warning that kOps grants it nothing. `default` is the project's default account",
			fields.Output{Path: "spec.serviceAccount", Cause: fields.Itself}),
		fields.Maps("cloudConfig.gceUseStartupScript", "The script is a startup script either way"),
		fields.Maps("karpenter.image", "The controller's image; required"),
	},
	Owned: []fields.Protection{
		fields.Ownership("spec.labels.k8s-io-cluster-name"),
		fields.Ownership("spec.labels.k8s-io-instance-group"),
		fields.Ownership("spec.labels.k8s-io-role-node"),
		fields.Ownership("spec.metadata.kops-k8s-io-instance-group-name"),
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
