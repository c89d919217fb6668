// Package kopsgraph has kOps build its task graph, takes the Karpenter groups out of it, and runs the rest.
// It holds all that depends on how kOps's ApplyClusterCmd works inside.
package kopsgraph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Graph is kOps's task graph for a cluster, with the driver of its cloud.
type Graph struct {
	*cloud.Graph
	Options Options
	driver  cloud.Driver
	stored  *Stored
}

// Selects reports whether a group is part of the update.
func (o Options) Selects(ig *kops.InstanceGroup) bool {
	return o.GroupFilter == nil || o.GroupFilter(ig)
}

// Command returns kOps's command for a spec. It replaces the entries of groups with populated ones.
func (o Options) Command(cluster *kops.Cluster, groups []*kops.InstanceGroup) *stock.ApplyClusterCmd {
	prepareFileHashes(cluster)
	command := &stock.ApplyClusterCmd{
		Cloud: o.Cloud, Clientset: o.Clientset, Cluster: cluster, InstanceGroups: groups,
		TargetName: o.Target, DryRun: o.Target == stock.TargetDryRun, OutDir: o.OutDir,
		Phase: o.Phase, LifecycleOverrides: o.LifecycleOverrides, InstanceGroupFilter: o.GroupFilter,
		ControlPlaneRunningVersion: o.kubeletVersion(), AllowKopsDowngrade: o.AllowKopsDowngrade,
		DeletionProcessing: fi.DeletionProcessingModeDeleteIfNotDeferrred,
	}
	switch {
	case o.Target == stock.TargetTerraform:
		command.DeletionProcessing = fi.DeletionProcessingModeIgnore
	case o.Prune:
		command.DeletionProcessing = fi.DeletionProcessingModeDeleteIncludingDeferred
	}
	return command
}

// Build has kOps build its graph. The Cluster and the groups are as the user wrote them, and stay so.
func Build(ctx context.Context, driver cloud.Driver, o Options, stored *Stored, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*Graph, error) {
	copies := KopsGroups(driver, groups)
	command := o.Command(driver.KopsCluster(cluster), copies)
	command.Clientset = stored
	if err := buildTasks(ctx, command); err != nil {
		return nil, err
	}
	g := &Graph{Options: o, driver: driver, stored: stored, Graph: &cloud.Graph{
		Tasks: command.TaskMap,
		Model: &model.KopsModelContext{
			IAMModelContext: iam.IAMModelContext{Cluster: command.Cluster}, Region: o.Cloud.Region(),
			AllInstanceGroups: copies, InstanceGroups: predicates.Filter(copies, o.GroupFilter),
		},
		Assets: assets.NewAssetBuilder(o.Clientset.VFSContext(), command.Cluster.Spec.Assets, false),
		Cloud:  o.Cloud, LifecycleOverrides: o.LifecycleOverrides, Deletions: command.DeletionProcessing,
	}}
	if o.kubeletVersion() != "" && !strings.HasSuffix(cluster.Spec.KubernetesVersion, o.kubeletVersion()) {
		g.Assets.KubeletSupportedVersion = o.kubeletVersion()
	}
	if err := g.openStores(cluster); err != nil {
		return nil, err
	}
	g.setLifecycles()
	g.writeThroughBase()
	g.lockOutStock(groups)
	g.completeNvidiaAddon()
	g.hideFromPriorityExpander(groups)
	return g, driver.CompleteGraph(ctx, g.Graph)
}

// noTarget is a target that kOps does not know.
const noTarget stock.Target = "kops-karpenter"

// buildTasks is the seam into kOps. ApplyClusterCmd has no hook for further model builders,
// but it looks at its target only after it has built the whole graph, and leaves that behind.
func buildTasks(ctx context.Context, command *stock.ApplyClusterCmd) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("kOps failed on this spec: %v", failure)
		}
	}()
	command.TargetName = noTarget
	switch _, err := command.Run(ctx); {
	case err == nil:
		return errors.New("kOps ran its tasks on a target that it should not know")
	case len(command.TaskMap) == 0 || err.Error() != fmt.Sprintf("unsupported target type %q", noTarget):
		return err
	}
	return nil
}

func (g *Graph) openStores(cluster *kops.Cluster) (err error) {
	if g.Base, err = g.Options.Clientset.ConfigBaseFor(cluster); err != nil {
		return fmt.Errorf("finding the cluster's folder in the state store: %w", err)
	}
	if g.Keystore, err = g.Options.Clientset.KeyStore(cluster); err != nil {
		return fmt.Errorf("opening the key store: %w", err)
	}
	if g.Secrets, err = g.Options.Clientset.SecretStore(cluster); err != nil {
		return fmt.Errorf("opening the secret store: %w", err)
	}
	return nil
}

// writeThroughBase sends all files of the cluster's folder by the path that the clientset gives for it, not by its address.
func (g *Graph) writeThroughBase() {
	folder := strings.TrimSuffix(g.Model.Cluster.Spec.ConfigStore.Base, "/") + "/"
	for _, task := range g.Tasks {
		if file, ok := task.(*fitasks.ManagedFile); ok && file.Base != nil {
			if below, inside := strings.CutPrefix(*file.Base+"/", folder); inside {
				file.Base, file.Location = nil, new(strings.TrimPrefix(path.Join(below, *file.Location), "/"))
			}
		}
	}
}

