package live

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// StatusUnknown is the status of a Karpenter instance when the API server was not asked.
const StatusUnknown = "Unknown"

// Instance is a row of "get instances". The fields up to State are kOps's, under kOps's names.
//
//promise:json get instances
type Instance struct {
	ID            string   `json:"id"`
	NodeName      string   `json:"nodeName,omitempty"`
	Status        string   `json:"status"`
	Roles         []string `json:"roles"`
	InternalIP    string   `json:"internalIP"`
	ExternalIP    string   `json:"externalIP"`
	InstanceGroup string   `json:"instanceGroup"`
	MachineType   string   `json:"machineType"`
	State         string   `json:"state"`

	Reason       string    `json:"reason,omitempty"`
	NodePool     string    `json:"nodePool,omitempty"`
	NodeClaim    string    `json:"nodeClaim,omitempty"`
	CapacityType string    `json:"capacityType,omitempty"`
	Zone         string    `json:"zone,omitempty"`
	Image        string    `json:"image,omitempty"`
	Created      time.Time `json:"created,omitzero"`

	// An instance has either a Machine, and a Group unless it is one of the Others, or is Ordinary.
	Machine  *Machine                      `json:"-"`
	Group    *Group                        `json:"-"`
	Ordinary *cloudinstances.CloudInstance `json:"-"`
}

// GroupName names the instance's InstanceGroup, if it has one. For an ordinary group, InstanceGroup has the cloud's name.
func (i *Instance) GroupName() string {
	if i.Ordinary != nil {
		return i.Ordinary.CloudInstanceGroup.InstanceGroup.Name
	}
	return i.InstanceGroup
}

// String names the instance as kOps does: by its ID, and its node if it has one.
func (i *Instance) String() string {
	if i.NodeName != "" {
		return i.ID + " (" + i.NodeName + ")"
	}
	return cmp.Or(i.ID, i.NodeClaim)
}

// Instances lists every instance of the cluster, and every claim that has none yet, by group.
func (f *Fleet) Instances(ctx context.Context) ([]Instance, error) {
	status, err := f.Status(ctx)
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
		ID: in.ID, Status: in.Status, Roles: slices.Compact(in.Roles), InternalIP: in.PrivateIP, ExternalIP: in.ExternalIP,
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
		row.Status = StatusUnknown
	}
	if group != nil {
		row.InstanceGroup = group.Spec.Name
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
