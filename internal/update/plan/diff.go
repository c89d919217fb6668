package plan

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// Kind says how a field or an object differs.
type Kind string

// The kinds of change.
const (
	Added   Kind = "added"
	Changed Kind = "changed"
	Removed Kind = "removed"
)

// Change is a difference in one field, or in a whole object if Path is empty.
type Change struct {
	// Object is "Kind/name", or a part of a group's boot configuration.
	Object string `json:"object"`
	Path   string `json:"path,omitempty"`
	Kind   Kind   `json:"kind"`
	// Old and New are left out where they might be secret, and Hidden is set.
	Old    any  `json:"old,omitempty"`
	New    any  `json:"new,omitempty"`
	Hidden bool `json:"hidden,omitempty"`
}

// showGroupValue hides the fields of a NodeClass that hold scripts and keys.
func showGroupValue(path string) bool {
	return !slices.ContainsFunc([]string{"spec.userData", "spec.startupScript", "spec.metadata.", "spec.metadata["}, func(prefix string) bool {
		return strings.HasPrefix(path, prefix)
	})
}

var harmlessInController = regexp.MustCompile(`(\.image|\.replicas|\.resources\.(limits|requests)\.\w+|\.env\[(LOG_LEVEL|FEATURE_GATES)\]\.value)$`)

func wholeObjects(objects []*unstructured.Unstructured, kind Kind) []Change {
	var changes []Change
	for _, object := range objects {
		changes = append(changes, Change{Object: published.Key(object), Kind: kind})
	}
	return changes
}

// diffController shows only values that are known to be harmless: the controller's environment may hold credentials.
func diffController(before, after []*unstructured.Unstructured) []Change {
	index := func(objects []*unstructured.Unstructured) map[string]*unstructured.Unstructured {
		byKey := map[string]*unstructured.Unstructured{}
		for _, object := range objects {
			byKey[published.Key(object)+" "+object.GetNamespace()] = object
		}
		return byKey
	}
	old, wanted := index(before), index(after)
	var changes []Change
	for _, key := range sets.List(sets.KeySet(old).Union(sets.KeySet(wanted))) {
		switch was, is := old[key], wanted[key]; {
		case was == nil:
			changes = append(changes, Change{Object: published.Key(is), Kind: Added})
		case is == nil:
			changes = append(changes, Change{Object: published.Key(was), Kind: Removed})
		case is.GetKind() != "CustomResourceDefinition":
			changes = append(changes, diffObjects(was, is, harmlessInController.MatchString)...)
		case len(diffObjects(was, is, harmlessInController.MatchString)) > 0:
			changes = append(changes, Change{Object: published.Key(is), Kind: Changed})
		}
	}
	return changes
}

func diffObjects(before, after *unstructured.Unstructured, show func(path string) bool) []Change {
	return diffValues(published.Key(after), before.Object, after.Object, show)
}

// diffValues compares two documents, down to single values.
func diffValues(object string, before, after any, show func(path string) bool) []Change {
	var changes []Change
	var walk func(path string, was, is any)
	walk = func(path string, was, is any) {
		if reflect.DeepEqual(was, is) {
			return
		}
		oldParts, oldOK := parts(was)
		newParts, newOK := parts(is)
		// A small entry of a list reads better whole.
		wholeEntry := strings.HasSuffix(path, "]") && (was == nil || is == nil)
		if oldOK && newOK && len(oldParts)+len(newParts) > 0 && !wholeEntry {
			for _, step := range sets.List(sets.KeySet(oldParts).Union(sets.KeySet(newParts))) {
				walk(strings.TrimPrefix(path+step, "."), oldParts[step], newParts[step])
			}
			return
		}
		change := Change{Object: object, Path: path, Kind: Changed, Hidden: !show(path)}
		switch {
		case was == nil:
			change.Kind = Added
		case is == nil:
			change.Kind = Removed
		case compact(was) == compact(is):
			// The same number in two Go types.
			return
		}
		if !change.Hidden {
			change.Old, change.New = was, is
		}
		changes = append(changes, change)
	}
	walk("", before, after)
	return changes
}

var plainName = regexp.MustCompile(`^[\w-]+$`)

// parts splits a map, or a list whose entries have names, by the step that leads to each part.
func parts(value any) (map[string]any, bool) {
	steps := map[string]any{}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, part := range value {
			if plainName.MatchString(name) {
				steps["."+name] = part
			} else {
				steps["["+strconv.Quote(name)+"]"] = part
			}
		}
	case []any:
		for _, entry := range value {
			name := entryName(entry)
			if name == "" || steps["["+name+"]"] != nil {
				return nil, false
			}
			steps["["+name+"]"] = entry
		}
	default:
		return nil, false
	}
	return steps, true
}

func entryName(entry any) string {
	fields, _ := entry.(map[string]any)
	if fields["rootVolume"] == true || fields["boot"] == true {
		return "root"
	}
	text := func(name string) string { value, _ := fields[name].(string); return value }
	name := cmp.Or(text("name"), text("deviceName"))
	if text("key") != "" {
		name = strings.TrimSpace(fmt.Sprint(text("key"), " ", cmp.Or(text("effect"), text("operator"))))
	}
	return strings.Trim(strconv.Quote(name), `"`)
}
