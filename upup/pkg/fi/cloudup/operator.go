package cloudup

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/util/stringorset"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/util/pkg/env"

	addontemplate "github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
)

// operatorObjects returns the part of the addon that runs "kops-karpenter controller", which is none without an image.
// On AWS it adds the pod's IAM role to the graph. On GCE the pod has the control plane's service account, which can read the state store.
func (u *update) operatorObjects(ctx context.Context, image string) ([]*unstructured.Unstructured, error) {
	if image == "" {
		return nil, nil
	}
	if _, err := name.ParseReference(image); err != nil {
		u.reportCluster().Error(settings.Field(api.SettingsAnnotation, "operator.image"),
			fmt.Sprintf("%q does not name an image", image), "Write it as in registry.example.com/kops-karpenter:v1")
		return nil, nil
	}
	cluster := u.graph.model.Cluster
	gce := cluster.GetCloudProvider() == kops.CloudProviderGCE
	dnsPolicy := corev1.DNSDefault
	if cluster.Spec.IsIPv6Only() {
		// DNS64 is the cluster's.
		dnsPolicy = corev1.DNSClusterFirst
	}
	objects, err := addontemplate.Objects("operator", struct {
		Image, ClusterName, ConfigBase string
		GCE                            bool
		DNSPolicy                      corev1.DNSPolicy
		Env                            []corev1.EnvVar
	}{u.graph.assets.RemapImage(image), cluster.Name, cluster.Spec.ConfigStore.Base, gce, dnsPolicy, operatorEnv(cluster)})
	if err != nil || gce {
		return objects, err
	}

	if err := u.graph.addOperatorRole(ctx); err != nil {
		return nil, fmt.Errorf("building the IAM role of kops-karpenter's controller: %w", err)
	}
	deployment := objects[slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" })]
	return objects, editPod(deployment, func(pod *corev1.PodSpec) error {
		return iam.AddServiceAccountRole(&u.graph.model.IAMModelContext, pod, operatorRole{})
	})
}

// operatorEnv is what kOps gives its own controller to reach the state store, less the secrets of other clouds.
func operatorEnv(cluster *kops.Cluster) []corev1.EnvVar {
	onS3 := strings.HasPrefix(cluster.Spec.ConfigStore.Base, "s3://")
	variables := []corev1.EnvVar{}
	for _, v := range env.BuildSystemComponentEnvVars(&cluster.Spec).ToEnvVars() {
		if strings.HasSuffix(strings.ToLower(v.Name), "_proxy") || onS3 && (v.Name == "AWS_REGION" || strings.HasPrefix(v.Name, "S3_")) {
			variables = append(variables, v)
		}
	}
	return variables
}

func (g *graph) addOperatorRole(ctx context.Context) error {
	builder := &awsmodel.IAMModelBuilder{
		AWSModelContext: &awsmodel.AWSModelContext{KopsModelContext: g.model}, Lifecycle: g.lifecycles.cluster, Cluster: g.model.Cluster,
	}
	role, err := builder.BuildServiceAccountRoleTasks(operatorRole{}, g.builderContext(ctx))
	if err != nil {
		return err
	}
	// The policy comes with a stand-in for the DNS zone's task, which only kOps's own loader would resolve.
	g.tasks["IAMRolePolicy/"+*role.Name].(*awstasks.IAMRolePolicy).PolicyDocument.(*iam.PolicyResource).DNSZone = nil
	return nil
}

// operatorRole may read the files that the controller acts on, and none of the cluster's keys and secrets.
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
