package aws

import (
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

type reportingCloud struct {
	awsup.AWSCloud
	client *ec2.Client
}

func (c reportingCloud) EC2() awsinterfaces.EC2API { return c.client }

type reportingRetryer struct {
	awssdk.RetryerV2
	report func(error)
}

func (r reportingRetryer) RetryDelay(attempt int, err error) (time.Duration, error) {
	r.report(err)
	return r.RetryerV2.RetryDelay(attempt, err)
}

// kOps's EC2 client retries a throttled request for minutes, and says nothing.
func (Driver) Teardown(c fi.Cloud, cluster *kops.Cluster, retrying func(error)) (cloud.Teardown, fi.Cloud, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, nil, err
	}
	if compute, ok := client.EC2().(*ec2.Client); ok {
		client = reportingCloud{client, ec2.New(compute.Options(), func(o *ec2.Options) {
			if retryer, ok := o.Retryer.(awssdk.RetryerV2); ok {
				o.Retryer = reportingRetryer{retryer, retrying}
			}
		})}
	}
	return &teardown{client: client, cluster: cluster.Name}, client, nil
}
