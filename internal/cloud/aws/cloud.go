package aws

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	route53types "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"k8s.io/kops/cloudmock/aws/mockautoscaling"
	"k8s.io/kops/cloudmock/aws/mockec2"
	"k8s.io/kops/cloudmock/aws/mockelb"
	"k8s.io/kops/cloudmock/aws/mockelbv2"
	"k8s.io/kops/cloudmock/aws/mockeventbridge"
	"k8s.io/kops/cloudmock/aws/mockiam"
	"k8s.io/kops/cloudmock/aws/mockroute53"
	"k8s.io/kops/cloudmock/aws/mocksqs"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// awsCloud is kOps's mock, which knows one image and a dozen instance types, made to know any.
type awsCloud struct {
	awsup.AWSCloud
	world cloud.World
}

func (Simulator) NewCloud(ctx context.Context, w cloud.World) (cloud.Simulated, error) {
	region, err := awsup.FindRegion(w.Spec())
	if err != nil {
		return nil, w.Refuse("spec.subnets", err.Error())
	}
	mock, compute, dns := awsup.BuildMockAWSCloud(region, "abcdefgh"), &mockec2.MockEC2{}, &mockroute53.MockRoute53{}
	mock.MockCloud = awsup.MockCloud{
		MockEC2: securityGroups{compute, w}, MockRoute53: &zones{MockRoute53: dns}, MockELB: &mockelb.MockELB{}, MockELBV2: loadBalancers{&mockelbv2.MockELBV2{EC2: compute}},
		MockIAM: profiles{&mockiam.MockIAM{}, w}, MockAutoscaling: &mockautoscaling.MockAutoscaling{},
		MockSQS: &mocksqs.MockSQS{}, MockEventBridge: &mockeventbridge.MockEventBridge{},
	}
	if zone := w.Spec().Spec.DNSZone; zone != "" {
		id, name := "ZSTANDIN", zone
		if !strings.Contains(zone, ".") {
			id, name = zone, w.ParentDomain()
		}
		dns.MockCreateZone(&route53types.HostedZone{
			Id: new("/hostedzone/" + id), Name: new(strings.TrimSuffix(name, ".") + "."), Config: &route53types.HostedZoneConfig{PrivateZone: w.Spec().UsesPrivateDNS()},
		}, nil)
	}
	if err := seedVPC(ctx, compute, &w.Spec().Spec.Networking); err != nil {
		return nil, fmt.Errorf("simulating the existing VPC: %w", err)
	}
	return awsCloud{AWSCloud: mock.WithTags(map[string]string{awsup.TagClusterName: w.Spec().Name}), world: w}, nil
}

