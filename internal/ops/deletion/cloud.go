package deletion

import (
	"context"

	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/drain"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
)

// Cloud is the fleet's cloud, which can also delete a Karpenter group. Its methods take no context, so they use this one.
func Cloud(ctx context.Context, f *fleet.Fleet) fi.Cloud {
	return &groupCloud{Cloud: f.Cloud(ctx), ctx: ctx, fleet: f}
}

type groupCloud struct {
	fi.Cloud
	ctx   context.Context
	fleet *fleet.Fleet
}

func (c *groupCloud) DeleteGroup(group *cloudinstances.CloudInstanceGroup) error {
	if api.IsKarpenter(group.InstanceGroup) {
		return removeGroup(c.ctx, c.fleet, group.InstanceGroup, drain.DefaultOptions(), nil)
	}
	return c.Cloud.DeleteGroup(group)
}
