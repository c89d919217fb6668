package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/yaml"
)

// awsChart finds the chart inside the version of the AWS provider's module that kops-karpenter is built with.
func awsChart(t *testing.T) string {
	t.Helper()
	const module = "github.com/aws/karpenter-provider-aws"
	if out, err := exec.Command("go", "-C", "../..", "mod", "download", module).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	dir, err := exec.Command("go", "-C", "../..", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(strings.TrimSpace(string(dir)), "charts", "karpenter")
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// generate runs the command twice, and returns the kinds and names of its objects, and its Deployment.
func generate(t *testing.T, args ...string) (ids []string, deployment appsv1.Deployment) {
	t.Helper()
	var first, second bytes.Buffer
	for _, out := range []*bytes.Buffer{&first, &second} {
		if err := run(t.Context(), args, out); err != nil {
			t.Fatal(err)
		}
	}
	if first.String() != second.String() {
		t.Error("two runs differ")
	}
	objects, err := kio.FromBytes(first.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range objects {
		ids = append(ids, object.GetKind()+"/"+object.GetName())
		if object.GetKind() == "Deployment" {
			if err := yaml.UnmarshalStrict([]byte(object.MustString()), &deployment); err != nil {
				t.Fatal(err)
			}
		}
	}
	return ids, deployment
}

func env(t *testing.T, deployment appsv1.Deployment, name string) corev1.EnvVar {
	t.Helper()
	variables := deployment.Spec.Template.Spec.Containers[0].Env
	i := slices.IndexFunc(variables, func(v corev1.EnvVar) bool { return v.Name == name })
	if i < 0 {
		t.Fatalf("%s is not set", name)
	}
	return variables[i]
}

func TestAWSChart(t *testing.T) {
	ids, deployment := generate(t, "-cloud", "aws", "-chart", awsChart(t), "-image", "registry.example.com/karpenter:1",
		"-values", writeFile(t, "logLevel: debug\nsettings: {isolatedVPC: true}"),
		"-patch", writeFile(t, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: karpenter, namespace: kube-system}, spec: {replicas: 3}}"))

	for _, want := range []string{"ServiceAccount/karpenter", "ClusterRole/karpenter-core", "PodDisruptionBudget/karpenter"} {
		if !slices.Contains(ids, want) {
			t.Errorf("%s is not among %v", want, ids)
		}
	}
	pod := deployment.Spec.Template.Spec
	if _, pinned := pod.NodeSelector["node-role.kubernetes.io/control-plane"]; !pinned || pod.DNSPolicy != corev1.DNSDefault ||
		!slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.Key == "node-role.kubernetes.io/control-plane" }) {
		t.Errorf("the pod cannot start without workers: %+v", pod)
	}
	if *deployment.Spec.Replicas != 3 || pod.Containers[0].Image != "registry.example.com/karpenter:1" {
		t.Errorf("got %d replicas of %s", *deployment.Spec.Replicas, pod.Containers[0].Image)
	}
	for name, want := range map[string]string{"LOG_LEVEL": "debug", "ISOLATED_VPC": "true", "FEATURE_GATES": "StaticCapacity=true", "CLUSTER_NAME": "set-on-update"} {
		if got := env(t, deployment, name).Value; !strings.Contains(got, want) {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestChartWithCRDsAndAnotherContainerName(t *testing.T) {
	ids, deployment := generate(t, "-cloud", "gce", "-chart", "testdata/provider")
	if want := []string{"CustomResourceDefinition/widgets.example.com", "ClusterRole/karpenter", "Deployment/karpenter"}; !slices.Equal(ids, want) {
		t.Errorf("got %v, want %v", ids, want)
	}
	name := deployment.Spec.Template.Spec.Containers[0].Name
	if reference := env(t, deployment, "MEMORY_LIMIT").ValueFrom.ResourceFieldRef.ContainerName; name != "controller" || reference != name {
		t.Errorf("the container is %q, and its memory limit is read from %q", name, reference)
	}
}

func TestGCEControllerCannotApproveCertificates(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), []string{"-cloud", "gce", "-chart", "testdata/provider"}, &out); err != nil {
		t.Fatal(err)
	}
	if manifest := out.String(); strings.Contains(manifest, "signers") || !strings.Contains(manifest, "nodeclaims") {
		t.Errorf("wrong rules in:\n%s", manifest)
	}
}

func TestBadInputWritesNothing(t *testing.T) {
	provider := []string{"-cloud", "gce", "-chart", "testdata/provider"}
	for want, args := range map[string][]string{
		"-cloud must be":        {"-chart", "testdata/provider"},
		"-chart is required":    {"-cloud", "aws"},
		"loading the chart":     {"-cloud", "aws", "-chart", "testdata"},
		"has self-hosted mode":  {"-cloud", "gce", "-chart", "testdata/provider", "-values", writeFile(t, "controller: {settings: {provisionMode: ''}}")},
		"of the AWS provider":   {"-cloud", "aws", "-chart", "testdata/provider"},
		"renders no Deployment": {"-cloud", "aws", "-chart", awsChart(t) + "-crd"},
		"pre-install hook":      slices.Concat(provider, []string{"-values", writeFile(t, "hook: pre-install")}),
		"-values":               slices.Concat(provider, []string{"-values", writeFile(t, "a: [")}),
		"patching the chart":    slices.Concat(provider, []string{"-patch", writeFile(t, "{apiVersion: v1, kind: Service, metadata: {name: typo}}")}),
	} {
		out := filepath.Join(t.TempDir(), "manifest.yaml")
		if err := run(t.Context(), append(args, "-out", out), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", args, err, want)
		}
		if _, err := os.Stat(out); err == nil {
			t.Errorf("%v: wrote a manifest", args)
		}
	}
}
