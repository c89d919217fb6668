package update

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/util/pkg/env"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// operatorObjects returns the objects that run "kops-karpenter controller", which are none without an image.
func (b *controllerBuilder) operatorObjects(ctx context.Context, image string) ([]*unstructured.Unstructured, error) {
	if image == "" {
		return nil, nil
	}
	if _, err := name.ParseReference(image); err != nil {
		b.report().Error(settings.Field(api.SettingsAnnotation, "operator.image"),
			fmt.Sprintf("%q does not name an image", image), "Write it as in registry.example.com/kops-karpenter:v1")
		return nil, nil
	}
	cluster := b.graph.Model.Cluster
	dnsPolicy := corev1.DNSDefault
	if cluster.Spec.IsIPv6Only() {
		// DNS64 is the cluster's.
		dnsPolicy = corev1.DNSClusterFirst
	}
	classes, _ := meta.UnsafeGuessKindToResource(b.driver.NodeClassKind())
	objects, err := addon.Objects("operator", struct {
		Image, ClusterName, ConfigBase string
		NodeClasses                    schema.GroupVersionResource
		LabelsNodes                    bool
		DNSPolicy                      corev1.DNSPolicy
		Env                            []corev1.EnvVar
	}{b.graph.Assets.RemapImage(image), cluster.Name, cluster.Spec.ConfigStore.Base, classes, b.builtIn.UnlabelledNodes, dnsPolicy, operatorEnv(cluster)})
	if err != nil {
		return nil, err
	}
	return objects, b.driver.GrantOperator(ctx, b.graph, addon.Deployment(objects, "kops-karpenter"))
}

// operatorEnv is what kOps gives its own controller to reach the state store, less the secrets of other cloud.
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
