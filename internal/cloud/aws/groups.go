package aws

import (
	"cmp"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

// shortestLifetime is the least maxInstanceLifetime that an autoscaling group takes.
const shortestLifetime = 24 * time.Hour

func toKarpenter(m *draft.Move) {
	carryTemplateTags(m)
	spec := &m.New.Spec
	policy := fi.ValueOf(spec.MixedInstancesPolicy)
	spot := spec.SpotDurationInMinutes != nil || fi.ValueOf(spec.MaxPrice) != "" && spec.MixedInstancesPolicy == nil
	mixed := *cmp.Or(policy.OnDemandAboveBase, new(int64(100))) < 100 && fi.ValueOf(policy.OnDemandBase) < int64(m.MaxSize)
	optsOut := !strings.Contains(strings.ToLower(fi.ValueOf(m.Cluster.Spec.Karpenter).FeatureGates), "reservedcapacity=false")
	if optsOut && !spot && (!mixed || fi.ValueOf(policy.OnDemandBase)+fi.ValueOf(policy.OnDemandAboveBase) > 0) {
		reportReservations(m)
	}
	m.Report.Note("spec.manager", "an autoscaling group replaces an instance that fails EC2's health checks, and Karpenter a broken node only with the feature gate NodeRepair", "")
	m.Report.Note("spec.manager", "what was attached to the autoscaling group outside kOps goes with it: scaling policies, scheduled actions, lifecycle hooks, target groups and its metrics", "")
	if len(policy.Instances) < 2 {
		return
	}

	const field = draft.PolicyField + ".instances"
	first, _, _ := strings.Cut(policy.Instances[0], ",")
	switch inOrder := !spot && !mixed && *cmp.Or(policy.OnDemandAllocationStrategy, new("prioritized")) == "prioritized"; {
	case inOrder && m.MinSize > 0:
		// A static node is launched for no pod, so the cheapest type would do.
		m.Report.Warning(field, "the autoscaling group launches the first type, and Karpenter would take the cheapest, so only "+first+" is kept",
			"To fall back on others when it is sold out, list types that are as large")
		spec.MachineType, spec.MixedInstancesPolicy.Instances = first, nil
	case m.MinSize > 0 || fi.ValueOf(policy.OnDemandBase) > 0:
		m.Report.Warning(field, "Karpenter keeps no order of types, and gives the static nodes the cheapest", "List only types that are large enough")
	case inOrder:
		m.Report.Warning(field, "the autoscaling group launches "+first+" first, and Karpenter the cheapest type that the pending pods fit", "")
	}
}

func toAutoscalingGroup(m *draft.Move) {
	g := m.New
	// Karpenter's nodes carry this label whether or not the group lists it.
	draft.SetLabel(g, kops.NodeLabelInstanceGroup, cmp.Or(g.Spec.NodeLabels[kops.NodeLabelInstanceGroup], m.Old.Name))
	if lifetime := g.Spec.MaxInstanceLifetime; lifetime != nil && lifetime.Duration > 0 && lifetime.Duration < shortestLifetime {
		m.Report.Warning("spec.maxInstanceLifetime", "an autoscaling group takes no less than 24h, so it becomes that", "")
		lifetime.Duration = shortestLifetime
	}
	if policy := fi.ValueOf(g.Spec.MixedInstancesPolicy); g.Spec.MaxPrice != nil || *cmp.Or(policy.OnDemandAboveBase, new(int64(100))) < 100 {
		m.Report.Warning("spec.manager", "while Karpenter is enabled, nothing drains an autoscaling group's spot node before it is interrupted",
			"Once no group uses Karpenter, disable it and enable the node termination handler")
	}
}
