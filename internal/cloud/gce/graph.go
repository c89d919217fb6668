package gce

import (
	"context"
	"maps"
	"strings"

	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

func (Driver) CompleteGraph(_ context.Context, g *cloud.Graph) error {
	dropTaintHints(g.Tasks)
	return nil
}

func (Driver) RemoveCloudGroups(tasks map[string]fi.CloudupTask, context *model.KopsModelContext) {
	replaced := map[string]bool{}
	for _, ig := range api.KarpenterGroups(context.InstanceGroups) {
		replaced[kopsgce.SafeObjectName(ig.Name, context.ClusterName())] = true
	}
	maps.DeleteFunc(tasks, func(_ string, task fi.CloudupTask) bool {
		if manager, ok := task.(*gcetasks.InstanceGroupManager); ok {
			task = manager.InstanceTemplate
		}
		template, ok := task.(*gcetasks.InstanceTemplate)
		return ok && template != nil && replaced[fi.ValueOf(template.Name)]
	})
	dropTaintHints(tasks)
}

// dropTaintHints removes the cluster autoscaler's taint hints, which GCE refuses as labels.
func dropTaintHints(tasks map[string]fi.CloudupTask) {
	for _, task := range tasks {
		if template, ok := task.(*gcetasks.InstanceTemplate); ok {
			maps.DeleteFunc(template.Labels, func(key, _ string) bool { return strings.HasPrefix(key, gceprovider.TaintHintPrefix) })
		}
	}
}
