package addon

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

const sample = `{kind: Sample, metadata: {name: sample}, spec: {
  texts: ["", "yes", "on", "null", "~", "1", "1.0", "1e3", "0x1f", "1:30", "2006-01-02", " a ", "a: b", "#a", "a\nb", "a\tb", "<&>", "é😀", "\u2028", "\0"],
  numbers: [0, -1, 1.0, 0.5, 1e6, 1e21, 0.1234567890123, 9223372036854775807],
  others: [true, yes, off, 2006-01-02, !!timestamp 2006-01-02, &a {b: [1]}, *a, {<<: *a, c: 010}, null, [], {}],
  keys: {a10: 1, a9: 1, B: 1, a: 1, "1": 1, "y": 1, 2: 1, no: 1, a.b/c: 1}}}`

func TestParseObjectsReadsWhatKubernetesWould(t *testing.T) {
	var want map[string]any
	if err := utilyaml.Unmarshal([]byte(sample), &want); err != nil {
		t.Fatal(err)
	}
	got, err := ParseObjects([]byte("---\n# nothing\n---\n" + sample))
	if err != nil || len(got) != 1 {
		t.Fatal(got, err)
	}
	if diff := cmp.Diff(want, got[0].Object); diff != "" {
		t.Error(diff)
	}
	for _, bad := range []string{"text", "[a]", "{a", "{kind: A, metadata: {name: a}, spec: [.nan, 1]}"} {
		if _, err := ParseObjects([]byte(bad)); err == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}

func TestMarshalObjectsWritesWhatKubernetesWould(t *testing.T) {
	objects, err := ParseObjects([]byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	want, err := yaml.Marshal(objects[0].Object)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := MarshalObjects([]*unstructured.Unstructured{objects[0].DeepCopy()}); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}
}
