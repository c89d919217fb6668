// Package teardown deletes a cluster's cloud resources in an order that Karpenter cannot undo.
//
// kOps lists resources once and deletes them in parallel, while Karpenter goes on launching. Here the machines of the cloud groups go
// first, which stops the controller. Then Karpenter's instances are swept until none is left. Only then is the rest listed and deleted.
package teardown

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/resources"
	resourceops "k8s.io/kops/pkg/resources/ops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs/acls"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// listAttempts is how often a listing is tried. Google's clients retry nothing themselves.
const listAttempts = 4

// Teardown is one deletion of one cluster.
type Teardown struct {
	ops.Retry
	// Cluster need hold no more than a name, if the cloud finds its resources by that.
	Cluster *kops.Cluster
	Cloud   fi.Cloud
	// extras and instances are nil without a driver.
	extras    cloud.Teardown
	instances provider.Instances
	ledger    *ledger
	// retries receives the errors after which the cloud's client tries again by itself.
	retries chan error
}

func (t *Teardown) list(ctx context.Context) (*listing, error) {
	start := time.Now()
	for attempt := 1; ; attempt++ {
		plan, err := supervise(ctx, t, start, func() (*listing, error) { return t.listOnce(ctx) })
		if err == nil {
			return plan, nil
		}
		if attempt == listAttempts || errors.Is(err, errRefused) || ctx.Err() != nil {
			return nil, fmt.Errorf("listing the cluster's cloud resources: %w", err)
		}
		progress.Say(ctx, "Listing the cloud resources failed, and will be tried again: %v", err)
		if err := progress.Sleep(ctx, t.Interval); err != nil {
			return nil, err
		}
	}
}

