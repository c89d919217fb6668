package update

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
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
	// NoCanary and GoingBack are render.Input's.
	NoCanary  bool
	GoingBack bool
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
	if len(a.Manifest.Headroom()) > 0 {
		a.Manifest.Controller = withBuffers(in.Controllers, a.Findings.For(api.KindCluster, in.Cluster.Name))
	}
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
			Published: in.objectsOf(ig.Name), NoCanary: in.NoCanary, GoingBack: in.GoingBack,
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
	group := &published.Group{Name: ig.Name, NodeClass: out.NodeClass, NodePools: out.NodePools, Headroom: out.Headroom}
	group.KeepInForce(in.Stored)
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

// rollouts returns each group's setting, as it acts. The renderer has reported what is wrong with the annotations.
func (in renderInput) rollouts() map[string]settings.Rollout {
	defaults, _ := settings.ForCluster(in.Cluster)
	return lo.SliceToMap(api.KarpenterGroups(in.InstanceGroups), func(ig *kops.InstanceGroup) (string, settings.Rollout) {
		options, _ := defaults.ForGroup(ig)
		return ig.Name, lo.Ternary(in.NoCanary && options.Rollout == settings.RolloutCanary, settings.RolloutManual, options.Rollout)
	})
}
