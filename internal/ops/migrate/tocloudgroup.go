package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// shortestLifetime is the least maxInstanceLifetime that an autoscaling group takes.
const shortestLifetime = 24 * time.Hour

func (c *conversion) toCloudGroup(g, old *kops.InstanceGroup, report finding.Reporter) {
	was := c.settingsOf(old)
	for _, key := range []string{api.NodePoolAnnotation, api.NodeClassAnnotation} {
		if _, ok := g.Annotations[key]; ok {
			report.Warning(settings.Field(key, ""), "a cloud group has nothing to apply it to, so it is left out",
				"Restate what you need of it, such as taints, labels or instance types, in the new group's fields")
		}
		if _, ok := c.cluster.Annotations[key]; ok {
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
	if c.onGCE() {
		if was := fi.ValueOf(g.Spec.MixedInstancesPolicy).OnDemandAboveBase; was != nil && *was < 100 {
			report.Warning(policyField+".onDemandAboveBase", "a managed instance group does not mix spot and on-demand, so its nodes are on-demand", "For spot, set gcpProvisioningModel: SPOT")
		}
		dropIgnoredByMIG(&g.Spec, report, "a managed instance group ignores it, so it is left out")
		if g.Spec.NodeLabels[kops.NodeLabelInstanceGroup] != g.Name || len(g.Spec.NodeLabels) > 1 {
			report.Warning("spec.nodeLabels", fmt.Sprintf("kOps gives a managed instance group's nodes no label but their role and %s=%s", kops.NodeLabelInstanceGroup, g.Name),
				"Change the pods that select other labels")
		}
		return
	}
	// Karpenter's nodes carry this label whether or not the group lists it.
	setLabel(&g.Spec, kops.NodeLabelInstanceGroup, cmp.Or(g.Spec.NodeLabels[kops.NodeLabelInstanceGroup], old.Name))
	if lifetime := g.Spec.MaxInstanceLifetime; lifetime != nil && lifetime.Duration > 0 && lifetime.Duration < shortestLifetime {
		report.Warning("spec.maxInstanceLifetime", "an autoscaling group takes no less than 24h, so it becomes that", "")
		lifetime.Duration = shortestLifetime
	}
	if policy := fi.ValueOf(g.Spec.MixedInstancesPolicy); g.Spec.MaxPrice != nil || *cmp.Or(policy.OnDemandAboveBase, new(int64(100))) < 100 {
		report.Warning("spec.manager", "while Karpenter is enabled, nothing drains an autoscaling group's spot node before it is interrupted",
			"Once no group uses Karpenter, disable it and enable the node termination handler")
	}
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
	case len(types) == 0 && (policy.InstanceRequirements == nil || c.onGCE()):
		report.Error("spec.machineType", "is unset, and a cloud group does not choose a type by the pods", "Set it to a type that suits the group's workloads")
		return
	case len(types) == 0:
		return
	case len(types) > 1 && c.onGCE():
		report.Warning("spec.machineType", "a managed instance group has one machine type, so it launches only "+types[0], "")
	case len(types) > 1:
		policy.Instances = types
		spec.MixedInstancesPolicy = &policy
	}
	spec.MachineType = types[0]
	if spec.MixedInstancesPolicy != nil && !c.onGCE() {
		drop(&spec.MixedInstancesPolicy.InstanceRequirements, report, policyField+".instanceRequirements",
			"an autoscaling group takes either these or a list of types, so it is left out")
	}
}

// cloudSize gives the cloud group room for the pods that run now, since nothing may be there to scale it up.
func (c *conversion) cloudSize(g, old *kops.InstanceGroup, scaling settings.Scaling, report finding.Reporter) {
	least := fi.ValueOf(g.Spec.MinSize)
	if least > 0 && scaling == settings.ScalingFixed {
		g.Spec.MaxSize = &least
		return
	}
	if nodes := int32(c.Nodes[old.Name]); nodes > least {
		report.Note("spec.minSize", fmt.Sprintf("the group has %d nodes now, so the new one starts with as many", nodes), "")
		least = nodes
	}
	if g.Spec.MaxSize == nil {
		g.Spec.MaxSize = new(max(least, defaultSize))
		report.Warning("spec.maxSize", fmt.Sprintf("is unset, and a cloud group needs a bound, so it becomes %d", *g.Spec.MaxSize), "Set it")
	}
	g.Spec.MinSize, g.Spec.MaxSize = &least, new(max(least, *g.Spec.MaxSize))
	if autoscaler := c.cluster.Spec.ClusterAutoscaler; least < *g.Spec.MaxSize && (autoscaler == nil || !fi.ValueOf(autoscaler.Enabled)) {
		report.Warning("spec.minSize", fmt.Sprintf("without the cluster autoscaler the new group stays at %d nodes", least), "Enable spec.clusterAutoscaler, or raise minSize")
	}
}
