// Package render turns InstanceGroups into NodePools and NodeClasses. It does no I/O, and knows no cloud.
package render

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	kindCluster = "Cluster"
	kindGroup   = "InstanceGroup"
)

// Renderer renders the Karpenter groups of one cluster.
type Renderer struct {
	provider provider.Provider
	traits   provider.Traits
	types    *provider.TypeTable
	cluster  settings.Cluster
	groups   map[string]settings.Group
}

// New checks a Cluster and all its groups as the user wrote them, and reads their annotations.
// The Renderer works whatever the findings: it leaves out what they refuse, so that all findings can come at once.
func New(p provider.Provider, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*Renderer, finding.List) {
	r := &Renderer{provider: p, traits: p.Traits(), groups: map[string]settings.Group{}}
	r.types = &provider.TypeTable{TypeNaming: r.traits.Types, CPULabel: r.traits.CPULabel, MemoryLabel: r.traits.MemoryLabel, FamilyLabel: r.traits.FamilyLabel}
	var findings finding.List
	r.cluster, findings = settings.ForCluster(cluster)
	r.checkCluster(cluster, findings.For(kindCluster, cluster.Name))
	findings = r.cluster.Accepted(findings)

	for _, ig := range groups {
		if ig.Spec.Manager != kops.InstanceManagerKarpenter {
			r.checkOrdinaryGroup(ig, findings.For(kindGroup, ig.Name))
			continue
		}
		options, own := r.cluster.ForGroup(ig)
		report := own.For(kindGroup, ig.Name)
		if options.Compatibility != "" && !r.traits.InStock {
			options.Compatibility = ""
			report.Warning(settings.Field(api.SettingsAnnotation, "compatibility"), "has no effect: stock kOps runs no Karpenter groups on this cloud", "Remove the setting")
		}
		r.groups[ig.Name] = options
		r.checkGroup(cluster, ig, report)
		findings = append(findings, options.Accepted(own)...)
	}
	return r, findings
}

// Images returns the names of the images that a group needs facts about, by the field that names each.
func (r *Renderer) Images(ig *kops.InstanceGroup) map[string]string {
	images := map[string]string{"spec.image": ig.Spec.Image}
	for architecture, name := range r.groups[ig.Name].Images {
		images[imageField(architecture)] = name
	}
	return images
}

// Compatible reports whether a group asks for what stock kOps 1.37 renders.
func (r *Renderer) Compatible(ig *kops.InstanceGroup) bool {
	return r.groups[ig.Name].Compatibility != ""
}

// Input is a group with all that its objects are made from.
type Input struct {
	// Cluster and InstanceGroup have kOps's defaults filled in, but for the group's machine type and sizes, which stay as written.
	Cluster       *kops.Cluster
	InstanceGroup *kops.InstanceGroup
	// Facts must hold the group's Images, and should hold its MachineTypes.
	Facts         provider.Facts
	Script        string
	SSHPublicKeys [][]byte
	// NoCanary says that no command will see the change through, as under Terraform. "rollout: canary" then acts as "manual".
	NoCanary bool
	// GoingBack says that this is a rollback, which today's headroom must not stop.
	GoingBack bool
	// Published holds the group's objects as they are published, or is nil. A static pool stays one while maxSize is 0,
	// and a limit allows for the nodes that were launched from them.
	Published *Output
}

// Output holds a group's objects.
type Output struct {
	NodeClass *unstructured.Unstructured
	// NodePools is the pool named after the group, then those of its further zones and its burst pool, if it has any.
	NodePools []*unstructured.Unstructured
	// Headroom holds the PodTemplate and the CapacityBuffer of a group with that setting.
	Headroom []*unstructured.Unstructured
	// GPU says that every type that the pools allow has a GPU, and that kOps sets it up.
	GPU      bool
	Findings finding.List
}

func (o *Output) isStatic() bool {
	return o != nil && len(o.NodePools) > 0 && fieldpath.Get(o.NodePools[0].Object, "spec.replicas") != nil
}

