// Package aws is the driver for AWS and karpenter-provider-aws.
package aws

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

type Driver struct {
	awsprovider.Provider
	cloud.NoHooks
}

func (Driver) ID() kops.CloudProviderID { return kops.CloudProviderAWS }

func (d Driver) NodeClassKind() schema.GroupVersionKind {
	return d.Traits().NodeClass.WithVersion("v1")
}

func (Driver) Instances(_ context.Context, c fi.Cloud, clusterName string) (provider.Instances, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	return awsprovider.NewInstances(client.EC2(), clusterName), nil
}

func clientOf(c fi.Cloud) (awsup.AWSCloud, error) {
	client, ok := c.(awsup.AWSCloud)
	if !ok {
		return nil, fmt.Errorf("the cluster is on AWS, and its cloud is a %T", c)
	}
	return client, nil
}

func (Driver) Profile() cloud.Profile {
	return cloud.Profile{
		// The manager stays, because the IAM policy that kOps gives Karpenter depends on it.
		KopsManager:  kops.InstanceManagerKarpenter,
		LabelDomains: []string{"k8s.aws"}, KopsChecksTypes: true,
		Image: "ami-00000000000000000", MachineType: "m5.large",
	}
}

// paginator is any of EC2's.
type paginator[Page any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*ec2.Options)) (Page, error)
}

// allPages returns the items of every page, or fails.
func allPages[Page, Item any](ctx context.Context, pages paginator[Page], items func(Page) []Item) (all []Item, _ error) {
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, items(page)...)
	}
	return all, nil
}
