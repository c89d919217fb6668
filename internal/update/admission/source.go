package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// hintPrefix starts the tags that kOps derives from node labels and taints.
const hintPrefix = "k8s.io/cluster-autoscaler/node-template/"

// sourceFields names the field of a group that each generated field comes from. The longest match counts.
var sourceFields = map[string]string{
	"metadata":                        "metadata.name",
	"spec.template.spec.nodeClassRef": "metadata.name",
	"spec.replicas":                   "spec.minSize",
	"spec.limits":                     "spec.maxSize",
	"spec.weight":                     "spec.autoscalePriority",
	"spec.disruption.budgets":         "spec.rollingUpdate",
	"spec.template.spec.expireAfter":  "spec.maxInstanceLifetime",

	"spec.userData":                                "spec.additionalUserData",
	"spec.amiSelectorTerms":                        "spec.image",
	"spec.subnetSelectorTerms":                     "spec.subnets",
	"spec.securityGroupSelectorTerms":              "spec.additionalSecurityGroups",
	"spec.securityGroupSelectorTerms.0":            "spec.securityGroupOverride",
	"spec.instanceProfile":                         "spec.iam.profile",
	"spec.metadataOptions.httpTokens":              "spec.instanceMetadata.httpTokens",
	"spec.metadataOptions.httpPutResponseHopLimit": "spec.instanceMetadata.httpPutResponseHopLimit",
	"spec.blockDeviceMappings":                     "spec.volumes",
	"spec.blockDeviceMappings.0":                   "spec.image",
	"spec.blockDeviceMappings.0.ebs.volumeSize":    "spec.rootVolumeSize",
	"spec.blockDeviceMappings.0.ebs.volumeType":    "spec.rootVolumeType",
	"spec.blockDeviceMappings.0.ebs.iops":          "spec.rootVolumeIops",
	"spec.blockDeviceMappings.0.ebs.throughput":    "spec.rootVolumeThroughput",
	"spec.blockDeviceMappings.0.ebs.kmsKeyID":      "spec.rootVolumeEncryptionKey",

	"spec.startupScript":                 "spec.additionalUserData",
	"spec.imageSelectorTerms":            "spec.image",
	"spec.networkConfig":                 "spec.subnets",
	"spec.disks":                         "spec.rootVolumeType",
	"spec.disks.0.sizeGiB":               "spec.rootVolumeSize",
	"spec.disks.0.provisionedIOPS":       "spec.rootVolumeIops",
	"spec.disks.0.provisionedThroughput": "spec.rootVolumeThroughput",
	"spec.disks.0.kmsKeyName":            "spec.rootVolumeEncryptionKey",
}

// requirementFields does the same by the last part of a requirement's key.
var requirementFields = map[string]string{
	"arch":             "spec.image",
	"zone":             "spec.zones",
	"instance-type":    "spec.machineType",
	"instance-tenancy": "spec.tenancy",
	"capacity-type":    "spec.mixedInstancesPolicy",
}

// Source is what the user wrote for one group.
type Source struct {
	Driver   cloud.Driver
	Cluster  *kops.Cluster
	Group    *kops.InstanceGroup
	Settings settings.Group
}

// origin is a field of the Cluster or of the group.
type origin struct{ object, field string }

// Finding restates a problem of one of the group's objects as a finding on the field that the user wrote.
func (s Source) Finding(object *unstructured.Unstructured, problem Problem) finding.Finding {
	at := s.originOf(object, fieldpath.Resolve(object.Object, problem.Path))
	f := finding.Finding{Severity: finding.Error, Object: at.object, Field: at.field, Cause: problem.Message, Remedy: problem.Remedy}
	if problem.Doubt {
		f.Severity = finding.Warning
	}
	// An operation's index, or a field of the spec, does not show where the value lands.
	if !strings.HasSuffix(at.field, problem.Path) && problem.Path != "spec.replicas" {
		f.Cause += fmt.Sprintf(" (%s %s)", object.GetKind(), problem.Path)
	}
	return f
}

func (s Source) group(field string) origin { return origin{"InstanceGroup/" + s.Group.Name, field} }

func (s Source) cluster(field string) origin { return origin{"Cluster/" + s.Cluster.Name, field} }

func (s Source) originOf(object *unstructured.Unstructured, path []string) origin {
	if joined := strings.Join(path, "."); joined == "spec.tags" || joined == "spec.labels" || joined == labelsPath {
		if at, ok := s.largestShare(object, path); ok {
			return at
		}
	}
	if owner, field, ok := s.Settings.Origin(object, fieldpath.Spell(object.Object, path)); ok {
		return origin{owner, field}
	}
	for n := len(path) - 1; n > 1; n-- {
		if at, ok := s.entryOf(strings.Join(path[:n], "."), path[n], path[n+1:], fieldpath.Lookup(object.Object, path[:n+1])); ok {
			return at
		}
	}
	for n := len(path); n > 0; n-- {
		switch prefix := strings.Join(path[:n], "."); {
		case sourceFields[prefix] != "":
			return s.group(sourceFields[prefix])
		case prefix == "spec.serviceAccount":
			return s.cluster("spec.cloudConfig.gceServiceAccount")
		case prefix == "spec.networkTags" || prefix == "spec.subnetRangeName":
			return s.cluster("metadata.name")
		case prefix == "kind":
			return s.cluster(settings.Field(api.SettingsAnnotation, "controller.crds"))
		}
	}
	return s.group("spec")
}

