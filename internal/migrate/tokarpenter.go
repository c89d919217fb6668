package migrate

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/model"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	karpenterSuffix = "-karpenter"
	// defaultSize is kOps's minSize and maxSize for a cloud group of nodes.
	defaultSize int32 = 2
)

// SuccessorName names the group that takes over from one. It needs another name, because the two run side by side.
func successorName(c ops.Choice, old string, migrator *cloud.Migrator) string {
	add, strip := karpenterSuffix, migrator.Suffix
	if c.Shape != "" {
		add, strip = "-"+string(ops.Static), "-"+string(ops.Dynamic)
	}
	if c.To != kops.InstanceManagerKarpenter || c.Shape == ops.Dynamic {
		add, strip = strip, add
	}
	name, stripped := strings.CutSuffix(old, strip)
	if !stripped {
		name += add
	}
	return cmp.Or(c.NewName, name)
}

// successorOf returns the group that behaves most like old, under the chosen manager or in the chosen shape.
func (c *conversion) successorOf(old *kops.InstanceGroup, earlier []Move) *kops.InstanceGroup {
	g := successor(old, successorName(c.request.Choice, old.Name, c.migrator))
	g.Spec.Manager = c.request.To
	report := c.on(old)
	if api.GroupNamed(c.Groups, g.Name) != nil || slices.ContainsFunc(earlier, func(m Move) bool { return m.Group.Name == g.Name }) {
		report.Error("metadata.name", fmt.Sprintf("the new group would be named %q, which is taken", g.Name), "Choose another name with --new-name")
	}
	switch {
	case c.request.To != kops.InstanceManagerKarpenter:
		c.toCloudGroup(g, old, report)
	case old.IsKarpenterManaged():
		c.reshape(g, old, report)
	default:
		c.toKarpenter(g, old, report)
	}
	return g
}

func (c *conversion) toKarpenter(g, old *kops.InstanceGroup, report finding.Reporter) {
	move := &draft.Move{Inputs: &c.Inputs, Old: old, New: g, Report: report, MinSize: *cmp.Or(g.Spec.MinSize, new(defaultSize))}
	move.MaxSize = *cmp.Or(g.Spec.MaxSize, new(max(move.MinSize, defaultSize)))
	c.migrator.ToKarpenter(move)
	if value := g.Spec.NodeLabels[kops.NodeLabelInstanceGroup]; value != "" {
		report.Note("spec.nodeLabels", fmt.Sprintf("the nodes of %s keep the label %s=%s, so that pods that select it still run", g.Name, kops.NodeLabelInstanceGroup, value), "")
	}
	c.carryTypes(&g.Spec, report)
	carrySize(move)
	if c.hasZones(g) && fi.ValueOf(g.Spec.MinSize) < move.MaxSize {
		report.Note("spec.maxSize", c.migrator.CloudGroup+" keeps its zones even, and Karpenter adds a node in any zone that the pending pods allow",
			"Give the workloads topologySpreadConstraints")
	}
	c.carryAutoscaler(move)
	dropAutoscalingFields(&g.Spec, report)
	if reflect.DeepEqual(g.Spec.MixedInstancesPolicy, &kops.MixedInstancesPolicySpec{}) {
		g.Spec.MixedInstancesPolicy = nil
	}
	if c.holdRollout(g) {
		report.Note("spec.manager", rolloutNote, rolloutRemedy)
	}
}

// carryTypes keeps the types that the cloud group really launches. Karpenter would take all that the spec mentions.
func (c *conversion) carryTypes(spec *kops.InstanceGroupSpec, report finding.Reporter) {
	policy := fi.ValueOf(spec.MixedInstancesPolicy)
	first, _, isList := strings.Cut(spec.MachineType, ",")
	switch {
	case len(policy.Instances) > 0:
		if spec.MachineType != "" && !slices.Contains(policy.Instances, spec.MachineType) {
			report.Note("spec.machineType", "the policy's instances override it, so it becomes the first of them", "")
			spec.MachineType = policy.Instances[0]
		}
	case policy.InstanceRequirements != nil:
		if spec.MachineType != "" {
			report.Note("spec.machineType", "instanceRequirements override it, and Karpenter would launch nothing else, so it is left out", "")
			spec.MachineType = ""
		}
	case isList:
		report.Note("spec.machineType", "only the first of the list is ever launched, so only that is kept", "Name several in mixedInstancesPolicy.instances")
		spec.MachineType = first
	case spec.MachineType == "":
		spec.MachineType = c.migrator.DefaultMachineType
		report.Note("spec.machineType", "is unset, so the new group names kOps's default, "+spec.MachineType, "Remove it there to let Karpenter choose")
	}
}

