package fieldpath

import "testing"

func TestResolveAndSpell(t *testing.T) {
	object := map[string]any{"spec": map[string]any{
		"tags":   map[string]any{"a": "short", "a.b/c": "long", "x]y.z": "bracket"},
		"taints": []any{map[string]any{"key": "k"}},
	}}
	for _, tc := range []struct {
		text, spelt string
		value       any
	}{
		{"spec.tags.a", "spec.tags.a", "short"},
		{"spec.tags[a]", "spec.tags.a", "short"},
		{"spec.tags.a.b/c", "spec.tags[a.b/c]", "long"},
		{"spec.tags[x]y.z]", "spec.tags[x]y.z]", "bracket"},
		{"spec.taints[0].key", "spec.taints[0].key", "k"},
		{"spec.taints[0].effect", "spec.taints[0].effect", nil},
		{"spec.taints[1].key", "spec.taints[1].key", nil},
	} {
		path := Resolve(object, tc.text)
		if spelt, value := Spell(object, path), Lookup(object, path); spelt != tc.spelt || value != tc.value {
			t.Errorf("%s is %s and holds %v, want %s and %v", tc.text, spelt, value, tc.spelt, tc.value)
		}
	}
}
