package cloudup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/teardown"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// DeleteInstance brings up a replacement where the group has room for one, drains the node and deletes its instance.
func (c *Client) DeleteInstance(ctx context.Context, o ops.DeleteInstanceOptions) (*ops.Instance, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true, api: !o.CloudOnly})
	if err != nil {
		return nil, err
	}
	return nodes.DeleteInstance(ctx, f, o)
}

// DeleteInstanceGroup deletes a group from the cloud and the state store. A Karpenter group is drained in steps, and any other goes as in kOps.
func (c *Client) DeleteInstanceGroup(ctx context.Context, o ops.DeleteGroupOptions) (*ops.Deletion, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true})
	if err != nil {
		return nil, err
	}
	group, deletion, err := nodes.AnnounceDeletion(ctx, f, o.Name)
	if err != nil {
		return nil, err
	}
	karpenter, hasNodes := api.IsKarpenter(group), deletion.Instances == nil || *deletion.Instances > 0
	// For any other group the API server serves only the forecast.
	if !o.CloudOnly && (karpenter || f.RunsKarpenter() && group.Spec.Role.HasNode()) {
		switch err := c.connect(ctx, f); {
		case err == nil:
		case !karpenter:
			hasNodes = nodes.HasInstances(f, group)
		case hasNodes || ctx.Err() != nil:
			return nil, fmt.Errorf("%w. With --cloudonly, the group is deleted without a drain", err)
		default:
			progress.Say(ctx, "warning: the group has no instances, so its NodePool is left for kops-channels to prune: %v", err)
		}
	}
	goesAhead := o.Yes || o.Confirm != nil
	if hasNodes && group.Spec.Role.HasNode() {
		err = nodes.CheckPods(ctx, f, goesAhead, o.AcceptUnschedulable, nodes.DeletionOf(ctx, f, o.Name))
	}
	if err == nil && goesAhead && !o.Yes {
		err = o.Confirm()
	}
	if err != nil || !goesAhead {
		return deletion, err
	}
	if err := nodes.DeleteGroup(ctx, f, o.Name, o.Drain); err != nil {
		return nil, fmt.Errorf("deleting InstanceGroup %q: %w", o.Name, err)
	}
	if karpenter && o.CloudOnly {
		progress.Say(ctx, "warning: the NodePool is left for kops-channels to prune. Until then, a Karpenter that is running can launch more instances, which go with the pool.")
	}
	return deletion, nil
}

// DeleteCluster stops the control plane, deletes every instance that Karpenter launched, then the other cloud resources,
// and last the cluster's folder in the state store. After a failure the state is still there, and another call finishes.
func (c *Client) DeleteCluster(ctx context.Context, o ops.DeleteClusterOptions) (result *ops.Teardown, err error) {
	ctx, o.Retry = progress.With(ctx, c.Progress), cmp.Or(o.Retry, ops.DefaultRetry())
	// kOps finds some resources by the start of their names, so an empty name would match those of every cluster.
	if err := input.CheckName(c.ClusterName); err != nil {
		return nil, err
	}
	switch {
	case o.External && o.Region == "":
		return nil, errors.New("--external needs --region")
	case o.External && o.Unregister:
		return nil, errors.New("--external leaves the state store alone and --unregister leaves the cloud alone, so together they would do nothing")
	case o.Wait < 0 || o.Count < 0 || o.Interval < 0:
		return nil, errors.New("--wait, --count and --interval must not be negative")
	case o.External:
		driver, client, err := drivers.External(o.Region, c.ClusterName)
		if err != nil {
			return nil, fmt.Errorf("connecting to the cloud: %w", err)
		}
		return teardown.DeleteResources(ctx, driver, client, &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: c.ClusterName}}, o)
	}
	cluster, err := c.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	if o.Yes {
		// An update at the same time would make again what has been deleted.
		base, err := c.Clientset.ConfigBaseFor(cluster)
		if err != nil {
			return nil, err
		}
		lock, err := published.AcquireLock(ctx, base, cluster)
		if err != nil {
			return nil, err
		}
		defer lock.Release()
	}
	if result = (&ops.Teardown{}); !o.Unregister {
		client, err := cloud.Connect(c.Cloud, cluster)
		if err != nil {
			return nil, err
		}
		// An update refuses Karpenter on a cloud that has no driver, so kOps's own deletion is all that is needed there.
		driver, _ := drivers.All().For(cluster)
		if result, err = teardown.DeleteResources(ctx, driver, client, cluster, o); err != nil {
			return result, err
		}
	}
	if !o.Yes {
		return result, nil
	}
	return result, teardown.Unregister(ctx, c.Clientset, cluster)
}
