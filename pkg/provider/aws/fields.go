package aws

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/fields"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	remove   = "Remove the field"
	ordinary = "Remove the field, or use an ordinary group"

	rootMapping  = "spec.blockDeviceMappings[" + fields.RootVolume + "]"
	otherMapping = "spec.blockDeviceMappings[*]"
	// hintTag starts the tags that kOps derives from node labels and taints.
	hintTag = "spec.tags[k8s.io/cluster-autoscaler/node-template/"

	securityGroupsCause = "additionalSecurityGroups or securityGroupOverride"
)

var table = fields.Table{
	Group: []fields.Row{
		fields.Maps("image", "`amiSelectorTerms`, pinned to the ID unless `followImage` is set; the architecture requirement",
			fields.To("spec.amiSelectorTerms"), fields.Output{Path: rootMapping, Cause: "the root volume"}),
		fields.Maps("rootVolumeSize", "The root block device mapping; 128 GiB by default", fields.To(rootMapping+".ebs.volumeSize")),
		fields.Maps("rootVolumeType", "The root mapping; gp3 by default", fields.To(rootMapping+".ebs.volumeType")),
		fields.Maps("rootVolumeIops", "The root mapping, at least EC2's minimum. A warning if the type takes none", fields.To(rootMapping+".ebs.iops")),
		fields.Maps("rootVolumeThroughput", "The root mapping, at least EC2's minimum. A warning if the type takes none", fields.To(rootMapping+".ebs.throughput")),
		{Field: "rootVolumeOptimization", Handling: fields.Warns("Karpenter cannot ask for EBS optimization; current instance types have it anyway", remove).Unless(false)},
		fields.Maps("rootVolumeEncryption", "The root mapping; on by default", fields.To(rootMapping+".ebs.encrypted")),
		fields.Maps("rootVolumeEncryptionKey", "`kmsKeyID`, and KMS rights for the controller. Needs `rootVolumeEncryption: true`", fields.To(rootMapping+".ebs.kmsKeyID")),
		fields.Maps("volumes", "Further block device mappings, and KMS rights for their keys",
			fields.To("spec.blockDeviceMappings"),
			fields.Output{Path: otherMapping, Field: "volumes[*]"},
			fields.Output{Path: otherMapping + ".ebs.volumeSize", Field: "volumes[*].size"},
			fields.Output{Path: otherMapping + ".ebs.volumeType", Field: "volumes[*].type"},
			fields.Output{Path: otherMapping + ".ebs.iops", Field: "volumes[*].iops"},
			fields.Output{Path: otherMapping + ".ebs.throughput", Field: "volumes[*].throughput"},
			fields.Output{Path: otherMapping + ".ebs.kmsKeyID", Field: "volumes[*].key"}),
		fields.Maps("subnets", "`subnetSelectorTerms`: by ID for an existing subnet, else by name and cluster", fields.To("spec.subnetSelectorTerms")),
		fields.Maps("maxPrice", "Capacity type spot, unless a mixed policy decides. A warning, since Karpenter has no price cap"),
		{Field: "spotDurationInMinutes", Handling: fields.Warns("nodes are spot, but EC2 no longer sells spot for a fixed duration", "Ask for spot with onDemandAboveBase: 0")},
		{Field: "cpuCredits", Handling: fields.Warns("Karpenter cannot set CPU credits, so the account's default for the family applies",
			"Set that default in EC2, and remove the field")},
		fields.Maps("associatePublicIp", "`associatePublicIPAddress`; never in a private subnet", fields.To("spec.associatePublicIPAddress")),
		fields.Maps("securityGroupOverride", "`securityGroupSelectorTerms`, in place of the nodes' group",
			fields.Output{Path: "spec.securityGroupSelectorTerms[0]", Cause: securityGroupsCause}),
		fields.Maps("additionalSecurityGroups", "`securityGroupSelectorTerms`. An error for an ID that does not exist",
			fields.Output{Path: "spec.securityGroupSelectorTerms", Cause: securityGroupsCause},
			fields.Output{Path: "spec.securityGroupSelectorTerms[*]", Field: "additionalSecurityGroups[*]", Cause: securityGroupsCause}),
		fields.Maps("cloudLabels", "`tags`. A warning for a key that Karpenter reserves", fields.To("spec.tags"), fields.To("spec.tags[*]")),
		{Field: "nodeLabels", Outputs: []fields.Output{fields.To(hintTag + "label/*]")}},
		fields.Maps("tenancy", "The tenancy requirement. `host` is an error", fields.To(fields.Requirement(awsv1.LabelInstanceTenancy))),
		{Field: "volumeMounts", Handling: fields.Nodeup("The volume under the kubelet's folder is the one that Karpenter takes for ephemeral storage")},
		{Field: "kubelet", Outputs: []fields.Output{{Path: "spec.kubelet", Cause: fields.Itself}}},
		{Field: "taints", Outputs: []fields.Output{fields.To(hintTag + "taint/*]")}},
		{Field: "mixedInstancesPolicy.onDemandAllocationStrategy", Handling: fields.Warns("Karpenter buys the cheapest on-demand type that fits", remove).Unless("lowest-price")},
		{Field: "mixedInstancesPolicy.spotAllocationStrategy",
			Handling: fields.Warns("Karpenter always buys spot by price-capacity-optimized", remove).Unless("price-capacity-optimized")},
		{Field: "mixedInstancesPolicy.spotInstancePools", Handling: fields.Warns("Karpenter does not spread spot nodes over a set number of pools", remove)},
		{Field: "capacityRebalance", Handling: fields.Warns("Karpenter replaces a spot node at the interruption notice, not at a rebalance recommendation", remove).Unless(false)},
		fields.Maps("additionalUserData", "`userData`, as the MIME archive that a launch template gets; at most 16,384 bytes in all",
			fields.Output{Path: "spec.userData", Cause: "the bootstrap script"}),
		{Field: "suspendProcesses", Handling: fields.Warns("there is no autoscaling group whose processes could be suspended",
			"Hold nodes back with rollout: manual or a disruption budget")},
		{Field: "externalLoadBalancers", Handling: fields.Refused("Karpenter's nodes would never join the load balancer",
			"Register the pods with a TargetGroupBinding of the AWS Load Balancer Controller, and remove the field")},
		fields.Maps("detailedInstanceMonitoring", "`detailedMonitoring`", fields.To("spec.detailedMonitoring")),
		fields.Maps("iam.profile", "`instanceProfile`, and the controller's right to pass its role. The control plane must roll before nodes get a new role", fields.To("spec.instanceProfile")),
		{Field: "instanceInterruptionBehavior", Handling: fields.Warns("Karpenter's spot instances are terminated when they are interrupted", ordinary).Unless("terminate")},
		fields.Maps("instanceMetadata", "`metadataOptions`",
			fields.To("spec.metadataOptions"),
			fields.Output{Path: "spec.metadataOptions.httpTokens", Field: "instanceMetadata.httpTokens"},
			fields.Output{Path: "spec.metadataOptions.httpPutResponseHopLimit", Field: "instanceMetadata.httpPutResponseHopLimit"}),
		{Field: "warmPool", Handling: fields.Warns("Karpenter has no warm pools", ordinary)},
		{Outputs: []fields.Output{{Path: "spec.capacityReservationSelectorTerms", Cause: "capacity reservations"}}},
	},
	Cluster: []fields.Row{
		fields.Maps("sshKeyName", "The stored SSH public key is installed through the user data. A name with no stored key is a warning"),
		{Field: "warmPool", Handling: fields.Warns("not inherited by a Karpenter group, with a note", "")},
		fields.Maps("subnets", "ID, type and IPv6 range: the selectors, the public address and the IPv6 metadata endpoint"),
		fields.Maps("DisableSubnetTags", "A subnet that kOps creates for a Karpenter group still gets its `Name` and cluster tag, which select it"),
		fields.Maps("networkID", "Its subnets are selected by ID"),
		fields.Maps("networking", "`maxPods`; Cilium's startup taint; no Xen type under prefix delegation"),
		{Field: "nonMasqueradeCIDR", Handling: fields.Nodeup("IPv6 shuts out the Xen types")},
	},
	Owned: []fields.Protection{
		{Path: "spec.amiFamily", Reason: "any family but Custom rewrites the bootstrap script for EKS", Remedy: "Set spec.image"},
		fields.Ownership("spec.tags.KubernetesCluster"),
		fields.Ownership("spec.tags[kops.k8s.io/instancegroup]"),
		fields.Ownership("spec.tags[k8s.io/role/node]"),
	},
	RootVolumeKey: "rootVolume", VolumeNameKey: "deviceName",
	// A group that is refused on one cloud for its labels is refused on the other.
	ReservedLabelDomains: []string{"karpenter.k8s.gcp"},
	Check:                noteClusterWarmPool,
}

func noteClusterWarmPool(cluster *kops.Cluster, ig *kops.InstanceGroup, report finding.Reporter) {
	if aws := cluster.Spec.CloudProvider.AWS; aws != nil && ig.Spec.WarmPool == nil && aws.WarmPool.IsEnabled() {
		report.Note("spec.warmPool", "the Cluster's warm pool does not apply to a Karpenter group", "")
	}
}
