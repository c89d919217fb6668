package cloudup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"

	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/admission"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// addon is what an update publishes for Karpenter, and what it takes to render that again.
type addon struct {
	lifecycle  fi.Lifecycle
	controller []*unstructured.Unstructured
	validator  *admission.Validator
	nodes      *nodes
	// channel is kOps's task for the bootstrap channel, taken out of the graph. It still lists the other addons.
	channel *bootstrapchannelbuilder.BootstrapChannel

	// The fields below are the result of the last render.
	manifest *published.Manifest
	// configs and scripts hold the files of the groups in this update, by group.
	configs, scripts map[string][]byte
	findings         finding.List
}

// buildAddon takes the Karpenter groups out of the graph, and renders the addon for the cloud as it is now.
func (u *update) buildAddon(ctx context.Context, views []*kops.InstanceGroup) (err error) {
	a := &addon{channel: take(u.graph.tasks, func(*bootstrapchannelbuilder.BootstrapChannel) bool { return true })}
	if a.channel == nil {
		return errors.New("kOps's graph has no bootstrap channel")
	}
	if a.lifecycle, err = u.graph.lifecycles.ofStage2(); err != nil {
		return err
	}
	if a.nodes, err = u.buildNodes(ctx, views); err != nil {
		return err
	}
	if a.controller, err = u.controllerObjects(ctx); err != nil {
		return err
	}
	if a.validator, err = admission.New(a.controller); err != nil {
		return fmt.Errorf("reading the addon's CRDs: %w", err)
	}
	u.addon = a
	if _, err := u.renderAddon(ctx); err != nil {
		return err
	}
	grantControllerRights(u.graph, a.manifest)
	return nil
}

// renderAddon renders and admits the groups' objects. It reports whether they may differ from the last render,
// as they do once stage 1 has made the CA or a load balancer.
func (u *update) renderAddon(ctx context.Context) (bool, error) {
	a := u.addon
	stale, err := a.nodes.refresh(u.taskContext(ctx, nil, u.graph.tasks))
	if err != nil || !stale && a.manifest != nil {
		return false, err
	}
	a.manifest = &published.Manifest{Controller: a.controller, Groups: u.keptGroups()}
	a.configs, a.scripts, a.findings = map[string][]byte{}, map[string][]byte{}, nil
	for _, ig := range a.nodes.groups {
		if _, known := u.facts.Images[ig.Spec.Image]; !known {
			continue
		}
		if a.configs[ig.Name], a.scripts[ig.Name], err = a.nodes.files(ig.Name); err != nil {
			return false, err
		}
		out, err := u.renderer.Group(render.Input{
			Cluster: u.graph.model.Cluster, InstanceGroup: ig, Facts: u.facts, Script: string(a.scripts[ig.Name]), SSHPublicKeys: a.nodes.sshPublicKeys,
		})
		if err != nil {
			a.findings.For(kindGroup, ig.Name).Error("spec", err.Error(), "")
			continue
		}
		group := &published.Group{Name: ig.Name, NodeClass: out.NodeClass, NodePools: out.NodePools}
		a.manifest.Groups[ig.Name] = group
		a.findings = append(a.findings, withoutRepeats(out.Findings, u.admit(ig, group))...)
	}
	a.findings = append(a.findings, poolNameClashes(a.manifest)...)
	return true, nil
}

// keptGroups returns what is published for the groups that a partial update leaves alone, those that have left the spec included.
// Channels prunes whatever the manifest lacks, and a pruned pool drains all its nodes.
func (u *update) keptGroups() map[string]*published.Group {
	kept := map[string]*published.Group{}
	for name, group := range u.previous.Groups {
		if u.GroupFilter != nil && !slices.ContainsFunc(u.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Name == name && u.selected(ig) }) {
			kept[name] = group
		}
	}
	return kept
}

// poolNameClashes finds a group that is named like another's burst pool, which may be one that a partial update keeps.
func poolNameClashes(manifest *published.Manifest) finding.List {
	var findings finding.List
	owners := map[string]string{}
	for _, group := range manifest.SortedGroups() {
		for _, pool := range group.NodePools {
			if other, taken := owners[pool.GetName()]; taken {
				findings.For(kindGroup, group.Name).Error("metadata.name",
					fmt.Sprintf("its NodePool %s has the name of one of the group %s", pool.GetName(), other), "Rename one of the groups")
			}
			owners[pool.GetName()] = group.Name
		}
	}
	return findings
}
