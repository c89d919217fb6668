package aws

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

func (Driver) CompleteGraph(ctx context.Context, g *cloud.Graph) error {
	client, err := clientOf(g.Cloud)
	if err != nil {
		return err
	}
	if g.Model.AWSAccountID, g.Model.AWSPartition, err = client.AccountInfo(ctx); err != nil {
		return fmt.Errorf("identifying the AWS account: %w", err)
	}
	return nil
}

func (Driver) RemoveCloudGroups(tasks map[string]fi.CloudupTask, context *model.KopsModelContext) {
	for _, ig := range api.KarpenterGroups(context.InstanceGroups) {
		name := context.AutoscalingGroupName(ig)
		for _, key := range []string{
			"LaunchTemplate/" + name, "AutoscalingGroup/" + name, "WarmPool/" + name,
			"AutoscalingLifecycleHook/kops-warmpool-" + ig.Name, "AutoscalingLifecycleHook/" + ig.Name + "-NTHLifecycleHook",
		} {
			delete(tasks, key)
		}
	}
	retagSubnets(tasks, context)
}

// retagSubnets drops kOps's tag for each group, since EC2 allows 50 tags on a subnet.
// A subnet that kOps creates is selected by its name instead, so it gets that even with subnet tagging off.
func retagSubnets(tasks map[string]fi.CloudupTask, context *model.KopsModelContext) {
	groups := api.KarpenterGroups(context.AllInstanceGroups)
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

func (Driver) FindDeletions(ctx context.Context, g *cloud.Graph) error {
	spec := &g.Model.Cluster.Spec
	context := &awsmodel.AWSModelContext{KopsModelContext: g.Model}
	finders := []fi.HasDeletions{&awsmodel.IAMModelBuilder{AWSModelContext: context, Lifecycle: g.SecurityLifecycle, Cluster: g.Model.Cluster}}
	if spec.CloudProvider.AWS.NodeTerminationHandler.IsQueueMode() || spec.Karpenter.IsEnabled() {
		finders = append(finders, &awsmodel.NodeTerminationHandlerBuilder{AWSModelContext: context, Lifecycle: g.ClusterLifecycle})
	}
	for _, finder := range finders {
		if err := finder.FindDeletions(g.BuilderContext(ctx), g.Cloud); err != nil {
			return err
		}
	}
	return nil
}
