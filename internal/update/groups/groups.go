// Package groups renders the NodeClass and the NodePools of each Karpenter group, and checks that they would be accepted.
package groups

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/revision"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/admission"
	"github.com/kops-karpenter/kops-karpenter/internal/update/check"
	"github.com/kops-karpenter/kops-karpenter/internal/update/plan"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// Input is all that the addon is rendered from.
type Input struct {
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
	Validator   *admission.Validator
	// Stored is the addon as it was published when the update began.
	Stored *published.Manifest
	// Running decides each group's revision, and Ask answers what it takes to know whether a change replaces its nodes.
	Running published.Running
	Ask     func(cloud.Questions) (cloud.PlanFacts, error)
	Assume  Assumption
}

// Assumption stands in for the state store of a spec that is taken to be published, as the one that a diff starts from.
type Assumption struct {
	Published bool
	// Revisions holds the groups that are not at the latest revision.
	Revisions map[string]revision.Number
	// Static holds the groups that have a static pool even if their maxSize is 0.
	Static map[string]bool
}

// Addon is what an update publishes for Karpenter.
type Addon struct {
	Manifest *published.Manifest
	// Configs and Scripts hold the files of the groups in this update, by group.
	Configs, Scripts map[string][]byte
	// Fixes holds what each group takes of a later revision.
	Fixes    map[string]plan.Fixes
	Findings finding.List

	// unchanged gives the settings of each group that stays as it is published.
	unchanged map[string]func() settings.Group
}

// rendering is one group at one revision.
type rendering struct {
	ig *kops.InstanceGroup
	// group is nil if the findings say that it could not be rendered.
	group          *published.Group
	config, script []byte
	findings       finding.List

	fixes     *revision.Set
	taken     plan.Fixes
	unchanged bool
}

// Render renders and admits the objects of the groups in Nodes, with the files that it computed last.
func Render(in Input) (*Addon, error) {
	renderings, err := in.renderAll()
	if err != nil {
		return nil, err
	}
	a := &Addon{
		Manifest: &published.Manifest{Controller: in.Controllers, Groups: in.keptGroups()},
		Configs:  map[string][]byte{}, Scripts: map[string][]byte{}, Fixes: map[string]plan.Fixes{}, unchanged: map[string]func() settings.Group{},
	}
	leave := func(name string) { a.unchanged[name] = func() settings.Group { return in.sourceOf(name).Settings } }
	for name := range a.Manifest.Groups {
		leave(name)
	}
	for _, r := range renderings {
		name, admission := r.ig.Name, finding.List(nil)
		a.Configs[name], a.Scripts[name], a.Fixes[name] = r.config, r.script, r.taken
		if r.group != nil {
			a.Manifest.Groups[name], admission = r.group, in.admit(r.group)
		}
		if r.unchanged {
			leave(name)
			// This covers what the group's rendering says about the Cluster.
			r.findings, admission = tolerate(r.findings, a.unchanged[name]), tolerate(admission, a.unchanged[name])
		}
		a.Findings = append(a.Findings, check.Join(r.findings, admission)...)
	}
	a.Findings = append(a.Findings, poolNameClashes(a.Manifest)...)
	return a, nil
}

// renderAll renders each group at the revision that it is to have.
func (in Input) renderAll() (renderings []*rendering, err error) {
	for _, ig := range in.Nodes.Groups {
		if _, known := in.Facts.Images[ig.Spec.Image]; !known {
			continue
		}
		number := in.revisionOf(ig)
		if number > revision.Latest {
			return nil, fmt.Errorf("a newer release of kops-karpenter has published the group %s (revision %d, and this release knows %d). Use that release", ig.Name, number, revision.Latest)
		}
		r, err := in.render(ig, number)
		if err != nil {
			return nil, err
		}
		r.unchanged = r.group != nil && (in.Assume.Published || in.Running.Unchanged(r.group))
		renderings = append(renderings, r)
	}
	replaced, err := in.replacedAnyway(renderings)
	for i, r := range renderings {
		if err == nil && in.behind(r) {
			renderings[i], err = in.advance(r, replaced[r.ig.Name])
		}
	}
	return renderings, err
}

// render renders a group at a revision, with some fixes of later ones.
func (in Input) render(ig *kops.InstanceGroup, number revision.Number, more ...revision.Fix) (_ *rendering, err error) {
	r := &rendering{ig: ig, fixes: revision.At(number, more...)}
	if r.config, r.script, err = in.Nodes.Files(ig.Name); err != nil {
		return nil, err
	}
	objects := func(ig *kops.InstanceGroup) (*render.Output, error) {
		return in.Renderer.Group(render.Input{
			Cluster: in.Completed, InstanceGroup: ig, Facts: in.Facts, Script: string(r.script), SSHPublicKeys: in.Nodes.SSHPublicKeys,
			Published: in.objectsOf(ig.Name), Fixes: r.fixes,
		})
	}
	out, err := objects(ig)
	// Only the patched pools tell which types a group gets, and the marks of GPU nodes are in nodeup's config as well.
	if err == nil && out.GPU {
		if marked := kopsgraph.WithGPUMarks(ig); marked != nil && r.fixes.Has(revision.GPUMarks) {
			if r.config, r.script, err = in.Nodes.Rebuild(marked); err != nil {
				return nil, err
			}
			out, err = objects(marked)
		}
	}
	if err != nil {
		r.findings.For(api.KindInstanceGroup, ig.Name).Error("spec", err.Error(), "")
		return r, nil
	}
	r.group, r.findings = &published.Group{Name: ig.Name, NodeClass: out.NodeClass, NodePools: out.NodePools}, out.Findings
	r.group.SetRevision(number)
	r.group.KeepPause(in.Stored)
	return r, nil
}

// objectsOf returns what is published for a group, or nil.
func (in Input) objectsOf(name string) *render.Output {
	if group := in.Stored.Groups[name]; group != nil {
		return &render.Output{NodeClass: group.NodeClass, NodePools: group.NodePools}
	}
	if in.Assume.Static[name] {
		return &render.Output{NodePools: []*unstructured.Unstructured{{Object: map[string]any{"spec": map[string]any{"replicas": int64(0)}}}}}
	}
	return nil
}

// keptGroups returns what is published for the groups that a partial update leaves alone, those that have left the spec included.
// Channels prunes whatever the manifest lacks, and a pruned pool drains all its nodes.
func (in Input) keptGroups() map[string]*published.Group {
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
