package settings

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// Origin names the annotation, and the field in it, that wrote a path of a patched NodePool or NodeClass.
// The path is spelt as in "spec.disruption.budgets[1].nodes" or "spec.tags[a.b/c]".
func (g Group) Origin(object *unstructured.Unstructured, generatedPath string) (owner, field string, ok bool) {
	patches := g.classPatches
	if object.GetKind() == api.KindNodePool {
		patches = g.poolPatches
	}
	path := fieldpath.Resolve(object.Object, generatedPath)
	for _, p := range slices.Backward(patches) {
		if at, ok := p.wrote(object.Object, path); ok {
			return at.object, at.field, true
		}
	}
	return "", "", false
}

// wrote reports whether the patch wrote the path, a parent of it or a part of it.
func (p patch) wrote(object map[string]any, path []string) (place, bool) {
	if p.operation != nil {
		return p.at, p.operation.wrote(object, path)
	}
	var written, result any = p.merge, object
	own := slices.Clone(path)
	for i, step := range path {
		switch value := written.(type) {
		case map[string]any:
			next, set := value[step]
			if !set {
				// A field that is missing from the result is the fault of whoever wrote its parent.
				return p.field(own[:i]...), i > 1 && fieldpath.Lookup(result, path[i:i+1]) == nil
			}
			written = next
		case []any:
			index := indexOfSource(value, fieldpath.Lookup(result, path[i:i+1]), listRules[strings.Join(path[:i], ".")])
			if index < 0 {
				return place{}, false
			}
			own[i], written = strconv.Itoa(index), value[index]
		default:
			return p.field(own[:i]...), true
		}
		result = fieldpath.Lookup(result, path[i:i+1])
	}
	return p.field(own...), true
}

// indexOfSource finds the entry of a patch's list that became the given entry of the result.
func indexOfSource(list []any, entry any, rule listRule) int {
	return slices.IndexFunc(list, func(item any) bool {
		return reflect.DeepEqual(item, entry) || rule.matches(item, entry)
	})
}

func (o *operation) wrote(object map[string]any, path []string) bool {
	if o.Op == "test" {
		return false
	}
	for i, step := range splitPointer(o.Path) {
		switch {
		case i == len(path):
			return true
		case step == "-":
			return reflect.DeepEqual(fieldpath.Lookup(object, path[:i+1]), o.Value)
		case step != path[i]:
			return false
		}
	}
	return true
}

func splitPointer(pointer string) []string {
	path := strings.Split(pointer, "/")[1:]
	for i, step := range path {
		path[i] = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
	}
	return path
}
