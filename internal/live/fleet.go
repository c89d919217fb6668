// Package live is the one way to a running cluster: the connection to its API server, the inventory of its groups with
// their NodeClaims, instances and Nodes, and the comparison of its objects with the published ones.
package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Options says how to reach a cluster.
type Options struct {
	Drivers   cloud.Registry
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud
	// NoCloud leaves the cloud alone. Such a Fleet knows no instances.
	NoCloud bool
	// Without API, the Fleet sees the cloud alone, as under --cloudonly.
	API *API
	// Groups are read from the state store if they are nil.
	Groups []*kops.InstanceGroup
}

// Fleet is the nodes of one cluster, in the groups that the state store held when it was opened.
type Fleet struct {
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	// Base is the cluster's folder in the state store.
	Base vfs.Path
	// List owns the groups. kOps tells groups apart by address, so groups points into it.
	List   *kops.InstanceGroupList
	groups []*kops.InstanceGroup

	KopsCloud fi.Cloud
	// Driver and Launched, the instances that Karpenter launched, are nil for a cluster without Karpenter on a cloud that has no driver.
	Driver   cloud.Driver
	Launched provider.Instances

	// API is nil when the Fleet sees the cloud alone. Unreachable is why, unless the user has asked for that.
	API         *API
	Unreachable error
	Progress    ops.Progress
	// Stranded names the workloads that the command's forecast has found no node for. The user has accepted that, so no drain waits for them.
	Stranded sets.Set[string]
}

// ErrCloudOnly is the error for work that a Fleet cannot do with the cloud alone.
var ErrCloudOnly = errors.New("this needs the cluster's API server")

// Open reads the cluster's groups and makes the clients. It does not call the API server.
func Open(ctx context.Context, o Options) (*Fleet, error) {
	f := &Fleet{Clientset: o.Clientset, Cluster: o.Cluster, KopsCloud: o.Cloud, API: o.API, Progress: progress.From(ctx)}
	groups, err := o.Groups, error(nil)
	if groups == nil {
		if groups, err = store.Groups(ctx, o.Clientset, o.Cluster); err != nil {
			return nil, err
		}
	}
	f.setGroups(groups)
	if f.Driver, err = o.Drivers.For(o.Cluster); err != nil && f.usesKarpenter(groups) {
		return nil, err
	}
	if f.Base, err = o.Clientset.ConfigBaseFor(o.Cluster); err != nil {
		return nil, fmt.Errorf("finding the config base of %s: %w", o.Cluster.Name, err)
	}
	if o.NoCloud {
		return f, nil
	}
	return f, f.openCloud(ctx)
}

func (f *Fleet) openCloud(ctx context.Context) (err error) {
	if f.KopsCloud, err = cloud.Connect(f.KopsCloud, f.Cluster); err != nil {
		return err
	}
	if f.Driver != nil {
		f.Launched, err = f.Driver.Instances(ctx, f.KopsCloud, f.Cluster.Name)
	}
	return err
}

func (f *Fleet) setGroups(groups []*kops.InstanceGroup) {
	f.List = &kops.InstanceGroupList{Items: make([]kops.InstanceGroup, len(groups))}
	f.groups = make([]*kops.InstanceGroup, len(groups))
	for i, group := range groups {
		f.List.Items[i] = *group
		f.groups[i] = &f.List.Items[i]
	}
}

// Groups returns the cluster's InstanceGroups by name.
func (f *Fleet) Groups() []*kops.InstanceGroup { return f.groups }

// Group returns the InstanceGroup of that name.
func (f *Fleet) Group(name string) (*kops.InstanceGroup, error) {
	if group := api.GroupNamed(f.groups, name); group != nil {
		return group, nil
	}
	return nil, fmt.Errorf("InstanceGroup %q not found", name)
}

// KarpenterGroup returns an InstanceGroup for nodes that have none in the state store.
func KarpenterGroup(name string) *kops.InstanceGroup {
	return &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       kops.InstanceGroupSpec{Manager: kops.InstanceManagerKarpenter, Role: kops.InstanceGroupRoleNode},
	}
}

func (f *Fleet) usesKarpenter(groups []*kops.InstanceGroup) bool {
	return f.Cluster.Spec.Karpenter.IsEnabled() || slices.ContainsFunc(groups, api.IsKarpenter)
}

// NotePauses says in the log which groups are paused or held.
func (f *Fleet) NotePauses(ctx context.Context) error {
	if !slices.ContainsFunc(f.groups, api.IsKarpenter) {
		return nil
	}
	manifest, err := published.ReadPools(ctx, f.Base)
	if err != nil {
		return err
	}
	for _, note := range slices.Concat(manifest.PauseNotes(), manifest.HoldNotes()) {
		f.Progress.Say(note)
	}
	return nil
}

// User names who runs this process, for others to read.
func User() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // a name without its host still helps
	return name + "@" + host
}

