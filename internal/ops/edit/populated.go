package edit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/upup/pkg/fi"
	kopscloudup "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// PopulatedCluster returns the resulting Cluster with all of kOps's defaults, as stock code may see it.
func (r *Change) PopulatedCluster(ctx context.Context) (*kops.Cluster, error) {
	cloud, err := r.Cloud()
	if err != nil {
		return nil, err
	}
	result, vfsContext := r.result(), r.clientset.VFSContext()
	view := cloudup.StockView(result.Cluster)
	if err := kopscloudup.PerformAssignments(view, vfsContext, cloud); err != nil {
		return nil, err
	}
	return kopscloudup.PopulateClusterSpec(ctx, r.clientset, view, result.Groups, cloud, assets.NewAssetBuilder(vfsContext, view.Spec.Assets, false))
}

// checkPopulated checks the changed groups against the Cluster and the cloud, or all groups if the Cluster changes.
func (r *Change) checkPopulated(ctx context.Context) (finding.List, error) {
	cloud, err := r.Cloud()
	if err != nil {
		return nil, err
	}
	result := r.result()
	cluster, err := r.PopulatedCluster(ctx)
	if err != nil {
		return clusterError(result.Cluster, err), nil
	}

	var findings finding.List
	groups := r.Groups
	if r.Cluster != nil {
		findings, groups = input.FromKops(kindCluster, cluster.Name, validation.ValidateCluster(cluster, true, r.clientset.VFSContext())), result.Groups
	}
	var channel *kops.Channel
	if slices.ContainsFunc(groups, func(g *kops.InstanceGroup) bool { return g.Spec.Image == "" }) {
		if channel, err = kopscloudup.ChannelForCluster(r.clientset.VFSContext(), cluster); err != nil {
			klog.Warningf("reading the channel for default images: %v", err)
		}
	}

	for _, group := range groups {
		report := findings.For(kindGroup, group.Name)
		if isKarpenter(group) {
			checkMachineTypes(report, group, cloud)
			continue
		}
		populated, err := kopscloudup.PopulateInstanceGroupSpec(cluster, group, cloud, channel)
		if err != nil {
			report.Error("", err.Error(), "")
			continue
		}
		findings = append(findings, input.FromKops(kindGroup, group.Name, validation.CrossValidateInstanceGroup(populated, cluster, cloud, true))...)
	}
	return findings, nil
}

// checkMachineTypes asks AWS the one thing about a Karpenter group that kOps asks and the offline check cannot.
func checkMachineTypes(report finding.Reporter, group *kops.InstanceGroup, cloud fi.Cloud) {
	aws, ok := cloud.(awsup.AWSCloud)
	if !ok {
		return
	}
	check := func(field, machineType string) {
		if _, err := aws.DescribeInstanceType(machineType); err != nil {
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
