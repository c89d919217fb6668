package migrate

import (
	"cmp"
	"fmt"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// reshape makes the successor of a Karpenter group that changes its name or its Shape.
func (c *conversion) reshape(g, old *kops.InstanceGroup, report finding.Reporter) {
	label := cmp.Or(g.Spec.NodeLabels[kops.NodeLabelInstanceGroup], old.Name)
	draft.SetLabel(g, kops.NodeLabelInstanceGroup, label)
	report.Note("spec.nodeLabels", fmt.Sprintf("the nodes of %s keep the label %s=%s, so that pods that select it still run", g.Name, kops.NodeLabelInstanceGroup, label), "")
	report.Warning("metadata.name", "the new nodes have another value of the label "+karpv1.NodePoolLabelKey, "Change any pod that selects the old one")
	if c.request.Shape == "" {
		return
	}

	was, size := c.Settings(old), fi.ValueOf(g.Spec.MinSize)
	// A group of no nodes may be either.
	empty := g.Spec.MaxSize != nil && *g.Spec.MaxSize == 0
	if empty {
		g.Spec.MaxSize = nil
	} else if was.Scaling != settings.ScalingFloor && (size > 0) == (c.request.Shape == ops.Static) {
		report.Error("spec.minSize", fmt.Sprintf("the group is %s already", c.request.Shape), "To rename it, give --new-name without --to")
		return
	}
	if draft.SetSetting(g, "scaling", nil); c.Settings(g).Scaling == settings.ScalingFloor {
		draft.SetSetting(g, "scaling", settings.ScalingFixed)
	}
	if policy := g.Spec.MixedInstancesPolicy; policy != nil {
		draft.Drop(&policy.OnDemandBase, report, draft.PolicyField+".onDemandBase", "one pool cannot keep some of its nodes on-demand, so it is left out")
	}
	if c.request.Shape == ops.Dynamic {
		g.Spec.MinSize = nil
		draft.SetSetting(g, "spread", nil)
		bound := "with no limit"
		if g.Spec.MaxSize != nil {
			bound = fmt.Sprintf("up to %d", *g.Spec.MaxSize)
		}
		report.Note("spec.minSize", "the new group has as many nodes as its pods need, "+bound, "Set its maxSize to change that")
		return
	}
	size = max(size, int32(c.request.Nodes[old.Name]), 1)
	g.Spec.MinSize, g.Spec.MaxSize = &size, &size
	if g.Annotations[api.NodeClassAnnotation] == "" {
		// A patch may select other subnets, whose zones are not known.
		c.spread(g)
	}
	report.Note("spec.minSize", fmt.Sprintf("the new group keeps a size of %d, whatever its pods need", size), "Set its minSize and maxSize to change that")
	draft.Drop(&g.Spec.AutoscalePriority, report, "spec.autoscalePriority", "a static pool has no weight, so it is left out")
	if g.Spec.MachineType == "" || len(fi.ValueOf(g.Spec.MixedInstancesPolicy).Instances) > 0 {
		report.Warning("spec.machineType", "a static node is launched for no pod, so it is of the cheapest type that the group allows, which may be smaller than today's",
			"First name one type that holds the pods")
	}
}
