package aws

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/pkg/model/components/addonmanifests/karpenter"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/util/stringorset"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// karpenterRole is kOps's IAM role for Karpenter on AWS, with the rights that the NodeClasses need on top.
// kOps derives the rights from the groups, so it misses the keys of further volumes and all that patches bring.
type karpenterRole struct {
	iam.Subject
	ownKeys, ownProfiles, placementGroups bool
}

func (Driver) GrantKarpenter(g *cloud.Graph, classes []*unstructured.Unstructured) {
	role := karpenterRole{}
	for _, class := range classes {
		role.ownKeys = role.ownKeys || slices.ContainsFunc(fieldpath.List(class.Object, disksPath), func(disk any) bool { return fieldpath.Text(disk, "ebs.kmsKeyID") != "" })
		role.ownProfiles = role.ownProfiles || profileOf(class) != g.Model.IAMName(kops.InstanceGroupRoleNode)
		role.placementGroups = role.placementGroups || fieldpath.Get(class.Object, "spec.placementGroupSelector") != nil
	}
	for _, task := range g.Tasks {
		policy, ok := task.(*awstasks.IAMRolePolicy)
		if !ok {
			continue
		}
		if document, ok := policy.PolicyDocument.(*iam.PolicyResource); ok {
			if role.Subject, ok = document.Builder.Role.(*karpenter.ServiceAccount); ok {
				document.Builder.Role = role
			}
		}
	}
}

// BuildAWSPolicy implements iam.Subject.
func (r karpenterRole) BuildAWSPolicy(b *iam.PolicyBuilder) (*iam.Policy, error) {
	// kOps grants the first two for a group that looks like this.
	needy := &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{Manager: kops.InstanceManagerKarpenter, Role: kops.InstanceGroupRoleNode}}
	if r.ownKeys {
		needy.Spec.RootVolume = &kops.InstanceRootVolumeSpec{Encryption: new(true), EncryptionKey: new("any")}
	}
	if r.ownProfiles {
		needy.Spec.IAM = &kops.IAMProfileSpec{Profile: new("any")}
	}
	builder := *b
	builder.AllInstanceGroups = append(slices.Clone(b.AllInstanceGroups), needy)
	policy, err := r.Subject.BuildAWSPolicy(&builder)
	if err != nil || !r.placementGroups {
		return policy, err
	}
	policy.Statement = append(policy.Statement, &iam.Statement{
		Effect:   iam.StatementEffectAllow,
		Action:   stringorset.Of("ec2:CreateFleet", "ec2:RunInstances"),
		Resource: stringorset.String(fmt.Sprintf("arn:%s:ec2:*:*:placement-group/*", b.Partition)),
	})
	return policy, nil
}

// GrantOperator adds an IAM role for the operator's pod to the graph.
func (Driver) GrantOperator(ctx context.Context, g *cloud.Graph, deployment *unstructured.Unstructured) error {
	builder := &awsmodel.IAMModelBuilder{
		AWSModelContext: &awsmodel.AWSModelContext{KopsModelContext: g.Model}, Lifecycle: g.ClusterLifecycle, Cluster: g.Model.Cluster,
	}
	role, err := builder.BuildServiceAccountRoleTasks(operatorRole{}, g.BuilderContext(ctx))
	if err != nil {
		return fmt.Errorf("building the IAM role of kops-karpenter's controller: %w", err)
	}
	// The policy comes with a placeholder for the DNS zone's task, which only kOps's own loader would resolve.
	g.Tasks["IAMRolePolicy/"+*role.Name].(*awstasks.IAMRolePolicy).PolicyDocument.(*iam.PolicyResource).DNSZone = nil
	return addon.EditPod(deployment, func(pod *corev1.PodSpec) error {
		return iam.AddServiceAccountRole(&g.Model.IAMModelContext, pod, operatorRole{})
	})
}

// operatorRole may read the files that the operator acts on, and none of the cluster's keys and secrets.
type operatorRole struct{}

// ServiceAccount implements iam.Subject.
func (operatorRole) ServiceAccount() (types.NamespacedName, bool) {
	return types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "kops-karpenter"}, true
}

// BuildAWSPolicy implements iam.Subject.
func (operatorRole) BuildAWSPolicy(b *iam.PolicyBuilder) (*iam.Policy, error) {
	_, folder, _ := strings.Cut(b.Cluster.Spec.ConfigStore.Base, "://")
	bucket, _, _ := strings.Cut(folder, "/")
	arn := "arn:" + b.Partition + ":s3:::"
	var files []string
	for _, file := range []string{api.ChannelPath, api.ManifestPath, registry.PathClusterCompleted, api.ConfigPath("*")} {
		files = append(files, arn+path.Join(folder, file))
	}
	policy := iam.NewPolicy(b.Cluster.Name, b.Partition, b.Region)
	policy.Statement = []*iam.Statement{
		{Effect: iam.StatementEffectAllow, Action: stringorset.String("s3:GetObject"), Resource: stringorset.Set(files)},
		// Without the right to list, S3 answers for a missing file as for a forbidden one.
		{Effect: iam.StatementEffectAllow, Action: stringorset.Of("s3:GetBucketLocation", "s3:ListBucket"), Resource: stringorset.String(arn + bucket)},
		{
			Effect: iam.StatementEffectAllow, Action: stringorset.String("kms:Decrypt"), Resource: stringorset.String("*"),
			Condition: iam.Condition{"StringLike": map[string]string{"kms:ViaService": "s3.*.amazonaws.com"}},
		},
	}
	return policy, nil
}
