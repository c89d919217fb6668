package aws

import (
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
)

// cachingCloud resolves each image once. kOps would ask for every group and type, and a moving name could give two answers.
type cachingCloud struct {
	awsup.AWSCloud
	images *sync.Map
}

func (Driver) WrapCloud(c fi.Cloud) fi.Cloud {
	if client, ok := c.(awsup.AWSCloud); ok {
		return cachingCloud{AWSCloud: client, images: &sync.Map{}}
	}
	return c
}

func (c cachingCloud) ResolveImage(name string) (*ec2types.Image, error) {
	resolve, _ := c.images.LoadOrStore(name, sync.OnceValues(func() (*ec2types.Image, error) { return c.AWSCloud.ResolveImage(name) }))
	image, err := resolve.(func() (*ec2types.Image, error))()
	if err != nil {
		c.images.Delete(name)
	}
	return image, err
}

// DescribeInstanceType answers for the empty name, which kOps asks about when a cluster with GPU support has a group with no machine type.
func (c cachingCloud) DescribeInstanceType(name string) (*ec2types.InstanceTypeInfo, error) {
	if name == "" {
		return &ec2types.InstanceTypeInfo{NetworkInfo: &ec2types.NetworkInfo{}, MemoryInfo: &ec2types.MemoryInfo{}}, nil
	}
	return c.AWSCloud.DescribeInstanceType(name)
}
