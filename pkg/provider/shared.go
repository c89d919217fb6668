package provider

import (
	"fmt"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Model returns the context in which kOps names the group's resources.
func (g *Group) Model() *model.KopsModelContext {
	return &model.KopsModelContext{IAMModelContext: iam.IAMModelContext{Cluster: g.Cluster}, SSHPublicKeys: g.SSHPublicKeys}
}

// CloudLabel says where the user wrote a cloud label: on the group, on the Cluster, or nowhere, as kOps adds it.
func (g *Group) CloudLabel(key string) (report finding.Reporter, field string, written bool) {
	field = "spec.cloudLabels[" + key + "]"
	if _, ok := g.InstanceGroup.Spec.CloudLabels[key]; ok {
		return g.Report, field, true
	}
	_, written = g.Cluster.Spec.CloudLabels[key]
	return g.ReportCluster, field, written
}

// CapacityTypes maps the split of a mixedInstancesPolicy. Karpenter keeps no ratio: it buys spot whenever it may and can.
func (g *Group) CapacityTypes() []string {
	policy := g.InstanceGroup.Spec.MixedInstancesPolicy
	if policy == nil || policy.OnDemandAboveBase == nil || *policy.OnDemandAboveBase >= 100 {
		return []string{OnDemand}
	}
	const field = "spec.mixedInstancesPolicy.onDemandAboveBase"
	if share := *policy.OnDemandAboveBase; share > 0 {
		g.Report.Warning(field,
			fmt.Sprintf("Karpenter keeps no ratio, so the %d%% meant to be on-demand will be spot whenever spot is on sale", share),
			"Set it to 100 for on-demand only, or keep a number of nodes on-demand with onDemandBase and the setting scaling: floor")
	} else {
		g.Report.Note(field, "nodes are spot, and on-demand while no spot capacity is on sale", "")
	}
	return []string{OnDemand, Spot}
}

// NoteUserDataIsReadable tells the user where additionalUserData ends up.
func (g *Group) NoteUserDataIsReadable() {
	g.Report.Note("spec.additionalUserData", "anyone who can read the group's NodeClass can read this text", "Keep secrets out of it")
}

// AddressesBoundPods reports whether each pod takes an address of the node's network interfaces, of which a type has only so many.
func (g *Group) AddressesBoundPods() bool {
	networking := &g.Cluster.Spec.Networking
	return networking.AmazonVPC != nil || networking.Cilium != nil && networking.Cilium.IPAM == kops.CiliumIpamEni
}
