package live

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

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
