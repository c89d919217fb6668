package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	awsresources "k8s.io/kops/pkg/resources/aws"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// kOps's names for the types of resources.
const (
	typeInstance = string(ec2types.ResourceTypeInstance)
	typeGroup    = "autoscaling-group"
)

type teardown struct {
	client  awsup.AWSCloud
	cluster string
}

func (*teardown) Resource(instance provider.Instance) *resources.Resource {
	return &resources.Resource{Type: typeInstance, ID: instance.ID, Name: instance.Group}
}

// CorrectListing adds the machines of cloud groups that kOps misses: those that are not running, and those in a VPC that it does not own.
func (t *teardown) CorrectListing(ctx context.Context, found cloud.Listing) ([]ops.Spared, error) {
	instances, err := t.groupMachines(ctx)
	if err != nil {
		return nil, err
	}
	for _, machine := range instances {
		found.Add(&resources.Resource{
			Type: typeInstance, ID: awssdk.ToString(machine.InstanceId), Name: awsresources.FindName(machine.Tags),
			Obj: machine, GroupKey: typeInstance, GroupDeleter: awsresources.DeleteInstances,
		})
	}
	for _, template := range found.OfType(awsresources.TypeAutoscalingLaunchConfig) {
		template.Deleter = t.deleteTemplate(ctx)
	}
	return spareKeyPairs(found, t.cluster), t.addNAT(ctx, found)
}

// deleteTemplate differs from kOps's deleter in that a template that has gone is no error. Karpenter's go while they are listed.
func (t *teardown) deleteTemplate(ctx context.Context) func(fi.Cloud, *resources.Resource) error {
	return func(_ fi.Cloud, template *resources.Resource) error {
		_, err := t.client.EC2().DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &template.ID})
		if code := awsup.AWSErrorCode(err); code == "InvalidLaunchTemplateId.NotFound" || code == "InvalidLaunchTemplateName.NotFoundException" {
			return nil
		}
		return err
	}
}

// groupMachines returns the instances that the cluster's autoscaling groups launched and that still exist, detached ones included.
func (t *teardown) groupMachines(ctx context.Context) ([]ec2types.Instance, error) {
	all, err := listInstances(ctx, t.client.EC2(), awsup.NewEC2Filter("tag:"+awsup.TagClusterName, t.cluster), awsup.NewEC2Filter("tag-key", kops.NodeLabelInstanceGroup))
	if err != nil {
		return nil, fmt.Errorf("listing the instances of %s: %w", t.cluster, err)
	}
	return slices.DeleteFunc(all, func(i ec2types.Instance) bool {
		return tag(i.Tags, karpv1.NodePoolLabelKey) != "" && tag(i.Tags, autoscalingTag) == ""
	}), nil
}

// StopGroups deletes the autoscaling groups, and then their machines: a group would replace a machine that went first.
func (t *teardown) StopGroups(ctx context.Context, found cloud.Listing, remove func(cloud.Listing) []string) ([]string, error) {
	if left := remove(lo.KeyBy(found.OfType(typeGroup), cloud.ResourceKey)); len(left) > 0 {
		return left, nil
	}
	instances, err := t.groupMachines(ctx)
	if err != nil {
		return nil, err
	}
	return lo.Map(instances, func(i ec2types.Instance, _ int) string { return fi.ValueOf(i.InstanceId) }), terminate(ctx, t.client.EC2(), t.cluster, instances)
}

// addNAT finds the cluster's NAT gateways and elastic IPs by their tags. kOps finds them only through route tables,
// which an earlier run may have deleted.
func (t *teardown) addNAT(ctx context.Context, found cloud.Listing) error {
	ownership := awsup.TagNameClusterOwnershipPrefix + t.cluster
	owned := awsup.NewEC2Filter("tag:"+ownership, "owned")
	// Emulators of EC2 ignore some filters, so the tag is checked here too.
	isOwned := func(tags []ec2types.Tag) bool { return tag(tags, ownership) == "owned" }
	addresses, err := t.client.EC2().DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: []ec2types.Filter{owned}})
	if err != nil {
		return fmt.Errorf("listing elastic IPs: %w", err)
	}
	for _, address := range addresses.Addresses {
		// A user may have tagged an address for a Service. kOps's own have a name that ends in the cluster's.
		if isOwned(address.Tags) && strings.HasSuffix(awsresources.FindName(address.Tags), "."+t.cluster) {
			found.AddNew(&resources.Resource{
				Type: awsresources.TypeElasticIp, ID: awssdk.ToString(address.AllocationId), Name: awssdk.ToString(address.PublicIp), Deleter: awsresources.DeleteElasticIP,
			})
		}
	}
	gateways, err := allPages(ctx, ec2.NewDescribeNatGatewaysPaginator(t.client.EC2(), &ec2.DescribeNatGatewaysInput{
		Filter: []ec2types.Filter{owned, awsup.NewEC2Filter("state", "pending", "available")},
	}), func(page *ec2.DescribeNatGatewaysOutput) []ec2types.NatGateway { return page.NatGateways })
	if err != nil {
		return fmt.Errorf("listing NAT gateways: %w", err)
	}
	for _, gateway := range gateways {
		if id := awssdk.ToString(gateway.NatGatewayId); isOwned(gateway.Tags) {
			found.AddNew(&resources.Resource{Type: awsresources.TypeNatGateway, ID: id, Name: id, Deleter: awsresources.DeleteNatGateway})
		}
	}
	return nil
}

// spareKeyPairs removes the keys of clusters whose names are this one's, a dash and more. A key is named
// kubernetes.<cluster>-<fingerprint>, and kOps compares only the start.
func spareKeyPairs(found cloud.Listing, cluster string) []ops.Spared {
	var spared []ops.Spared
	for _, key := range found.OfType("keypair") {
		name := strings.TrimPrefix(key.Name, "kubernetes.")
		if dash := strings.LastIndex(name, "-"); dash > len(cluster) {
			spared = append(spared, ops.Spared{Type: key.Type, Name: key.Name, Cluster: name[:dash]})
			delete(found, cloud.ResourceKey(key))
		}
	}
	return spared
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
