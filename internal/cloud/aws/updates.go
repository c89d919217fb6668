package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/pkg/model/components"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// Unless the user names an image, Karpenter runs in the patch release that this project is built and tested with.
func (Driver) KopsCluster(cluster *kops.Cluster) *kops.Cluster {
	cluster = cluster.DeepCopy()
	if karpenter := cluster.Spec.Karpenter; karpenter.IsEnabled() && karpenter.Image == "" {
		defaults := &kops.Cluster{Spec: kops.ClusterSpec{Karpenter: &kops.KarpenterConfig{}}}
		_ = (&components.KarpenterOptionsBuilder{}).BuildOptions(defaults) // It only fills in defaults.
		repository, _, _ := strings.Cut(defaults.Spec.Karpenter.Image, ":")
		karpenter.Image = repository + ":" + KarpenterVersion
	}
	return cluster
}

// KarpenterVersion is that of Karpenter's modules in go.mod.
const KarpenterVersion = "1.15.3"

func (Driver) Catalog(_ context.Context, c fi.Cloud, _ *kops.Cluster) (provider.Catalog, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	return awsprovider.NewCatalog(client), nil
}

func (Driver) Targets(c fi.Cloud) (fi.CloudupTarget, string, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, "", err
	}
	return awsup.NewAWSAPITarget(client), "", nil
}

func (Driver) RemoveWarmPool(cluster *kops.Cluster) bool {
	had := cluster.Spec.CloudProvider.AWS.WarmPool != nil
	cluster.Spec.CloudProvider.AWS.WarmPool = nil
	return had
}

// It is kOps's, which comes with the wiring for its IAM role and with remapped images.
func (Driver) Karpenter(ctx context.Context, g *cloud.Graph, _ *kops.KarpenterConfig) (*cloud.Karpenter, error) {
	task := cloud.Take(g.Tasks, func(task *bootstrapchannelbuilder.AddonManifest) bool { return *task.Location == api.ManifestPath })
	if task == nil {
		return nil, errors.New("kOps's graph has no addon at " + api.ManifestPath)
	}
	// While it sees no Karpenter group, kOps renders no NodeClass and no NodePool.
	for _, ig := range api.KarpenterGroups(g.Model.AllInstanceGroups) {
		ig.Spec.Manager = kops.InstanceManagerCloudGroup
		defer func() { ig.Spec.Manager = kops.InstanceManagerKarpenter }()
	}
	if err := task.Normalize(g.TaskContext(ctx, nil)); err != nil {
		return nil, err
	}
	manifest, err := fi.ResourceAsBytes(task.Contents)
	if err != nil {
		return nil, err
	}
	objects, err := addon.ParseObjects(manifest)
	return &cloud.Karpenter{
		Objects:          objects,
		ClusterVariables: []string{"CLUSTER_NAME", "CLUSTER_ENDPOINT", "INTERRUPTION_QUEUE", "AWS_REGION", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"},
		FeatureGates:     map[string][]string{"AWS_FEATURE_GATES": cloud.GateNames[awsoptions.FeatureGates]()},
		MetadataHosts:    []string{"169.254.169.254", "fd00:ec2::254"},
	}, err
}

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

// maxFilterValues is EC2's limit on the values of one request's filters.
const maxFilterValues = 200

// CheckReferences finds the security groups that do not exist. Karpenter's selector would skip one, and launch the nodes without it.
func (Driver) CheckReferences(ctx context.Context, c fi.Cloud, _ provider.Catalog, cluster *kops.Cluster, groups []cloud.References) error {
	client, err := clientOf(c)
	if err != nil {
		return err
	}
	ids := sets.New[string]()
	for _, g := range groups {
		ids.Insert(slices.Collect(maps.Values(securityGroupsOf(g.Group)))...)
	}
	vpcs := map[string]string{}
	// A filter, unlike a list of IDs, does not fail as a whole when one is missing.
	for batch := range slices.Chunk(sets.List(ids), maxFilterValues) {
		output, err := client.EC2().DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{Filters: []ec2types.Filter{awsup.NewEC2Filter("group-id", batch...)}})
		if err != nil {
			return fmt.Errorf("looking up the groups' security groups: %w", err)
		}
		for _, found := range output.SecurityGroups {
			vpcs[fi.ValueOf(found.GroupId)] = fi.ValueOf(found.VpcId)
		}
	}
	for _, g := range groups {
		for field, id := range securityGroupsOf(g.Group) {
			switch vpc, exists := vpcs[id]; {
			case !exists:
				g.Report.Error(field, fmt.Sprintf("there is no security group %s in %s, and Karpenter would launch the nodes without it", id, c.Region()), "Correct the ID")
			case cluster.SharedVPC() && vpc != cluster.Spec.Networking.NetworkID:
				g.Report.Error(field, fmt.Sprintf("the security group %s is in %s, and the cluster in %s", id, vpc, cluster.Spec.Networking.NetworkID), "Name one of the cluster's VPC")
			}
		}
	}
	return nil
}

// securityGroupsOf returns the IDs that a group names, by field.
func securityGroupsOf(ig *kops.InstanceGroup) map[string]string {
	ids := map[string]string{}
	if override := ig.Spec.SecurityGroupOverride; override != nil {
		ids["spec.securityGroupOverride"] = *override
	}
	for i, id := range ig.Spec.AdditionalSecurityGroups {
		ids[fmt.Sprintf("spec.additionalSecurityGroups[%d]", i)] = id
	}
	return ids
}
