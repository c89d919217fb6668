package gce

import (
	"fmt"
	"maps"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

func toKarpenter(m *draft.Move) {
	dropIgnored(m, "a managed instance group ignores it and Karpenter would not, so it is left out")
	if labels := m.New.Spec.NodeLabels; len(labels) > 0 && !maps.Equal(labels, map[string]string{kops.NodeLabelInstanceGroup: m.Old.Name}) {
		m.Report.Note("spec.nodeLabels", "a managed instance group does not put these on its nodes, and Karpenter does", "")
	}
	m.Report.Note("spec.manager", "a managed instance group recreates a VM that stops under the same name, and Karpenter launches another. Karpenter's VMs cannot forward IP packets, "+
		"take the project's default network tier, and boot by a startup script", "")
	m.Report.Note("spec.manager", "what was attached to the managed instance groups outside kOps goes with them: autoscalers, health checks, named ports and backend services", "")
	// kops-controller gives this label to every node of a managed instance group.
	draft.SetLabel(m.New, kops.NodeLabelInstanceGroup, m.Old.Name)
}

func toManagedInstanceGroup(m *draft.Move) {
	g := m.New
	if was := fi.ValueOf(g.Spec.MixedInstancesPolicy).OnDemandAboveBase; was != nil && *was < 100 {
		m.Report.Warning(draft.PolicyField+".onDemandAboveBase", "a managed instance group does not mix spot and on-demand, so its nodes are on-demand", "For spot, set gcpProvisioningModel: SPOT")
	}
	dropIgnored(m, "a managed instance group ignores it, so it is left out")
	if g.Spec.NodeLabels[kops.NodeLabelInstanceGroup] != g.Name || len(g.Spec.NodeLabels) > 1 {
		m.Report.Warning("spec.nodeLabels", fmt.Sprintf("kOps gives a managed instance group's nodes no label but their role and %s=%s", kops.NodeLabelInstanceGroup, g.Name),
			"Change the pods that select other labels")
	}
}

// dropIgnored removes the fields that take effect under Karpenter alone.
func dropIgnored(m *draft.Move, cause string) {
	spec := &m.New.Spec
	draft.Drop(&spec.MixedInstancesPolicy, m.Report, draft.PolicyField, cause)
	draft.Drop(&spec.MaxInstanceLifetime, m.Report, "spec.maxInstanceLifetime", cause)
	draft.Drop(&spec.InstanceProtection, m.Report, "spec.instanceProtection", cause)
	if spec.RootVolume != nil {
		draft.Drop(&spec.RootVolume.EncryptionKey, m.Report, "spec.rootVolumeEncryptionKey", cause)
	}
}

func managerNames(cluster *kops.Cluster, g *kops.InstanceGroup) []string {
	var names []string
	for _, zone := range g.Spec.Zones {
		names = append(names, fmt.Sprintf("https://www.googleapis.com/compute/v1/projects/%s/zones/%s/instanceGroups/%s",
			fi.ValueOf(cluster.Spec.CloudProvider.GCE).Project, zone, kopsgce.NameForInstanceGroupManager(cluster.Name, g.Name, zone)))
	}
	return names
}
