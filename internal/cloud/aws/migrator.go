package aws

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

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
