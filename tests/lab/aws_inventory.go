package lab

import (
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	autoscalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

// Resources names the account's resources of the kinds that cost money or pin a network,
// as in "launch-template/nodes". It is for comparing the account before and after.
func (a *AWS) Resources() []string {
	a.lab.t.Helper()
	ctx := a.lab.t.Context()
	names := named("instance", a.Instances(), func(r ec2types.Instance) string { return *r.InstanceId })

	vpcs, err := a.EC2.DescribeVpcs(ctx, nil)
	a.lab.must(err)
	subnets, err := a.EC2.DescribeSubnets(ctx, nil)
	a.lab.must(err)
	securityGroups, err := a.EC2.DescribeSecurityGroups(ctx, nil)
	a.lab.must(err)
	volumes, err := a.EC2.DescribeVolumes(ctx, nil)
	a.lab.must(err)
	// moto gives an autoscaling group's instance a second root volume, with no tags, and forgets to delete it.
	volumes.Volumes = slices.DeleteFunc(volumes.Volumes, func(v ec2types.Volume) bool { return len(v.Tags) == 0 })
	addresses, err := a.EC2.DescribeAddresses(ctx, nil)
	a.lab.must(err)
	gateways, err := a.EC2.DescribeNatGateways(ctx, nil)
	a.lab.must(err)
	gateways.NatGateways = slices.DeleteFunc(gateways.NatGateways, func(g ec2types.NatGateway) bool { return g.State == ec2types.NatGatewayStateDeleted })
	templates, err := a.EC2.DescribeLaunchTemplates(ctx, nil)
	a.lab.must(err)
	groups, err := a.AutoScaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{})
	a.lab.must(err)
	balancers, err := elb.NewFromConfig(a.Config).DescribeLoadBalancers(ctx, nil)
	a.lab.must(err)
	roles, err := iam.NewFromConfig(a.Config).ListRoles(ctx, nil)
	a.lab.must(err)
	queues, err := sqs.NewFromConfig(a.Config).ListQueues(ctx, nil)
	a.lab.must(err)

	names = slices.Concat(names,
		named("vpc", vpcs.Vpcs, func(r ec2types.Vpc) string { return *r.VpcId }),
		named("subnet", subnets.Subnets, func(r ec2types.Subnet) string { return *r.SubnetId }),
		named("security-group", securityGroups.SecurityGroups, func(r ec2types.SecurityGroup) string { return *r.GroupName + "/" + *r.VpcId }),
		named("volume", volumes.Volumes, func(r ec2types.Volume) string { return *r.VolumeId }),
		named("elastic-ip", addresses.Addresses, func(r ec2types.Address) string { return *r.AllocationId }),
		named("nat-gateway", gateways.NatGateways, func(r ec2types.NatGateway) string { return *r.NatGatewayId }),
		named("launch-template", templates.LaunchTemplates, func(r ec2types.LaunchTemplate) string { return *r.LaunchTemplateName }),
		named("autoscaling-group", groups.AutoScalingGroups, func(r autoscalingtypes.AutoScalingGroup) string { return *r.AutoScalingGroupName }),
		named("load-balancer", balancers.LoadBalancers, func(r elbtypes.LoadBalancer) string { return *r.LoadBalancerName }),
		named("role", roles.Roles, func(r iamtypes.Role) string { return *r.RoleName }),
		named("queue", queues.QueueUrls, func(url string) string { return url }),
	)
	slices.Sort(names)
	return names
}

func named[T any](kind string, resources []T, name func(T) string) []string {
	names := make([]string, len(resources))
	for i, r := range resources {
		names[i] = kind + "/" + name(r)
	}
	return names
}
