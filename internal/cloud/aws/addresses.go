package aws

import (
	"context"
	"fmt"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// AddressesWillChange reports whether stage 1 gives the API's load balancer other addresses, where the scripts hold them.
// A load balancer that does not exist yet needs no foresight, since its addresses are missing from the scripts as rendered.
func (Driver) AddressesWillChange(ctx context.Context, g *cloud.Graph) (bool, error) {
	client, err := clientOf(g.Cloud)
	if err != nil || !g.Model.Cluster.UsesLoadBalancerForKopsController() {
		return false, err
	}
	for _, task := range cloud.AddressTasks(g.Tasks) {
		wanted, ok := task.(*awstasks.NetworkLoadBalancer)
		if !ok || wanted.Lifecycle != fi.LifecycleSync {
			continue
		}
		all, err := awsup.ListELBV2LoadBalancers(ctx, client)
		if err != nil {
			return false, fmt.Errorf("listing load balancers for the plan: %w", err)
		}
		found := awsup.FindLatestELBV2ByNameTag(all, fi.ValueOf(wanted.Name))
		if found == nil {
			continue
		}
		if err := wanted.Normalize(g.TaskContext(ctx, nil)); err != nil {
			return false, err
		}
		actual := found.LoadBalancer
		// kOps replaces a load balancer that was made without security groups, as AWS cannot add any.
		if len(actual.AvailabilityZones) < len(wanted.SubnetMappings) || len(actual.SecurityGroups) == 0 && len(wanted.SecurityGroups) > 0 ||
			actual.IpAddressType == elbtypes.IpAddressTypeIpv4 && wanted.IpAddressType == elbtypes.IpAddressTypeDualstack {
			return true, nil
		}
	}
	return false, nil
}

// AddressCount is how many addresses of an AWS load balancer a real script would hold. A simulated one holds one.
func (Driver) AddressCount(g *cloud.Graph) (count int) {
	for _, task := range cloud.AddressTasks(g.Tasks) {
		if balancer, ok := task.(*awstasks.NetworkLoadBalancer); ok && g.Model.Cluster.UsesLoadBalancerForKopsController() {
			count += len(balancer.SubnetMappings)
		}
	}
	return count
}
