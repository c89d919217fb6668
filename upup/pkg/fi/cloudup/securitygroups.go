package cloudup

import (
	"golang.org/x/sync/errgroup"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
)

// findSecurityGroups gives the wave's existing security groups their IDs before their tasks run. kOps's task looks for
// rules to delete only if every other group has its ID by then, so one slow answer would leave an old rule in force.
func findSecurityGroups(c *fi.CloudupContext, wave []string) error {
	var finding errgroup.Group
	finding.SetLimit(tasksAtOnce)
	for _, key := range wave {
		group, ok := c.AllTasks()[key].(*awstasks.SecurityGroup)
		if ok && group.ID == nil && group.Lifecycle == fi.LifecycleSync && c.Target.DefaultCheckExisting() {
			finding.Go(func() error {
				_, err := group.Find(c)
				return err
			})
		}
	}
	return finding.Wait()
}

func isSecurityGroup(task fi.CloudupTask) bool {
	_, ok := task.(*awstasks.SecurityGroup)
	return ok
}
