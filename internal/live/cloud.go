package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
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
	inventory := progress.Start(func() (*Inventory, error) { return c.fleet.inventoryWithNodes(c.ctx, specs, lo.ToSlicePtr(nodes)) })
	ordinary, ordinaryErr := c.Cloud.GetCloudGroups(cluster, predicates.Filter(specs, isOrdinary), warnUnmatched, nodes)
	status, err := inventory()
	if err := cmp.Or(ordinaryErr, err); err != nil {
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

// Instances lists every instance of the cluster, and every claim that has none yet, by group.
func (f *Fleet) Instances(ctx context.Context) ([]Instance, error) {
	status, err := f.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	ordinary, err := f.OrdinaryGroups(f.groups, status, false)
	if err != nil {
		return nil, err
	}
	rows := []Instance{}
	for _, group := range ordinary {
		for _, instance := range slices.Concat(group.Ready, group.NeedUpdate) {
			rows = append(rows, ordinaryRow(instance))
		}
	}
	for _, group := range status.Groups {
		for _, m := range group.Machines {
			rows = append(rows, machineRow(m, group, f.API != nil))
		}
	}
	for _, m := range status.Others {
		rows = append(rows, machineRow(m, nil, f.API != nil))
	}
	slices.SortFunc(rows, func(a, b Instance) int {
		return cmp.Or(cmp.Compare(a.InstanceGroup, b.InstanceGroup), cmp.Compare(a.ID, b.ID), cmp.Compare(a.NodeClaim, b.NodeClaim))
	})
	return rows, nil
}

func ordinaryRow(in *cloudinstances.CloudInstance) Instance {
	row := Instance{
		GroupName: in.CloudInstanceGroup.InstanceGroup.Name, ID: in.ID, Status: in.Status, Roles: slices.Compact(in.Roles), InternalIP: in.PrivateIP, ExternalIP: in.ExternalIP,
		InstanceGroup: in.CloudInstanceGroup.HumanName, MachineType: in.MachineType, State: string(in.State), Ordinary: in,
	}
	// On some clouds kOps puts the instance's state in the status, and calls every running one up to date.
	if !slices.Contains([]string{cloudinstances.CloudInstanceStatusUpToDate, cloudinstances.CloudInstanceStatusNeedsUpdate, cloudinstances.CloudInstanceStatusDetached}, in.Status) {
		row.Status, row.State = cloudinstances.CloudInstanceStatusUpToDate, in.Status
		if slices.Contains(in.CloudInstanceGroup.NeedUpdate, in) {
			row.Status = cloudinstances.CloudInstanceStatusNeedsUpdate
		}
	}
	if node := in.Node; node != nil {
		row.NodeName, row.Zone, row.Created = node.Name, node.Labels[corev1.LabelTopologyZone], node.CreationTimestamp.UTC()
		if _, marked := node.Annotations[api.NeedsUpdateAnnotation]; marked {
			row.Reason = ReasonAnnotated
		}
	}
	return row
}

func machineRow(m *Machine, group *Group, judged bool) Instance {
	row := Instance{
		Status: cloudinstances.CloudInstanceStatusUpToDate, Roles: []string{"node"}, State: m.State(),
		Reason: m.Reason, NodePool: m.PoolName(), Created: m.Created().UTC(), Machine: m, Group: group,
	}
	switch {
	case m.Outdated():
		row.Status = cloudinstances.CloudInstanceStatusNeedsUpdate
	case !judged:
		row.Status = ops.StatusUnknown
	}
	if group != nil {
		row.InstanceGroup, row.GroupName = group.Spec.Name, group.Spec.Name
	}
	if m.ProviderID() != "" {
		row.ID = m.ID()
	}
	if m.Node != nil {
		row.NodeName = m.Node.Name
	}
	if in := m.Instance; in != nil {
		row.InternalIP, row.ExternalIP, row.MachineType, row.Zone = in.PrivateIP, in.ExternalIP, in.MachineType, in.Zone
		row.Image = in.Image
		if row.CapacityType = karpv1.CapacityTypeOnDemand; in.Spot {
			row.CapacityType = karpv1.CapacityTypeSpot
		}
	}
	if claim := m.Claim; claim != nil {
		row.NodeClaim, row.Image = claim.Name, cmp.Or(row.Image, claim.Status.ImageID)
		row.MachineType = cmp.Or(row.MachineType, claim.Labels[corev1.LabelInstanceTypeStable])
		row.Zone = cmp.Or(row.Zone, claim.Labels[corev1.LabelTopologyZone])
		row.CapacityType = cmp.Or(claim.Labels[karpv1.CapacityTypeLabelKey], row.CapacityType)
	}
	return row
}

// FindInstance finds an instance by its ID, or by the name of its Node or NodeClaim.
func (f *Fleet) FindInstance(ctx context.Context, name string) (*Instance, error) {
	rows, err := f.Instances(ctx)
	if err != nil {
		return nil, err
	}
	rows = predicates.Filter(rows, func(row Instance) bool {
		return name != "" && (name == row.ID || name == row.NodeName || name == row.NodeClaim || row.ID != "" && name == path.Base(row.ID))
	})
	switch {
	case len(rows) == 0:
		return nil, fmt.Errorf("could not find instance %s", name)
	case len(rows) > 1:
		return nil, fmt.Errorf("%s names %d instances", name, len(rows))
	case rows[0].Ordinary != nil && rows[0].NodeName == "" && f.API != nil:
		return nil, fmt.Errorf("instance %s is not a member of the cluster: use --cloudonly to delete it without the API server", name)
	}
	return &rows[0], nil
}

// Instance is a row of "get instances". It has either a Machine, and a Group unless it belongs to none, or is Ordinary.
type Instance struct {
	ops.Instance
	Machine  *Machine
	Group    *Group
	Ordinary *cloudinstances.CloudInstance
}
