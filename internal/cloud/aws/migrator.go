package aws

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

const (
	classVersion = "karpenter.k8s.aws/v1"
	classKind    = "EC2NodeClass"
)

var (
	nodeTemplateKind = schema.FromAPIVersionAndKind("karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate")
	legacyImage      = regexp.MustCompile(`:v?0\.[0-9]+\.`)
)

func (Driver) Migrator() *cloud.Migrator {
	return &cloud.Migrator{
		CloudGroup: "an autoscaling group", Suffix: "-asg", DefaultMachineType: "t3.medium", MixesTypes: true,
		ToKarpenter: toKarpenter, ToCloudGroup: toAutoscalingGroup,
		CloudGroupNames: func(cluster *kops.Cluster, g *kops.InstanceGroup) []string {
			return []string{g.Name + "." + cluster.Name}
		},
		ClassDefaults: map[string]any{
			"spec.metadataOptions.httpEndpoint":            "enabled",
			"spec.metadataOptions.httpProtocolIPv6":        "disabled",
			"spec.metadataOptions.httpPutResponseHopLimit": int64(1),
			"spec.metadataOptions.httpTokens":              "required",
		},
		Wildcards:    map[string]string{awsv1.LabelInstanceFamily: "%s.*", awsv1.LabelInstanceCategory: "%s*", awsv1.LabelInstanceSize: "*.%s"},
		ConfiguredBy: configuredBy, Infer: infer,
		Formats: []draft.Format{
			{
				Pool: schema.FromAPIVersionAndKind(draft.V1, api.KindNodePool), Class: schema.FromAPIVersionAndKind(classVersion, classKind),
				Foreign: map[schema.GroupKind]string{{Group: "eks.amazonaws.com", Kind: "NodeClass"}: "EKS Auto Mode"},
			},
			{Pool: schema.FromAPIVersionAndKind(draft.V1Alpha5, draft.KindProvisioner), Class: nodeTemplateKind, Restate: restateProvisioner},
			{Pool: schema.FromAPIVersionAndKind(draft.V1Beta1, api.KindNodePool), Class: schema.FromAPIVersionAndKind(classVersion+"beta1", classKind), Restate: restateBeta},
		},
		Reservations: reservationsInUse, Legacy: newLegacy, Prerequisites: prerequisites, StandIn: standIn,
	}
}

func prerequisites(cluster *kops.Cluster) []cloud.Prerequisite {
	var unmet []cloud.Prerequisite
	if legacyImage.MatchString(fi.ValueOf(cluster.Spec.Karpenter).Image) {
		unmet = append(unmet, cloud.Prerequisite{
			Field: "spec.karpenter.image", Cause: "it names a v0.x controller, which cannot run the new groups", Remedy: "Remove it",
			Meet: func(spec *kops.ClusterSpec) { spec.Karpenter.Image = "" },
		})
	}
	if !fi.ValueOf(fi.ValueOf(cluster.Spec.IAM).UseServiceAccountExternalPermissions) || cluster.Spec.ServiceAccountIssuerDiscovery == nil {
		unmet = append(unmet, cloud.Prerequisite{
			Field: "spec.iam.useServiceAccountExternalPermissions", Cause: "Karpenter's controller needs an IAM role for its service account",
			Remedy: "Set it and spec.serviceAccountIssuerDiscovery, then update and roll the control plane",
			Meet: func(spec *kops.ClusterSpec) {
				spec.IAM = cmp.Or(spec.IAM, &kops.IAMSpec{})
				spec.IAM.UseServiceAccountExternalPermissions = new(true)
				spec.ServiceAccountIssuerDiscovery = cmp.Or(spec.ServiceAccountIssuerDiscovery,
					&kops.ServiceAccountIssuerDiscoveryConfig{DiscoveryStore: "s3://" + draft.StandIn + "/" + cluster.Name, EnableAWSOIDCProvider: true})
			},
		})
	}
	if handler := fi.ValueOf(cluster.Spec.CloudProvider.AWS).NodeTerminationHandler; handler != nil && *cmp.Or(handler.Enabled, new(true)) {
		unmet = append(unmet, cloud.Prerequisite{
			Field: "spec.nodeTerminationHandler", Cause: "it cannot run beside Karpenter", Remedy: "Remove it",
			Meet: func(spec *kops.ClusterSpec) { spec.CloudProvider.AWS.NodeTerminationHandler = nil },
		})
	}
	return unmet
}

