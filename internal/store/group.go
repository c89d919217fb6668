package store

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// defaultMaxSize caps a new dynamic group, so that a runaway workload cannot run up the bill without end.
const defaultMaxSize int32 = 20

// GroupOptions describe a new InstanceGroup.
type GroupOptions struct {
	Name, Role, Manager string
	Subnets, Zones      []string
	// NeedsZones says that the cluster's cloud takes no group without zones.
	NeedsZones bool
}

// NewGroup returns a new group for the cluster, which has the given groups already. The channel may be nil.
func NewGroup(cluster *kops.Cluster, others []*kops.InstanceGroup, cloud fi.Cloud, channel *kops.Channel, options GroupOptions) (*kops.InstanceGroup, error) {
	if err := input.CheckName(options.Name); err != nil {
		return nil, err
	}
	role, ok := kops.ParseInstanceGroupRole(options.Role, true)
	if !ok {
		return nil, fmt.Errorf("--role: unknown role %q", options.Role)
	}
	manager, err := parseManager(options.Manager)
	if err != nil {
		return nil, err
	}
	group := &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{Role: role, Manager: manager, Subnets: options.Subnets, Zones: options.Zones}}
	group.Name = options.Name

	if options.NeedsZones && len(group.Spec.Zones) == 0 {
		if manager == kops.InstanceManagerKarpenter {
			group.Spec.Zones = zonesOf(others)
		}
		if len(group.Spec.Zones) == 0 {
			return nil, fmt.Errorf("--zone is required on %s", strings.ToUpper(string(cluster.GetCloudProvider())))
		}
	}

	populated, err := cloudup.PopulateInstanceGroupSpec(cluster, group, cloud, channel)
	if err != nil && len(others) > 0 {
		// The channel has no image for this cluster, as with "channel: none".
		group.Spec.Image = others[max(0, slices.IndexFunc(others, func(g *kops.InstanceGroup) bool { return g.Spec.Role == role }))].Spec.Image
		populated, err = cloudup.PopulateInstanceGroupSpec(cluster, group, cloud, channel)
	}
	if err != nil {
		return nil, err
	}
	if manager == kops.InstanceManagerKarpenter {
		// A default machine type would take the choice away from Karpenter.
		group.Spec.Image, group.Spec.Subnets, group.Spec.MaxSize = populated.Spec.Image, populated.Spec.Subnets, new(defaultMaxSize)
	} else {
		group = populated
	}
	group.Labels = map[string]string{kops.LabelClusterName: cluster.Name}
	group.AddInstanceGroupNodeLabel()
	return group, nil
}

// parseManager takes both the spelling of spec.manager and that of "create cluster".
func parseManager(name string) (kops.InstanceManager, error) {
	switch strings.ToLower(name) {
	case ManagerKarpenter:
		return kops.InstanceManagerKarpenter, nil
	case ManagerCloudGroups, strings.ToLower(string(kops.InstanceManagerCloudGroup)):
		return kops.InstanceManagerCloudGroup, nil
	}
	return "", fmt.Errorf("--manager: unknown manager %q; use %s or %s", name, kops.InstanceManagerKarpenter, kops.InstanceManagerCloudGroup)
}

func zonesOf(groups []*kops.InstanceGroup) []string {
	var zones []string
	for _, group := range groups {
		zones = append(zones, group.Spec.Zones...)
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}