// Reporter returns a reporter for work on the whole cluster.
func (f *Fleet) Reporter() *progress.Reporter { return progress.New(f.Progress, f.Cluster.Name) }

// RunsKarpenter is false for a cluster that must cost no more calls, and need no more rights, than with kOps.
func (f *Fleet) RunsKarpenter() bool { return f.Driver != nil && f.Cluster.Spec.Karpenter.IsEnabled() }

// CheckGroups fails unless the cluster has an InstanceGroup of each name.
func (f *Fleet) CheckGroups(names []string) error {
	for _, name := range names {
		if _, err := f.Group(name); err != nil {
			return err
		}
	}
	return nil
}

// cleanupTimeout bounds the clean-up after an interrupt.
const cleanupTimeout = time.Minute

// Operation is a command's work on one group.
type Operation struct {
	*Fleet
	*progress.Reporter
	Spec *kops.InstanceGroup
}

// Begin starts the work on a group.
func (f *Fleet) Begin(spec *kops.InstanceGroup) *Operation {
	return &Operation{Fleet: f, Reporter: progress.New(f.Progress, spec.Name), Spec: spec}
}

// Watch is Until, for a check of the group's live state.
func (o *Operation) Watch(ctx context.Context, timeout time.Duration, check func(*Group) (string, error)) error {
	return o.Until(ctx, timeout, func() (string, error) {
		group, err := o.Observe(ctx, o.Spec)
		if err != nil {
			return "", err
		}
		return check(group)
	})
}

// Look reads the group's live state, and outlasts a short outage.
func (o *Operation) Look(ctx context.Context) (group *Group, err error) {
	err = o.Watch(ctx, progress.RetryTimeout, func(g *Group) (string, error) {
		group = g
		return "", nil
	})
	return group, err
}

// DeleteClaims has Karpenter drain the machines' nodes and delete their instances.
func (f *Fleet) DeleteClaims(ctx context.Context, machines []*Machine) error {
	claimed := predicates.Filter(machines, func(m *Machine) bool { return m.Claim != nil })
	return progress.Each(ctx, f.Reporter(), claimed, func(m *Machine) error {
		if err := f.API.Delete(ctx, m.Claim.DeepCopy()); err != nil {
			return fmt.Errorf("deleting NodeClaim %s: %w", m.Claim.Name, err)
		}
		return nil
	})
}

// Interruptible returns when ctx ends, for work in kOps that sleeps through that.
func Interruptible(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// CleanupContext is for undoing changes, which has to go on for a while after ctx has ended.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// lockTimeout is how long an operation waits for an update that is writing to the state store.
const lockTimeout = 15 * time.Minute

// EditPool changes a live NodePool, if it exists, and reports whether the edit made a difference. Setting its Object to nil deletes it.
func (f *Fleet) EditPool(ctx context.Context, name string, edit func(*unstructured.Unstructured)) (changed bool, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pool, err := f.API.Object(ctx, PoolKind, name)
		if pool == nil {
			return err
		}
		before := pool.DeepCopy()
		if edit(pool); pool.Object == nil {
			changed = true
			return f.API.Delete(ctx, before)
		}
		changed = changed || !reflect.DeepEqual(pool, before)
		if err := f.patch(ctx, pool, before); err != nil {
			return err
		}
		before = pool.DeepCopy()
		// Channels removes a field only if it is the field's sole manager. Handing ours to it means that its next apply undoes the whole edit, and not a part.
		if err := csaupgrade.UpgradeManagedFields(pool, sets.New(fieldManager), ChannelsManager); err != nil {
			return err
		}
		return f.patch(ctx, pool, before)
	})
	if client.IgnoreNotFound(err) != nil {
		return changed, fmt.Errorf("changing NodePool %s: %w", name, err)
	}
	return changed, nil
}

func (f *Fleet) patch(ctx context.Context, object, before *unstructured.Unstructured) error {
	if reflect.DeepEqual(object, before) {
		return nil
	}
	return f.API.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// PublishPools is published.Lock's EditPools under the cluster's lock, and returns the addon's hash.
func (f *Fleet) PublishPools(ctx context.Context, edit func(*unstructured.Unstructured), note func(*published.History)) (hash string, err error) {
	lock, err := published.AcquireLock(ctx, f.Base, f.Cluster)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	if err := MayWrite(ctx); err != nil {
		return "", err
	}
	if err := lock.EditPools(ctx, edit, note); err != nil {
		return "", err
	}
	return published.AnnouncedHash(ctx, f.Base)
}

// AwaitLock repeats work for as long as it fails because another run holds the cluster's lock.
func AwaitLock(ctx context.Context, p *progress.Reporter, work func() error) error {
	return p.Until(ctx, lockTimeout, func() (string, error) {
		switch err := work(); {
		case errors.Is(err, published.ErrLocked):
			return "another run to finish writing to the state store", nil
		case err != nil:
			return "", progress.Permanent(err)
		}
		return "", nil
	})
}