// Group renders one of the Karpenter groups that were given to New.
func (r *Renderer) Group(in Input) (*Output, error) {
	ig := in.InstanceGroup
	options, ok := r.groups[ig.Name]
	if !ok {
		return nil, fmt.Errorf("%s is not a Karpenter group of this cluster", ig.Name)
	}
	if _, ok := in.Facts.Images[ig.Spec.Image]; !ok {
		return nil, fmt.Errorf("group %s: the facts lack its image %q", ig.Name, ig.Spec.Image)
	}
	if in.NoCanary && options.Rollout == settings.RolloutCanary {
		options.Rollout = settings.RolloutManual
	}
	out, patched := &Output{}, sets.New[string]()
	compatible := r.Compatible(ig)
	g := &provider.Group{
		Cluster: in.Cluster, InstanceGroup: ig, Script: in.Script, SSHPublicKeys: in.SSHPublicKeys,
		Kubelet: kubeletFigures(ig.Spec.Kubelet), Compatible: compatible, FollowImage: options.FollowImage || compatible,
		Patch: func(class *unstructured.Unstructured) {
			// Patching gives the class a new map.
			before := class.Object
			out.Findings = append(out.Findings, options.PatchNodeClass(r.traits.Fields, class)...)
			for _, path := range []string{r.traits.Fields.Path("image"), r.traits.Fields.Path("subnets")} {
				if !reflect.DeepEqual(fieldpath.Get(before, path), fieldpath.Get(class.Object, path)) {
					patched.Insert(path)
				}
			}
		},
		Report: out.Findings.For(kindGroup, ig.Name), ReportCluster: out.Findings.For(kindCluster, in.Cluster.Name),
	}
	g.Images = images(g, options, in.Facts)
	g.MachineTypes = r.bootableTypes(g, in.Facts)
	for _, label := range []string{r.traits.FamilyLabel, corev1.LabelInstanceTypeStable} {
		named, _ := options.PatchedValues(label, corev1.NodeSelectorOpIn)
		g.PatchedTypes = append(g.PatchedTypes, named...)
	}
	r.reserveForNode(g)

	class, err := r.provider.NodeClass(g)
	if err != nil {
		return nil, fmt.Errorf("rendering the NodeClass of group %s: %w", ig.Name, err)
	}
	out.NodeClass = class.Object
	r.reserveForFileSystem(g, class.Object)
	site := r.siteOf(g, class, patched, in.Facts.Offers)
	var types, allowed []provider.Type
	for _, values := range r.pools(g, options, class, in.Published.isStatic()) {
		if allowed, err = r.renderPool(g, values, site, in.Published, out); err != nil {
			return nil, fmt.Errorf("rendering NodePool %s: %w", values.Name, err)
		}
		types = append(types, allowed...)
	}
	out.GPU = checkGPUs(g, types)
	if out.Headroom, err = r.headroom(g, options, out.NodePools, allowed, in); err != nil {
		return nil, fmt.Errorf("rendering the headroom of group %s: %w", ig.Name, err)
	}
	for _, object := range slices.Concat([]*unstructured.Unstructured{out.NodeClass}, out.NodePools, out.Headroom) {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Merge(addon.Labels(), labels.Set{api.GroupLabel: ig.Name})))
	}
	rendering := lo.Ternary(compatible, settings.CompatibilityKops137, api.Rendering)
	out.NodeClass.SetAnnotations(labels.Merge(out.NodeClass.GetAnnotations(), labels.Set{api.RenderingAnnotation: rendering}))
	out.Findings = options.Accepted(out.Findings)
	return out, nil
}

func imageField(architecture string) string {
	return settings.Field(api.SettingsAnnotation, "images."+architecture)
}

// images returns spec.image, then the images of further architectures.
func images(g *provider.Group, options settings.Group, facts provider.Facts) []provider.NamedImage {
	name := g.InstanceGroup.Spec.Image
	images := []provider.NamedImage{{Name: name, Image: facts.Images[name]}}
	for _, architecture := range slices.Sorted(maps.Keys(options.Images)) {
		name := options.Images[architecture]
		switch image, known := facts.Images[name]; {
		case !known || image.ID == images[0].ID && architecture == image.Architecture:
		case image.Architecture != architecture:
			g.Report.Error(imageField(architecture), fmt.Sprintf("%s is an %s image", name, image.Architecture), "Name an "+architecture+" image")
		case architecture == images[0].Architecture:
			g.Report.Warning(imageField(architecture), "is not used, since spec.image is the group's "+architecture+" image", "Remove one of them")
		default:
			images = append(images, provider.NamedImage{Name: name, Image: image})
		}
	}
	return images
}
