package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// autoscalingTag is the tag by which an autoscaling group marks its instances.
const autoscalingTag = "aws:autoscaling:groupName"

// listInstances returns the instances that match the filters and still exist.
func listInstances(ctx context.Context, client ec2.DescribeInstancesAPIClient, filters ...ec2types.Filter) ([]ec2types.Instance, error) {
	existing := awsup.NewEC2Filter("instance-state-name", "pending", "running", "stopping", "stopped", "shutting-down")
	input := &ec2.DescribeInstancesInput{MaxResults: new(int32(describePageSize)), Filters: append([]ec2types.Filter{existing}, filters...)}
	return allPages(ctx, ec2.NewDescribeInstancesPaginator(client, input), func(page *ec2.DescribeInstancesOutput) []ec2types.Instance {
		return lo.FlatMap(page.Reservations, func(r ec2types.Reservation, _ int) []ec2types.Instance { return r.Instances })
	})
}

// terminate terminates those of the instances that are not shutting down yet.
func terminate(ctx context.Context, client awsinterfaces.EC2API, cluster string, instances []ec2types.Instance) error {
	return awsprovider.NewInstances(client, cluster).Delete(ctx, lo.FilterMap(instances, func(i ec2types.Instance, _ int) (provider.Instance, bool) {
		return provider.Instance{ID: fi.ValueOf(i.InstanceId)}, fi.ValueOf(i.State).Name != ec2types.InstanceStateNameShuttingDown
	}))
}
