package sim

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Request returns the request for an update in the World, in which nothing reaches beyond the simulation.
func (w *World) Request(drivers cloud.Registry, options ops.UpdateOptions) update.Request {
	r := update.NewRequest(drivers, options)
	r.Clientset, r.Cloud, r.Cluster, r.InstanceGroups, r.NoCluster = w.Clientset, w.Cloud, w.Cluster, w.InstanceGroups, true
	// kOps would look for its version mark at the real state store's address.
	r.AllowKopsDowngrade = true
	r.Now = func() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }
	// No failure heals by waiting.
	r.Retries = func(stock.Target) kopsgraph.Retries { return kopsgraph.Retries{} }
	r.Read, r.EditTasks = readLocal, keepInMemory
	r.Instances = func(context.Context, cloud.Driver, fi.Cloud, string) ([]provider.Instance, error) { return nil, nil }
	return r
}

func readLocal(context *vfs.VFSContext, location string) ([]byte, error) {
	if strings.Contains(location, "://") && !strings.HasPrefix(location, "file://") {
		return nil, update.ErrOffline
	}
	return update.ReadLocation(context, location)
}

// keepInMemory keeps the tasks from writing to any real address.
func keepInMemory(tasks map[string]fi.CloudupTask) {
	for key, task := range tasks {
		switch task := task.(type) {
		case *fitasks.MirrorKeystore, *fitasks.MirrorSecrets:
			delete(tasks, key)
		case *fitasks.ManagedFile:
			if task.Base != nil {
				task.Base = new(inMemory(*task.Base))
			}
		}
	}
}

// Render returns what an update would publish for a spec. Nothing but the spec can be at fault in a simulation, so the error is a finding.List.
func Render(ctx context.Context, drivers cloud.Registry, simulators []cloud.Simulator, spec ops.Spec, withFiles bool) (*ops.RenderResult, error) {
	w, err := Start(ctx, simulators, spec)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	var result *ops.RenderResult
	if err = w.AssumeLoadBalancer(ctx); err == nil {
		result, err = update.Render(ctx, w.Request(drivers, ops.UpdateOptions{IgnoreKubeletVersionSkew: true}), withFiles)
	}
	switch _, isFindings := errors.AsType[finding.List](err); {
	case ctx.Err() != nil || isFindings:
		return nil, cmp.Or(ctx.Err(), err)
	case err != nil:
		return nil, w.Refuse("spec", err.Error())
	}
	w.RestoreStores(result.Files)
	result.StandIns = w.StandIns()
	return result, nil
}
