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
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// renderInput is all that the addon is rendered from.
type renderInput struct {
	Driver cloud.Driver
	// Cluster and InstanceGroups are as the user wrote them, and Completed has kOps's defaults.
	Cluster, Completed *kops.Cluster
	InstanceGroups     []*kops.InstanceGroup
	// Filter is nil unless the update is limited to some groups.
	Filter func(*kops.InstanceGroup) bool

	Renderer *render.Renderer
	Facts    provider.Facts
	Nodes    *kopsgraph.Nodes
	// Controllers holds the objects that belong to no group, and Validator knows their CRDs.
	Controllers []*unstructured.Unstructured
	Validator   *Validator
	// Stored is the addon as it was published when the update began.
	Stored *published.Manifest
	// Static holds the groups that are taken to have a static pool even if their maxSize is 0 and none is stored.
	Static map[string]bool
}

// Addon is what an update publishes for Karpenter.
type Addon struct {
	Manifest *published.Manifest
	// Configs and Scripts hold the files of the groups in this update, by group.
	Configs, Scripts map[string][]byte
	Findings         finding.List
}

// renderAddon renders and admits the objects of the groups in Nodes, with the files that it computed last.
func renderAddon(in renderInput) (*Addon, error) {
	a := &Addon{Manifest: &published.Manifest{Controller: in.Controllers, Groups: in.keptGroups()}, Configs: map[string][]byte{}, Scripts: map[string][]byte{}}
	for _, ig := range in.Nodes.Groups {
		if _, known := in.Facts.Images[ig.Spec.Image]; known {
			if err := in.render(ig, a); err != nil {
				return nil, err
			}
		}
	}
	a.Findings = append(a.Findings, poolNameClashes(a.Manifest)...)
	return a, nil
}

// render adds a group to the addon, or else the findings that say why it cannot be rendered.
func (in renderInput) render(ig *kops.InstanceGroup, a *Addon) (err error) {
	if a.Configs[ig.Name], a.Scripts[ig.Name], err = in.Nodes.Files(ig.Name); err != nil {
		return err
	}
	objects := func(ig *kops.InstanceGroup) (*render.Output, error) {
		return in.Renderer.Group(render.Input{
			Cluster: in.Completed, InstanceGroup: ig, Facts: in.Facts, Script: string(a.Scripts[ig.Name]), SSHPublicKeys: in.Nodes.SSHPublicKeys,
			Published: in.objectsOf(ig.Name),
		})
	}
	out, err := objects(ig)
	// Only the patched pools tell which types a group gets, and the marks of GPU nodes are in nodeup's config as well.
	if err == nil && out.GPU && !in.Renderer.Compatible(ig) {
		if marked := kopsgraph.WithGPUMarks(ig); marked != nil {
			if a.Configs[ig.Name], a.Scripts[ig.Name], err = in.Nodes.Rebuild(marked); err != nil {
				return err
			}
			out, err = objects(marked)
		}
	}
	if err != nil {
		a.Findings.For(api.KindInstanceGroup, ig.Name).Error("spec", err.Error(), "")
		return nil
	}
	group := &published.Group{Name: ig.Name, NodeClass: out.NodeClass, NodePools: out.NodePools}
	group.KeepPause(in.Stored)
	a.Manifest.Groups[ig.Name], a.Findings = group, append(a.Findings, joinFindings(out.Findings, in.admit(group))...)
	return nil
}

// objectsOf returns what is published for a group, or nil.
func (in renderInput) objectsOf(name string) *render.Output {
	if group := in.Stored.Groups[name]; group != nil {
		return &render.Output{NodeClass: group.NodeClass, NodePools: group.NodePools}
	}
	if in.Static[name] {
		return &render.Output{NodePools: []*unstructured.Unstructured{{Object: map[string]any{"spec": map[string]any{"replicas": int64(0)}}}}}
	}
	return nil
}

// keptGroups returns what is published for the groups that a partial update leaves alone, those that have left the spec included.
// Channels prunes whatever the manifest lacks, and a pruned pool drains all its nodes.
func (in renderInput) keptGroups() map[string]*published.Group {
	kept := map[string]*published.Group{}
	for name, group := range in.Stored.Groups {
		if in.Filter != nil && !slices.ContainsFunc(in.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Name == name && in.Filter(ig) }) {
			kept[name] = group
		}
	}
	return kept
}

// poolNameClashes finds a group that is named like another's burst pool or zone's pool, which may be one that a partial update keeps.
func poolNameClashes(manifest *published.Manifest) finding.List {
	var findings finding.List
	owners := map[string]string{}
	for _, group := range manifest.SortedGroups() {
		for _, pool := range group.NodePools {
			if other, taken := owners[pool.GetName()]; taken {
				findings.For(api.KindInstanceGroup, group.Name).Error("metadata.name",
					fmt.Sprintf("its NodePool %s has the name of one of the group %s", pool.GetName(), other), "Rename one of the groups")
			}
			owners[pool.GetName()] = group.Name
		}
	}
	return findings
}

// admit checks a group's objects as the API server, Karpenter and the cloud will, each as an update of what is published.
func (in renderInput) admit(group *published.Group) finding.List {
	var findings finding.List
	for _, object := range group.Objects() {
		problems := in.Validator.Check(in.Driver, object, in.publishedAs(object))
		if len(problems) == 0 {
			continue
		}
		source := in.sourceOf(group.Name)
		for _, problem := range problems {
			findings = append(findings, source.Finding(object, problem))
		}
		findings = source.Settings.Accepted(findings)
	}
	return findings
}

// sourceOf returns a group as the user wrote it. The renderer has reported what is wrong with its annotations.
func (in renderInput) sourceOf(group string) groupSource {
	ig := in.InstanceGroups[slices.IndexFunc(in.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Name == group })]
	defaults, _ := settings.ForCluster(in.Cluster)
	options, _ := defaults.ForGroup(ig)
	return groupSource{Driver: in.Driver, Cluster: in.Cluster, Group: ig, Settings: options}
}

// publishedAs returns the published object of the same kind and name, or nil. A burst pool's name may have been another group's.
func (in renderInput) publishedAs(object *unstructured.Unstructured) *unstructured.Unstructured {
	name := object.GetName()
	for _, owner := range []string{name, strings.TrimSuffix(name, api.BurstSuffix)} {
		if group := in.Stored.Groups[owner]; group != nil {
			for _, old := range group.Objects() {
				if old.GetName() == name && old.GetKind() == object.GetKind() {
					return old
				}
			}
		}
	}
	return nil
}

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
	held := func(name string) bool { return slices.Contains(slices.Collect(maps.Values(values)), any(name)) }
	if list == "spec.volumes" {
		return slices.IndexFunc(s.Group.Spec.Volumes, func(v kops.VolumeSpec) bool { return held(v.Device) })
	}
	return slices.IndexFunc(s.Group.Spec.AdditionalSecurityGroups, held)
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
