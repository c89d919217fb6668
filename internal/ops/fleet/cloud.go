package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Cloud returns kOps's cloud, taught about Karpenter groups. Its methods take no context, so they use this one.
func (f *Fleet) Cloud(ctx context.Context) fi.Cloud {
	return &groupCloud{Cloud: f.cloud, ctx: ctx, fleet: f}
}

type groupCloud struct {
	fi.Cloud
	ctx   context.Context
	fleet *Fleet
	// seen, if set, receives the status behind each answer.
	seen func(*Status)
}

func (c *groupCloud) GetCloudGroups(cluster *kops.Cluster, specs []*kops.InstanceGroup, warnUnmatched bool, nodes []corev1.Node) (map[string]*cloudinstances.CloudInstanceGroup, error) {
	// Stock on AWS would query the Karpenter groups one by one.
	ordinary, err := c.Cloud.GetCloudGroups(cluster, filter(specs, isOrdinary), warnUnmatched, nodes)
	if err != nil {
		return nil, err
	}
	pointers := make([]*corev1.Node, len(nodes))
	for i := range nodes {
		pointers[i] = &nodes[i]
	}
	status, err := c.fleet.statusWith(c.ctx, specs, pointers)
	if err != nil {
		return nil, err
	}
	if c.seen != nil {
		c.seen(status)
	}
	groups := make(map[string]*cloudinstances.CloudInstanceGroup, len(specs))
	maps.Copy(groups, ordinary)
	for name, group := range status.Groups {
		groups[name] = group.cloudGroup()
	}
	return groups, nil
}

func isOrdinary(group *kops.InstanceGroup) bool { return !isKarpenter(group) }

func (g *Group) cloudGroup() *cloudinstances.CloudInstanceGroup {
	group := &cloudinstances.CloudInstanceGroup{HumanName: g.Spec.Name, InstanceGroup: g.Spec, Raw: g}
	group.MinSize, group.TargetSize, group.MaxSize = g.Sizes()
	for _, m := range g.Members {
		if m.providerID() == "" || m.Claim == nil && !staying(m) {
			continue
		}
		instance := &cloudinstances.CloudInstance{
			ID: m.ID(), Node: m.Node, CloudInstanceGroup: group, Roles: []string{"node"},
			Status: cloudinstances.CloudInstanceStatusUpToDate,
		}
		if m.Instance != nil {
			instance.MachineType, instance.PrivateIP, instance.ExternalIP = m.Instance.MachineType, m.Instance.PrivateIP, m.Instance.ExternalIP
		}
		switch {
		case !staying(m):
			// Karpenter removes nodes all the time, and one on its way out is no fault of the cluster.
			instance.Status = cloudinstances.CloudInstanceStatusDetached
			if !nodeReady(m.Node) {
				instance.Node = nil
			}
		case outdated(m):
			instance.Status = cloudinstances.CloudInstanceStatusNeedsUpdate
		default:
			group.Ready = append(group.Ready, instance)
			continue
		}
		group.NeedUpdate = append(group.NeedUpdate, instance)
	}
	return group
}

func (c *groupCloud) DeleteInstance(instance *cloudinstances.CloudInstance) error {
	// kOps's roller does not look at its context between instances.
	if err := c.ctx.Err(); err != nil {
		return err
	}
	group, ok := instance.CloudInstanceGroup.Raw.(*Group)
	if !ok {
		return c.Cloud.DeleteInstance(instance)
	}
	members := filter(group.Members, func(m *Member) bool { return m.ID() == instance.ID })
	if len(members) == 0 {
		return fmt.Errorf("instance %s is not in group %s", instance.ID, group.Spec.Name)
	}
	// Without its claim's deletion, Karpenter would take minutes to notice and replace it.
	if err := c.fleet.deleteClaims(c.ctx, members); err != nil {
		return err
	}
	return c.fleet.instances.Delete(c.ctx, instancesOf(members))
}

func instancesOf(members []*Member) []provider.Instance {
	var instances []provider.Instance
	for _, m := range members {
		if m.Instance != nil {
			instances = append(instances, *m.Instance)
		}
	}
	return instances
}

func (c *groupCloud) DeregisterInstance(instance *cloudinstances.CloudInstance) error {
	if isKarpenter(instance.CloudInstanceGroup.InstanceGroup) {
		return nil // no load balancer is attached to the group
	}
	return c.Cloud.DeregisterInstance(instance)
}

func (c *groupCloud) DetachInstance(instance *cloudinstances.CloudInstance) error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if isKarpenter(instance.CloudInstanceGroup.InstanceGroup) {
		return errors.New("an instance cannot be detached from a NodePool")
	}
	return c.Cloud.DetachInstance(instance)
}

func (c *groupCloud) DeleteGroup(group *cloudinstances.CloudInstanceGroup) error {
	if isKarpenter(group.InstanceGroup) {
		return c.fleet.removeGroup(c.ctx, group.InstanceGroup, DefaultDrainOptions(), nil)
	}
	return c.Cloud.DeleteGroup(group)
}

// ordinaryGroups asks kOps about the groups that Karpenter does not manage.
func (f *Fleet) ordinaryGroups(specs []*kops.InstanceGroup, status *Status, warnUnmatched bool) (map[string]*cloudinstances.CloudInstanceGroup, error) {
	if specs = filter(specs, isOrdinary); len(specs) == 0 {
		return nil, nil
	}
	var nodes []corev1.Node
	if status.live != nil {
		for _, node := range status.live.nodes {
			nodes = append(nodes, *node)
		}
	}
	groups, err := f.cloud.GetCloudGroups(f.cluster, specs, warnUnmatched, nodes)
	if err != nil {
		return nil, fmt.Errorf("listing the cloud's groups: %w", err)
	}
	for _, group := range groups {
		group.AdjustNeedUpdate()
	}
	return groups, nil
}
