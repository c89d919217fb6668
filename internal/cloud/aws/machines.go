package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
)

// autoscalingTag is the tag by which an autoscaling group marks its instances.
const autoscalingTag = "aws:autoscaling:groupName"

// listInstances returns the instances that match the filters and still exist.
func listInstances(ctx context.Context, client ec2.DescribeInstancesAPIClient, filters ...ec2types.Filter) (instances []ec2types.Instance, _ error) {
	existing := awsup.NewEC2Filter("instance-state-name", "pending", "running", "stopping", "stopped", "shutting-down")
	input := &ec2.DescribeInstancesInput{MaxResults: new(int32(1000)), Filters: append([]ec2types.Filter{existing}, filters...)}
	for pages := ec2.NewDescribeInstancesPaginator(client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			instances = append(instances, reservation.Instances...)
		}
	}
	return instances, nil
}
