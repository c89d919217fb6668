package settings

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

func checkFindings(t *testing.T, findings finding.List) {
	t.Helper()
	for _, f := range findings {
		if !strings.HasPrefix(f.Field, "metadata.annotations[") || f.Object == "" || f.Cause == "" || f.Remedy == "" {
			t.Errorf("the finding is not complete: %#v", f)
		}
	}
}

func checkSerializes(t *testing.T, object *unstructured.Unstructured) {
	t.Helper()
	// DeepCopy panics on a type that is not JSON's.
	if _, err := json.Marshal(object.DeepCopy().Object); err != nil {
		t.Error(err)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(controllerSettings)
	f.Add("rollout: manual\nscaling: floor\nimages: {arm64: &a x, amd64: *a}\nfollowImage: on\ncompatibility: kops-1.37\naccept: [spec.maxPrice]")
	f.Add("operator: {<<: {image: x}}\ncontroller: {crds: a, manifest: b, patches: [{patch: {spec: {template: {spec: {containers: [{name: controller, env: [{name: A, $patch: delete}]}]}}}}}]}")
	objects := controllerObjects(f)
	f.Fuzz(func(t *testing.T, text string) {
		result, findings := patchController(objects, text)
		checkFindings(t, findings)
		for _, object := range result {
			checkSerializes(t, object)
		}
		if !reflect.DeepEqual(objects, controllerObjects(t)) {
			t.Error("the input changed")
		}
		_, g, findings := load(nil, annotations{SettingsAnnotation: text})
		checkFindings(t, findings)
		if g.Rollout != RolloutDrift && g.Rollout != RolloutManual || g.Scaling != ScalingFixed && g.Scaling != ScalingFloor {
			t.Errorf("got %+v", g)
		}
	})
}

func FuzzPatch(f *testing.F) {
	for _, seed := range []string{
		`spec: {weight: 1, limits: {cpu: "2", nodes: null}, disruption: {budgets: [{$patch: replace}, {nodes: 5%}]}}`,
		"spec: {template: {spec: {requirements: [{key: type, operator: In, $patch: delete}], taints: [{key: a, effect: NoSchedule}]}}}",
		"metadata: {labels: &a {a: b}}\nspec: {tags: {<<: *a, $patch: merge}, networkTags: [a], blockDeviceMappings: []}",
		"[{op: add, path: /spec/disruption/budgets/-, value: {nodes: x}}, {op: copy, from: /spec/limits, path: /spec/a~1b}]",
		`[{"op": "test", "path": "/spec/tags", "value": {"a": [null, 1.5]}}, {"op": "move", "from": "/spec/tags/date", "path": "/spec/x"}]`,
		"- {op: replace, path: /spec/template/spec/taints/0, value: []}\n- {op: remove, path: /spec/disruption}",
	} {
		f.Add(seed)
	}
	objects := []*unstructured.Unstructured{parse(f, dynamicPool), parse(f, staticPool), parse(f, ec2Class), parse(f, gceClass)}
	f.Fuzz(func(t *testing.T, text string) {
		for i, original := range objects {
			object, onCluster, onGroup := original.DeepCopy(), "", text
			if i%2 == 1 {
				onCluster, onGroup = text, ""
			}
			g, findings := patched(object, onCluster, onGroup, "")
			checkFindings(t, findings)
			checkSerializes(t, object)
			g.Origin(object, "spec.disruption.budgets[2].nodes")
			if findings.HasErrors() && !reflect.DeepEqual(object, original) {
				t.Errorf("an error left %v", object)
			}
			for _, path := range []string{"kind", "metadata.name", "spec.replicas", "spec.userData", "spec.startupScript", "spec.tags.KubernetesCluster"} {
				steps := fieldpath.Split(path)
				if got, want := fieldpath.Lookup(object.Object, steps), fieldpath.Lookup(original.Object, steps); want != nil && got != want {
					t.Errorf("%s became %v", path, got)
				}
			}
		}
	})
}
