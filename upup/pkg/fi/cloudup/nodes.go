package cloudup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/migrate"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/rollout"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// RollingUpdate replaces the nodes that are out of date: bastions and the control plane first, then the workers group by group.
// It returns the groups as they were before. After a failure or an interrupt, another call carries on.
// It also carries on with the canary of a group that an update has held, and goes back if that fails.
func (c *Client) RollingUpdate(ctx context.Context, o ops.RollOptions) (*ops.Roll, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true, tryAPI: !o.CloudOnly})
	if err != nil {
		return nil, err
	}
	if f.Unreachable != nil {
		return nil, fmt.Errorf("%w. With --cloudonly, nodes are replaced without it, and without a drain", f.Unreachable)
	}
	roll, err := nodes.Roll(ctx, f, o)
	_, err = rollout.AfterFailure(ctx, c.requestOn(f), err)
	return roll, err
}

// History returns the last changes to the Karpenter groups, the oldest first. It needs only the state store.
func (c *Client) History(ctx context.Context) (ops.History, error) {
	ctx, f, err := c.open(ctx, needs{})
	if err != nil {
		return nil, err
	}
	history, err := published.ReadHistory(ctx, f.Base)
	if err != nil {
		return nil, err
	}
	return append(ops.History{}, history.Entries...), history.Damaged
}

// requestOn returns the request for an update of the fleet's cluster.
func (c *Client) requestOn(f *live.Fleet) update.Request {
	r := update.NewRequest(drivers.All(), ops.UpdateOptions{})
	r.Clientset, r.Cluster, r.Cloud, r.API = c.Clientset, f.Cluster, f.KopsCloud, f.API
	return r
}

// Pause stops the drift, the consolidation and the rolling updates of Karpenter groups, until Resume. It needs no cloud.
func (c *Client) Pause(ctx context.Context, o ops.PauseOptions) (*ops.Pauses, error) {
	return c.setPause(ctx, o, &ops.Pause{By: live.User(), At: time.Now().UTC().Truncate(time.Second)})
}

// Resume ends a pause, once the cluster holds what was last published.
func (c *Client) Resume(ctx context.Context, o ops.PauseOptions) (*ops.Pauses, error) {
	return c.setPause(ctx, o, nil)
}

func (c *Client) setPause(ctx context.Context, o ops.PauseOptions, pause *ops.Pause) (*ops.Pauses, error) {
	ctx, f, err := c.open(ctx, needs{})
	if err != nil {
		return nil, err
	}
	pauses, err := nodes.Pauses(ctx, f, o.Groups)
	if err != nil || !o.Yes {
		return pauses, err
	}
	unreachable := c.connect(ctx, f)
	if err := nodes.SetPause(ctx, f, o.Groups, pause); err != nil {
		return nil, err
	}
	if unreachable != nil {
		return nil, fmt.Errorf("the change is published, and takes effect when kops-channels next looks, within a minute if it runs. To make it at once, the API server is needed, but %w", unreachable)
	}
	if pauses, err = nodes.Pauses(ctx, f, o.Groups); err == nil && pause != nil {
		pauses.Leaving, err = nodes.Leaving(ctx, f, slices.Sorted(maps.Keys(pauses.Groups)))
	} else if err == nil {
		// A group that is held stays so.
		err = f.NotePauses(ctx)
	}
	return pauses, err
}

// Validate makes kOps's checks of nodes and critical pods, and those of Karpenter and its groups.
// The error is for checks that could not be made. A cluster that is not healthy has Failures.
func (c *Client) Validate(ctx context.Context, o ops.ValidateOptions) (*ops.Validation, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true, tryAPI: true})
	if err == nil && f.API == nil && o.Wait == 0 {
		err = f.Unreachable
	}
	if err == nil {
		o.Wait, err = c.awaitAPI(ctx, f, o.Wait)
	}
	if err != nil {
		return nil, err
	}
	o.Interval = cmp.Or(o.Interval, progress.PollInterval)
	result, err := nodes.Validate(ctx, f, o)
	if err != nil {
		return nil, fmt.Errorf("validating %s: %w", c.ClusterName, err)
	}
	nodes.WarnOfPendingPods(ctx, f)
	return &ops.Validation{ValidationCluster: result, Groups: f.Groups()}, f.NotePauses(ctx)
}

// Instances lists the cluster's instances. If the API server cannot be reached, the list comes from the cloud alone.
func (c *Client) Instances(ctx context.Context, o ops.ListOptions) ([]ops.Instance, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true, tryAPI: !o.CloudOnly})
	if err == nil {
		err = f.CheckGroups(o.Groups)
	}
	if err != nil {
		return nil, err
	}
	if f.Unreachable != nil {
		progress.Say(ctx, "warning: nodes, NodeClaims and drift are not shown: %v", f.Unreachable)
	}
	instances, err := f.Instances(ctx)
	return lo.FilterMap(instances, func(i live.Instance, _ int) (ops.Instance, bool) {
		return i.Instance, len(o.Groups) == 0 || slices.Contains(o.Groups, i.GroupName)
	}), err
}

// Migrate moves cloud groups, Karpenter v0.x or hand-written NodePools to Karpenter groups, or Karpenter groups to other groups.
// It leaves the old nodes alone until new ones have joined. After a failure or an interrupt, another call carries on.
func (c *Client) Migrate(ctx context.Context, o ops.MigrateOptions) (*ops.Migration, error) {
	if err := o.Complete(); err != nil {
		return nil, err
	}
	ctx, f, err := c.open(ctx, needs{cloud: true, api: true})
	if err != nil {
		return nil, err
	}
	return migrate.Run(ctx, c.requestOn(f), o)
}

// Hibernate takes Karpenter groups to no nodes until Wake, whatever updates come between. It announces the groups, and returns once their nodes have gone.
func (c *Client) Hibernate(ctx context.Context, o ops.HibernateOptions) (*ops.Hibernations, error) {
	return c.setHibernation(ctx, o, false, func(ctx context.Context, f *live.Fleet) error {
		return nodes.Hibernate(ctx, f, o.Groups, &ops.Hibernation{By: live.User(), At: time.Now().UTC().Truncate(time.Second)})
	})
}

// Wake ends a hibernation, and returns once the static nodes are ready.
// It is also the canary of a change that was published meanwhile, and goes back if that fails.
func (c *Client) Wake(ctx context.Context, o ops.HibernateOptions) (*ops.Hibernations, error) {
	return c.setHibernation(ctx, o, true, func(ctx context.Context, f *live.Fleet) error {
		return nodes.Wake(ctx, f, o.Groups, func(err error) error {
			_, err = rollout.AfterFailure(ctx, c.requestOn(f), err)
			return err
		})
	})
}

func (c *Client) setHibernation(ctx context.Context, o ops.HibernateOptions, waking bool, change func(context.Context, *live.Fleet) error) (*ops.Hibernations, error) {
	ctx, f, err := c.open(ctx, needs{cloud: true, api: true})
	if err != nil {
		return nil, err
	}
	groups, err := nodes.Hibernations(ctx, f, o.Groups, waking)
	if err == nil {
		err = f.Progress.Announce(groups)
	}
	if err == nil && o.Yes {
		err = change(ctx, f)
	}
	return groups, err
}
