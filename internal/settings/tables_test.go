package settings_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

func TestGCETableProtects(t *testing.T) {
	for patch, want := range map[string]string{
		"spec: {startupScript: null}":                   "].spec.startupScript: ",
		"spec: {labels: {k8s-io-cluster-name: other}}":  "].spec.labels.k8s-io-cluster-name: ",
		"spec: {networkTags: [{$patch: replace}, web]}": "firewall",
	} {
		class := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "karpenter.k8s.gcp/v1alpha1", "kind": "GCENodeClass", "spec": map[string]any{
			"startupScript": "x", "labels": map[string]any{"k8s-io-cluster-name": "c"}, "networkTags": []any{"c-k8s-io-role-node"},
		}}}
		class.SetName("g")
		cluster, _ := settings.ForCluster(&kops.Cluster{})
		g, _ := cluster.ForGroup(&kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "g", Annotations: map[string]string{api.NodeClassAnnotation: patch}}})
		if findings := g.PatchNodeClass(gce.Provider{}.Traits().Fields, class); !findings.HasErrors() || !strings.Contains(findings.Error(), want) {
			t.Errorf("%s: want an error with %q, got %v", patch, want, findings)
		}
	}
}
