package addon

import (
	"bytes"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestMarshalObjectsWritesWhatKubernetesWould(t *testing.T) {
	objects, err := ParseObjects([]byte(`{kind: Sample, metadata: {name: sample}, spec: {
  texts: ["", "yes", "on", "null", "~", "1", "1.0", "1e3", "0x1f", "1:30", "2006-01-02", " a ", "a: b", "#a", "a\nb", "a\tb", "<&>", "é😀", "\u2028", "\0"],
  numbers: [0, -1, 1.0, 0.5, 1e6, 1e21, 0.1234567890123, 9223372036854775807],
  others: [true, null, [], {}],
  keys: {a10: 1, a9: 1, B: 1, a: 1, "1": 1, "y": 1, a.b/c: 1}}}`))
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
