package store

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// checkKarpenter renders the cluster offline, as it will be stored, and returns what bears on the change.
func (c *Change) checkKarpenter(ctx context.Context) finding.List {
	changed := map[string]bool{}
	if c.Cluster != nil {
		changed[api.KindCluster+"/"+c.Cluster.Name] = true
	}
	for _, group := range c.Groups {
		changed[api.KindInstanceGroup+"/"+group.Name] = true
	}
	if len(changed) == 0 || c.env.Validate == nil {
		return nil
	}

	after := c.validate(ctx, c.result())
	var before finding.List
	if c.Stored.Cluster != nil && slices.ContainsFunc(after, func(f finding.Finding) bool { return !changed[f.Object] }) {
		before = c.validate(ctx, c.Stored)
	}

	var findings finding.List
	for _, f := range after {
		if !changed[f.Object] && slices.Contains(before, f) {
			if f.Severity != finding.Error {
				continue
			}
			// Were an old error elsewhere to stop the change, two broken objects could not be corrected one by one.
			f.Severity = finding.Warning
			f.Cause += " (this is stored already, and stops the next update)"
		}
		findings = append(findings, f)
	}
	return findings
}

// validate adds placeholders for the groups that kOps needs and that are not stored yet: those that run etcd, and one of nodes.
func (c *Change) validate(ctx context.Context, stored Stored) finding.List {
	whole, placeholders := stored, map[string]bool{}
	add := func(name string, role kops.InstanceGroupRole) {
		whole.Groups = append(slices.Clip(whole.Groups), placeholder(stored.Cluster, c.env.Drivers.Profile(stored.Cluster), name, role))
		placeholders[api.KindInstanceGroup+"/"+name] = true
	}
	for _, etcd := range stored.Cluster.Spec.EtcdClusters {
		for _, member := range etcd.Members {
			if name := fi.ValueOf(member.InstanceGroup); name != "" && whole.Group(name) == nil {
				add(name, kops.InstanceGroupRoleControlPlane)
			}
		}
	}
	if !slices.ContainsFunc(stored.Groups, func(g *kops.InstanceGroup) bool { return !g.IsControlPlane() }) {
		add("placeholder", kops.InstanceGroupRoleNode)
	}
	return slices.DeleteFunc(c.env.Validate(ctx, whole), func(f finding.Finding) bool { return placeholders[f.Object] })
}

func placeholder(cluster *kops.Cluster, traits cloud.Profile, name string, role kops.InstanceGroupRole) *kops.InstanceGroup {
	group := &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kops.LabelClusterName: cluster.Name}},
		Spec:       kops.InstanceGroupSpec{Role: role, Image: traits.Image, MachineType: traits.MachineType},
	}
	subnets := cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return group
	}
	subnet := subnets[max(0, slices.IndexFunc(subnets, func(s kops.ClusterSubnetSpec) bool { return s.Type != kops.SubnetTypeUtility }))]
	group.Spec.Subnets = []string{subnet.Name}
	if traits.RegionalSubnets {
		group.Spec.Zones = []string{subnet.Region + traits.ZoneSuffix}
	}
	return group
}
