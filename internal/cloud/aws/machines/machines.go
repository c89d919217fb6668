// Package machines lists EC2's instances for the driver and its migrator.
package machines

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
)

// AutoscalingTag is the tag by which an autoscaling group marks its instances.
const AutoscalingTag = "aws:autoscaling:groupName"

// List returns the instances that match the filters and still exist.
func List(ctx context.Context, client ec2.DescribeInstancesAPIClient, filters ...ec2types.Filter) (instances []ec2types.Instance, _ error) {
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
