package update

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
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// groupSource is what the user wrote for one group.
type groupSource struct {
	Driver   cloud.Driver
	Cluster  *kops.Cluster
	Group    *kops.InstanceGroup
	Settings settings.Group
}

// origin is a field of the Cluster or of the group.
type origin struct{ object, field string }

// Finding restates a problem of one of the group's objects as a finding on the field that the user wrote.
func (s groupSource) Finding(object *unstructured.Unstructured, problem Problem) finding.Finding {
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

func (s groupSource) group(field string) origin {
	return origin{"InstanceGroup/" + s.Group.Name, field}
}

func (s groupSource) cluster(field string) origin { return origin{"Cluster/" + s.Cluster.Name, field} }

func (s groupSource) originOf(object *unstructured.Unstructured, path []string) origin {
	table := s.Driver.Traits().Fields
	if joined := strings.Join(path, "."); joined == table.Path("cloudLabels") || joined == labelsPath {
		if at, ok := s.largestShare(object, path); ok {
			return at
		}
	}
	if owner, field, ok := s.Settings.Origin(object, fieldpath.Spell(object.Object, path)); ok {
		return origin{owner, field}
	}
	if slices.Equal(path, []string{"kind"}) {
		return s.cluster(settings.Field(api.SettingsAnnotation, "controller.crds"))
	}
	// The table knows requirements and the root volume by name, and not by their place in a list.
	named := slices.Clone(path)
	var entry any
	for i := range path {
		if _, inList := fieldpath.Lookup(object.Object, path[:i]).([]any); inList && entry == nil {
			entry = fieldpath.Lookup(object.Object, path[:i+1])
			if fieldpath.Get(entry, table.RootVolumeKey) == true {
				named[i] = provider.RootVolume
			}
			named[i] = cmp.Or(fieldpath.Text(entry, "key"), named[i])
		}
	}
	if tags := fieldpath.Split(table.Path("cloudLabels")); len(path) > len(tags) && slices.Equal(path[:len(tags)], tags) {
		if at, ok := s.cloudLabel(path[len(tags)]); ok {
			return at
		}
	}
	source, _ := table.Source(named)
	return s.narrow(source, entry)
}

// largestShare blames too many tags or labels on the field that gave the most of them.
func (s groupSource) largestShare(object *unstructured.Unstructured, path []string) (largest origin, ok bool) {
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

// narrow finds the entry of a field that a path comes from, and the object that has it. entry is the list item that the path is in.
func (s groupSource) narrow(source provider.FieldSource, entry any) origin {
	const bounds = "spec.mixedInstancesPolicy.instanceRequirements"
	switch field := source.Field; {
	case field == "":
		return s.group("spec")
	case source.OnCluster:
		return s.cluster(field)
	case fieldpath.Text(entry, "operator") == string(corev1.NodeSelectorOpNotIn):
		return s.group(bounds + ".excludedInstanceTypes")
	case field == "spec.machineType" && s.Group.Spec.MachineType == "":
		return s.group("spec.mixedInstancesPolicy.instances")
	case field == "spec.kubelet" && len(source.Rest) > 0:
		return s.kubelet(source.Rest[0], source.Rest[1:])
	case source.Key == "":
	case field == "spec.nodeLabels":
		return s.nodeLabel(source.Key)
	case field == "spec.taints":
		return s.taint(source.Key)
	case field == "spec.cloudLabels":
		// The user did not write it, so it is one that kOps derives from the group.
		return s.group(provider.NameField)
	}
	list, member, isEntry := strings.Cut(source.Field, "[*]")
	if i := s.indexOf(list, entry); isEntry && i >= 0 {
		return s.group(fmt.Sprintf("%s[%d]%s", list, i, member))
	}
	return s.group(list)
}

// indexOf finds the item of a list in the group whose ID or device a generated entry holds.
func (s groupSource) indexOf(list string, entry any) int {
	values, _ := entry.(map[string]any)
	isValue := func(name string) bool { return slices.Contains(slices.Collect(maps.Values(values)), any(name)) }
	if list == "spec.volumes" {
		return slices.IndexFunc(s.Group.Spec.Volumes, func(v kops.VolumeSpec) bool { return isValue(v.Device) })
	}
	return slices.IndexFunc(s.Group.Spec.AdditionalSecurityGroups, isValue)
}

func has(m map[string]string, key string) bool {
	_, ok := m[key]
	return ok
}

func (s groupSource) nodeLabel(key string) origin {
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

func (s groupSource) cloudLabel(key string) (origin, bool) {
	field := "spec.cloudLabels[" + key + "]"
	if has(s.Group.Spec.CloudLabels, key) {
		return s.group(field), true
	}
	return s.cluster(field), has(s.Cluster.Spec.CloudLabels, key)
}

func (s groupSource) taint(key string) origin {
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

// kubelet blames the Cluster for a figure that only it sets.
func (s groupSource) kubelet(name string, rest []string) origin {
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
