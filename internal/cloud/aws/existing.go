package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"k8s.io/kops/cloudmock/aws/mockec2"
	"k8s.io/kops/cloudmock/aws/mockiam"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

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
