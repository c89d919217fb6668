package fields

func both(path string, h handling) row { return row{path, h, h} }

func awsOnly(path string, h handling) row { return row{path, h, handling{fate: fateMeaningless}} }

func gceOnly(path string, h handling) row { return row{path, handling{fate: fateMeaningless}, h} }

func nodeup(path string) row { return both(path, handling{fate: fateNodeup}) }

// groupRows covers InstanceGroupSpec.
func groupRows() []row {
	const remove, ordinary = "Remove the field", "Remove the field, or use an ordinary group"
	return []row{
		both("manager", mapped("`Karpenter` selects this path. It cannot change; see `migrate`")),
		both("role", mapped("Must be `Node`")),
		{"image", mapped("`amiSelectorTerms`, pinned to the ID unless `followImage` is set; the architecture requirement"),
			mapped("`imageSelectorTerms`; the architecture requirement")},
		both("minSize", mapped("Above 0: a static pool of that many `replicas`. Else the pool is dynamic")),
		both("maxSize", mapped("`limits.nodes`, raised on a static pool by the surge that drift needs. A warning if a static group could not reach it")),
		both("autoscale", mapped("The group is kept from the cluster autoscaler. `false` on a group that scales is a warning")),
		both("autoscalePriority", mapped("`weight` of a dynamic pool, from 1 to 100; else a warning")),
		both("machineType", mapped("The instance-type requirement; a list may be separated by commas. Unset: any type, and at least 2 CPUs and 4 GiB on a static pool")),
		{"rootVolumeSize", mapped("The root block device mapping; 128 GiB by default"), mapped("The boot disk; 128 GiB by default")},
		{"rootVolumeType", mapped("The root mapping; gp3 by default"),
			mapped("The boot disk; pd-standard by default, or the first kind that the machine types take. With no machine type, a disk-type requirement")},
		{"rootVolumeIops", mapped("The root mapping, at least EC2's minimum. A warning if the type takes none"), mapped("`provisionedIOPS`")},
		{"rootVolumeThroughput", mapped("The root mapping, at least EC2's minimum. A warning if the type takes none"), mapped("`provisionedThroughput`")},
		awsOnly("rootVolumeOptimization", warns("Karpenter cannot ask for EBS optimization; current instance types have it anyway", remove).unless(false)),
		both("rootVolumeDeleteOnTermination", handling{fate: fateMeaningless}),
		awsOnly("rootVolumeEncryption", mapped("The root mapping; on by default")),
		{"rootVolumeEncryptionKey", mapped("`kmsKeyID`, and KMS rights for the controller. Needs `rootVolumeEncryption: true`"), mapped("`kmsKeyName` of the boot disk")},
		{"volumes", mapped("Further block device mappings, and KMS rights for their keys"),
			refused("kOps attaches further volumes only on AWS", "Add disks in the annotation kops-karpenter/nodeclass")},
		nodeup("volumeMounts"),
		{"subnets", mapped("`subnetSelectorTerms`: by ID for an existing subnet, else by name and cluster"), mapped("`networkConfig.subnetwork`, in the network's project")},
		gceOnly("zones", mapped("The zone requirement")),
		nodeup("hooks"),
		awsOnly("maxPrice", mapped("Capacity type spot, unless a mixed policy decides. A warning, since Karpenter has no price cap")),
		awsOnly("spotDurationInMinutes", warns("nodes are spot, but EC2 no longer sells spot for a fixed duration", "Ask for spot with onDemandAboveBase: 0")),
		awsOnly("cpuCredits", warns("Karpenter cannot set CPU credits, so the account's default for the family applies", "Set that default in EC2, and remove the field")),
		{"associatePublicIp", mapped("`associatePublicIPAddress`; never in a private subnet"), mapped("`networkConfig.enablePrivateNodes`")},
		awsOnly("additionalSecurityGroups", mapped("`securityGroupSelectorTerms`")),
		{"cloudLabels", mapped("`tags`. A warning for a key that Karpenter reserves"), mapped("`labels`. An error for what GCE refuses, and for Karpenter's ownership keys")},
		both("nodeLabels", mapped("The pool's labels. An error for a key that Karpenter reserves")),
		nodeup("fileAssets"),
		awsOnly("tenancy", mapped("The tenancy requirement. `host` is an error")),
		both("kubelet", handling{fate: fateNodeup, text: "`maxPods`, the reservations and `evictionHard` also go to the NodeClass; `taints` and `nodeLabels` to the pool"}),
		both("taints", mapped("The pool's `taints`; `startupTaints` for a key that ends in `/agent-not-ready`")),
		both("mixedInstancesPolicy.instances", mapped("The instance-type requirement, together with `machineType`. Order has no meaning")),
		both("mixedInstancesPolicy.instanceRequirements", mapped("CPU and memory bounds, and excluded types and families. They take the place of `machineType`")),
		both("mixedInstancesPolicy.onDemandBase", mapped("With `scaling: floor`, an on-demand static pool; else a warning")),
		both("mixedInstancesPolicy.onDemandAboveBase", mapped("Below 100: spot, with on-demand as the fallback. A warning above 0, since Karpenter keeps no ratio")),
		awsOnly("mixedInstancesPolicy.onDemandAllocationStrategy", warns("Karpenter buys the cheapest on-demand type that fits", remove).unless("lowest-price")),
		awsOnly("mixedInstancesPolicy.spotAllocationStrategy", warns("Karpenter always buys spot by price-capacity-optimized", remove).unless("price-capacity-optimized")),
		awsOnly("mixedInstancesPolicy.spotInstancePools", warns("Karpenter does not spread spot nodes over a set number of pools", remove)),
		awsOnly("capacityRebalance", warns("Karpenter replaces a spot node at the interruption notice, not at a rebalance recommendation", remove).unless(false)),
		{"additionalUserData", mapped("`userData`, as the MIME archive that a launch template gets; at most 16,384 bytes in all"),
			mapped("Shell scripts run from `startupScript`, once, in the order of their names. Any other type is an error")},
		awsOnly("suspendProcesses", warns("there is no autoscaling group whose processes could be suspended", "Hold nodes back with rollout: manual or a disruption budget")),
		awsOnly("externalLoadBalancers", refused("Karpenter's nodes would never join the load balancer",
			"Register the pods with a TargetGroupBinding of the AWS Load Balancer Controller, and remove the field")),
		awsOnly("detailedInstanceMonitoring", mapped("`detailedMonitoring`")),
		awsOnly("iam.profile", mapped("`instanceProfile`, and the controller's right to pass its role")),
		awsOnly("securityGroupOverride", mapped("`securityGroupSelectorTerms`, in place of the nodes' group")),
		both("instanceProtection", mapped("`consolidateAfter: Never`")),
		nodeup("sysctlParameters"),
		both("rollingUpdate", mapped("The budget for drift: `maxSurge` plus `maxUnavailable`, at least 1; 0 with `drainAndTerminate: false`")),
		awsOnly("instanceInterruptionBehavior", warns("Karpenter's spot instances are terminated when they are interrupted", ordinary).unless("terminate")),
		both("compressUserData", mapped("Packs the boot config inside the script")),
		awsOnly("instanceMetadata", mapped("`metadataOptions`")),
		nodeup("updatePolicy"),
		awsOnly("warmPool", warns("Karpenter has no warm pools", ordinary)),
		nodeup("containerd"),
		nodeup("packages"),
		gceOnly("guestAccelerators", refused("the GCP provider cannot attach GPUs to a VM", "Use a machine type with built-in GPUs, such as g2 or a2")),
		both("maxInstanceLifetime", mapped("`expireAfter`; `Never` when unset. Expiry ignores budgets")),
		gceOnly("gcpProvisioningModel", mapped("`SPOT` is capacity type spot")),
	}
}

