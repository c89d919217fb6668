package cloudup

import (
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
)

// standInForNewSubnets mends a dry run in which a load balancer gains a subnet that is yet to be made: kOps's task fails for want of its ID.
// It reports whether the task is worth running again.
func standInForNewSubnets(c *fi.CloudupContext, task fi.CloudupTask) bool {
	balancer, isBalancer := task.(*awstasks.NetworkLoadBalancer)
	if _, dry := c.Target.(*fi.CloudupDryRunTarget); !dry || !isBalancer {
		return false
	}
	mended := false
	for _, mapping := range balancer.SubnetMappings {
		if mapping.Subnet.ID == nil {
			// Other tasks must go on seeing that the subnet is missing.
			subnet := *mapping.Subnet
			subnet.ID = new("(new) " + fi.ValueOf(subnet.Name))
			mapping.Subnet, mended = &subnet, true
		}
	}
	return mended
}
