package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

// legacyCloud finds what Karpenter v0.x made in EC2.
type legacyCloud struct {
	client  awsinterfaces.EC2API
	cluster string
}

func newLegacy(c fi.Cloud, clusterName string) (cloud.Legacy, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	return legacyCloud{client: client.EC2(), cluster: clusterName}, nil
}

// owned selects by the one tag that v0.x always wrote. KubernetesCluster came only from a launch template of kOps's.
func (c legacyCloud) owned() ec2types.Filter {
	return awsup.NewEC2Filter("tag:"+awsup.TagNameClusterOwnershipPrefix+c.cluster, "owned")
}

func (c legacyCloud) instances(ctx context.Context, poolTag string) ([]ec2types.Instance, error) {
	instances, err := listInstances(ctx, c.client, c.owned(), awsup.NewEC2Filter("tag-key", poolTag))
	if err != nil {
		return nil, fmt.Errorf("listing the old instances: %w", err)
	}
	return slices.DeleteFunc(instances, func(i ec2types.Instance) bool { return tag(i.Tags, autoscalingTag) != "" }), nil
}

func tag(tags []ec2types.Tag, key string) string {
	value, _ := awsup.FindEC2Tag(tags, key)
	return value
}

// Disown gives v1beta1's instances v1alpha5's tag in place of the one that v1 looks for.
func (c legacyCloud) Disown(ctx context.Context) error {
	instances, err := c.instances(ctx, karpv1.NodePoolLabelKey)
	for _, instance := range instances {
		id := []string{*instance.InstanceId}
		_, err := c.client.CreateTags(ctx, &ec2.CreateTagsInput{Resources: id, Tags: []ec2types.Tag{
			{Key: new(draft.ProvisionerLabel), Value: new(tag(instance.Tags, karpv1.NodePoolLabelKey))},
		}})
		if err == nil {
			_, err = c.client.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: id, Tags: []ec2types.Tag{{Key: new(karpv1.NodePoolLabelKey)}}})
		}
		if err != nil {
			return fmt.Errorf("retagging %s: %w", id[0], err)
		}
	}
	return err
}

// Terminate terminates the old instances, and says which are still there.
func (c legacyCloud) Terminate(ctx context.Context) (waitingFor string, err error) {
	instances, err := c.instances(ctx, draft.ProvisionerLabel)
	// cloudLabels can put the old tag on one of the new controller's instances.
	instances = slices.DeleteFunc(instances, func(i ec2types.Instance) bool { return tag(i.Tags, karpv1.NodePoolLabelKey) != "" })
	if err != nil || len(instances) == 0 {
		return "", err
	}
	return fmt.Sprintf("EC2 to terminate %d old instances", len(instances)), terminate(ctx, c.client, c.cluster, instances)
}

// DeleteTemplates deletes the launch templates that kOps made for Karpenter groups, and those that v0.x made itself.
func (c legacyCloud) DeleteTemplates(ctx context.Context, groups []*kops.InstanceGroup) error {
	templates, err := allPages(ctx, ec2.NewDescribeLaunchTemplatesPaginator(c.client, &ec2.DescribeLaunchTemplatesInput{Filters: []ec2types.Filter{c.owned()}}),
		func(page *ec2.DescribeLaunchTemplatesOutput) []ec2types.LaunchTemplate { return page.LaunchTemplates })
	if err != nil {
		return fmt.Errorf("listing the launch templates: %w", err)
	}
	for _, template := range templates {
		name := fi.ValueOf(template.LaunchTemplateName)
		// v1 names its templates in the same way, and has eks:eks-cluster-name for this tag.
		ofKarpenter := strings.HasPrefix(name, "karpenter.k8s.aws/") && tag(template.Tags, "karpenter.sh/managed-by") != ""
		if !ofKarpenter && !slices.ContainsFunc(groups, func(g *kops.InstanceGroup) bool { return g.IsKarpenterManaged() && name == g.Name+"."+c.cluster }) {
			continue
		}
		if _, err := c.client.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: template.LaunchTemplateId}); err != nil {
			return fmt.Errorf("deleting the launch template %s: %w", name, err)
		}
	}
	return nil
}
