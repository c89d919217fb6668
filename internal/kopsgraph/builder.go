package kopsgraph

import (
	"fmt"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// ConfigTaskName names the ManagedFile task of a group's nodeup config. Like ScriptTaskName it is kOps's name,
// so that Terraform's addresses stay when a cluster moves between the two.
func ConfigTaskName(group string) string { return "nodeupconfig-" + group }

// ScriptTaskName names the ManagedFile task of a group's bootstrap script.
func ScriptTaskName(group string) string { return "nodeupscript-" + group }

// ReplaceCloudGroups puts a nodeup config and a bootstrap script in place of each Karpenter group's template and cloud group.
func ReplaceCloudGroups(c *fi.CloudupModelBuilderContext, driver cloud.Driver, builder *model.BootstrapScriptBuilder) error {
	driver.RemoveCloudGroups(c.Tasks, builder.KopsModelContext)
	groups := api.KarpenterGroups(builder.InstanceGroups)
	if len(groups) == 0 {
		return nil
	}
	task := &nodeBootstrap{Lifecycle: builder.Lifecycle, builder: builder}
	for _, ig := range groups {
		if ig.Spec.Role != kops.InstanceGroupRoleNode {
			return fmt.Errorf("InstanceGroup/%s: spec.role: Karpenter manages only groups of role Node", ig.Name)
		}
		files := task.add(ig)
		delete(c.Tasks, "BootstrapScript/"+ig.Name)
		for _, file := range []*fitasks.ManagedFile{
			{Name: new(ConfigTaskName(ig.Name)), Location: new(api.ConfigPath(ig.Name)), Contents: &files.config},
			{Name: new(ScriptTaskName(ig.Name)), Location: new(api.ScriptPath(ig.Name)), Contents: &files.script},
		} {
			file.Lifecycle = builder.Lifecycle
			delete(c.Tasks, "ManagedFile/"+*file.Name)
			c.AddTask(file)
		}
	}
	c.AddTask(task)
	return nil
}