func standIn(cluster *kops.Cluster, _ []*kops.InstanceGroup, pairs []*draft.Pair) {
	for _, pair := range pairs {
		tag, _ := fieldpath.Lookup(pair.Class.Object, []string{"spec", "tags", awsup.TagClusterName}).(string)
		// kOps names the nodes' role and instance profile nodes.<cluster>.
		cluster.Name = cmp.Or(cluster.Name, tag)
		for _, path := range []string{"spec.instanceProfile", "spec.role"} {
			if name, ok := strings.CutPrefix(fieldpath.Text(pair.Class.Object, path), "nodes."); ok {
				cluster.Name = cmp.Or(cluster.Name, name)
			}
		}
	}
	cluster.Spec.Networking.NetworkCIDR, cluster.Spec.API.LoadBalancer.Class = "10.0.0.0/16", kops.LoadBalancerClassNetwork
	for n := range cluster.Spec.Networking.Subnets {
		cluster.Spec.Networking.Subnets[n].Zone = fmt.Sprintf("us-east-1%c", 'a'+n%6)
	}
}

// shortestLifetime is the least maxInstanceLifetime that an autoscaling group takes.
const shortestLifetime = 24 * time.Hour

func toKarpenter(m *draft.Move) {
	carryTemplateTags(m)
	spec := &m.New.Spec
	policy := fi.ValueOf(spec.MixedInstancesPolicy)
	spot := spec.SpotDurationInMinutes != nil || fi.ValueOf(spec.MaxPrice) != "" && spec.MixedInstancesPolicy == nil
	mixed := *cmp.Or(policy.OnDemandAboveBase, new(int64(100))) < 100 && fi.ValueOf(policy.OnDemandBase) < int64(m.MaxSize)
	optsOut := !strings.Contains(strings.ToLower(fi.ValueOf(m.Cluster.Spec.Karpenter).FeatureGates), "reservedcapacity=false")
	if optsOut && !spot && (!mixed || fi.ValueOf(policy.OnDemandBase)+fi.ValueOf(policy.OnDemandAboveBase) > 0) {
		reportReservations(m)
	}
	m.Report.Note("spec.manager", "an autoscaling group replaces an instance that fails EC2's health checks, and Karpenter a broken node only with the feature gate NodeRepair", "")
	m.Report.Note("spec.manager", "what was attached to the autoscaling group outside kOps goes with it: scaling policies, scheduled actions, lifecycle hooks, target groups and its metrics", "")
	if len(policy.Instances) < 2 {
		return
	}

	const field = draft.PolicyField + ".instances"
	first, _, _ := strings.Cut(policy.Instances[0], ",")
	prioritized := !spot && *cmp.Or(policy.OnDemandAllocationStrategy, new("prioritized")) == "prioritized"
	switch inOrder := prioritized && !mixed; {
	case prioritized && mixed && fi.ValueOf(policy.OnDemandBase) > 0:
		m.Report.Note(field, "the on-demand base keeps the first type, "+first+", and falls back on no other when that is sold out", "")
		spec.MixedInstancesPolicy.OnDemandAllocationStrategy = new("prioritized")
	case inOrder && m.MinSize > 0:
		// A static node is launched for no pod, so the cheapest type would do.
		m.Report.Warning(field, "the autoscaling group launches the first type, and Karpenter would take the cheapest, so only "+first+" is kept",
			"To fall back on others when it is sold out, list types that are as large")
		spec.MachineType, spec.MixedInstancesPolicy.Instances = first, nil
	case m.MinSize > 0 || fi.ValueOf(policy.OnDemandBase) > 0:
		m.Report.Warning(field, "Karpenter keeps no order of types, and gives the static nodes the cheapest", "List only types that are large enough")
	case inOrder:
		m.Report.Warning(field, "the autoscaling group launches "+first+" first, and Karpenter the cheapest type that the pending pods fit", "")
	}
}

func toAutoscalingGroup(m *draft.Move) {
	g := m.New
	// Karpenter's nodes carry this label whether or not the group lists it.
	draft.SetLabel(g, kops.NodeLabelInstanceGroup, cmp.Or(g.Spec.NodeLabels[kops.NodeLabelInstanceGroup], m.Old.Name))
	if lifetime := g.Spec.MaxInstanceLifetime; lifetime != nil && lifetime.Duration > 0 && lifetime.Duration < shortestLifetime {
		m.Report.Warning("spec.maxInstanceLifetime", "an autoscaling group takes no less than 24h, so it becomes that", "")
		lifetime.Duration = shortestLifetime
	}
	if policy := fi.ValueOf(g.Spec.MixedInstancesPolicy); g.Spec.MaxPrice != nil || *cmp.Or(policy.OnDemandAboveBase, new(int64(100))) < 100 {
		m.Report.Warning("spec.manager", "while Karpenter is enabled, nothing drains an autoscaling group's spot node before it is interrupted",
			"Once no group uses Karpenter, disable it and enable the node termination handler")
	}
}

