package cloudup

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// AWSModelBuilder publishes nodeupscript.sh and nodeupconfig.yaml for each Karpenter group,
// in place of a launch template and an autoscaling group. Run it after kOps's builders, whose tasks for these groups it removes.
type AWSModelBuilder struct {
	// BootstrapScriptBuilder is as for kOps's builders. Its groups must be populated.
	BootstrapScriptBuilder *model.BootstrapScriptBuilder
}

// GCEModelBuilder publishes nodeupscript.sh and nodeupconfig.yaml for each Karpenter group,
// in place of an instance template and its managed instance groups. Run it after kOps's builders, whose tasks for these groups it removes.
// It also takes the cluster autoscaler's taint hints, which GCE refuses as labels, off the other groups' templates.
type GCEModelBuilder struct {
	// BootstrapScriptBuilder is as for kOps's builders. Its groups must be populated.
	BootstrapScriptBuilder *model.BootstrapScriptBuilder
}

var (
	_ fi.CloudupModelBuilder = &AWSModelBuilder{}
	_ fi.CloudupModelBuilder = &GCEModelBuilder{}
)

// Build implements fi.CloudupModelBuilder.
func (b *AWSModelBuilder) Build(c *fi.CloudupModelBuilderContext) error {
	context := b.BootstrapScriptBuilder.KopsModelContext
	for _, ig := range karpenterGroups(context.InstanceGroups) {
		name := context.AutoscalingGroupName(ig)
		for _, key := range []string{
			"LaunchTemplate/" + name, "AutoscalingGroup/" + name, "WarmPool/" + name,
			"AutoscalingLifecycleHook/kops-warmpool-" + ig.Name, "AutoscalingLifecycleHook/" + ig.Name + "-NTHLifecycleHook",
		} {
			delete(c.Tasks, key)
		}
	}
	retagSubnets(c.Tasks, context)
	return addBootstrapTasks(c, b.BootstrapScriptBuilder)
}

// retagSubnets drops kOps's tag for each group, since EC2 allows 50 tags on a subnet.
// A subnet that kOps creates is selected by its name instead, so it gets that even with subnet tagging off.
func retagSubnets(tasks map[string]fi.CloudupTask, context *model.KopsModelContext) {
	groups := karpenterGroups(context.AllInstanceGroups)
	for _, task := range tasks {
		subnet, ok := task.(*awstasks.Subnet)
		if !ok {
			continue
		}
		name, used := fi.ValueOf(subnet.ShortName), false
		for _, ig := range groups {
			delete(subnet.Tags, "kops.k8s.io/instance-group/"+ig.Name)
			used = used || slices.Contains(ig.Spec.Subnets, name)
		}
		if used && !fi.ValueOf(subnet.Shared) {
			subnet.Tags = labels.Merge(subnet.Tags, awsprovider.SubnetTags(context.Cluster, name))
		}
	}
}

// Build implements fi.CloudupModelBuilder.
func (b *GCEModelBuilder) Build(c *fi.CloudupModelBuilderContext) error {
	context := b.BootstrapScriptBuilder.KopsModelContext
	replaced := map[string]bool{}
	for _, ig := range karpenterGroups(context.InstanceGroups) {
		replaced[gce.SafeObjectName(ig.Name, context.ClusterName())] = true
	}
	maps.DeleteFunc(c.Tasks, func(_ string, task fi.CloudupTask) bool {
		if manager, ok := task.(*gcetasks.InstanceGroupManager); ok {
			task = manager.InstanceTemplate
		}
		template, ok := task.(*gcetasks.InstanceTemplate)
		return ok && template != nil && replaced[fi.ValueOf(template.Name)]
	})
	dropTaintHints(c.Tasks)
	return addBootstrapTasks(c, b.BootstrapScriptBuilder)
}

func dropTaintHints(tasks map[string]fi.CloudupTask) {
	for _, task := range tasks {
		if template, ok := task.(*gcetasks.InstanceTemplate); ok {
			maps.DeleteFunc(template.Labels, func(key, _ string) bool { return strings.HasPrefix(key, gceprovider.TaintHintPrefix) })
		}
	}
}

func karpenterGroups(groups []*kops.InstanceGroup) []*kops.InstanceGroup {
	return slices.DeleteFunc(slices.Clone(groups), func(ig *kops.InstanceGroup) bool { return !isKarpenter(ig) })
}

// The names of a group's ManagedFile tasks are kOps's, so that Terraform's addresses stay when a cluster moves between the two.
func configTaskName(group string) string { return "nodeupconfig-" + group }
func scriptTaskName(group string) string { return "nodeupscript-" + group }

func addBootstrapTasks(c *fi.CloudupModelBuilderContext, builder *model.BootstrapScriptBuilder) error {
	groups := karpenterGroups(builder.InstanceGroups)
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
			{Name: new(configTaskName(ig.Name)), Location: new(api.ConfigPath(ig.Name)), Contents: &files.config},
			{Name: new(scriptTaskName(ig.Name)), Location: new(api.ScriptPath(ig.Name)), Contents: &files.script},
		} {
			file.Lifecycle = builder.Lifecycle
			delete(c.Tasks, "ManagedFile/"+*file.Name)
			c.AddTask(file)
		}
	}
	c.AddTask(task)
	return nil
}
