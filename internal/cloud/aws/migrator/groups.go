package migrator

import (
	"cmp"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
)

// shortestLifetime is the least maxInstanceLifetime that an autoscaling group takes.
const shortestLifetime = 24 * time.Hour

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
