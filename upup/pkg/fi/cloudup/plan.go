package cloudup

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/plan"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Plan says what an update does to each Karpenter group and its nodes. It marshals to the JSON that the commands print.
type Plan = plan.Plan

// planning is what an update has found out and announced about its effect.
type planning struct {
	plan *Plan
	// state is the store as the plan saw it.
	state    *published.State
	refusals finding.List
	lease    *published.Lease
	sights   sights
	// files holds what the manifest of one render, serialized, comes to in the store.
	serialized *published.Manifest
	files      []addonFile
}

// publishes reports whether the update brings the addon in line with the spec, or would if it were no dry run.
func (u *update) publishes() bool { return u.addon != nil && u.addon.lifecycle == fi.LifecycleSync }

// announcePlan works out the plan, shows it, and fails if it needs consent that was not given.
// Before stage 1 it allows for what that is about to do. After it, it shows the plan only if that has changed.
func (u *update) announcePlan(ctx context.Context, afterStage1 bool) error {
	if !u.publishes() {
		return nil
	}
	announced := u.plan
	if err := u.makePlan(ctx, afterStage1); err != nil {
		return err
	}
	if announced == nil || !sameEffect(announced, u.plan) {
		if announced != nil {
			u.plan.Notes = append(u.plan.Notes, "This plan replaces the one above: the cloud resources are now up to date, and the nodes' scripts depend on them.")
		}
		if err := u.announce(); err != nil {
			return err
		}
	}
	u.refusals = u.plan.Refusals(plan.Consent{Replacement: u.AcceptReplacement, PoolDeletion: u.AcceptPoolDeletion}, func(name string) bool {
		return slices.ContainsFunc(u.addon.nodes.groups, func(ig *kops.InstanceGroup) bool { return ig.Name == name && u.renderer.Compatible(ig) })
	})
	if u.Target == stock.TargetDryRun || len(u.refusals) == 0 {
		return nil
	}
	return slices.Concat(u.allFindings(), u.refusals)
}

func (u *update) announce() error {
	if u.Announce != nil {
		return u.Announce(u.plan)
	}
	return u.plan.Print(u.Out, false)
}

func sameEffect(a, b *Plan) bool {
	return slices.EqualFunc(a.Groups, b.Groups, func(a, b plan.Group) bool {
		return a.Name == b.Name && a.Action == b.Action && a.ReplacesNodes == b.ReplacesNodes
	})
}

func (u *update) makePlan(ctx context.Context, afterStage1 bool) error {
	if err := u.inspect(ctx); err != nil {
		return err
	}
	in := plan.Input{
		Driver:           u.provider,
		Old:              plan.Side{Manifest: u.state.Baseline(), Configs: u.state.Configs},
		New:              u.side(),
		Default:          u.addon.validator.Default,
		Stranded:         u.state.Stranded,
		OldIsUnannounced: u.state.Announced == nil,
	}
	var err error
	if in.Facts, err = u.planFacts(ctx, plan.Ask(u.provider, in.Old.Manifest, in.New.Manifest)); err != nil {
		return err
	}
	if !afterStage1 && len(in.Old.Manifest.Groups) > 0 {
		if in.AddressesChange, err = u.addressesWillChange(ctx); err != nil {
			return err
		}
	}
	if u.plan, err = plan.Compute(in); err != nil {
		return err
	}
	if u.plan.NeedsNodes() {
		notes := u.lookAtNodes(ctx, &in, u.plan.DeletesPools())
		if u.plan, err = plan.Compute(in); err != nil {
			return err
		}
		u.plan.Notes = notes
	}
	u.plan.Overwritten = u.state.Record.Overwritten(u.previous, u.managers())
	return ctx.Err()
}

// side returns what the update publishes, which is nothing for a cluster without Karpenter.
func (u *update) side() plan.Side {
	if u.addon == nil {
		return plan.Side{Manifest: &published.Manifest{}}
	}
	return plan.Side{Manifest: u.addon.manifest, Configs: u.addon.configs}
}

// managers tells for each group whether Karpenter manages it. One that a partial update keeps counts as managed.
func (u *update) managers() map[string]bool {
	groups := map[string]bool{}
	for _, ig := range u.InstanceGroups {
		groups[ig.Name] = isKarpenter(ig)
	}
	for name := range u.addon.manifest.Groups {
		groups[name] = true
	}
	return groups
}

// checkLegacyAddon refuses to replace Karpenter v0.x: no later controller drains its nodes or clears their finalizers.
func (u *update) checkLegacyAddon() error {
	legacy := slices.ContainsFunc(u.previous.Controller, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Provisioner" || o.GetKind() == "AWSNodeTemplate"
	})
	migrating := slices.ContainsFunc(u.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Annotations[api.MigrationAnnotation] != "" })
	if !legacy || migrating || !u.publishes() {
		return nil
	}
	u.reportCluster().Error("spec.karpenter", "the cluster runs Karpenter v0.x, whose nodes a later controller would abandon",
		fmt.Sprintf("Run kops-karpenter migrate --name %s", u.Cluster.Name))
	return u.allFindings()
}