// carrySize maps the sizes, and with them the on-demand base, which only a static pool can keep.
func carrySize(move *draft.Move) {
	g, report, least, most := move.New, move.Report, move.MinSize, move.MaxSize
	if policy := g.Spec.MixedInstancesPolicy; policy != nil && policy.OnDemandBase != nil {
		least = carryBase(policy, least, most, report)
	}
	g.Spec.MinSize, g.Spec.MaxSize = &least, &most
	switch {
	case least == 0:
		g.Spec.MinSize = nil
	case least < most:
		draft.SetSetting(g, "scaling", settings.ScalingFloor)
	default:
		return
	}
	report.Note("spec.maxSize", fmt.Sprintf("Karpenter adds nodes for pending pods, up to %d in all, and moves pods to remove the ones it can spare", most), "")
}

// carryBase returns the size of the static pool.
func carryBase(policy *kops.MixedInstancesPolicySpec, least, most int32, report finding.Reporter) int32 {
	const field = draft.PolicyField + ".onDemandBase"
	base := int32(min(*policy.OnDemandBase, int64(most)))
	if base <= 0 || *cmp.Or(policy.OnDemandAboveBase, new(int64(100))) >= 100 {
		policy.OnDemandBase = nil
		return least
	}
	switch {
	case base > least:
		report.Warning(field, fmt.Sprintf("only static nodes can be kept on-demand, so minSize rises from %d to %d", least, base), "")
	case base < least:
		report.Warning(field, fmt.Sprintf("the static nodes are bought in one way, so all %d are on-demand and not only %d", least, base),
			"Lower minSize to the base, and Karpenter adds spot nodes as pods need them")
	}
	if least = max(least, base); least == most {
		// No node is left to be spot.
		policy.OnDemandBase, policy.OnDemandAboveBase = nil, nil
	}
	return least
}

// dropAutoscalingFields removes what only an autoscaling group or the cluster autoscaler reads.
func dropAutoscalingFields(spec *kops.InstanceGroupSpec, report finding.Reporter) {
	const noEffect = ", so it is left out"
	draft.Drop(&spec.Autoscale, report, "spec.autoscale", "Karpenter scales the group, and the cluster autoscaler does not"+noEffect)
	draft.Drop(&spec.CapacityRebalance, report, "spec.capacityRebalance", "Karpenter replaces a spot node only once it is interrupted"+noEffect)
	draft.Drop(&spec.CPUCredits, report, "spec.cpuCredits", "Karpenter launches with the account's default for CPU credits"+noEffect)
	draft.Drop(&spec.InstanceInterruptionBehavior, report, "spec.instanceInterruptionBehavior", "Karpenter's spot instances always terminate"+noEffect)
	draft.Drop(&spec.SuspendProcesses, report, "spec.suspendProcesses", "there is no autoscaling group to suspend"+noEffect)
	draft.Drop(&spec.WarmPool, report, "spec.warmPool", "Karpenter keeps no stopped instances ready"+noEffect)
	if policy := spec.MixedInstancesPolicy; policy != nil {
		if policy.OnDemandBase == nil || len(policy.Instances) < 2 || fi.ValueOf(policy.OnDemandAllocationStrategy) != "prioritized" {
			draft.Drop(&policy.OnDemandAllocationStrategy, report, draft.PolicyField+".onDemandAllocationStrategy", "Karpenter buys the cheapest on-demand type that fits"+noEffect)
		}
		draft.Drop(&policy.SpotAllocationStrategy, report, draft.PolicyField+".spotAllocationStrategy", "Karpenter buys spot by price and capacity"+noEffect)
		draft.Drop(&policy.SpotInstancePools, report, draft.PolicyField+".spotInstancePools", "Karpenter buys from every spot pool"+noEffect)
		draft.Drop(&spec.MaxPrice, report, "spec.maxPrice", "Karpenter has no price cap"+noEffect)
	}
}

// hasZones reports whether a group has more than one zone.
func (c *conversion) hasZones(g *kops.InstanceGroup) bool {
	placed := g.DeepCopy()
	for _, subnet := range c.Cluster.Spec.Networking.Subnets {
		if len(g.Spec.Subnets) == 0 && subnet.Type != kops.SubnetTypeUtility {
			placed.Spec.Subnets = append(placed.Spec.Subnets, subnet.Name)
		}
	}
	zones, _ := model.FindZonesForInstanceGroup(c.Cluster, placed) // Rendering reports a subnet that does not exist.
	return len(zones) > 1
}
