package live

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Cloud returns kOps's cloud, taught about Karpenter groups. Its methods take no context, so they use this one.
func (f *Fleet) Cloud(ctx context.Context) *GroupCloud {
	return &GroupCloud{Cloud: f.KopsCloud, ctx: ctx, fleet: f}
}

// GroupCloud shows kOps's validator and roller a cloud group for each Karpenter group.
type GroupCloud struct {
	fi.Cloud
	// Seen, if set, receives the status behind each answer.
	Seen  func(*Inventory)
	ctx   context.Context
	fleet *Fleet
}

// GetCloudGroups implements fi.Cloud.
func (c *GroupCloud) GetCloudGroups(cluster *kops.Cluster, specs []*kops.InstanceGroup, warnUnmatched bool, nodes []corev1.Node) (map[string]*cloudinstances.CloudInstanceGroup, error) {
	// Stock on AWS would query the Karpenter groups one by one.
	ordinary, err := c.Cloud.GetCloudGroups(cluster, predicates.Filter(specs, isOrdinary), warnUnmatched, nodes)
	if err != nil {
		return nil, err
	}
	status, err := c.fleet.inventoryWithNodes(c.ctx, specs, lo.ToSlicePtr(nodes))
	if err != nil {
		return nil, err
	}
	if c.Seen != nil {
		c.Seen(status)
	}
	groups := make(map[string]*cloudinstances.CloudInstanceGroup, len(specs))
	maps.Copy(groups, ordinary)
	for name, group := range status.Groups {
		groups[name] = group.cloudGroup()
	}
	return groups, nil
}

func isOrdinary(group *kops.InstanceGroup) bool { return !api.IsKarpenter(group) }

func (g *Group) cloudGroup() *cloudinstances.CloudInstanceGroup {
	group := &cloudinstances.CloudInstanceGroup{HumanName: g.Spec.Name, InstanceGroup: g.Spec, Raw: g}
	group.MinSize, group.TargetSize, group.MaxSize = g.Sizes()
	for _, m := range g.Machines {
		if m.ProviderID() == "" || m.Claim == nil && !m.Alive() {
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
		case !m.Alive():
			// Karpenter removes nodes all the time, and one on its way out is no fault of the cluster.
			instance.Status = cloudinstances.CloudInstanceStatusDetached
			if !NodeReady(m.Node) {
				instance.Node = nil
			}
		case m.Outdated():
			instance.Status = cloudinstances.CloudInstanceStatusNeedsUpdate
		default:
			group.Ready = append(group.Ready, instance)
			continue
		}
		group.NeedUpdate = append(group.NeedUpdate, instance)
	}
	return group
}

// DeleteInstance implements fi.Cloud.
func (c *GroupCloud) DeleteInstance(instance *cloudinstances.CloudInstance) error {
	// kOps's roller does not look at its context between instances.
	if err := c.ctx.Err(); err != nil {
		return err
	}
	group, ok := instance.CloudInstanceGroup.Raw.(*Group)
	if !ok {
		return c.Cloud.DeleteInstance(instance)
	}
	machines := predicates.Filter(group.Machines, func(m *Machine) bool { return m.ID() == instance.ID })
	if len(machines) == 0 {
		return fmt.Errorf("instance %s is not in group %s", instance.ID, group.Spec.Name)
	}
	// Without its claim's deletion, Karpenter would take minutes to notice and replace it.
	if err := c.fleet.DeleteClaims(c.ctx, machines); err != nil {
		return err
	}
	return c.fleet.Launched.Delete(c.ctx, InstancesOf(machines))
}

// DeregisterInstance implements fi.Cloud.
func (c *GroupCloud) DeregisterInstance(instance *cloudinstances.CloudInstance) error {
	if api.IsKarpenter(instance.CloudInstanceGroup.InstanceGroup) {
		return nil // no load balancer is attached to the group
	}
	return c.Cloud.DeregisterInstance(instance)
}

// DetachInstance implements fi.Cloud.
func (c *GroupCloud) DetachInstance(instance *cloudinstances.CloudInstance) error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if api.IsKarpenter(instance.CloudInstanceGroup.InstanceGroup) {
		return errors.New("an instance cannot be detached from a NodePool")
	}
	return c.Cloud.DetachInstance(instance)
}

// OrdinaryGroups asks kOps about the groups that Karpenter does not manage.
func (f *Fleet) OrdinaryGroups(specs []*kops.InstanceGroup, status *Inventory, warnUnmatched bool) (map[string]*cloudinstances.CloudInstanceGroup, error) {
	if specs = predicates.Filter(specs, isOrdinary); len(specs) == 0 {
		return nil, nil
	}
	nodes := lo.FromSlicePtr(lo.FromPtr(status.live).nodes)
	groups, err := f.KopsCloud.GetCloudGroups(f.Cluster, specs, warnUnmatched, nodes)
	if err != nil {
		return nil, fmt.Errorf("listing the cloud's groups: %w", err)
	}
	for _, group := range groups {
		group.AdjustNeedUpdate()
	}
	return groups, nil
}

// OrdinaryMachines returns the group's instances that have joined, the cordoned ones first.
func (f *Fleet) OrdinaryMachines(ctx context.Context, spec *kops.InstanceGroup) ([]*Machine, error) {
	nodes, err := f.API.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := f.OrdinaryGroups([]*kops.InstanceGroup{spec}, &Inventory{live: &objects{nodes: nodes}}, false)
	var cordoned, rest []*Machine
	for _, group := range groups {
		for _, instance := range slices.Concat(group.NeedUpdate, group.Ready) {
			if instance.Node == nil {
				continue
			}
			m := &Machine{Node: instance.Node, Instance: &provider.Instance{ID: instance.ID, ProviderID: instance.Node.Spec.ProviderID}}
			if m.Node.Spec.Unschedulable {
				cordoned = append(cordoned, m)
			} else {
				rest = append(rest, m)
			}
		}
	}
	return append(cordoned, rest...), err
}
