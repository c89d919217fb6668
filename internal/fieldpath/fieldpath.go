// Package fieldpath reads and writes paths such as spec.taints[0].key and spec.tags[a.b/c] in objects of unknown type.
// It also knows at which paths a spec, and the files made from it, hold what may be secret.
package fieldpath

import (
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Lookup returns the value at a path of keys and indices, or nil.
func Lookup(value any, path []string) any {
	for _, step := range path {
		switch parent := value.(type) {
		case map[string]any:
			value = parent[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			value = parent[i]
		default:
			return nil
		}
	}
	return value
}

// Spell writes a path in value. Indices, and keys with a dot or a slash, go in brackets.
func Spell(value any, path []string) string {
	var text strings.Builder
	for i, step := range path {
		if _, isList := value.([]any); isList || step == "" || strings.ContainsAny(step, "./") {
			text.WriteString("[" + step + "]")
		} else {
			text.WriteString("." + step)
		}
		value = Lookup(value, path[i:i+1])
	}
	return strings.TrimPrefix(text.String(), ".")
}

// Split undoes Spell.
func Split(text string) []string { return Resolve(nil, text) }

// Resolve is Split for a path in value whose keys may hold dots without brackets, as the API server writes them.
func Resolve(value any, text string) []string {
	var path []string
	for text != "" {
		var step string
		rest, bracket := strings.CutPrefix(text, "[")
		if key, ok := longestKey(value, rest, bracket); ok {
			step, text = key, strings.TrimPrefix(rest[len(key):], "]")
		} else if bracket {
			step, text, _ = strings.Cut(rest, "]")
		} else if end := strings.IndexAny(text, ".["); end >= 0 {
			step, text = text[:end], text[end:]
		} else {
			step, text = text, ""
		}
		path, text = append(path, step), strings.TrimPrefix(text, ".")
		value = Lookup(value, []string{step})
	}
	return path
}

func longestKey(value any, text string, bracket bool) (longest string, found bool) {
	mapping, _ := value.(map[string]any)
	for key := range mapping {
		rest, ok := strings.CutPrefix(text, key)
		if !ok || len(key) <= len(longest) {
			continue
		}
		if bracket && strings.HasPrefix(rest, "]") || !bracket && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			longest, found = key, true
		}
	}
	return longest, found
}

// Get returns the value at a path that is spelt out, or nil. An empty path leads nowhere.
func Get(value any, path string) any {
	if path == "" {
		return nil
	}
	return Lookup(value, Split(path))
}

// Text returns the string at a path, or "".
func Text(value any, path string) string {
	text, _ := Get(value, path).(string)
	return text
}

// List returns the list at a path, or nil.
func List(value any, path string) []any {
	list, _ := Get(value, path).([]any)
	return list
}

// Texts returns the entries of the mapping at a path that are strings.
func Texts(value any, path string) map[string]string {
	mapping, _ := Get(value, path).(map[string]any)
	texts := make(map[string]string, len(mapping))
	for key, entry := range mapping {
		if text, ok := entry.(string); ok {
			texts[key] = text
		}
	}
	return texts
}

// Differences lists the paths, below path, at which two JSON values differ. A list is compared whole, and an
// empty list or mapping equals an absent one. It names no values, since user data may hold secrets.
func Differences(path string, a, b any) []string {
	aFields, aIsMap := a.(map[string]any)
	bFields, bIsMap := b.(map[string]any)
	if !aIsMap || !bIsMap {
		if reflect.DeepEqual(a, b) || holdsNothing(a) && holdsNothing(b) {
			return nil
		}
		return []string{path}
	}
	var paths []string
	for _, key := range sets.List(sets.KeySet(aFields).Union(sets.KeySet(bFields))) {
		child := strings.TrimPrefix(path+"."+key, ".")
		if strings.ContainsAny(key, "./") {
			child = path + "[" + key + "]"
		}
		paths = append(paths, Differences(child, aFields[key], bFields[key])...)
	}
	return paths
}

func holdsNothing(value any) bool {
	v := reflect.ValueOf(value)
	return value == nil || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
}
