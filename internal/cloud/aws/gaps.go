package aws

import (
	"context"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	route53types "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"k8s.io/kops/cloudmock/aws/mockelbv2"
	"k8s.io/kops/cloudmock/aws/mockroute53"
	"k8s.io/kops/upup/pkg/fi"
)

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
