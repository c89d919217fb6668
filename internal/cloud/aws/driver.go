// Package aws is the driver for AWS and karpenter-provider-aws.
package aws

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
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

// The images are known only if the class names them all by ID.
func (Driver) PinnedImages(class *unstructured.Unstructured) []string {
	images := lo.Map(fieldpath.List(class.Object, "spec.amiSelectorTerms"), func(term any, _ int) string { return fieldpath.Text(term, "id") })
	return lo.Ternary(slices.Contains(images, ""), nil, images)
}

// ExternalCloud returns a cloud that finds a cluster's resources by the cluster's name alone, for "delete cluster --external".
func (Driver) ExternalCloud(region, clusterName string) (fi.Cloud, error) {
	return awsup.NewAWSCloud(region, map[string]string{awsup.TagClusterName: clusterName})
}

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

// cachingCloud resolves each image once. kOps would ask for every group and type, and a moving name could give two answers.
type cachingCloud struct {
	awsup.AWSCloud
	images *sync.Map
	// types guards kOps's own cache of instance types, which it reads without a lock.
	types *sync.Mutex
}

func (Driver) WrapCloud(c fi.Cloud) fi.Cloud {
	if client, ok := c.(awsup.AWSCloud); ok {
		return cachingCloud{AWSCloud: client, images: &sync.Map{}, types: &sync.Mutex{}}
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
	c.types.Lock()
	defer c.types.Unlock()
	return c.AWSCloud.DescribeInstanceType(name)
}
