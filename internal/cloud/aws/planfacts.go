package aws

import (
	"context"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/klog/v2"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// Subnets and security groups are listed once: a selector that is published means what it did before stage 1.
func (Driver) PlanFacts(ctx context.Context, c fi.Cloud, q cloud.Questions, facts cloud.PlanFacts) (cloud.PlanFacts, error) {
	client, err := clientOf(c)
	if err != nil {
		return facts, err
	}
	facts.Images, facts.InstanceTypes = map[string]string{}, map[string]map[string]string{}
	// An image or a type that was published may be gone. Without its fact, the plan assumes the worst.
	for _, name := range q.Images {
		if image, err := client.ResolveImage(name); err != nil {
			klog.V(2).Infof("Planning without the image %s: %v", name, err)
		} else {
			facts.Images[name] = fi.ValueOf(image.ImageId)
		}
	}
	for _, name := range q.InstanceTypes {
		if info, err := client.DescribeInstanceType(name); err != nil {
			klog.V(2).Infof("Planning without the instance type %s: %v", name, err)
		} else if info.VCpuInfo != nil && info.MemoryInfo != nil {
			facts.InstanceTypes[name] = map[string]string{
				awsv1.LabelInstanceCPU:    strconv.Itoa(int(fi.ValueOf(info.VCpuInfo.DefaultVCpus))),
				awsv1.LabelInstanceMemory: strconv.FormatInt(fi.ValueOf(info.MemoryInfo.SizeInMiB), 10),
			}
		}
	}
	if q.Subnets && facts.Subnets == nil {
		facts.Subnets, err = listSubnets(ctx, client)
	}
	if err == nil && q.SecurityGroups && facts.SecurityGroups == nil {
		facts.SecurityGroups, err = listSecurityGroups(ctx, client)
	}
	return facts, err
}

// The region is listed whole, as Karpenter does not confine a selector to the cluster's VPC.
const describePageSize = 1000

func listSubnets(ctx context.Context, client awsup.AWSCloud) ([]cloud.Resource, error) {
	subnets, err := allPages(ctx, ec2.NewDescribeSubnetsPaginator(client.EC2(), &ec2.DescribeSubnetsInput{MaxResults: new(int32(describePageSize))}),
		func(page *ec2.DescribeSubnetsOutput) []ec2types.Subnet { return page.Subnets })
	if err != nil {
		return nil, fmt.Errorf("listing subnets for the plan: %w", err)
	}
	return lo.Map(subnets, func(s ec2types.Subnet, _ int) cloud.Resource {
		return cloud.Resource{ID: fi.ValueOf(s.SubnetId), Zone: fi.ValueOf(s.AvailabilityZone), Tags: tagMap(s.Tags)}
	}), nil
}

func listSecurityGroups(ctx context.Context, client awsup.AWSCloud) ([]cloud.Resource, error) {
	groups, err := allPages(ctx, ec2.NewDescribeSecurityGroupsPaginator(client.EC2(), &ec2.DescribeSecurityGroupsInput{MaxResults: new(int32(describePageSize))}),
		func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
	if err != nil {
		return nil, fmt.Errorf("listing security groups for the plan: %w", err)
	}
	return lo.Map(groups, func(g ec2types.SecurityGroup, _ int) cloud.Resource {
		return cloud.Resource{ID: fi.ValueOf(g.GroupId), Name: fi.ValueOf(g.GroupName), Tags: tagMap(g.Tags)}
	}), nil
}

func tagMap(tags []ec2types.Tag) map[string]string {
	return lo.SliceToMap(tags, func(tag ec2types.Tag) (string, string) { return fi.ValueOf(tag.Key), fi.ValueOf(tag.Value) })
}
