package settings

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

func controllerObjects(t testing.TB) []*unstructured.Unstructured {
	return []*unstructured.Unstructured{
		parse(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: karpenter, namespace: kube-system}}"),
		parse(t, "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: karpenter, namespace: kube-system}}"),
		parse(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter, namespace: kube-system}
spec:
  replicas: 1
  template:
    spec:
      containers:
      - name: controller
        image: karpenter
        env: [{name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: A, value: "1"}]`),
	}
}

func patchController(objects []*unstructured.Unstructured, settings string) ([]*unstructured.Unstructured, finding.List) {
	c, _, findings := load(annotations{api.SettingsAnnotation: settings}, nil)
	result, more := c.Controller.Patch(objects)
	return result, append(findings, more...)
}

const controllerSettings = `
controller:
  replicas: 2
  logFormat: json
  env: {B: true, C: 0.065}
  patches:
  - patch: |
      spec: {template: {spec: {containers: [{name: controller, resources: {limits: {memory: 2Gi}}}]}}}
  - patch: {kind: PodDisruptionBudget, $patch: delete}
  - target: {kind: ServiceAccount}
    patch: [{op: add, path: /metadata/labels, value: {team: platform}}]`

func TestControllerPatch(t *testing.T) {
	objects := controllerObjects(t)
	got, findings := patchController(objects, controllerSettings)
	wantFindings(t, findings)
	want := []*unstructured.Unstructured{
		parse(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: karpenter, namespace: kube-system, labels: {team: platform}}}"),
		parse(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter, namespace: kube-system}
spec:
  replicas: 2
  template:
    spec:
      containers:
      - name: controller
        image: karpenter
        resources: {limits: {memory: 2Gi}}
        env: [{name: B, value: "true"}, {name: A, value: "1"}, {name: C, value: "0.065"}]`),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(controllerObjects(t), objects); diff != "" {
		t.Errorf("the input changed:\n%s", diff)
	}
}

func TestControllerFindings(t *testing.T) {
	for settings, want := range map[string]string{
		"replica: 2":             `error: ...controller.replica: unknown key. Write "replicas"`,
		"replicas: -1":           "error: ...controller.replicas: must be a whole number",
		"logFormat: console":     "warning: ...controller.logFormat: ",
		"env: {CLUSTER_NAME: x}": "error: ...controller.env.CLUSTER_NAME: ",
		"env: {A: [b]}":          "error: ...controller.env.A: must be a single value",
		"patches: [{}]":          "error: ...patches[0]: the entry has no patch",
		"patches: [{target: {kind: Job}, patch: {a: b}}]":                         "error: ...patches[0]: ...no such object",
		"patches: [{patch: {$patch: delete}}]":                                    "error: ...patches[0]: ...no owner",
		"patches: [{patch: {spec: {replica: 2}}}]":                                `error: ...patches[0]: ...unknown field "spec.replica"`,
		"patches: [{patch: [{op: add, path: /metadata/name, value: x}]}]":         "error: ...patches[0]: ...may not change",
		"patches: [{patch: {spec: {template: {spec: {containers: [name: k]}}}}}]": `error: ...patches[0]: ...container "k" has no image`,
	} {
		t.Run(settings, func(t *testing.T) {
			_, findings := patchController(controllerObjects(t), "controller: {"+settings+"}")
			wantFindings(t, findings, want)
		})
	}
}
