package teardown

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	awsresources "k8s.io/kops/pkg/resources/aws"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// kOps's names for the types of resources.
const (
	awsInstance = string(ec2types.ResourceTypeInstance)
	awsGroup    = "autoscaling-group"
)

type awsExtras struct {
	cloud   awsup.AWSCloud
	cluster string
}

func (*awsExtras) row(instance provider.Instance) *resources.Resource {
	return &resources.Resource{Type: awsInstance, ID: instance.ID, Name: instance.Group}
}

// mend adds the machines of cloud groups that kOps misses: those that are not running, and those in a VPC that it does not own.
func (a *awsExtras) mend(ctx context.Context, found listing) ([]Spared, error) {
	machines, err := a.groupMachines(ctx)
	if err != nil {
		return nil, err
	}
	for _, machine := range machines {
		found.add(&resources.Resource{
			Type: awsInstance, ID: aws.ToString(machine.InstanceId), Name: awsresources.FindName(machine.Tags),
			Obj: machine, GroupKey: awsInstance, GroupDeleter: awsresources.DeleteInstances,
		})
	}
	for _, template := range found.ofType(awsresources.TypeAutoscalingLaunchConfig) {
		template.Deleter = a.deleteTemplate(ctx)
	}
	return spareKeyPairs(found, a.cluster), a.addNAT(ctx, found)
}

// deleteTemplate differs from kOps's deleter in that a template that has gone is no error. Karpenter's go while they are listed.
func (a *awsExtras) deleteTemplate(ctx context.Context) func(fi.Cloud, *resources.Resource) error {
	return func(_ fi.Cloud, template *resources.Resource) error {
		_, err := a.cloud.EC2().DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &template.ID})
		if code := awsup.AWSErrorCode(err); code == "InvalidLaunchTemplateId.NotFound" || code == "InvalidLaunchTemplateName.NotFoundException" {
			return nil
		}
		return err
	}
}

// groupMachines returns the instances that the cluster's autoscaling groups launched and that still exist, detached ones included.
func (a *awsExtras) groupMachines(ctx context.Context) ([]ec2types.Instance, error) {
	pages := ec2.NewDescribeInstancesPaginator(a.cloud.EC2(), &ec2.DescribeInstancesInput{
		MaxResults: aws.Int32(1000),
		Filters: []ec2types.Filter{
			awsup.NewEC2Filter("tag:"+awsup.TagClusterName, a.cluster),
			awsup.NewEC2Filter("tag-key", kops.NodeLabelInstanceGroup),
			awsup.NewEC2Filter("instance-state-name", "pending", "running", "stopping", "stopped", "shutting-down"),
		},
	})
	var machines []ec2types.Instance
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the instances of %s: %w", a.cluster, err)
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				_, ofPool := awsup.FindEC2Tag(instance.Tags, karpv1.NodePoolLabelKey)
				if _, ofGroup := awsup.FindEC2Tag(instance.Tags, "aws:autoscaling:groupName"); ofGroup || !ofPool {
					machines = append(machines, instance)
				}
			}
		}
	}
	return machines, nil
}

// stopGroups deletes the autoscaling groups, and then their machines: a group would replace a machine that went first.
func (a *awsExtras) stopGroups(ctx context.Context, found listing, done *ledger) ([]string, error) {
	groups := listing{}
	for _, group := range found.ofType(awsGroup) {
		groups.add(group)
	}
	if left := done.deleteOnce(ctx, a.cloud, groups); len(left) > 0 {
		return left, nil
	}
	machines, err := a.groupMachines(ctx)
	if err != nil {
		return nil, err
	}
	var left []string
	var doomed []provider.Instance
	for _, machine := range machines {
		left = append(left, aws.ToString(machine.InstanceId))
		if machine.State == nil || machine.State.Name != ec2types.InstanceStateNameShuttingDown {
			doomed = append(doomed, provider.Instance{ID: aws.ToString(machine.InstanceId)})
		}
	}
	return left, awsprovider.NewInstances(a.cloud.EC2(), a.cluster).Delete(ctx, doomed)
}
