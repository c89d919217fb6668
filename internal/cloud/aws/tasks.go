package aws

import (
	"golang.org/x/sync/errgroup"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// BeforeTasks gives the existing security groups their IDs before their tasks run. kOps's task looks for
// rules to delete only if every other group has its ID by then, so one slow answer would leave an old rule in force.
func (Driver) BeforeTasks(c *fi.CloudupContext, keys []string) map[string]error {
	var finding errgroup.Group
	finding.SetLimit(cloud.TasksAtOnce)
	var groups []string
	for _, key := range keys {
		group, ok := c.AllTasks()[key].(*awstasks.SecurityGroup)
		if !ok {
			continue
		}
		groups = append(groups, key)
		if group.ID == nil && group.Lifecycle == fi.LifecycleSync && c.Target.DefaultCheckExisting() {
			finding.Go(func() error {
				_, err := group.Find(c)
				return err
			})
		}
	}
	err, failures := finding.Wait(), map[string]error{}
	for _, key := range groups {
		failures[key] = err
	}
	return failures
}

// RepairTask rescues a dry run in which a load balancer gains a subnet that is yet to be made: kOps's task fails for want of its ID.
func (Driver) RepairTask(c *fi.CloudupContext, task fi.CloudupTask) bool {
	balancer, isBalancer := task.(*awstasks.NetworkLoadBalancer)
	if _, dry := c.Target.(*fi.CloudupDryRunTarget); !dry || !isBalancer {
		return false
	}
	repaired := false
	for _, mapping := range balancer.SubnetMappings {
		if mapping.Subnet.ID == nil {
			// Other tasks must go on seeing that the subnet is missing.
			subnet := *mapping.Subnet
			subnet.ID = new("(new) " + fi.ValueOf(subnet.Name))
			mapping.Subnet, repaired = &subnet, true
		}
	}
	return repaired
}
