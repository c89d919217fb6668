package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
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
	// API lets the plan look at the cluster. If it is nil and nodes may go, Reach is asked for one. That may be nil too.
	API   *live.API
	Reach func() (*live.API, error)
	// Tried is why API is nil, if Reach has been asked already. With Reaching it is being asked, and the update waits for that when it needs the answer.
	Tried    error
	Reaching bool
	// Connect, if not nil, gives the Cloud where that is nil.
	Connect func() (fi.Cloud, error)
	// AwaitsRoll leaves the groups that the update holds to a rolling update.
	AwaitsRoll bool

	// SpecDigest is what store.Digest gave before the specs were read. A run that writes takes it itself if it is empty.
	SpecDigest string
	// Store, if not nil, stores the specs that are being applied. It runs under the lock, and returns what takes that back.
	Store func(context.Context) (undo func(context.Context) error, err error)
	// Static holds the groups that are taken to have a static pool even if their maxSize is 0 and none is published.
	Static map[string]bool
	// specChanges says what Store writes.
	specChanges []string
	goingBack   bool

	// A simulated cloud replaces the rest. With NoCluster, a plan does not remark that no cluster could be asked.
	NoCluster bool
	Now       func() time.Time
	// User is who the history and the holds name.
	User string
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
	return Request{UpdateOptions: options, Drivers: drivers, Now: time.Now, User: live.User(), Retries: kopsgraph.RetriesFor, Read: ReadLocation, Instances: listInstances}
}

func (r Request) dryRun() bool { return r.Target == stock.TargetDryRun }

func (r Request) connect() (fi.Cloud, error) {
	if r.Cloud == nil && r.Connect != nil {
		return r.Connect()
	}
	return cloud.Connect(r.Cloud, r.Cluster)
}

// readingAhead starts to connect to the cloud. That cloud reads each thing once until the context ends.
func (r Request) readingAhead(ctx context.Context) Request {
	if r.Cluster == nil || r.Target == stock.TargetTerraform {
		return r
	}
	ahead := r
	if driver, unknown := r.Drivers.For(r.Cluster); unknown == nil {
		ahead.Cloud, ahead.Connect = nil, progress.Start(func() (fi.Cloud, error) {
			client, err := r.connect()
			if err != nil {
				return nil, err
			}
			return driver.ReadAhead(ctx, client, r.Cluster), nil
		})
	}
	return ahead
}

// awaitAPI ends Reaching.
func (r *Request) awaitAPI(ctx context.Context) {
	if r.Reaching {
		r.API, r.Tried = r.Reach()
		r.AskRunningVersion(ctx)
	}
	r.Reaching = false
}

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

// Reread returns the request with the specs that are stored now. An update with it fails if they change again before it has the lock.
func (r Request) Reread(ctx context.Context) (_ Request, err error) {
	if r.SpecDigest, err = store.Digest(ctx, r.Clientset, r.Cluster.Name); err != nil {
		return r, err
	}
	cluster, err := r.Clientset.GetCluster(ctx, r.Cluster.Name)
	if err != nil {
		return r, fmt.Errorf("reading cluster %q: %w", r.Cluster.Name, err)
	}
	r.Cluster, r.InstanceGroups = cluster, nil
	return r, nil
}

// past is what the state store held when the update began.
type past struct {
	stored  *published.Manifest
	history *published.History
	// earlier holds the versions that a rollback can go back to.
	earlier map[string]*published.Earlier
}

// read takes the published addon before all else, so that a run that read an older spec or history also saw an older addon.
func read(ctx context.Context, r Request) (_ Request, found past, _ error) {
	if r.Clientset == nil || r.Cluster == nil {
		return r, found, errors.New("the options need a Clientset and a Cluster")
	}
	base, err := r.Clientset.ConfigBaseFor(r.Cluster)
	if err != nil {
		return r, found, fmt.Errorf("finding the cluster's folder in the state store: %w", err)
	}
	if found.stored, err = published.ReadManifest(ctx, base); err != nil {
		return r, found, err
	}
	var reads errgroup.Group
	options := r.Options
	reads.Go(func() (err error) {
		found.history, err = published.ReadHistory(ctx, base)
		return err
	})
	reads.Go(func() (err error) {
		if len(found.stored.Groups) > 0 {
			found.earlier, err = published.ReadEarlier(ctx, base, lo.Keys(found.stored.Groups)...)
		}
		return err
	})
	reads.Go(func() error {
		options.AllowOwnMark(ctx, base)
		return nil
	})
	if !r.dryRun() && r.SpecDigest == "" {
		r.SpecDigest, err = store.Digest(ctx, r.Clientset, r.Cluster.Name)
	}
	if err == nil && r.InstanceGroups == nil {
		r.InstanceGroups, err = store.Groups(ctx, r.Clientset, r.Cluster)
	}
	err = cmp.Or(reads.Wait(), err)
	r.Options = options
	return r, found, err
}

// classes returns the NodeClasses that a rollback could publish again, now or after this update.
func (p past) classes() []*unstructured.Unstructured {
	classes := p.stored.NodeClasses()
	for name, version := range p.earlier {
		if group, err := version.Group(name); err == nil {
			classes = append(classes, group.NodeClass)
		}
	}
	return classes
}

// nextID is the ID of the update's entry in the history. It is above those of the earlier versions even if the history has been lost.
func (p past) nextID() int {
	return max(p.history.NextID(), lo.Max(lo.MapToSlice(p.earlier, func(_ string, e *published.Earlier) int { return e.Update }))+1)
}
