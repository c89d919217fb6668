// Package aws is the driver for AWS and karpenter-provider-aws.
package aws

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// Driver implements cloud.Driver.
type Driver struct {
	awsprovider.Provider
	cloud.NoUpdateHooks
}

// ID implements cloud.Driver.
func (Driver) ID() kops.CloudProviderID { return kops.CloudProviderAWS }

// NodeClassKind implements cloud.Driver.
func (d Driver) NodeClassKind() schema.GroupVersionKind {
	return d.Traits().NodeClass.WithVersion("v1")
}

// Instances implements cloud.Driver.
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
