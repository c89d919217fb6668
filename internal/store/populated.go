package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// PopulatedCluster returns the resulting Cluster with all of kOps's defaults, in a form that kOps's own code takes.
func (c *Change) PopulatedCluster(ctx context.Context) (*kops.Cluster, error) {
	cloud, err := c.Cloud()
	if err != nil {
		return nil, err
	}
	result, vfsContext := c.result(), c.env.Clientset.VFSContext()
	cluster := result.Cluster.DeepCopy()
	if driver, err := c.env.Drivers.For(cluster); err == nil {
		cluster = driver.KopsCluster(cluster)
	}
	if err := cloudup.PerformAssignments(cluster, vfsContext, cloud); err != nil {
		return nil, err
	}
	return cloudup.PopulateClusterSpec(ctx, c.env.Clientset, cluster, result.Groups, cloud, assets.NewAssetBuilder(vfsContext, cluster.Spec.Assets, false))
}

// checkPopulated checks the changed groups against the Cluster and the cloud, or all groups if the Cluster changes.
func (c *Change) checkPopulated(ctx context.Context) (finding.List, error) {
	cloud, err := c.Cloud()
	if err != nil {
		return nil, err
	}
	result := c.result()
	cluster, err := c.PopulatedCluster(ctx)
	if err != nil {
		return clusterError(result.Cluster, err), nil
	}

	var findings finding.List
	groups := c.Groups
	if c.Cluster != nil {
		findings, groups = input.FromKops(api.KindCluster, cluster.Name, validation.ValidateCluster(cluster, true, c.env.Clientset.VFSContext())), result.Groups
	}
	var channel *kops.Channel
	if slices.ContainsFunc(groups, func(g *kops.InstanceGroup) bool { return g.Spec.Image == "" }) {
		if channel, err = cloudup.ChannelForCluster(c.env.Clientset.VFSContext(), cluster); err != nil {
			progress.Say(ctx, "warning: reading the channel for default images: %v", err)
		}
	}

	for _, group := range groups {
		report := findings.For(api.KindInstanceGroup, group.Name)
		if api.IsKarpenter(group) {
			c.checkMachineTypes(ctx, report, group)
			continue
		}
		populated, err := cloudup.PopulateInstanceGroupSpec(cluster, group, cloud, channel)
		if err != nil {
			report.Error("", err.Error(), "")
			continue
		}
		findings = append(findings, input.FromKops(api.KindInstanceGroup, group.Name, validation.CrossValidateInstanceGroup(populated, cluster, cloud, true))...)
	}
	return findings, nil
}

// checkMachineTypes asks the cloud the one thing about a Karpenter group that kOps asks and the offline check cannot.
func (c *Change) checkMachineTypes(ctx context.Context, report finding.Reporter, group *kops.InstanceGroup) {
	driver, err := c.env.Drivers.For(c.result().Cluster)
	if err != nil || !driver.Profile().KopsChecksTypes {
		return // The offline check reports a cloud that has no driver.
	}
	catalog, catalogErr := driver.Catalog(ctx, c.cloud, c.result().Cluster)
	check := func(field, machineType string) {
		err := catalogErr
		if err == nil {
			_, err = catalog.MachineType(ctx, machineType)
		}
		if err != nil {
			report.Error(field, fmt.Sprintf("cannot find machine type %q: %v", machineType, err), "")
		}
	}
	for _, machineType := range strings.Fields(strings.ReplaceAll(group.Spec.MachineType, ",", " ")) {
		check("spec.machineType", machineType)
	}
	if policy := group.Spec.MixedInstancesPolicy; policy != nil {
		for i, machineType := range policy.Instances {
			check(fmt.Sprintf("spec.mixedInstancesPolicy.instances[%d]", i), machineType)
		}
	}
}