// hideFromPriorityExpander fixes the autoscaler's priorities, where kOps would list every group that sets autoscale, even to false.
func (g *Graph) hideFromPriorityExpander(written []*kops.InstanceGroup) {
	autoscaler := g.Model.Cluster.Spec.ClusterAutoscaler
	if autoscaler == nil || autoscaler.CustomPriorityExpanderConfig != nil {
		return
	}
	priorities, hidden := map[string][]string{}, false
	for _, ig := range written {
		if api.IsKarpenter(ig) {
			hidden = true
		} else if ig.Spec.Role.HasNode() && ig.Spec.Autoscale != nil {
			priority := strconv.Itoa(int(ig.Spec.AutoscalePriority))
			priorities[priority] = append(priorities[priority], ig.Name+"."+g.Model.Cluster.Name)
		}
	}
	if hidden {
		autoscaler.CustomPriorityExpanderConfig = priorities
	}
}

// Options says which graph to build.
type Options struct {
	ops.UpdateOptions
	Clientset simple.Clientset
	Cloud     fi.Cloud
}

// kubeletVersion is the Kubernetes version that kubelets must not go beyond, or "" if there is none.
func (o Options) kubeletVersion() string {
	return lo.Ternary(o.IgnoreKubeletVersionSkew, "", strings.TrimPrefix(o.ControlPlaneRunningVersion, "v"))
}

// KopsGroups returns copies of the groups that kOps's own code can be given. A Karpenter group loses what kOps
// would refuse for an autoscaling group's reasons, or act on wrongly.
func KopsGroups(driver cloud.Driver, groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	copies := DeepCopies(groups)
	for _, ig := range api.KarpenterGroups(copies) {
		spec := &ig.Spec
		spec.Manager, spec.Autoscale = driver.Profile().KopsManager, new(false)
		spec.MachineType, spec.MinSize, spec.MaxSize = "", nil, nil
		spec.MaxPrice, spec.CPUCredits, spec.MaxInstanceLifetime = nil, nil, nil
		if policy := spec.MixedInstancesPolicy; policy != nil {
			policy.Instances, policy.InstanceRequirements, policy.OnDemandBase = nil, nil, nil
		}
	}
	return copies
}

// populated returns a group as it was written, with the defaults that kOps gave its copy.
func populated(written, copied *kops.InstanceGroup) *kops.InstanceGroup {
	ig := written.DeepCopy()
	ig.Spec.Image, ig.Spec.Subnets, ig.Spec.Kubelet = copied.Spec.Image, copied.Spec.Subnets, copied.Spec.Kubelet
	ig.Spec.NodeLabels, ig.Spec.Taints = copied.Spec.NodeLabels, copied.Spec.Taints
	return ig
}

// DeepCopies copies each group.
func DeepCopies(groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	copies := make([]*kops.InstanceGroup, len(groups))
	for i, ig := range groups {
		copies[i] = ig.DeepCopy()
	}
	return copies
}

// setLifecycles works out the lifecycles that kOps gives the tasks of each phase.
func (g *Graph) setLifecycles() {
	dryRun := g.Options.Target == stock.TargetDryRun
	g.SecurityLifecycle, g.ClusterLifecycle = fi.LifecycleSync, fi.LifecycleSync
	switch g.Options.Phase {
	case stock.PhaseNetwork:
		g.SecurityLifecycle, g.ClusterLifecycle = fi.LifecycleIgnore, fi.LifecycleIgnore
	case stock.PhaseSecurity:
		g.ClusterLifecycle = fi.LifecycleIgnore
	case stock.PhaseCluster:
		g.SecurityLifecycle = fi.LifecycleExistsAndValidates
		if dryRun {
			g.SecurityLifecycle = fi.LifecycleExistsAndWarnIfChanges
		}
	}
	// A dry run of the cluster phase goes on past what earlier phases have not made.
	// kOps sees to that only when it knows that the target is a dry run.
	for _, task := range g.Tasks {
		phased, ok := task.(fi.HasLifecycle)
		if ok && dryRun && phased.GetLifecycle() == fi.LifecycleExistsAndValidates && g.LifecycleOverrides[fi.TypeNameForTask(task)] == "" {
			phased.SetLifecycle(fi.LifecycleExistsAndWarnIfChanges)
		}
	}
}

// AddonLifecycle returns the lifecycle of the tasks that stage 2 replaces. They must agree:
// a node whose script holds the hash of another config cannot join, and channels trusts the channel's hash.
func (g *Graph) AddonLifecycle() (fi.Lifecycle, error) {
	files := cmp.Or(g.LifecycleOverrides["ManagedFile"], g.ClusterLifecycle)
	for _, task := range []string{"AddonManifest", "BootstrapChannel", "BootstrapScript"} {
		// A script is computed under any lifecycle but Ignore.
		own := cmp.Or(g.LifecycleOverrides[task], g.ClusterLifecycle)
		if own != files && (task != "BootstrapScript" || own == fi.LifecycleIgnore) {
			return "", fmt.Errorf("the lifecycle overrides give ManagedFile %s and %s %s, which would publish a Karpenter group's config apart from its NodeClass, "+
				"and its new nodes could not join. Give ManagedFile, AddonManifest and BootstrapChannel the same lifecycle", files, task, own)
		}
	}
	return files, nil
}