func (t *Teardown) listOnce(ctx context.Context) (*listing, error) {
	found, err := resourceops.ListResources(t.Cloud, t.Cluster)
	if err != nil {
		return nil, err
	}
	plan := &listing{found: found}
	if t.extras != nil {
		if plan.spared, err = t.extras.CorrectListing(ctx, found); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(found, func(key string, r *resources.Resource) bool { return r.Shared || t.ledger.deleted(key) })
	return plan, nil
}

// Run deletes the resources of the plan, and any that appear meanwhile. After a failure, a new Teardown finishes the work.
func (t *Teardown) Run(ctx context.Context, plan *listing) error {
	found := plan.found
	if t.extras != nil {
		err := t.stage(ctx, "Stopping the control plane, and Karpenter with it", func() ([]string, error) {
			return t.extras.StopGroups(ctx, found, func(groups cloud.Listing) []string { return t.ledger.deleteOnce(ctx, t.Cloud, groups) })
		})
		if err != nil {
			return err
		}
		if err := t.stage(ctx, "Deleting Karpenter's instances", func() ([]string, error) { return t.sweep(ctx) }); err != nil {
			return err
		}
		// Disks and routes were in use by the machines, and the controller may have made more since the plan.
		if plan, err = t.list(ctx); err != nil {
			return err
		}
		found = plan.found
	}
	first := true
	return t.stage(ctx, "Deleting the remaining resources", func() ([]string, error) {
		var listErr error
		if !first {
			// What holds up the deletion may be something that the cloud did not list yet.
			var latest *listing
			if latest, listErr = t.listOnce(ctx); listErr == nil {
				maps.Copy(found, latest.found)
			}
		}
		first = false
		left := t.ledger.deleteOnce(ctx, t.Cloud, found)
		// A launch that was under way when the controller stopped may show only now.
		late, sweepErr := t.sweep(ctx)
		if len(left) == 0 {
			listErr = nil
		}
		return append(left, late...), errors.Join(sweepErr, listErr)
	})
}

// sweep deletes Karpenter's instances, and its launch templates once they are gone. It names the instances that still exist.
func (t *Teardown) sweep(ctx context.Context) ([]string, error) {
	if t.instances == nil {
		return nil, nil
	}
	instances, err := t.instances.List(ctx)
	if err != nil {
		return nil, err
	}
	var deleteErr error
	if doomed := predicates.Filter(instances, provider.Instance.Alive); len(doomed) > 0 {
		deleteErr = t.instances.Delete(ctx, doomed)
		if instances, err = t.instances.List(ctx); err != nil {
			return nil, errors.Join(deleteErr, err)
		}
	}
	if len(instances) > 0 {
		return lo.Map(instances, func(in provider.Instance, _ int) string { return in.ID }), deleteErr
	}
	_, err = t.instances.DeleteLaunchTemplates(ctx, "")
	return nil, err
}

// listing is what kOps finds of a cluster, and what of that is spared.
type listing struct {
	found  cloud.Listing
	spared []ops.Spared
}

// DeleteResources announces the cluster's cloud resources, and with Yes deletes them. It fails rather than go by a partial list.
// driver is nil on a cloud without Karpenter. Karpenter's instances are swept even if the spec has it off: turning it off removes none of them.
func DeleteResources(ctx context.Context, driver cloud.Driver, client fi.Cloud, cluster *kops.Cluster, o ops.DeleteClusterOptions) (_ *ops.Teardown, err error) {
	t := &Teardown{Retry: *o.Retry, Cluster: cluster, Cloud: client, ledger: &ledger{outcomes: map[string]error{}}, retries: make(chan error, 1)}
	if driver != nil {
		if t.extras, t.Cloud, err = driver.Teardown(client, cluster, t.noteRetry); err != nil {
			return nil, err
		}
		if t.instances, err = driver.Instances(ctx, t.Cloud, cluster.Name); err != nil {
			return nil, err
		}
	}
	plan, err := t.list(ctx)
	if err != nil {
		return nil, err
	}
	shown := maps.Clone(plan.found)
	if driver != nil {
		instances, err := supervise(ctx, t, time.Now(), func() ([]provider.Instance, error) { return t.instances.List(ctx) })
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			shown.AddNew(t.extras.Resource(instance))
		}
	}
	for _, spared := range plan.spared {
		progress.Say(ctx, "Leaving %s %s, which may belong to the cluster %s", spared.Type, spared.Name, spared.Cluster)
	}
	result := &ops.Teardown{Spared: plan.spared}
	for _, key := range slices.Sorted(maps.Keys(shown)) {
		result.Resources = append(result.Resources, shown[key])
	}
	if err := progress.From(ctx).Announce(result); err != nil || !o.Yes || len(shown) == 0 {
		return result, err
	}
	if err := t.Run(ctx, plan); err != nil {
		return nil, fmt.Errorf("%w\nThe cluster is partly deleted, and nothing was removed from the state store. Run the command again to finish", err)
	}
	return result, nil
}

// onePass is the count with which kOps gives up after one pass, without sleeping.
const onePass = -1

// ledger drives kOps's deletion a pass at a time, since that takes no context and keeps its outcomes to itself.
type ledger struct {
	mu sync.Mutex
	// outcomes holds the result of the latest attempt on each resource, by key.
	outcomes map[string]error
}

// deleted reports whether this run has deleted the resource. A cloud may go on listing it for a while.
func (l *ledger) deleted(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	err, tried := l.outcomes[key]
	return tried && err == nil
}

// failures says why the resources could not be deleted.
func (l *ledger) failures(keys []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, key := range keys {
		if err := l.outcomes[key]; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
	}
	return errors.Join(errs...)
}

// deleteOnce tries each resource that is not yet deleted, once those it depends on are. It returns the keys of those that remain.
func (l *ledger) deleteOnce(ctx context.Context, c fi.Cloud, found cloud.Listing) []string {
	remaining := maps.Clone(found)
	maps.DeleteFunc(remaining, func(key string, _ *resources.Resource) bool { return l.deleted(key) })
	pass := cloud.Listing{}
	for key, original := range remaining {
		r := *original
		// kOps would wait for ever on something that is not in the listing. The cloud itself refuses what is still in use.
		r.Blocked = slices.DeleteFunc(slices.Clone(r.Blocked), func(other string) bool { return remaining[other] == nil })
		r.GroupDeleter = func(c fi.Cloud, batch []*resources.Resource) error { return l.remove(ctx, c, original, batch) }
		pass[key] = &r
	}
	if resourceops.DeleteResources(c, pass, onePass, 0, 0) == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(pass)), l.deleted)
}

