package cloudup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// ownManifest is the least that controller.manifest takes.
const ownManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/instance: karpenter, app.kubernetes.io/name: karpenter}
  template:
    spec:
      serviceAccountName: karpenter
      containers:
      - name: controller
        image: registry.example.com/newer:2
        env:
        - {name: CLUSTER_NAME, value: set-on-update}
        - {name: FEATURE_GATES, value: StaticCapacity=true}
        - {name: LOG_LEVEL, value: error}
        - {name: NEW_OPTION, value: "on"}
`

// renderController returns the part of the addon that belongs to no group, for an example with these settings.
func renderController(t *testing.T, cloud, annotation string, change func(*kops.Cluster)) ([]*unstructured.Unstructured, error) {
	t.Helper()
	specs, err := input.Load(t.Context(), []string{"../../../../docs/examples/" + cloud + ".yaml"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	specs.Cluster.Annotations = map[string]string{api.SettingsAnnotation: annotation}
	if change != nil {
		change(specs.Cluster)
	}
	result, err := RenderFiles(t.Context(), ops.Spec{Cluster: specs.Cluster, InstanceGroups: specs.Groups})
	if err != nil {
		return nil, err
	}
	manifest, err := published.ParseManifest(result.Files[api.ManifestPath])
	if err != nil {
		t.Fatal(err)
	}
	return manifest.Controller, nil
}

// podNamed returns the pod of a Deployment, and the environment of its first container.
func podNamed(t *testing.T, objects []*unstructured.Unstructured, name string) (*corev1.PodSpec, map[string]string) {
	t.Helper()
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Deployment" && o.GetName() == name })
	if i < 0 {
		t.Fatalf("the addon has no Deployment %s", name)
	}
	pod, err := addon.Pod(objects[i])
	if err != nil {
		t.Fatal(err)
	}
	variables := map[string]string{}
	for _, v := range pod.Containers[0].Env {
		variables[v.Name] = v.Value
	}
	return pod, variables
}

func ownManifestSetting(t *testing.T, manifest string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "manifest.yaml")
	if err := os.WriteFile(path, []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	return "controller: {manifest: " + path + "}\n"
}

func TestOperatorAndOwnManifestOnAWS(t *testing.T) {
	t.Setenv("HCLOUD_TOKEN", "secret")
	objects, err := renderController(t, "aws", ownManifestSetting(t, ownManifest)+"operator: {image: registry.example.com/kops-karpenter:1}", func(c *kops.Cluster) {
		c.Spec.Karpenter.LogLevel = "info"
		c.Spec.Assets = &kops.AssetsSpec{ContainerProxy: new("mirror.example.com")}
		// With DNS records, kOps makes each IAM policy depend on the zone.
		c.Spec.Networking.Topology.DNS = kops.DNSTypePublic
	})
	if err != nil {
		t.Fatal(err)
	}
	pod, variables := podNamed(t, objects, "kops-karpenter")
	if !strings.Contains(variables["AWS_ROLE_ARN"], ":role/kops-karpenter.kube-system.sa.") || variables["AWS_REGION"] == "" || variables["HCLOUD_TOKEN"] != "" {
		t.Errorf("our controller's environment is %v", variables)
	}
	if image := pod.Containers[0].Image; image != "mirror.example.com/kops-karpenter:1" {
		t.Errorf("our controller's image is %s", image)
	}

	pod, variables = podNamed(t, objects, "karpenter")
	if !strings.HasSuffix(variables["AWS_ROLE_ARN"], ":role/karpenter.kube-system.sa."+variables["CLUSTER_NAME"]) || variables["INTERRUPTION_QUEUE"] == "" ||
		variables["NEW_OPTION"] != "on" || variables["LOG_LEVEL"] != "info" {
		t.Errorf("Karpenter's environment is %v", variables)
	}
	if container := pod.Containers[0]; container.Image != "mirror.example.com/newer:2" || len(container.VolumeMounts) != 1 || len(pod.Volumes) != 1 {
		t.Errorf("Karpenter runs %s with the mounts %v", container.Image, container.VolumeMounts)
	}
	if !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetName() == "nodepools.karpenter.sh" }) {
		t.Error("the built-in CRDs are gone")
	}
}

func TestOwnManifestOnGCE(t *testing.T) {
	objects, err := renderController(t, "gce", ownManifestSetting(t, ownManifest), func(c *kops.Cluster) { c.Spec.Karpenter.Image = "registry.example.com/chosen:3" })
	if err != nil {
		t.Fatal(err)
	}
	pod, variables := podNamed(t, objects, "karpenter")
	if pod.Containers[0].Image != "registry.example.com/chosen:3" || variables["PROJECT_ID"] == "" || variables["LOG_LEVEL"] != "error" {
		t.Errorf("Karpenter runs %s with %v", pod.Containers[0].Image, variables)
	}
	if slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetName() == "kops-karpenter" }) {
		t.Error("our controller is in the addon unasked")
	}
}

func TestUnusableControllerSettingsAreFindings(t *testing.T) {
	changed := func(old, replacement string) string {
		return ownManifestSetting(t, strings.Replace(ownManifest, old, replacement, 1))
	}
	for want, annotation := range map[string]string{
		"does not name an image":   "operator: {image: 'not an image'}",
		"no Deployment":            changed("kube-system", "karpenter"),
		"selector cannot change":   changed("instance: karpenter", "instance: other"),
		"ServiceAccount karpenter": changed("serviceAccountName: karpenter", "serviceAccountName: other"),
		"no container named":       changed("name: controller", "name: main"),
		"unknown field":            changed("image:", "imag:"),
		"NodePool extra":           changed("", "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: extra}}\n---"),
	} {
		var findings finding.List
		if _, err := renderController(t, "gce", annotation, nil); !errors.As(err, &findings) || !strings.Contains(findings.Error(), want) {
			t.Errorf("got %v, want a finding with %q", err, want)
		}
	}
}

func TestASpecWithoutAClusterIsAnError(t *testing.T) {
	if findings := Validate(t.Context(), ops.Spec{}); !findings.HasErrors() {
		t.Errorf("Validate found %v", findings)
	}
	if _, err := Apply(t.Context(), ApplyOptions{}); err == nil {
		t.Error("Apply gave no error")
	}
	if _, _, err := new(Client).Assets(t.Context()); err == nil {
		t.Error("Assets gave no error")
	}
}
