package migrate

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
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
