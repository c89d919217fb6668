package gce

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

func TestRightsFollowTheFeatureGates(t *testing.T) {
	for name, test := range map[string]struct {
		gates, settings string
		patchesPods     bool
	}{
		"the defaults":     {},
		"buffers":          {gates: "StaticCapacity=true, CapacityBuffer=true"},
		"deletion costs":   {gates: "PodDeletionCostManagement=true,CapacityBuffer=false", patchesPods: true},
		"the setting wins": {gates: "PodDeletionCostManagement=true", settings: "controller: {env: {FEATURE_GATES: CapacityBuffer=true}}"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := &kops.Cluster{Spec: kops.ClusterSpec{CloudProvider: kops.CloudProviderSpec{GCE: &kops.GCESpec{Project: "shop-project"}}}}
			cluster.Name, cluster.Annotations = "shop.example.com", map[string]string{api.SettingsAnnotation: test.settings}
			objects, err := Controller(&model.KopsModelContext{IAMModelContext: iam.IAMModelContext{Cluster: cluster}}, &kops.KarpenterConfig{FeatureGates: test.gates})
			if err != nil {
				t.Fatal(err)
			}
			var role rbacv1.ClusterRole
			for _, object := range objects {
				if object.GetKind() == "ClusterRole" {
					if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role); err != nil {
						t.Fatal(err)
					}
				}
			}
			may := func(verb, resource string) bool {
				return slices.ContainsFunc(role.Rules, func(r rbacv1.PolicyRule) bool {
					return slices.Contains(r.Verbs, verb) && slices.Contains(r.Resources, resource)
				})
			}
			// A group's headroom turns the gate on after the controller has been rendered.
			if !may("watch", "capacitybuffers") || !may("watch", "podtemplates") {
				t.Error("it may not read buffers")
			}
			if got := may("patch", "pods"); got != test.patchesPods {
				t.Errorf("the right to patch pods is %t", got)
			}
		})
	}
}
