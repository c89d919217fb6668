package settings

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// words stand for the bytes from 0x80 up, so that a mutation of one byte can reach a keyword.
var words = strings.Split("null|[null]|{}|[]|$patch: replace|$patch: delete|{$patch: replace}|add|copy|move|remove|replace|test|from|/spec|/-|/0|"+
	"spec|metadata|labels|limits|nodes|weight|disruption|budgets|template|requirements|taints|tags|kubelet|kind|apiVersion|name|<<|&a |*a|1e3|-1", "|")

func withWords(input string) string {
	var text strings.Builder
	for _, b := range []byte(input) {
		if b < 0x80 {
			text.WriteByte(b)
		} else {
			text.WriteString(words[int(b)%len(words)])
		}
	}
	return text.String()
}

// asBytes undoes withWords, for a seed.
func asBytes(text string) string {
	var pairs []string
	for b := 0x80; b < 0x80+len(words); b++ {
		pairs = append(pairs, words[b%len(words)], string([]byte{byte(b)}))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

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
	f.Add(asBytes(controllerSettings))
	f.Add(asBytes("rollout: manual\nscaling: floor\nimages: {arm64: &a x, amd64: *a}\nfollowImage: on\ncompatibility: kops-1.37\naccept: [spec.maxPrice]"))
	f.Add(asBytes("operator: {<<: {image: x}}\ncontroller: {crds: a, manifest: b, patches: [{patch: {spec: {template: {spec: {containers: [{name: controller, env: [{name: A, $patch: delete}]}]}}}}}]}"))
	for _, containers := range []string{"[null]", "[a]", "[[a]]", "[{}]", "{a: b}", "[{name: [a]}]", "[{$patch: replace}]", "[{name: controller, ports: [{}, {protocol: TCP}], env: [1]}]"} {
		f.Add(asBytes("controller: {patches: [{patch: {spec: {template: {spec: {containers: " + containers + "}}}}}]}"))
	}
	objects := controllerObjects(f)
	f.Fuzz(func(t *testing.T, input string) {
		text := withWords(input)
		result, findings := patchController(objects, text)
		checkFindings(t, findings)
		for _, object := range result {
			checkSerializes(t, object)
		}
		if !reflect.DeepEqual(objects, controllerObjects(t)) {
			t.Error("the input changed")
		}
		_, g, findings := load(nil, annotations{api.SettingsAnnotation: text})
		checkFindings(t, findings)
		if g.Rollout != RolloutCanary && g.Rollout != RolloutDrift && g.Rollout != RolloutManual || g.Scaling != ScalingFixed && g.Scaling != ScalingFloor {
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
		"[{op: add, path: /spec/a, value: [null, {b: null}]}, {op: test, path: /spec/a, value: [1, {b: 1}]}]",
		"[{op: add, path: /spec/a, value: [1, {b: 1}]}, {op: test, path: /spec/a, value: [null, {b: null}]}]",
		"[{op: add, path: /spec/a, value: [null]}, {op: test, path: /spec/a, value: [null]}, {op: add, path: /spec/a/-2, value: 1}]",
		"[{op: add, path: /spec/a, value: {b: null}}, {op: test, path: /spec/a, value: {c: null}}, {op: add, path: /kind/a, value: 1}]",
		"[{op: move, from: /spec, path: /spec/a}]",
		`[{op: add, path: /spec/a, value: {"<<": 1, "yes": "no", "1": "\n a", c: 1e300}}, {op: copy, from: /spec/a, path: /spec/b}]`,
		"spec: {$patch: delete}",
		"{$patch: replace}",
		"spec: {a: {$patch: [b]}, template: {$patch: null}, c: [{$patch: delete}]}",
		"spec: {template: {spec: {requirements: [{key: kubernetes.io/arch, operator: In, values: [arm64], $patch: {a: b}}, null]}}}",
		"- {op: replace, path: /spec/template/spec/taints/0, value: []}\n- {op: remove, path: /spec/disruption}",
	} {
		f.Add(asBytes(seed))
	}
	objects := []*unstructured.Unstructured{parse(f, dynamicPool), parse(f, staticPool), parse(f, ec2Class), parse(f, gceClass)}
	f.Fuzz(func(t *testing.T, input string) {
		text := withWords(input)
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