// largestShare blames too many tags or labels on the field that gave the most of them.
func (s Source) largestShare(object *unstructured.Unstructured, path []string) (largest origin, ok bool) {
	entries, _ := fieldpath.Lookup(object.Object, path).(map[string]any)
	shares := map[origin]int{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		at := s.originOf(object, append(slices.Clip(path), key))
		if steps := fieldpath.Split(at.field); len(steps) > 2 {
			last := steps[len(steps)-1]
			at.field = strings.TrimSuffix(strings.TrimSuffix(at.field, "["+last+"]"), "."+last)
			if shares[at]++; shares[at] > shares[largest] {
				largest = at
			}
		}
	}
	return largest, len(shares) > 0
}

// entryOf finds the source of one entry of a generated list or mapping. rest is the path inside the entry.
func (s Source) entryOf(parent, key string, rest []string, entry any) (origin, bool) {
	spec := &s.Group.Spec
	switch parent {
	case labelsPath:
		return s.nodeLabel(key), true
	case "spec.tags", "spec.labels":
		return s.cloudLabel(key), true
	case "spec.template.spec.taints", "spec.template.spec.startupTaints":
		return s.taint(text(entry, "key")), true
	case requirementsPath:
		return s.requirement(text(entry, "key"), text(entry, "operator")), true
	case "spec.kubelet", "spec.kubeletConfiguration":
		return s.kubelet(key, rest), true
	case "spec.securityGroupSelectorTerms":
		i := slices.Index(spec.AdditionalSecurityGroups, text(entry, "id"))
		return s.group(fmt.Sprintf("spec.additionalSecurityGroups[%d]", i)), i >= 0
	case "spec.blockDeviceMappings":
		i := slices.IndexFunc(spec.Volumes, func(v kops.VolumeSpec) bool { return v.Device == text(entry, "deviceName") })
		names := map[string]string{"ebs.volumeSize": ".size", "ebs.volumeType": ".type", "ebs.iops": ".iops", "ebs.throughput": ".throughput", "ebs.kmsKeyID": ".key"}
		return s.group(fmt.Sprintf("spec.volumes[%d]%s", i, names[strings.Join(rest, ".")])), i >= 0 && key != "0"
	}
	return origin{}, false
}

func has(m map[string]string, key string) bool {
	_, ok := m[key]
	return ok
}

func (s Source) nodeLabel(key string) origin {
	switch entry := "[" + key + "]"; {
	case has(s.Group.Spec.NodeLabels, key):
		return s.group("spec.nodeLabels" + entry)
	case has(fi.ValueOf(s.Group.Spec.Kubelet).NodeLabels, key):
		return s.group("spec.kubelet.nodeLabels" + entry)
	case has(fi.ValueOf(s.Cluster.Spec.Kubelet).NodeLabels, key):
		return s.cluster("spec.kubelet.nodeLabels" + entry)
	}
	return s.group("metadata.name")
}

func (s Source) cloudLabel(key string) origin {
	if label, ok := strings.CutPrefix(key, hintPrefix+"label/"); ok && !has(s.Group.Spec.CloudLabels, key) {
		return s.nodeLabel(label)
	}
	switch taint, isTaint := strings.CutPrefix(key, hintPrefix+"taint/"); {
	case has(s.Group.Spec.CloudLabels, key):
		return s.group("spec.cloudLabels[" + key + "]")
	case has(s.Cluster.Spec.CloudLabels, key):
		return s.cluster("spec.cloudLabels[" + key + "]")
	case isTaint:
		return s.taint(taint)
	case key == "k8s-io-cluster-name":
		return s.cluster("metadata.name")
	}
	return s.group("metadata.name")
}

func (s Source) taint(key string) origin {
	for _, list := range []struct {
		at     origin
		taints []string
	}{
		{s.group("spec.taints"), s.Group.Spec.Taints},
		{s.group("spec.kubelet.taints"), fi.ValueOf(s.Group.Spec.Kubelet).Taints},
		{s.cluster("spec.kubelet.taints"), fi.ValueOf(s.Cluster.Spec.Kubelet).Taints},
	} {
		if i := slices.IndexFunc(list.taints, func(t string) bool { return strings.HasPrefix(t, key+"=") || strings.HasPrefix(t, key+":") }); i >= 0 {
			return origin{list.at.object, list.at.field + "[" + strconv.Itoa(i) + "]"}
		}
	}
	return s.group("spec.taints")
}

func (s Source) requirement(key, operator string) origin {
	const bounds = "spec.mixedInstancesPolicy.instanceRequirements"
	domain, name, _ := strings.Cut(key, "/")
	switch {
	case operator == string(corev1.NodeSelectorOpNotIn):
		return s.group(bounds + ".excludedInstanceTypes")
	case domain == "disk-type.gke.io":
		return s.group("spec.rootVolumeType")
	case name == "instance-type" && s.Group.Spec.MachineType == "":
		return s.group("spec.mixedInstancesPolicy.instances")
	}
	return s.group(cmp.Or(requirementFields[name], bounds))
}

// kubelet blames the Cluster for a figure that only it sets.
func (s Source) kubelet(name string, rest []string) origin {
	field := "spec.kubelet." + name
	if len(rest) > 0 && strings.HasSuffix(name, "Reserved") {
		field += "[" + rest[0] + "]"
	}
	sets := func(k kops.KubeletConfigSpec) bool {
		return name == "maxPods" && k.MaxPods != nil || name == "evictionHard" && k.EvictionHard != nil ||
			name == "kubeReserved" && k.KubeReserved != nil || name == "systemReserved" && k.SystemReserved != nil
	}
	if !sets(fi.ValueOf(s.Group.Spec.Kubelet)) && sets(fi.ValueOf(s.Cluster.Spec.Kubelet)) {
		return s.cluster(field)
	}
	return s.group(field)
}
