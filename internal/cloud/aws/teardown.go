package aws

import (
	"context"
	"fmt"
	"slices"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	awsresources "k8s.io/kops/pkg/resources/aws"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// kOps's names for the types of resources.
const (
	typeInstance = string(ec2types.ResourceTypeInstance)
	typeGroup    = "autoscaling-group"
)

type teardown struct {
	client  awsup.AWSCloud
	cluster string
}

func (*teardown) Resource(instance provider.Instance) *resources.Resource {
	return &resources.Resource{Type: typeInstance, ID: instance.ID, Name: instance.Group}
}

// CorrectListing adds the machines of cloud groups that kOps misses: those that are not running, and those in a VPC that it does not own.
func (t *teardown) CorrectListing(ctx context.Context, found cloud.Listing) ([]ops.Spared, error) {
	instances, err := t.groupMachines(ctx)
	if err != nil {
		return nil, err
	}
	for _, machine := range instances {
		found.Add(&resources.Resource{
			Type: typeInstance, ID: awssdk.ToString(machine.InstanceId), Name: awsresources.FindName(machine.Tags),
			Obj: machine, GroupKey: typeInstance, GroupDeleter: awsresources.DeleteInstances,
		})
	}
	for _, template := range found.OfType(awsresources.TypeAutoscalingLaunchConfig) {
		template.Deleter = t.deleteTemplate(ctx)
	}
	return spareKeyPairs(found, t.cluster), t.addNAT(ctx, found)
}

// deleteTemplate differs from kOps's deleter in that a template that has gone is no error. Karpenter's go while they are listed.
func (t *teardown) deleteTemplate(ctx context.Context) func(fi.Cloud, *resources.Resource) error {
	return func(_ fi.Cloud, template *resources.Resource) error {
		_, err := t.client.EC2().DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &template.ID})
		if code := awsup.AWSErrorCode(err); code == "InvalidLaunchTemplateId.NotFound" || code == "InvalidLaunchTemplateName.NotFoundException" {
			return nil
		}
		return err
	}
}

// groupMachines returns the instances that the cluster's autoscaling groups launched and that still exist, detached ones included.
func (t *teardown) groupMachines(ctx context.Context) ([]ec2types.Instance, error) {
	all, err := listInstances(ctx, t.client.EC2(), awsup.NewEC2Filter("tag:"+awsup.TagClusterName, t.cluster), awsup.NewEC2Filter("tag-key", kops.NodeLabelInstanceGroup))
	if err != nil {
		return nil, fmt.Errorf("listing the instances of %s: %w", t.cluster, err)
	}
	return slices.DeleteFunc(all, func(i ec2types.Instance) bool {
		return tag(i.Tags, karpv1.NodePoolLabelKey) != "" && tag(i.Tags, autoscalingTag) == ""
	}), nil
}

// StopGroups deletes the autoscaling groups, and then their machines: a group would replace a machine that went first.
func (t *teardown) StopGroups(ctx context.Context, found cloud.Listing, remove func(cloud.Listing) []string) ([]string, error) {
	if left := remove(lo.KeyBy(found.OfType(typeGroup), cloud.ResourceKey)); len(left) > 0 {
		return left, nil
	}
	instances, err := t.groupMachines(ctx)
	if err != nil {
		return nil, err
	}
	return lo.Map(instances, func(i ec2types.Instance, _ int) string { return fi.ValueOf(i.InstanceId) }), terminate(ctx, t.client.EC2(), t.cluster, instances)
}
