package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func (c *conversion) toCloudGroup(g, old *kops.InstanceGroup, report finding.Reporter) {
	was := c.Settings(old)
	for _, key := range []string{api.NodePoolAnnotation, api.NodeClassAnnotation} {
		if _, ok := g.Annotations[key]; ok {
			report.Warning(settings.Field(key, ""), "a cloud group has nothing to apply it to, so it is left out",
				"Restate what you need of it, such as taints, labels or instance types, in the new group's fields")
		}
		if _, ok := c.Cluster.Annotations[key]; ok {
			report.Warning("spec.manager", "the Cluster's annotation "+key+" does not apply to a cloud group", "")
		}
		delete(g.Annotations, key)
	}
	if len(was.Images) > 0 {
		report.Warning(settings.Field(api.SettingsAnnotation, "images"), "a cloud group has one image, so only spec.image is kept", "Make a group for each architecture")
	}
	delete(g.Annotations, api.SettingsAnnotation)

	c.cloudTypes(&g.Spec, report)
	c.cloudSize(g, old, was.Scaling, report)
	c.migrator.ToCloudGroup(&draft.Move{Inputs: &c.Inputs, Old: old, New: g, Report: report})
}

// cloudTypes names what the cloud group launches, where Karpenter chose.
func (c *conversion) cloudTypes(spec *kops.InstanceGroupSpec, report finding.Reporter) {
	policy := fi.ValueOf(spec.MixedInstancesPolicy)
	var types []string
	for _, name := range strings.Split(strings.Join(append([]string{spec.MachineType}, policy.Instances...), ","), ",") {
		if name = strings.TrimSpace(name); name != "" && !slices.Contains(types, name) {
			types = append(types, name)
		}
	}
	switch {
	case len(types) == 0 && (policy.InstanceRequirements == nil || !c.migrator.MixesTypes):
		report.Error("spec.machineType", "is unset, and a cloud group does not choose a type by the pods", "Set it to a type that suits the group's workloads")
		return
	case len(types) == 0:
		return
	case len(types) > 1 && !c.migrator.MixesTypes:
		report.Warning("spec.machineType", c.migrator.CloudGroup+" has one machine type, so it launches only "+types[0], "")
	case len(types) > 1:
		policy.Instances = types
		spec.MixedInstancesPolicy = &policy
	}
	spec.MachineType = types[0]
	if spec.MixedInstancesPolicy != nil && c.migrator.MixesTypes {
		draft.Drop(&spec.MixedInstancesPolicy.InstanceRequirements, report, draft.PolicyField+".instanceRequirements",
			c.migrator.CloudGroup+" takes either these or a list of types, so it is left out")
	}
}

// cloudSize gives the cloud group room for the pods that run now, since nothing may be there to scale it up.
func (c *conversion) cloudSize(g, old *kops.InstanceGroup, scaling settings.Scaling, report finding.Reporter) {
	least := fi.ValueOf(g.Spec.MinSize)
	if least > 0 && scaling == settings.ScalingFixed {
		g.Spec.MaxSize = &least
		return
	}
	if nodes := int32(c.request.Nodes[old.Name]); nodes > least {
		report.Note("spec.minSize", fmt.Sprintf("the group has %d nodes now, so the new one starts with as many", nodes), "")
		least = nodes
	}
	if g.Spec.MaxSize == nil {
		g.Spec.MaxSize = new(max(least, defaultSize))
		report.Warning("spec.maxSize", fmt.Sprintf("is unset, and a cloud group needs a bound, so it becomes %d", *g.Spec.MaxSize), "Set it")
	}
	g.Spec.MinSize, g.Spec.MaxSize = &least, new(max(least, *g.Spec.MaxSize))
	if autoscaler := c.Cluster.Spec.ClusterAutoscaler; least < *g.Spec.MaxSize && (autoscaler == nil || !fi.ValueOf(autoscaler.Enabled)) {
		report.Warning("spec.minSize", fmt.Sprintf("without the cluster autoscaler the new group stays at %d nodes", least), "Enable spec.clusterAutoscaler, or raise minSize")
	}
}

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
	report.Note("spec.minSize", fmt.Sprintf("the new group keeps a size of %d, whatever its pods need", size), "Set its minSize and maxSize to change that")
	draft.Drop(&g.Spec.AutoscalePriority, report, "spec.autoscalePriority", "a static pool has no weight, so it is left out")
	if g.Spec.MachineType == "" || len(fi.ValueOf(g.Spec.MixedInstancesPolicy).Instances) > 0 {
		report.Warning("spec.machineType", "a static node is launched for no pod, so it is of the cheapest type that the group allows, which may be smaller than today's",
			"First name one type that holds the pods")
	}
}
