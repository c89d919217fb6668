package cloudup

import (
	"context"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/klog/v2"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	clouds "github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// planFacts answers a plan's questions. GCE's selectors are plain IDs, and raise none.
// Subnets and security groups are listed once: a selector that is published means what it did before stage 1.
func (u *update) planFacts(ctx context.Context, q clouds.Questions) (clouds.PlanFacts, error) {
	cloud, ok := u.Cloud.(awsup.AWSCloud)
	if !ok {
		return clouds.PlanFacts{}, nil
	}
	facts := &u.sights.facts
	facts.Images, facts.InstanceTypes = map[string]string{}, map[string]map[string]string{}
	// An image or a type that was published may be gone. Without its fact, the plan assumes the worst.
	for _, name := range q.Images {
		if image, err := cloud.ResolveImage(name); err != nil {
			klog.V(2).Infof("Planning without the image %s: %v", name, err)
		} else {
			facts.Images[name] = fi.ValueOf(image.ImageId)
		}
	}
	for _, name := range q.InstanceTypes {
		if info, err := cloud.DescribeInstanceType(name); err != nil {
			klog.V(2).Infof("Planning without the instance type %s: %v", name, err)
		} else if info.VCpuInfo != nil && info.MemoryInfo != nil {
			facts.InstanceTypes[name] = map[string]string{
				awsv1.LabelInstanceCPU:    strconv.Itoa(int(fi.ValueOf(info.VCpuInfo.DefaultVCpus))),
				awsv1.LabelInstanceMemory: strconv.FormatInt(fi.ValueOf(info.MemoryInfo.SizeInMiB), 10),
			}
		}
	}
	var err error
	if q.Subnets && facts.Subnets == nil {
		facts.Subnets, err = listSubnets(ctx, cloud)
	}
	if err == nil && q.SecurityGroups && facts.SecurityGroups == nil {
		facts.SecurityGroups, err = listSecurityGroups(ctx, cloud)
	}
	return *facts, err
}

// The region is listed whole, as Karpenter does not confine a selector to the cluster's VPC.
const describePageSize = 1000

func listSubnets(ctx context.Context, cloud awsup.AWSCloud) ([]clouds.Resource, error) {
	subnets := []clouds.Resource{}
	for pages := ec2.NewDescribeSubnetsPaginator(cloud.EC2(), &ec2.DescribeSubnetsInput{MaxResults: new(int32(describePageSize))}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing subnets for the plan: %w", err)
		}
		for _, s := range page.Subnets {
			subnets = append(subnets, clouds.Resource{ID: fi.ValueOf(s.SubnetId), Zone: fi.ValueOf(s.AvailabilityZone), Tags: tagMap(s.Tags)})
		}
	}
	return subnets, nil
}

func listSecurityGroups(ctx context.Context, cloud awsup.AWSCloud) ([]clouds.Resource, error) {
	groups := []clouds.Resource{}
	for pages := ec2.NewDescribeSecurityGroupsPaginator(cloud.EC2(), &ec2.DescribeSecurityGroupsInput{MaxResults: new(int32(describePageSize))}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing security groups for the plan: %w", err)
		}
		for _, g := range page.SecurityGroups {
			groups = append(groups, clouds.Resource{ID: fi.ValueOf(g.GroupId), Name: fi.ValueOf(g.GroupName), Tags: tagMap(g.Tags)})
		}
	}
	return groups, nil
}

func tagMap(tags []ec2types.Tag) map[string]string {
	byKey := map[string]string{}
	for _, tag := range tags {
		byKey[fi.ValueOf(tag.Key)] = fi.ValueOf(tag.Value)
	}
	return byKey
}

// addressesWillChange reports whether stage 1 gives the API's load balancer other addresses, where the scripts hold them.
// A load balancer that does not exist yet needs no foresight, since its addresses are missing from the scripts as rendered.
func (u *update) addressesWillChange(ctx context.Context) (bool, error) {
	cloud, onAWS := u.Cloud.(awsup.AWSCloud)
	cluster := u.graph.model.Cluster
	if !onAWS || u.Target == stock.TargetTerraform || !cluster.UsesLoadBalancerForKopsController() {
		return false, nil
	}
	for _, task := range addressTasks(u.graph.tasks) {
		wanted, ok := task.(*awstasks.NetworkLoadBalancer)
		if !ok || wanted.Lifecycle != fi.LifecycleSync {
			continue
		}
		all, err := awsup.ListELBV2LoadBalancers(ctx, cloud)
		if err != nil {
			return false, fmt.Errorf("listing load balancers for the plan: %w", err)
		}
		found := awsup.FindLatestELBV2ByNameTag(all, fi.ValueOf(wanted.Name))
		if found == nil {
			continue
		}
		if err := wanted.Normalize(u.taskContext(ctx, nil, u.graph.tasks)); err != nil {
			return false, err
		}
		actual := found.LoadBalancer
		// kOps replaces a load balancer that was made without security groups, as AWS cannot add any.
		if len(actual.AvailabilityZones) < len(wanted.SubnetMappings) || len(actual.SecurityGroups) == 0 && len(wanted.SecurityGroups) > 0 ||
			actual.IpAddressType == elbtypes.IpAddressTypeIpv4 && wanted.IpAddressType == elbtypes.IpAddressTypeDualstack {
			return true, nil
		}
	}
	return false, nil
}
