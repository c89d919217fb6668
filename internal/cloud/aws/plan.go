package aws

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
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
			progress.Say(ctx, "warning: the plan assumes the worst of the image %s, which could not be read: %v", name, err)
		} else {
			facts.Images[name] = fi.ValueOf(image.ImageId)
		}
	}
	for _, name := range q.InstanceTypes {
		if info, err := client.DescribeInstanceType(name); err != nil {
			progress.Say(ctx, "warning: the plan assumes the worst of the instance type %s, which could not be read: %v", name, err)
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

// AddressesWillChange reports whether stage 1 gives the API's load balancer other addresses, where the scripts hold them.
// A load balancer that does not exist yet needs no foresight, since its addresses are missing from the scripts as rendered.
func (Driver) AddressesWillChange(ctx context.Context, g *cloud.Graph) (bool, error) {
	client, err := clientOf(g.Cloud)
	if err != nil || !g.Model.Cluster.UsesLoadBalancerForKopsController() {
		return false, err
	}
	for _, task := range cloud.AddressTasks(g.Tasks) {
		wanted, ok := task.(*awstasks.NetworkLoadBalancer)
		if !ok || wanted.Lifecycle != fi.LifecycleSync {
			continue
		}
		all, err := awsup.ListELBV2LoadBalancers(ctx, client)
		if err != nil {
			return false, fmt.Errorf("listing load balancers for the plan: %w", err)
		}
		found := awsup.FindLatestELBV2ByNameTag(all, fi.ValueOf(wanted.Name))
		if found == nil {
			continue
		}
		if err := wanted.Normalize(g.TaskContext(ctx, nil)); err != nil {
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

// AddressCount is how many addresses of an AWS load balancer a real script would hold. A simulated one holds one.
func (Driver) AddressCount(g *cloud.Graph) (count int) {
	for _, task := range cloud.AddressTasks(g.Tasks) {
		if balancer, ok := task.(*awstasks.NetworkLoadBalancer); ok && g.Model.Cluster.UsesLoadBalancerForKopsController() {
			count += len(balancer.SubnetMappings)
		}
	}
	return count
}

func (Driver) Drift() cloud.Drift {
	return cloud.Drift{
		Hash: hashNodeClass, HashAnnotation: awsv1.AnnotationEC2NodeClassHash,
		Selectors: []cloud.Selector{
			{Field: "amiSelectorTerms", Of: cloud.SelectsImages},
			{Field: "subnetSelectorTerms", Of: cloud.SelectsSubnets},
			{Field: "securityGroupSelectorTerms", Of: cloud.SelectsSecurityGroups},
			{Field: "capacityReservationSelectorTerms", Of: cloud.SelectsReservations},
		},
		ImageName: nameOfImageTerm, ReservationLabel: awsv1.LabelCapacityReservationID,
		TypeLabels: func(instanceType string) map[string]string {
			family, size, ok := strings.Cut(instanceType, ".")
			if !ok {
				return nil
			}
			return map[string]string{awsv1.LabelInstanceFamily: family, awsv1.LabelInstanceSize: size}
		},
		ImpliedLabel: func(_ map[string]any, key string) string {
			if key == awsv1.LabelInstanceTenancy {
				return "default"
			}
			return ""
		},
	}
}

func hashNodeClass(class *unstructured.Unstructured, caBundle string) (string, error) {
	typed, err := api.As[awsv1.EC2NodeClass](class)
	if err != nil {
		return "", err
	}
	return typed.Hash(&caBundle), nil
}

func nameOfImageTerm(term map[string]any) string {
	switch parameter, name, owner := fieldpath.Text(term, "ssmParameter"), fieldpath.Text(term, "name"), fieldpath.Text(term, "owner"); {
	case parameter != "":
		return "ssm:" + parameter
	case name == "" || owner == "" || term["tags"] != nil:
		return ""
	default:
		return owner + "/" + name
	}
}
