package update

import (
	"cmp"
	"context"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Request is an update that is asked for, and the world that it runs in.
type Request struct {
	kopsgraph.Options
	Drivers cloud.Registry
	Cluster *kops.Cluster
	// InstanceGroups are all the cluster's groups. If nil, they are read from the state store.
	InstanceGroups []*kops.InstanceGroup
	// API lets the plan look at the cluster. It may be nil.
	API *live.API

	// SpecDigest is what store.Digest gave before the specs were read. A run that writes takes it itself if it is empty.
	SpecDigest string
	// Store, if not nil, stores the specs that are being applied. It runs under the lock, and returns what takes that back.
	Store func(context.Context) (undo func(context.Context) error, err error)
	// Static holds the groups that are taken to have a static pool even if their maxSize is 0 and none is published.
	Static map[string]bool
	// specChanges says what Store writes.
	specChanges []string

	// A simulated cloud replaces the rest. With NoCluster, a plan does not remark that no cluster could be asked.
	NoCluster bool
	Now       func() time.Time
	// Retries says how long a failing task is tried again.
	Retries func(stock.Target) kopsgraph.Retries
	// Read fetches the manifests that settings name.
	Read Reader
	// EditTasks, if not nil, sees the graph's tasks before any runs.
	EditTasks func(map[string]fi.CloudupTask)
	// Instances lists the machines that Karpenter launched.
	Instances func(ctx context.Context, driver cloud.Driver, client fi.Cloud, clusterName string) ([]provider.Instance, error)
}

// NewRequest returns the request for an update on a real cloud. The caller adds the Clientset and the Cluster.
func NewRequest(drivers cloud.Registry, options ops.UpdateOptions) Request {
	options.Target = cmp.Or(options.Target, stock.TargetDryRun)
	return Request{UpdateOptions: options, Drivers: drivers, Now: time.Now, Retries: kopsgraph.RetriesFor, Read: ReadLocation, Instances: listInstances}
}

func (r Request) dryRun() bool { return r.Target == stock.TargetDryRun }

// AskRunningVersion asks the cluster for the control plane's version, where that matters. It stays unknown if the cluster does not answer.
func (r *Request) AskRunningVersion(ctx context.Context) {
	if r.API == nil || r.IgnoreKubeletVersionSkew || r.ControlPlaneRunningVersion != "" {
		return
	}
	var err error
	if r.ControlPlaneRunningVersion, err = r.API.ControlPlaneVersion(ctx, r.Cluster); err != nil {
		klog.V(2).Infof("The control plane's running version is unknown: %v", err)
	}
}
