package render

import (
	"fmt"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

func (r *Renderer) checkCluster(cluster *kops.Cluster, report finding.Reporter) {
	if !cluster.Spec.Karpenter.IsEnabled() {
		return
	}
	r.provider.CheckCluster(cluster, report)
	if format := cluster.Spec.Karpenter.LogEncoding; format != "" && format != "json" {
		report.Warning("spec.karpenter.logEncoding", "has no effect: Karpenter knows no logFormat but JSON", "Remove the field")
	}
	if kubelet := cluster.Spec.Kubelet; kubelet != nil {
		r.checkKubelet(kubelet, false, report)
	}
}

func (r *Renderer) checkOrdinaryGroup(ig *kops.InstanceGroup, report finding.Reporter) {
	r.provider.CheckOrdinaryGroup(ig, report)
	if manager := ig.Spec.Manager; manager != "" && manager != kops.InstanceManagerCloudGroup {
		report.Error("spec.manager", fmt.Sprintf("%q is no manager", manager), "Write Karpenter or CloudGroup")
	}
	for _, annotation := range settings.Annotations(ig.Annotations) {
		report.Warning(settings.Field(annotation, ""), "has no effect on a group that Karpenter does not manage", "Remove it")
	}
}

func (r *Renderer) checkGroup(cluster *kops.Cluster, ig *kops.InstanceGroup, report finding.Reporter) {
	options, compatible := r.groups[ig.Name], r.Compatible(ig)
	if ig.Spec.Role != kops.InstanceGroupRoleNode {
		report.Error("spec.role", fmt.Sprintf("Karpenter manages only groups of role Node, not %q", ig.Spec.Role), "Set the role to Node, or remove spec.manager")
	}
	for field, image := range r.Images(ig) {
		if err := r.provider.CheckImage(image); err != nil && image != "" {
			report.Error(field, fmt.Sprintf("%q is malformed: %v", image, err), "")
		}
	}
	size := sizesOf(ig, options)
	for _, pool := range size.poolNames(ig.Name) {
		r.checkPoolName(pool, report)
	}
	size.check(cluster, ig, options, report)
	checkInstanceRequirements(ig, report)
	r.checkLabels("spec.nodeLabels", ig.Spec.NodeLabels, compatible, report)
	checkTaints(cluster, ig, report)
	if kubelet := ig.Spec.Kubelet; kubelet != nil {
		r.checkKubelet(kubelet, compatible, report)
	}
	if lifetime := ig.Spec.MaxInstanceLifetime; lifetime != nil && lifetime.Duration < 0 {
		report.Error("spec.maxInstanceLifetime", "is negative", "Remove it for nodes that never expire")
	}
	r.traits.Fields.Report(cluster, ig, report)
}

func (r *Renderer) checkPoolName(pool string, report finding.Reporter) {
	const remedy = "Give the group another name"
	if len(pool) > r.traits.MaxPoolName {
		report.Error("metadata.name", fmt.Sprintf("the NodePool's name %s has %d characters, and this cloud takes %d", pool, len(pool), r.traits.MaxPoolName), remedy)
	}
	if !r.traits.DotsInNames && strings.Contains(pool, ".") {
		report.Error("metadata.name", "the name becomes part of each VM's, which cannot hold a dot", remedy)
	}
}

// gateIsOff reports whether the Cluster's own list of feature gates leaves one off. The list replaces the whole default.
func gateIsOff(cluster *kops.Cluster, gate string, offUnlessListed bool) bool {
	gates := fi.ValueOf(cluster.Spec.Karpenter).FeatureGates
	off := gates != "" && offUnlessListed
	for entry := range strings.SplitSeq(gates, ",") {
		if name, value, _ := strings.Cut(entry, "="); strings.TrimSpace(name) == gate {
			off = !strings.EqualFold(strings.TrimSpace(value), "true")
		}
	}
	return off
}
