package edit

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// checkKarpenter renders the cluster offline, as it will be stored, and returns what bears on the change.
func (r *Change) checkKarpenter(ctx context.Context) finding.List {
	changed := map[string]bool{}
	if r.Cluster != nil {
		changed[kindCluster+"/"+r.Cluster.Name] = true
	}
	for _, group := range r.Groups {
		changed[kindGroup+"/"+group.Name] = true
	}
	if len(changed) == 0 {
		return nil
	}

	after := validate(ctx, r.result())
	var before finding.List
	if r.Stored.Cluster != nil && slices.ContainsFunc(after, func(f finding.Finding) bool { return !changed[f.Object] }) {
		before = validate(ctx, r.Stored)
	}

	var findings finding.List
	for _, f := range after {
		if !changed[f.Object] && slices.Contains(before, f) {
			if f.Severity != finding.Error {
				continue
			}
			// Were an old error elsewhere to stop the change, two broken objects could not be mended one by one.
			f.Severity = finding.Warning
			f.Cause += " (this is stored already, and stops the next update)"
		}
		findings = append(findings, f)
	}
	return findings
}

func validate(ctx context.Context, stored Stored) finding.List {
	standIns := missingGroups(stored)
	spec := cloudup.Spec{Cluster: stored.Cluster, InstanceGroups: slices.Concat(stored.Groups, standIns)}
	for _, object := range stored.Additional {
		spec.AdditionalObjects = append(spec.AdditionalObjects, object.ToUnstructured())
	}
	return slices.DeleteFunc(cloudup.Validate(ctx, spec), func(f finding.Finding) bool {
		return slices.ContainsFunc(standIns, func(g *kops.InstanceGroup) bool { return f.Object == kindGroup+"/"+g.Name })
	})
}

// missingGroups returns stand-ins for the groups that kOps needs and that are not stored yet:
// those that run etcd, and one of nodes.
func missingGroups(stored Stored) []*kops.InstanceGroup {
	var standIns []*kops.InstanceGroup
	for _, etcd := range stored.Cluster.Spec.EtcdClusters {
		for _, member := range etcd.Members {
			if name := fi.ValueOf(member.InstanceGroup); name != "" && stored.Group(name) == nil && findGroup(standIns, name) == nil {
				standIns = append(standIns, standIn(stored.Cluster, name, kops.InstanceGroupRoleControlPlane))
			}
		}
	}
	if !slices.ContainsFunc(stored.Groups, func(g *kops.InstanceGroup) bool { return !g.IsControlPlane() }) {
		standIns = append(standIns, standIn(stored.Cluster, "stand-in", kops.InstanceGroupRoleNode))
	}
	return standIns
}

func standIn(cluster *kops.Cluster, name string, role kops.InstanceGroupRole) *kops.InstanceGroup {
	group := &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kops.LabelClusterName: cluster.Name}},
		Spec:       kops.InstanceGroupSpec{Role: role, Image: "ami-00000000000000000", MachineType: "m5.large"},
	}
	subnets := cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return group
	}
	subnet := subnets[max(0, slices.IndexFunc(subnets, func(s kops.ClusterSubnetSpec) bool { return s.Type != kops.SubnetTypeUtility }))]
	group.Spec.Subnets = []string{subnet.Name}
	if cluster.GetCloudProvider() == kops.CloudProviderGCE {
		group.Spec.Image, group.Spec.MachineType, group.Spec.Zones = "stand-in/image", "e2-medium", []string{subnet.Region + "-b"}
	}
	return group
}