// clusterRows covers the fields of a Cluster that reach a launch template or an instance template, and Karpenter's own.
func clusterRows() []row {
	return []row{
		both("cloudLabels", mapped("As on the group, which overrides them")),
		both("kubelet", handling{fate: fateNodeup, text: "Merged under the group's"}),
		both("rollingUpdate", mapped("The default for the group's")),
		{"sshKeyName", mapped("The stored SSH public key is installed through the user data. A name with no stored key is a warning"),
			mapped("Not read. Stored SSH public keys become the metadata `ssh-keys`")},
		awsOnly("warmPool", warns("not inherited by a Karpenter group, with a note", "")),
		{"subnets", mapped("ID, type and IPv6 range: the selectors, the public address and the IPv6 metadata endpoint"), mapped("ID, region and type: the subnetwork and the public address")},
		awsOnly("DisableSubnetTags", mapped("A subnet that kOps creates for a Karpenter group still gets its `Name` and cluster tag, which select it")),
		{"networkID", mapped("Its subnets are selected by ID"), mapped("The subnetwork's project")},
		{"networking", mapped("`maxPods`; Cilium's startup taint"),
			mapped("`subnetRangeName` for alias ranges; Cilium's startup taint. An error for a CNI that needs IP forwarding")},
		{"nonMasqueradeCIDR", handling{fate: fateNodeup}, handling{fate: fateNodeup, text: "IPv6 is an error"}},
		gceOnly("kubeControllerManager.nodeCIDRMaskSize", warns("the pod range follows maxPods; reported where the two differ", "")),
		gceOnly("cloudConfig.gceServiceAccount", mapped("`serviceAccount`, with a warning that kOps grants it nothing")),
		gceOnly("cloudConfig.gceUseStartupScript", mapped("The script is a startup script either way")),
		both("egressProxy", mapped("The bootstrap script")),
		both("assets", mapped("The bootstrap script, nodeup's config and the controller's image")),
		nodeup("kubernetesVersion"), nodeup("containerd"), nodeup("hooks"), nodeup("fileAssets"),
		nodeup("sysctlParameters"), nodeup("packages"), nodeup("updatePolicy"),
		both("karpenter.enabled", mapped("Installs the addon")),
		{"karpenter.image", mapped("The controller's image"), mapped("The controller's image; required")},
		both("karpenter.featureGates", mapped("The controller's gates, in place of all the defaults")),
		both("karpenter.logLevel", mapped("The controller's log level")),
		both("karpenter.logEncoding", warns("(`logFormat` in v1alpha3) anything but json: Karpenter writes its log as JSON only", "")),
		both("karpenter.cpuRequest", mapped("The controller's resources")),
		both("karpenter.memoryRequest", mapped("The controller's resources")),
		both("karpenter.memoryLimit", mapped("The controller's resources")),
	}
}
