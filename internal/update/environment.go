package update

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/env"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// container is the name of Karpenter's container.
const container = "controller"

// addProxy gives Karpenter the proxy variables that kops-controller has, unless its manifest sets them.
func (b *controllerBuilder) addProxy(deployment *unstructured.Unstructured) error {
	networking := &b.graph.Model.Cluster.Spec.Networking
	if networking.EgressProxy == nil || deployment == nil {
		return nil
	}
	proxy := *networking.EgressProxy
	excludes := strings.FieldsFunc(proxy.ProxyExcludes, func(r rune) bool { return r == ',' })
	// Karpenter reaches the API server by the address of its Service.
	for _, host := range append(slices.Clone(b.builtIn.MetadataHosts), networking.ServiceClusterIPRange) {
		if !slices.Contains(excludes, host) {
			excludes = append(excludes, host)
		}
	}
	proxy.ProxyExcludes = strings.Join(excludes, ",")
	return addon.EditPod(deployment, func(pod *corev1.PodSpec) error {
		for i := range pod.Containers {
			c := &pod.Containers[i]
			for _, variable := range env.GetProxyEnvVars(&proxy) {
				if c.Name == container && !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }) {
					c.Env = append(c.Env, variable)
				}
			}
		}
		return nil
	})
}

// checkGates reads the feature gates as Karpenter will, after every setting and patch. It panics on those that it cannot parse.
func (b *controllerBuilder) checkGates(deployment *unstructured.Unstructured) {
	known := map[string][]string{"FEATURE_GATES": cloud.GateNames[options.FeatureGates]()}
	maps.Copy(known, b.builtIn.FeatureGates)
	containers, _, _ := unstructured.NestedSlice(fi.ValueOf(deployment).Object, "spec", "template", "spec", "containers")
	for _, fields := range containers {
		var c corev1.Container
		// A patch may use fields that this release does not know.
		if object, _ := fields.(map[string]any); runtime.DefaultUnstructuredConverter.FromUnstructured(object, &c) != nil || c.Name != container {
			continue
		}
		for _, variable := range c.Env {
			if names := known[variable.Name]; names != nil {
				b.checkGateList(variable, names)
			}
		}
	}
}

func (b *controllerBuilder) checkGateList(variable corev1.EnvVar, known []string) {
	field := settings.Field(api.SettingsAnnotation, "controller.env."+variable.Name)
	if variable.Value == b.cluster.Spec.Karpenter.FeatureGates {
		field = "spec.karpenter.featureGates"
	}
	gates := map[string]bool{}
	if err := cliflag.NewMapStringBool(&gates).Set(variable.Value); err != nil {
		b.report().Error(field, fmt.Sprintf("Karpenter would not start with these feature gates: %v", err), "Write each as Name=true or Name=false, with commas between them")
		return
	}
	for name := range gates {
		if !slices.Contains(known, name) {
			b.report().Warning(field, fmt.Sprintf("the built-in Karpenter knows no feature gate %s, and ignores it", name), input.SpellingRemedy(name, known))
		}
	}
}
