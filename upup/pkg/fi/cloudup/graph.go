package cloudup

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/sim"
)

// graph is kOps's task graph for a cluster, built and not yet run.
type graph struct {
	tasks map[string]fi.CloudupTask
	// model holds kOps's views of the Cluster and the groups, with its defaults filled in. Its tasks point to the same objects.
	model      *model.KopsModelContext
	assets     *assets.AssetBuilder
	lifecycles lifecycles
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

// stockCommand returns kOps's command for the views. It replaces the entries of groups with populated ones.
func (u *update) stockCommand(cluster *kops.Cluster, groups []*kops.InstanceGroup, target stock.Target) *stock.ApplyClusterCmd {
	return &stock.ApplyClusterCmd{
		Cloud: u.Cloud, Clientset: u.Clientset, Cluster: cluster, InstanceGroups: groups,
		TargetName: target, DryRun: target == stock.TargetDryRun, OutDir: u.OutDir,
		Phase: u.Phase, LifecycleOverrides: u.LifecycleOverrides, InstanceGroupFilter: u.GroupFilter,
		DeletionProcessing: u.deletionMode(), ControlPlaneRunningVersion: u.heldVersion(),
		// kOps would look for its version mark at the real state store's address.
		AllowKopsDowngrade: u.AllowKopsDowngrade || u.simulated,
	}
}

func (u *update) buildGraph(ctx context.Context, views []*kops.InstanceGroup) error {
	command := u.stockCommand(StockView(u.Cluster), views, u.Target)
	if err := buildTasks(ctx, command); err != nil {
		return err
	}
	g := &graph{
		tasks: command.TaskMap,
		model: &model.KopsModelContext{
			IAMModelContext: iam.IAMModelContext{Cluster: command.Cluster}, Region: u.Cloud.Region(),
			AllInstanceGroups: views, InstanceGroups: predicates.Filter(views, u.GroupFilter),
		},
		assets:     assets.NewAssetBuilder(u.Clientset.VFSContext(), command.Cluster.Spec.Assets, false),
		lifecycles: lifecyclesOf(u.Phase, u.Target, u.LifecycleOverrides),
	}
	if held := u.heldVersion(); held != "" && !strings.HasSuffix(u.Cluster.Spec.KubernetesVersion, held) {
		g.assets.KubeletSupportedVersion = held
	}
	if cloud, ok := u.Cloud.(awsup.AWSCloud); ok {
		var err error
		if g.model.AWSAccountID, g.model.AWSPartition, err = cloud.AccountInfo(ctx); err != nil {
			return fmt.Errorf("identifying the AWS account: %w", err)
		}
	}
	g.lifecycles.relaxForDryRun(g.tasks)
	g.writeThroughContext(u.simulated)
	dropTaintHints(g.tasks)
	g.mendNvidiaAddon()
	g.hideFromPriorityExpander(u.InstanceGroups)
	u.graph = g
	return nil
}

// writeThroughContext sends all files of the cluster's folder by the task context's path, which may be a simulated one.
func (g *graph) writeThroughContext(simulated bool) {
	folder := strings.TrimSuffix(g.model.Cluster.Spec.ConfigStore.Base, "/") + "/"
	if simulated {
		// These would copy the simulated keys and secrets to the real addresses.
		take(g.tasks, func(*fitasks.MirrorKeystore) bool { return true })
		take(g.tasks, func(*fitasks.MirrorSecrets) bool { return true })
	}
	for _, task := range g.tasks {
		file, ok := task.(*fitasks.ManagedFile)
		if !ok || file.Base == nil {
			continue
		}
		if below, inside := strings.CutPrefix(*file.Base+"/", folder); inside {
			file.Base, file.Location = nil, new(strings.TrimPrefix(path.Join(below, *file.Location), "/"))
		} else if simulated {
			file.Base = new(sim.InMemory(*file.Base))
		}
	}
}

// hideFromPriorityExpander fixes the autoscaler's priorities, where kOps would list every group that sets autoscale, even to false.
func (g *graph) hideFromPriorityExpander(written []*kops.InstanceGroup) {
	autoscaler := g.model.Cluster.Spec.ClusterAutoscaler
	if autoscaler == nil || autoscaler.CustomPriorityExpanderConfig != nil {
		return
	}
	priorities, hidden := map[string][]string{}, false
	for _, ig := range written {
		if isKarpenter(ig) {
			hidden = true
		} else if ig.Spec.Role.HasNode() && ig.Spec.Autoscale != nil {
			priority := strconv.Itoa(int(ig.Spec.AutoscalePriority))
			priorities[priority] = append(priorities[priority], ig.Name+"."+g.model.Cluster.Name)
		}
	}
	if hidden {
		autoscaler.CustomPriorityExpanderConfig = priorities
	}
}

func (g *graph) builderContext(ctx context.Context) *fi.CloudupModelBuilderContext {
	return (&fi.CloudupModelBuilderContext{Tasks: g.tasks, LifecycleOverrides: g.lifecycles.overrides}).WithContext(ctx)
}

// findDeletions adds the tasks that delete what the spec no longer has. kOps does so after the point where it left off.
func (g *graph) findDeletions(ctx context.Context, cloud fi.Cloud) error {
	spec := &g.model.Cluster.Spec
	if spec.CloudProvider.AWS == nil {
		return nil
	}
	context := &awsmodel.AWSModelContext{KopsModelContext: g.model}
	finders := []fi.HasDeletions{&awsmodel.IAMModelBuilder{AWSModelContext: context, Lifecycle: g.lifecycles.security, Cluster: g.model.Cluster}}
	if spec.CloudProvider.AWS.NodeTerminationHandler.IsQueueMode() || spec.Karpenter.IsEnabled() {
		finders = append(finders, &awsmodel.NodeTerminationHandlerBuilder{AWSModelContext: context, Lifecycle: g.lifecycles.cluster})
	}
	for _, finder := range finders {
		if err := finder.FindDeletions(g.builderContext(ctx), cloud); err != nil {
			return fmt.Errorf("looking for resources to delete: %w", err)
		}
	}
	return nil
}

// take removes the first task of type T that matches from the graph, and returns it. It returns nil if there is none.
func take[T fi.CloudupTask](tasks map[string]fi.CloudupTask, matches func(T) bool) (found T) {
	for key, task := range tasks {
		if task, ok := task.(T); ok && matches(task) {
			delete(tasks, key)
			return task
		}
	}
	return found
}