func seedVPC(ctx context.Context, compute *mockec2.MockEC2, networking *kops.NetworkingSpec) error {
	vpc := networking.NetworkID
	if vpc == "" {
		return nil
	}
	if _, err := compute.CreateVpcWithId(&ec2.CreateVpcInput{CidrBlock: &networking.NetworkCIDR}, vpc); err != nil {
		return err
	}
	gateway, err := compute.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{})
	if err != nil {
		return err
	}
	_, err = compute.AttachInternetGateway(ctx, &ec2.AttachInternetGatewayInput{InternetGatewayId: gateway.InternetGateway.InternetGatewayId, VpcId: &vpc})
	for _, subnet := range networking.Subnets {
		if subnet.ID != "" {
			_, failure := compute.CreateSubnetWithId(&ec2.CreateSubnetInput{VpcId: &vpc, AvailabilityZone: &subnet.Zone, CidrBlock: &subnet.CIDR}, subnet.ID)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// DNS is nil for a public zone, which keeps kOps from looking up its NS records.
func (c awsCloud) DNS() (dnsprovider.Interface, error) {
	if !c.world.Spec().UsesPrivateDNS() {
		return nil, nil
	}
	return c.AWSCloud.DNS()
}

func (c awsCloud) AccountInfo(context.Context) (account, partition string, err error) {
	account, partition = "123456789012", "aws"
	c.world.StandIn("the AWS account, %s", account)
	if strings.HasPrefix(c.Region(), "cn-") {
		partition = "aws-cn"
	} else if strings.HasPrefix(c.Region(), "us-gov-") {
		partition = "aws-us-gov"
	}
	return account, partition, nil
}

func (c awsCloud) ResolveImage(name string) (*ec2types.Image, error) {
	image := &ec2types.Image{ImageId: &name, Name: &name, RootDeviceName: new("/dev/xvda"), Architecture: ec2types.ArchitectureValuesX8664}
	if !strings.HasPrefix(name, "ami-") {
		image.ImageId = new(fmt.Sprintf("ami-%.9x", sha256.Sum256([]byte(name)))[:21])
		c.world.StandIn("the ID of %s, %s", name, *image.ImageId)
	}
	if c.world.ImageArchitecture(name) == "arm64" {
		image.Architecture = ec2types.ArchitectureValuesArm64
	}
	c.world.StandIn("the images' root device, %s", *image.RootDeviceName)
	return image, nil
}

var instanceType = regexp.MustCompile(`^[a-z][a-z0-9-]*\.(nano|micro|small|medium|large|(\d*)xlarge|metal(?:-\d+xl)?)$`)

// DescribeInstanceType reads what it can from the name.
func (c awsCloud) DescribeInstanceType(name string) (*ec2types.InstanceTypeInfo, error) {
	match := instanceType.FindStringSubmatch(name)
	if match == nil {
		return nil, fmt.Errorf("instance type %q not found in region %q", name, c.Region())
	}
	// These are the figures of the m5 family.
	cpus, interfaces, addresses := int32(2), int32(3), int32(10)
	switch multiple, _ := strconv.ParseInt(match[2], 10, 16); {
	case multiple >= 4 || strings.HasPrefix(match[1], "metal"):
		cpus, interfaces, addresses = 4*int32(max(multiple, 4)), 8, 30
	case strings.HasSuffix(name, "xlarge"):
		cpus, interfaces, addresses = 4*int32(max(multiple, 1)), 4, 15
	}
	info := &ec2types.InstanceTypeInfo{
		InstanceType:  ec2types.InstanceType(name),
		ProcessorInfo: &ec2types.ProcessorInfo{SupportedArchitectures: []ec2types.ArchitectureType{ec2types.ArchitectureTypeX8664}},
		VCpuInfo:      &ec2types.VCpuInfo{DefaultVCpus: &cpus},
		MemoryInfo:    &ec2types.MemoryInfo{SizeInMiB: new(4096 * int64(cpus))},
		NetworkInfo:   &ec2types.NetworkInfo{MaximumNetworkInterfaces: &interfaces, Ipv4AddressesPerInterface: &addresses},
	}
	if armType.MatchString(name) {
		info.ProcessorInfo.SupportedArchitectures[0] = ec2types.ArchitectureTypeArm64
	}
	if gpuType.MatchString(name) {
		info.GpuInfo = &ec2types.GpuInfo{}
	}
	c.world.StandIn("the figures of instance types, read from their names")
	return info, nil
}

func (c awsCloud) FindELBV2NetworkInterfacesByName(_, _ string) ([]ec2types.NetworkInterface, error) {
	networking := &c.world.Spec().Spec.Networking
	address := c.world.APIAddress(networking.NetworkCIDR)
	found := ec2types.NetworkInterface{PrivateIpAddress: &address}
	if c.world.Spec().Spec.IsIPv6Only() {
		found.Ipv6Addresses = []ec2types.NetworkInterfaceIpv6Address{{Ipv6Address: new(c.world.APIAddress("2001:db8::/64"))}}
	}
	return []ec2types.NetworkInterface{found}, nil
}

func (c awsCloud) AssumeLoadBalancer(ctx context.Context) error {
	name := c.world.Spec().Name
	_, err := c.ELBV2().CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		Name: new(awsup.GetResourceName32(name, "api")), Tags: awsup.ELBv2Tags(c.BuildTags(new("api." + name))),
	})
	return err
}
