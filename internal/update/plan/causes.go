package plan

import (
	"cmp"
	"strings"
)

const unannounced = "an update that was cut short takes effect"

// sources names the kOps fields behind a generated field. The first prefix that matches a path counts.
var sources = []struct{ prefix, field string }{
	{"spec.replicas", "minSize"},
	{"spec.limits.nodes", "maxSize (the limit on nodes)"},
	{"spec.weight", "autoscalePriority (weight)"},
	{"spec.disruption.budgets", "rollingUpdate or rollout (budgets)"},
	{"spec.template.metadata.labels", "nodeLabels"},
	{"spec.template.metadata.annotations", "the nodes' annotations"},
	{"spec.template.spec.expireAfter", "maxInstanceLifetime (expireAfter)"},

	{"spec.amiSelectorTerms", "image"},
	{"spec.imageSelectorTerms", "image"},
	{"spec.subnetSelectorTerms", "subnets"},
	{"spec.securityGroupSelectorTerms", "additionalSecurityGroups or securityGroupOverride"},
	{"spec.capacityReservationSelectorTerms", "capacity reservations"},
	{`spec.tags["k8s.io/cluster-autoscaler/node-template/label/`, "nodeLabels"},
	{`spec.tags["k8s.io/cluster-autoscaler/node-template/taint/`, "taints"},
	{"spec.tags", "cloudLabels"},
	{"spec.labels", "cloudLabels"},
	{"spec.blockDeviceMappings[root].ebs.volumeSize", "rootVolumeSize"},
	{"spec.blockDeviceMappings[root].ebs.volumeType", "rootVolumeType"},
	{"spec.blockDeviceMappings[root].ebs.iops", "rootVolumeIops"},
	{"spec.blockDeviceMappings[root].ebs.throughput", "rootVolumeThroughput"},
	{"spec.blockDeviceMappings[root].ebs.encrypted", "rootVolumeEncryption"},
	{"spec.blockDeviceMappings[root].ebs.kmsKeyID", "rootVolumeEncryptionKey"},
	{"spec.blockDeviceMappings[root]", "the root volume"},
	{"spec.blockDeviceMappings", "volumes"},
	{"spec.disks[root].sizeGiB", "rootVolumeSize"},
	{"spec.disks[root].category", "rootVolumeType"},
	{"spec.disks[root]", "the root volume"},
	{"spec.disks", "volumes"},
	{"spec.metadataOptions", "instanceMetadata"},
	{"spec.metadata.ssh-keys", "the SSH keys"},
	{"spec.detailedMonitoring", "detailedInstanceMonitoring"},
	{"spec.associatePublicIPAddress", "associatePublicIp"},
	{"spec.networkConfig.enablePrivateNodes", "associatePublicIp"},
	{"spec.networkConfig.subnetwork", "subnets"},
	{"spec.userData", "the bootstrap script"},
	{"spec.startupScript", "the bootstrap script"},
	{"spec.instanceProfile", "iam.profile"},
	{"spec.kubeletConfiguration", "kubelet"},
}

// fieldCause words the change of a generated field. Under adoption the user has most likely changed nothing.
func fieldCause(path string, adopted bool) string {
	rest := path
	for _, section := range []string{"spec.", "template.", "spec.", "metadata.", "disruption."} {
		if section != "metadata." || strings.HasPrefix(path, "spec.template.") {
			rest = strings.TrimPrefix(rest, section)
		}
	}
	field := firstField(rest)
	if adopted {
		return "different " + field
	}
	for _, source := range sources {
		if strings.HasPrefix(path, source.prefix) {
			return source.field + " changed"
		}
	}
	if field == "kubelet" && strings.HasPrefix(rest, "kubelet.") {
		field += "." + firstField(strings.TrimPrefix(rest, "kubelet."))
	}
	return field + " changed"
}

func firstField(path string) string {
	if end := strings.IndexAny(path, ".["); end >= 0 {
		return path[:end]
	}
	return path
}

// requirementSources is keyed by a label's name without its domain, which the clouds share.
var requirementSources = map[string]string{
	"instance-type":    "machineType or mixedInstancesPolicy",
	"instance-cpu":     "instanceRequirements.cpu",
	"instance-memory":  "instanceRequirements.memory",
	"instance-tenancy": "tenancy",
	"capacity-type":    "the choice of spot or on-demand",
	"zone":             "zones",
	"arch":             "the architecture",
}

func requirementCause(key string) string {
	return cmp.Or(requirementSources[key[strings.LastIndex(key, "/")+1:]], "the requirement on "+key) + " changed"
}
