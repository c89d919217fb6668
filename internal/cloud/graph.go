package cloud

import (
	"context"

	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
)

// TasksAtOnce bounds the requests that an update has in flight.
const TasksAtOnce = 24

// Graph is kOps's task graph for a cluster, built and not yet run.
type Graph struct {
	Tasks map[string]fi.CloudupTask
	// Model holds kOps's copies of the Cluster and the groups, with its defaults filled in. The tasks point to the same objects.
	Model  *model.KopsModelContext
	Assets *assets.AssetBuilder

	// SecurityLifecycle and ClusterLifecycle are those that kOps gives the tasks of these phases.
	SecurityLifecycle, ClusterLifecycle fi.Lifecycle
	LifecycleOverrides                  map[string]fi.Lifecycle
	Deletions                           fi.DeletionProcessingMode

	Cloud fi.Cloud
	// Base is the cluster's folder in the state store.
	Base     vfs.Path
	Keystore fi.Keystore
	Secrets  fi.SecretStore
}

// BuilderContext is the context in which a model builder adds to the graph.
func (g *Graph) BuilderContext(ctx context.Context) *fi.CloudupModelBuilderContext {
	return (&fi.CloudupModelBuilderContext{Tasks: g.Tasks, LifecycleOverrides: g.LifecycleOverrides}).WithContext(ctx)
}

// TaskContext is the context for running tasks. With no target, it serves those that only compute.
func (g *Graph) TaskContext(ctx context.Context, target fi.CloudupTarget) *fi.CloudupContext {
	// The constructor has no way to fail.
	c, _ := fi.NewCloudupContext(ctx, g.Deletions, target, g.Model.Cluster, g.Cloud, g.Keystore, g.Secrets, g.Base, g.Tasks)
	return c
}

// Take removes the first task of type T that matches from the graph, and returns it. It returns nil if there is none.
func Take[T fi.CloudupTask](tasks map[string]fi.CloudupTask, matches func(T) bool) (found T) {
	for key, task := range tasks {
		if task, ok := task.(T); ok && matches(task) {
			delete(tasks, key)
			return task
		}
	}
	return found
}

// AddressTasks returns the tasks that give the control plane its addresses.
func AddressTasks(tasks map[string]fi.CloudupTask) []fi.HasAddress {
	var found []fi.HasAddress
	for _, task := range tasks {
		if task, ok := task.(fi.HasAddress); ok && len(task.GetWellKnownServices()) > 0 {
			found = append(found, task)
		}
	}
	return found
}