// templateTag starts the tags that tell the cluster autoscaler what a group's nodes will be like.
const templateTag = "k8s.io/cluster-autoscaler/node-template/"

// promisedLabels returns the node labels that tags promise, but for those that Karpenter and kOps set themselves.
func promisedLabels(tags map[string]string) map[string]string {
	promised := map[string]string{}
	for tag, value := range tags {
		key, ok := strings.CutPrefix(tag, templateTag+"label/")
		if ok && key != nodelabels.RoleLabelNode16 && !karpv1.WellKnownLabels.Has(key) && karpv1.NormalizedLabels[key] == "" {
			promised[key] = value
		}
	}
	return promised
}

// carryTemplateTags gives the pool what the tags promise. Karpenter reads no tags, so it would launch no node for a pod that selects such a label.
func carryTemplateTags(m *draft.Move) {
	g := m.New
	tags := labels.Merge(m.Cluster.Spec.CloudLabels, g.Spec.CloudLabels)
	promised := promisedLabels(tags)
	for _, tag := range slices.Sorted(maps.Keys(tags)) {
		rest, ok := strings.CutPrefix(tag, templateTag)
		if !ok {
			continue
		}
		field := "spec.cloudLabels[" + tag + "]"
		kind, key, _ := strings.Cut(rest, "/")
		_, isPromised := promised[key]
		_, isSet := g.Spec.NodeLabels[key]
		switch {
		case kind == "label" && isPromised && !isSet:
			draft.SetLabel(g, key, tags[tag])
			m.Report.Note(field, "Karpenter reads no tags, so the label goes to spec.nodeLabels", "")
		case kind == "taint" && !slices.ContainsFunc(g.Spec.Taints, func(text string) bool { taint, _ := util.ParseTaint(text); return taint["key"] == key }):
			g.Spec.Taints = append(g.Spec.Taints, strings.Replace(key+"="+tags[tag], "=:", ":", 1))
			m.Report.Warning(field, "Karpenter reads no tags, so the taint goes to spec.taints, and every new node has it", "Remove it there if the old nodes do not have it")
		case kind == "label" || kind == "taint":
		case rest == "autoscaling-options/scaledownunneededtime":
			m.UnneededTime = tags[tag]
		default:
			m.Report.Warning(field, "only the cluster autoscaler reads this tag. Karpenter goes by the instance type and the root volume", "")
		}
		delete(g.Spec.CloudLabels, tag)
	}
}

// reservationsInUse returns the capacity reservations that the instances of each autoscaling group run in.
func reservationsInUse(ctx context.Context, c fi.Cloud, clusterName string) (map[string][]string, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	instances, err := listInstances(ctx, client.EC2(), awsup.NewEC2Filter("tag:"+awsup.TagClusterName, clusterName), awsup.NewEC2Filter("tag-key", autoscalingTag))
	if err != nil {
		return nil, fmt.Errorf("listing the instances of the autoscaling groups: %w", err)
	}
	used := map[string][]string{}
	for _, instance := range instances {
		if id, group := fi.ValueOf(instance.CapacityReservationId), tag(instance.Tags, kops.NodeLabelInstanceGroup); id != "" && !slices.Contains(used[group], id) {
			used[group] = append(used[group], id)
		}
	}
	return used, nil
}

func reportReservations(m *draft.Move) {
	const cause = "an autoscaling group's on-demand instances use any open capacity reservation that matches them, and Karpenter's use only those that their class selects"
	const remedy = "capacityReservationSelectorTerms to the annotation " + api.NodeClassAnnotation
	switch used := slices.Sorted(slices.Values(m.Reservations[m.Old.Name])); {
	case m.Reservations == nil:
		m.Report.Warning("spec.manager", cause, "If you have any, add "+remedy)
	case len(used) == 0:
		m.Report.Note("spec.manager", cause+". None of the group's instances uses one now", "")
	default:
		m.Report.Warning("spec.manager", cause+". The group's instances use "+strings.Join(used, ", "), "To go on using them, add their IDs as "+remedy)
	}
}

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
