package fieldpath

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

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
