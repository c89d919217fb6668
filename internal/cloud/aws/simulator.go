package aws

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	_ "unsafe" // For go:linkname.

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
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
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

type Simulator struct{}

func (Simulator) ID() kops.CloudProviderID { return kops.CloudProviderAWS }

func (Simulator) Bucket(cluster *kops.Cluster) (scheme, region string) {
	region, _ = awsup.FindRegion(cluster) // NewCloud reports the error.
	return "s3", region
}

func (s Simulator) CompleteNetwork(w cloud.World) {
	networking := &w.Spec().Spec.Networking
	if networking.NetworkID != "" && networking.NetworkCIDR == "" {
		networking.NetworkCIDR = "172.20.0.0/16"
		for _, subnet := range networking.Subnets {
			if prefix, err := netip.ParsePrefix(subnet.CIDR); err == nil {
				networking.NetworkCIDR = netip.PrefixFrom(prefix.Addr(), min(16, prefix.Bits())).Masked().String()
				break
			}
		}
		w.StandIn("the range of %s, %s", networking.NetworkID, networking.NetworkCIDR)
	}
	for i := range networking.Subnets {
		subnet := &networking.Subnets[i]
		if _, region := s.Bucket(w.Spec()); subnet.ID != "" && subnet.Zone == "" && region != "" {
			subnet.Zone = region + "a"
			w.StandIn("the zone of %s, %s", subnet.ID, subnet.Zone)
		}
	}
}

var (
	// armType matches Graviton's families, such as m6g, c7gn and a1.
	armType = regexp.MustCompile(`^([a-z]+\d+g[a-z]*|a1)\.`)
	gpuType = regexp.MustCompile(`^(g|gr|p)\d[a-z0-9-]*\.`)
)

func (Simulator) TypeArchitecture(machineType string) string {
	if armType.MatchString(machineType) {
		return "arm64"
	}
	return "amd64"
}

// kOps remembers instance types for the life of the process, and has no call to forget them. TestStandInsDoNotOutliveTheWorld guards the name.
//
//go:linkname machineTypes k8s.io/kops/upup/pkg/fi/cloudup/awsup.machineTypeInfo
var machineTypes map[ec2types.InstanceType]*awsup.AWSMachineTypeInfo

func (Simulator) Forget() { machineTypes = nil }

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

// profiles also has the instance profiles that the groups say exist, each with a role of its name.
type profiles struct {
	*mockiam.MockIAM
	world cloud.World
}

func (p profiles) GetInstanceProfile(ctx context.Context, input *iam.GetInstanceProfileInput, options ...func(*iam.Options)) (*iam.GetInstanceProfileOutput, error) {
	output, err := p.MockIAM.GetInstanceProfile(ctx, input, options...)
	name := input.InstanceProfileName
	if err == nil || !slices.ContainsFunc(p.world.Groups(), func(ig *kops.InstanceGroup) bool {
		return strings.HasSuffix(fi.ValueOf(fi.ValueOf(ig.Spec.IAM).Profile), "/"+*name)
	}) {
		return output, err
	}
	p.world.StandIn("the role of the instance profile %s", *name)
	return &iam.GetInstanceProfileOutput{InstanceProfile: &iamtypes.InstanceProfile{InstanceProfileName: name, Roles: []iamtypes.Role{{RoleName: name}}}}, nil
}

// securityGroups has every security group that is asked for by a filter on IDs, as only the check of a spec does.
type securityGroups struct {
	*mockec2.MockEC2
	world cloud.World
}

func (s securityGroups) DescribeSecurityGroups(ctx context.Context, input *ec2.DescribeSecurityGroupsInput, options ...func(*ec2.Options)) (*ec2.DescribeSecurityGroupsOutput, error) {
	if len(input.Filters) != 1 || fi.ValueOf(input.Filters[0].Name) != "group-id" {
		return s.MockEC2.DescribeSecurityGroups(ctx, input, options...)
	}
	output := &ec2.DescribeSecurityGroupsOutput{}
	for _, id := range input.Filters[0].Values {
		s.world.StandIn("that the security group %s exists", id)
		output.SecurityGroups = append(output.SecurityGroups, ec2types.SecurityGroup{GroupId: &id, VpcId: &s.world.Spec().Spec.Networking.NetworkID})
	}
	return output, nil
}

// loadBalancers come up at once. The mock's never do, and kOps would wait for a quarter of an hour.
type loadBalancers struct{ *mockelbv2.MockELBV2 }

func (l loadBalancers) DescribeLoadBalancers(ctx context.Context, input *elb.DescribeLoadBalancersInput, options ...func(*elb.Options)) (*elb.DescribeLoadBalancersOutput, error) {
	output, err := l.MockELBV2.DescribeLoadBalancers(ctx, input, options...)
	for i := range fi.ValueOf(output).LoadBalancers {
		output.LoadBalancers[i].State = &elbtypes.LoadBalancerState{Code: elbtypes.LoadBalancerStateEnumActive}
	}
	return output, err
}

// CreateTargetGroup keeps the path of the health check, which the mock takes only in a change.
func (l loadBalancers) CreateTargetGroup(ctx context.Context, input *elb.CreateTargetGroupInput, options ...func(*elb.Options)) (*elb.CreateTargetGroupOutput, error) {
	output, err := l.MockELBV2.CreateTargetGroup(ctx, input, options...)
	if err == nil && input.HealthCheckPath != nil {
		_, err = l.ModifyTargetGroup(ctx, &elb.ModifyTargetGroupInput{
			TargetGroupArn: output.TargetGroups[0].TargetGroupArn, HealthCheckProtocol: input.HealthCheckProtocol,
			HealthCheckPath: input.HealthCheckPath, Matcher: &elbtypes.Matcher{HttpCode: new("200-399")},
		})
	}
	return output, err
}

// zones can be given a VPC, which the mock's cannot.
type zones struct {
	*mockroute53.MockRoute53
	vpcs []route53types.VPC
}

func (z *zones) AssociateVPCWithHostedZone(_ context.Context, input *route53.AssociateVPCWithHostedZoneInput, _ ...func(*route53.Options)) (*route53.AssociateVPCWithHostedZoneOutput, error) {
	z.vpcs = append(z.vpcs, *input.VPC)
	return &route53.AssociateVPCWithHostedZoneOutput{}, nil
}

func (z *zones) GetHostedZone(ctx context.Context, input *route53.GetHostedZoneInput, options ...func(*route53.Options)) (*route53.GetHostedZoneOutput, error) {
	output, err := z.MockRoute53.GetHostedZone(ctx, input, options...)
	if err == nil {
		output.VPCs = z.vpcs
	}
	return output, err
}
