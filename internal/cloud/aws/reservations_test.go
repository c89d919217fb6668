package aws

import (
	"context"
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"
)

type cloudWithReservations struct{ awsup.AWSCloud }

func (cloudWithReservations) EC2() awsinterfaces.EC2API { return twoPages{} }

type twoPages struct{ awsinterfaces.EC2API }

func (twoPages) DescribeInstances(_ context.Context, input *ec2.DescribeInstancesInput, _ ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	of := func(group string, reservation *string) ec2types.Instance {
		return ec2types.Instance{CapacityReservationId: reservation, Tags: []ec2types.Tag{{Key: new(kops.NodeLabelInstanceGroup), Value: &group}}}
	}
	instances, next := []ec2types.Instance{of("prepaid", new("cr-1")), of("plain", nil)}, new("more")
	if input.NextToken != nil {
		instances, next = []ec2types.Instance{of("prepaid", new("cr-1")), of("prepaid", new("cr-2"))}, nil
	}
	return &ec2.DescribeInstancesOutput{Reservations: []ec2types.Reservation{{Instances: instances}}, NextToken: next}, nil
}

func TestReservationsInUse(t *testing.T) {
	used, err := reservationsInUse(t.Context(), cloudWithReservations{}, "shop.example.com")
	if got := fmt.Sprint(used); err != nil || got != "map[prepaid:[cr-1 cr-2]]" {
		t.Errorf("got %s: %v", got, err)
	}
}
