package aws

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	remove   = "Remove the field"
	ordinary = "Remove the field, or use an ordinary group"

	rootMapping  = "spec.blockDeviceMappings[" + provider.RootVolume + "]"
	otherMapping = "spec.blockDeviceMappings[*]"
	// hintTag starts the tags that kOps derives from node labels and taints.
	hintTag = "spec.tags[k8s.io/cluster-autoscaler/node-template/"

	securityGroupsCause = "additionalSecurityGroups or securityGroupOverride"
)

var table = provider.Fields{
	Group: []provider.Field{
		provider.Maps("image", "`amiSelectorTerms`, pinned to the ID unless `followImage` is set; the architecture requirement",
			provider.To("spec.amiSelectorTerms"), provider.FieldOutput{Path: rootMapping, Cause: "the root volume"}),
		provider.Maps("rootVolumeSize", "The root block device mapping; 128 GiB by default", provider.To(rootMapping+".ebs.volumeSize")),
		provider.Maps("rootVolumeType", "The root mapping; gp3 by default", provider.To(rootMapping+".ebs.volumeType")),
		provider.Maps("rootVolumeIops", "The root mapping, at least EC2's minimum. A warning if the type takes none", provider.To(rootMapping+".ebs.iops")),
		provider.Maps("rootVolumeThroughput", "The root mapping, at least EC2's minimum. A warning if the type takes none", provider.To(rootMapping+".ebs.throughput")),
		{Field: "rootVolumeOptimization", Handling: provider.Warns("Karpenter cannot ask for EBS optimization; current instance types have it anyway", remove).Unless(false)},
		provider.Maps("rootVolumeEncryption", "The root mapping; on by default", provider.To(rootMapping+".ebs.encrypted")),
		provider.Maps("rootVolumeEncryptionKey", "`kmsKeyID`, and KMS rights for the controller. Needs `rootVolumeEncryption: true`", provider.To(rootMapping+".ebs.kmsKeyID")),
		provider.Maps("volumes", "Further block device mappings, and KMS rights for their keys",
			provider.To("spec.blockDeviceMappings"),
			provider.FieldOutput{Path: otherMapping, Field: "volumes[*]"},
			provider.FieldOutput{Path: otherMapping + ".ebs.volumeSize", Field: "volumes[*].size"},
			provider.FieldOutput{Path: otherMapping + ".ebs.volumeType", Field: "volumes[*].type"},
			provider.FieldOutput{Path: otherMapping + ".ebs.iops", Field: "volumes[*].iops"},
			provider.FieldOutput{Path: otherMapping + ".ebs.throughput", Field: "volumes[*].throughput"},
			provider.FieldOutput{Path: otherMapping + ".ebs.kmsKeyID", Field: "volumes[*].key"}),
		provider.Maps("subnets", "`subnetSelectorTerms`: by ID for an existing subnet, else by name and cluster", provider.To("spec.subnetSelectorTerms")),
		provider.Maps("maxPrice", "Capacity type spot, unless a mixed policy decides. A warning, since Karpenter has no price cap"),
		{Field: "spotDurationInMinutes", Handling: provider.Warns("nodes are spot, but EC2 no longer sells spot for a fixed duration", "Ask for spot with onDemandAboveBase: 0")},
		{Field: "cpuCredits", Handling: provider.Warns("Karpenter cannot set CPU credits, so the account's default for the family applies",
			"Set that default in EC2, and remove the field")},
		provider.Maps("associatePublicIp", "`associatePublicIPAddress`; never in a private subnet", provider.To("spec.associatePublicIPAddress")),
		provider.Maps("securityGroupOverride", "`securityGroupSelectorTerms`, in place of the nodes' group",
			provider.FieldOutput{Path: "spec.securityGroupSelectorTerms[0]", Cause: securityGroupsCause}),
		provider.Maps("additionalSecurityGroups", "`securityGroupSelectorTerms`. An error for an ID that does not exist",
			provider.FieldOutput{Path: "spec.securityGroupSelectorTerms", Cause: securityGroupsCause},
			provider.FieldOutput{Path: "spec.securityGroupSelectorTerms[*]", Field: "additionalSecurityGroups[*]", Cause: securityGroupsCause}),
		provider.Maps("cloudLabels", "`tags`. A warning for a key that Karpenter reserves", provider.To("spec.tags"), provider.To("spec.tags[*]")),
		{Field: "nodeLabels", Outputs: []provider.FieldOutput{provider.To(hintTag + "label/*]")}},
		provider.Maps("tenancy", "The tenancy requirement. `host` is an error", provider.To(provider.RequirementPath(awsv1.LabelInstanceTenancy))),
		{Field: "volumeMounts", Handling: provider.Nodeup("The volume under the kubelet's folder is the one that Karpenter takes for ephemeral storage")},
		{Field: "kubelet", Outputs: []provider.FieldOutput{{Path: "spec.kubelet", Cause: provider.Itself}}},
		{Field: "taints", Outputs: []provider.FieldOutput{provider.To(hintTag + "taint/*]")}},
		provider.Maps("mixedInstancesPolicy.onDemandAllocationStrategy", "With `prioritized`, an on-demand static pool gets the first of `instances`. Without such a pool, a warning"),
		{Field: "mixedInstancesPolicy.spotAllocationStrategy",
			Handling: provider.Warns("Karpenter always buys spot by price-capacity-optimized", remove).Unless("price-capacity-optimized")},
		{Field: "mixedInstancesPolicy.spotInstancePools", Handling: provider.Warns("Karpenter does not spread spot nodes over a set number of pools", remove)},
		{Field: "capacityRebalance", Handling: provider.Warns("Karpenter replaces a spot node at the interruption notice, not at a rebalance recommendation", remove).Unless(false)},
		provider.Maps("additionalUserData", "`userData`, as the MIME archive that a launch template gets; at most 16,384 bytes in all",
			provider.FieldOutput{Path: "spec.userData", Cause: "the bootstrap script"}),
		{Field: "suspendProcesses", Handling: provider.Warns("there is no autoscaling group whose processes could be suspended",
			"Hold nodes back with rollout: manual or a disruption budget")},
		{Field: "externalLoadBalancers", Handling: provider.Refused("Karpenter's nodes would never join the load balancer",
			"Register the pods with a TargetGroupBinding of the AWS Load Balancer Controller, and remove the field")},
		provider.Maps("detailedInstanceMonitoring", "`detailedMonitoring`", provider.To("spec.detailedMonitoring")),
		provider.Maps("iam.profile", "`instanceProfile`, and the controller's right to pass its role. The control plane must roll before nodes get a new role", provider.To("spec.instanceProfile")),
		{Field: "instanceInterruptionBehavior", Handling: provider.Warns("Karpenter's spot instances are terminated when they are interrupted", ordinary).Unless("terminate")},
		provider.Maps("instanceMetadata", "`metadataOptions`",
			provider.To("spec.metadataOptions"),
			provider.FieldOutput{Path: "spec.metadataOptions.httpTokens", Field: "instanceMetadata.httpTokens"},
			provider.FieldOutput{Path: "spec.metadataOptions.httpPutResponseHopLimit", Field: "instanceMetadata.httpPutResponseHopLimit"}),
		{Field: "warmPool", Handling: provider.Warns("Karpenter has no warm pools", ordinary)},
		{Outputs: []provider.FieldOutput{{Path: "spec.capacityReservationSelectorTerms", Cause: "capacity reservations"}}},
	},
	Cluster: []provider.Field{
		provider.Maps("sshKeyName", "The stored SSH public key is installed through the user data. A name with no stored key is a warning"),
		{Field: "warmPool", Handling: provider.Warns("not inherited by a Karpenter group, with a note", "")},
		provider.Maps("subnets", "ID, type and IPv6 range: the selectors, the public address and the IPv6 metadata endpoint"),
		provider.Maps("DisableSubnetTags", "A subnet that kOps creates for a Karpenter group still gets its `Name` and cluster tag, which select it"),
		provider.Maps("networkID", "Its subnets are selected by ID"),
		provider.Maps("networking", "`maxPods`; Cilium's startup taint; no Xen type under prefix delegation"),
		{Field: "nonMasqueradeCIDR", Handling: provider.Nodeup("IPv6 shuts out the Xen types")},
	},
	Owned: []provider.Protection{
		{Path: "spec.amiFamily", Reason: "any family but Custom rewrites the bootstrap script for EKS", Remedy: "Set spec.image"},
		provider.Ownership("spec.tags.KubernetesCluster"),
		provider.Ownership("spec.tags[kops.k8s.io/instancegroup]"),
		provider.Ownership("spec.tags[k8s.io/role/node]"),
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
