// Package migrator converts autoscaling groups, EC2NodeClasses and the objects of Karpenter v0.x.
package migrator

import (
	"cmp"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
)

const (
	classVersion = "karpenter.k8s.aws/v1"
	classKind    = "EC2NodeClass"
)

var (
	nodeTemplateKind = schema.FromAPIVersionAndKind("karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate")
	legacyImage      = regexp.MustCompile(`:v?0\.[0-9]+\.`)
	kopsTag          = regexp.MustCompile(`^(Name$|KubernetesCluster$|k8s\.io/(role|cluster-autoscaler)/|kops\.k8s\.io/instancegroup$|aws-node-termination-handler/)`)
)

// New returns the Migrator of AWS.
func New() *cloud.Migrator {
	return &cloud.Migrator{
		CloudGroup: "an autoscaling group", Suffix: "-asg", DefaultMachineType: "t3.medium", MixesTypes: true,
		ToKarpenter: func(*draft.Move) {}, ToCloudGroup: toAutoscalingGroup,
		Class: cloud.ClassRules{
			Script: "userData", Kubelet: "kubelet", Tags: "tags", KopsTag: kopsTag,
			Ours: []string{"spec.userData", "spec.amiFamily",
				"spec.tags.KubernetesCluster", "spec.tags[kops.k8s.io/instancegroup]", "spec.tags[k8s.io/role/node]"},
			Additive: []string{"spec.tags", "spec.instanceProfile", "spec.amiSelectorTerms"},
			Defaults: map[string]any{
				"spec.metadataOptions.httpEndpoint":            "enabled",
				"spec.metadataOptions.httpProtocolIPv6":        "disabled",
				"spec.metadataOptions.httpPutResponseHopLimit": int64(1),
				"spec.metadataOptions.httpTokens":              "required",
			},
		},
		ConfiguredBy: configuredBy, Infer: infer,
		OldFormats: []pools.Format{
			{Pool: schema.FromAPIVersionAndKind(pools.V1Alpha5, pools.KindProvisioner), Class: nodeTemplateKind, Restate: restateProvisioner},
			{Pool: schema.FromAPIVersionAndKind(pools.V1Beta1, api.KindNodePool), Class: schema.FromAPIVersionAndKind(classVersion+"beta1", classKind), Restate: restateBeta},
		},
		Legacy: newLegacy, Prerequisites: prerequisites, StandIn: standIn, StoreScheme: "s3://",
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

func standIn(cluster *kops.Cluster, _ []*kops.InstanceGroup, pairs []*pools.Pair) {
	for _, pair := range pairs {
		tag, _ := pools.Get(pair.Class.Object, "spec", "tags", awsup.TagClusterName).(string)
		cluster.Name = cmp.Or(cluster.Name, tag)
	}
	cluster.Spec.Networking.NetworkCIDR, cluster.Spec.API.LoadBalancer.Class = "10.0.0.0/16", kops.LoadBalancerClassNetwork
	for n := range cluster.Spec.Networking.Subnets {
		cluster.Spec.Networking.Subnets[n].Zone = fmt.Sprintf("us-east-1%c", 'a'+n%6)
	}
}