// remove deletes a batch with the deleter of its first resource.
func (l *ledger) remove(ctx context.Context, c fi.Cloud, first *resources.Resource, batch []*resources.Resource) error {
	err := ctx.Err()
	switch {
	case err != nil:
	case first.GroupDeleter != nil:
		err = first.GroupDeleter(c, batch)
	default:
		err = first.Deleter(c, first)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range batch {
		l.outcomes[cloud.ResourceKey(r)] = err
	}
	return err
}

// stage repeats an attempt until it leaves nothing and meets no error.
func (t *Teardown) stage(ctx context.Context, title string, attempt func() (left []string, err error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	progress.From(ctx).Say(title)
	start := time.Now()
	fewest, idle := math.MaxInt, 0
	for {
		left, err := supervise(ctx, t, start, attempt)
		if len(left) == 0 && err == nil {
			return nil
		}
		if idle++; len(left) > 0 && len(left) < fewest {
			fewest, idle = len(left), 0
		}
		if len(left) > 0 {
			err = errors.Join(fmt.Errorf("%d left: %s", len(left), words.Brief(left, ", ")), err)
		}
		switch elapsed := time.Since(start); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errRefused):
			return fmt.Errorf("%s: %w", title, err)
		case t.Wait > 0 && elapsed+t.Interval > t.Wait:
			return fmt.Errorf("%s: not done within --wait=%s: %w", title, t.Wait, errors.Join(err, t.ledger.failures(left)))
		case t.Count > 0 && idle >= t.Count:
			return fmt.Errorf("%s: no progress in --count=%d attempts: %w", title, t.Count, errors.Join(err, t.ledger.failures(left)))
		default:
			progress.Say(ctx, "%s (%s): %v", title, elapsed.Round(time.Second), err)
		}
		if err := progress.Sleep(ctx, t.Interval); err != nil {
			return err
		}
	}
}

var errRefused = errors.New("the cloud keeps refusing requests")

func (t *Teardown) noteRetry(err error) {
	select {
	case t.retries <- err:
	default:
	}
}

// supervise runs work, in which the cloud's client may retry for minutes and heed no context. It says why the client retries,
// and abandons the work if that goes on beyond the time that the stage has had since start.
func supervise[T any](ctx context.Context, t *Teardown, start time.Time, work func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	var said time.Time
	for {
		select {
		case err := <-done:
			return result, err
		case <-ctx.Done():
			return none, ctx.Err()
		case err := <-t.retries:
			if t.Wait > 0 && time.Since(start) > t.Wait {
				return none, fmt.Errorf("not done within --wait=%s, as %w: %w", t.Wait, errRefused, err)
			}
			if time.Since(said) >= progress.ReminderInterval {
				said = time.Now()
				progress.Say(ctx, "A request to the cloud failed, and will be tried again: %v", err)
			}
		}
	}
}

// Unregister removes the cluster from the state store. If that fails midway the Cluster object stays, so that a rerun finds the rest.
func Unregister(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster) error {
	base, err := clientset.ConfigBaseFor(cluster)
	if err != nil {
		return err
	}
	file := base.Join(registry.PathCluster)
	// A state store that is an API server has no such file.
	content, err := file.ReadFile(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	// The lock goes with the other files. An update that then gets it must find the Cluster gone.
	if err = nil; content != nil {
		err = file.Remove(ctx)
	}
	if err == nil {
		err = clientset.DeleteCluster(ctx, cluster)
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("removing the cluster from the state store: %w", err)
	if content == nil {
		return err
	}
	// Without its Cluster, the rest could not be deleted by another run.
	ctx = context.WithoutCancel(ctx)
	acl, restoreErr := acls.GetACL(ctx, file, cluster)
	if restoreErr == nil {
		restoreErr = file.CreateFile(ctx, bytes.NewReader(content), acl)
	}
	if restoreErr != nil && !errors.Is(restoreErr, fs.ErrExist) {
		return fmt.Errorf("%w; restoring %s: %w", err, file, restoreErr)
	}
	return err
}
