package sim

import (
	"context"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

var _ update.Simulation = &clientset{}

// Simulate implements update.Simulation.
func (*clientset) Simulate(r update.Request) update.Request {
	// kOps would look for its version mark at the real state store's address.
	r.AllowKopsDowngrade = true
	r.Now = func() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }
	// No failure heals by waiting.
	r.Retries = func(stock.Target) kopsgraph.Retries { return kopsgraph.Retries{} }
	r.Read, r.EditTasks = readLocal, keepInMemory
	r.Connect = func(*rest.Config) (client.Client, error) { return nil, update.ErrNoCluster }
	r.Claims = func(context.Context, *rest.Config) ([]karpv1.NodeClaim, error) { return nil, update.ErrNoCluster }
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
