package aws

import (
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"
)

// ReportRetries implements cloud.Operations. kOps's EC2 client retries a throttled request for minutes, and says nothing.
func (Driver) ReportRetries(c fi.Cloud, report func(error)) fi.Cloud {
	base, err := clientOf(c)
	if err != nil {
		return c
	}
	client, ok := base.EC2().(*ec2.Client)
	if !ok {
		return c
	}
	return reportingCloud{base, ec2.New(client.Options(), func(o *ec2.Options) {
		if retryer, ok := o.Retryer.(awssdk.RetryerV2); ok {
			o.Retryer = reportingRetryer{retryer, report}
		}
	})}
}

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
