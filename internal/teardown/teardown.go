// Package teardown deletes a cluster's cloud resources in an order that Karpenter cannot undo.
//
// kOps lists resources once and deletes them in parallel, while Karpenter goes on launching. Here the machines of the cloud groups go
// first, which stops the controller. Then Karpenter's instances are swept until none is left. Only then is the rest listed and deleted.
package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	resourceops "k8s.io/kops/pkg/resources/ops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// listAttempts is how often a listing is tried. Google's clients retry nothing themselves.
const listAttempts = 4

// Options describes a deletion.
type Options struct {
	// Driver is nil on a cloud without Karpenter.
	Driver cloud.Driver
	// Cluster need hold no more than a name if the driver is a cloud.ExternalDriver.
	Cluster *kops.Cluster
	Cloud   fi.Cloud
	Retry
	Progress io.Writer
}

// Teardown is one deletion of one cluster.
type Teardown struct {
	Options
	// extras and instances are nil without a driver.
	extras    cloud.Teardown
	instances provider.Instances
	ledger    *ledger
	// retries receives the errors after which the cloud's client tries again by itself.
	retries chan error
}

// Plan is what a deletion would remove.
type Plan struct {
	// Resources is sorted by type and ID.
	Resources []*resources.Resource
	Spared    []cloud.Spared

	found cloud.Listing
}

// New prepares a deletion. Karpenter's instances are swept even if the spec has it off: turning it off removes none of them.
func New(ctx context.Context, o Options) (t *Teardown, err error) {
	t = &Teardown{Options: o, ledger: &ledger{outcomes: map[string]error{}}, retries: make(chan error, 1)}
	if o.Driver == nil {
		return t, nil
	}
	t.Cloud = o.Driver.ReportRetries(o.Cloud, t.noteRetry)
	if t.extras, err = o.Driver.Teardown(t.Cloud, o.Cluster); err != nil {
		return nil, err
	}
	t.instances, err = o.Driver.Instances(ctx, t.Cloud, o.Cluster.Name)
	return t, err
}

// Plan lists the cluster's resources, and changes nothing. It fails rather than return a partial list.
func (t *Teardown) Plan(ctx context.Context) (*Plan, error) {
	plan, err := t.list(ctx)
	if err != nil {
		return nil, err
	}
	shown := maps.Clone(plan.found)
	if t.instances != nil {
		instances, err := supervise(ctx, t, time.Now(), func() ([]provider.Instance, error) { return t.instances.List(ctx) })
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			shown.AddNew(t.extras.Resource(instance))
		}
	}
	plan.Resources = slices.SortedFunc(maps.Values(shown), func(a, b *resources.Resource) int { return cmp.Compare(cloud.ResourceKey(a), cloud.ResourceKey(b)) })
	return plan, nil
}

func (t *Teardown) list(ctx context.Context) (*Plan, error) {
	start := time.Now()
	for attempt := 1; ; attempt++ {
		plan, err := supervise(ctx, t, start, func() (*Plan, error) { return t.listOnce(ctx) })
		if err == nil {
			return plan, nil
		}
		if attempt == listAttempts || errors.Is(err, errRefused) || ctx.Err() != nil {
			return nil, fmt.Errorf("listing the cluster's cloud resources: %w", err)
		}
		fmt.Fprintf(t.Progress, "Listing the cloud resources failed, and will be tried again: %v\n", err)
		if err := progress.Sleep(ctx, t.Interval); err != nil {
			return nil, err
		}
	}
}

func (t *Teardown) listOnce(ctx context.Context) (*Plan, error) {
	found, err := resourceops.ListResources(t.Cloud, t.Cluster)
	if err != nil {
		return nil, err
	}
	plan := &Plan{found: found}
	if t.extras != nil {
		if plan.Spared, err = t.extras.CorrectListing(ctx, found); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(found, func(key string, r *resources.Resource) bool { return r.Shared || t.ledger.deleted(key) })
	return plan, nil
}

// Run deletes the resources of the plan, and any that appear meanwhile. After a failure, a new Teardown finishes the work.
func (t *Teardown) Run(ctx context.Context, plan *Plan) error {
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
			var latest *Plan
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
	doomed := slices.DeleteFunc(slices.Clone(instances), func(in provider.Instance) bool { return in.State == provider.InstanceTerminating })
	if len(doomed) > 0 {
		deleteErr = t.instances.Delete(ctx, doomed)
		if instances, err = t.instances.List(ctx); err != nil {
			return nil, errors.Join(deleteErr, err)
		}
	}
	var left []string
	for _, instance := range instances {
		left = append(left, instance.ID)
	}
	if len(left) > 0 {
		return left, deleteErr
	}
	_, err = t.instances.DeleteLaunchTemplates(ctx, "")
	return nil, err
}
