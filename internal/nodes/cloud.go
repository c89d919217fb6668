package nodes

import (
	"context"

	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Cloud is the fleet's cloud, which can also delete a Karpenter group. Its methods take no context, so they use this one.
func Cloud(ctx context.Context, f *live.Fleet) fi.Cloud {
	return &groupCloud{Cloud: f.Cloud(ctx), ctx: ctx, fleet: f}
}

type groupCloud struct {
	fi.Cloud
	ctx   context.Context
	fleet *live.Fleet
}

func (c *groupCloud) DeleteGroup(group *cloudinstances.CloudInstanceGroup) error {
	if api.IsKarpenter(group.InstanceGroup) {
		return removeGroup(c.ctx, c.fleet, group.InstanceGroup, ops.DefaultDrainOptions(), nil)
	}
	return c.Cloud.DeleteGroup(group)
}
