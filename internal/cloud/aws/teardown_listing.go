package aws

import (
	"context"
	"fmt"
	"strings"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/resources"
	awsresources "k8s.io/kops/pkg/resources/aws"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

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
