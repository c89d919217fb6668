// Package teardown deletes a cluster's cloud resources in an order that Karpenter cannot undo.
//
// kOps lists resources once and deletes them in parallel, while Karpenter goes on launching. Here the machines of the cloud groups go
// first, which stops the controller. Then Karpenter's instances are swept until none is left. Only then is the rest listed and deleted.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/resources"
	resourceops "k8s.io/kops/pkg/resources/ops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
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
	result := &ops.Teardown{Resources: lo.Values(shown), Spared: plan.spared}
	if err := progress.From(ctx).Announce(result); err != nil || !o.Yes || len(shown) == 0 {
		return result, err
	}
	if err := t.Run(ctx, plan); err != nil {
		return nil, fmt.Errorf("%w\nThe cluster is partly deleted, and nothing was removed from the state store. Run the command again to finish", err)
	}
	return result, nil
}
