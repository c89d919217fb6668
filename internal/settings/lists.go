package settings

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// directive is kustomize's key for "replace" and "delete".
const directive = "$patch"

// listRule says how a merge joins two lists. The zero rule replaces the list.
type listRule struct {
	joined bool
	// keys are the fields that make two entries the same one. With none, entries are appended.
	keys []string
}

// listRules is needed because Karpenter's schemas give no merge keys.
var listRules = map[string]listRule{
	"spec.template.spec.requirements":  {joined: true, keys: []string{"key", "operator"}},
	"spec.template.spec.taints":        {joined: true, keys: []string{"key", "effect"}},
	"spec.template.spec.startupTaints": {joined: true, keys: []string{"key", "effect"}},
	"spec.disruption.budgets":          {joined: true},
}

func (r listRule) matches(a, b any) bool {
	for _, key := range r.keys {
		if !reflect.DeepEqual(fieldpath.Lookup(a, []string{key}), fieldpath.Lookup(b, []string{key})) {
			return false
		}
	}
	return len(r.keys) > 0
}

// resolveLists returns a merge with each list in its final form, so that kustomize has only to put it in place.
func (d *decoder) resolveLists(p patch, name string, object, merge map[string]any, path []string) map[string]any {
	if merge[directive] == "replace" {
		object = nil
	}
	resolved := maps.Clone(merge)
	for _, key := range sortedKeys(merge) {
		path := append(slices.Clip(path), key)
		if old, value := object[key], merge[key]; old != nil && value != nil && shape(old) != shape(value) {
			d.fail(p.field(path...), fmt.Sprintf("must be %s, not %s", shape(old), describe(value)), "Write it as "+shape(old))
			continue
		}
		switch value := merge[key].(type) {
		case map[string]any:
			old, _ := object[key].(map[string]any)
			resolved[key] = d.resolveLists(p, name, old, value, path)
		case []any:
			old, _ := object[key].([]any)
			resolved[key] = d.resolveList(p.field(path...), name, old, value, listRules[strings.Join(path, ".")])
		}
	}
	return resolved
}

func shape(value any) string {
	switch value.(type) {
	case map[string]any, []any:
		return describe(value)
	default:
		return "a single value"
	}
}

func (d *decoder) resolveList(at place, name string, old, entries []any, rule listRule) []any {
	isReplace := func(entry any) bool { return reflect.DeepEqual(entry, map[string]any{directive: "replace"}) }
	if slices.ContainsFunc(entries, isReplace) {
		old = nil
	}
	if !rule.joined {
		if lost := slices.ContainsFunc(old, func(entry any) bool { return !contains(entries, entry) }); lost {
			d.report(finding.Note, at, "this list replaces the entries that "+name+" had",
				"To add to them use an RFC 6902 patch. If you mean to replace them, say so with the entry {$patch: replace}")
		}
		return slices.DeleteFunc(slices.Clone(entries), isReplace)
	}

	result := append([]any{}, old...)
	for i, entry := range entries {
		fields := d.mapping(at.index(i), entry)
		if isReplace(entry) || fields == nil {
			continue
		}
		if slices.ContainsFunc(entries[:i], func(earlier any) bool { return rule.matches(earlier, entry) }) {
			d.fail(at.index(i), "an earlier entry has the same "+strings.Join(rule.keys, " and "), "Join the two")
			continue
		}
		var err error
		if result, err = rule.join(result, fields); err != nil {
			d.fail(at.index(i), fmt.Sprintf("cannot be applied to %s: %v", name, err), `Compare it with what "render" prints without the patch`)
		}
	}
	return result
}

// join merges an entry into the one it matches, or appends it.
func (r listRule) join(list []any, entry map[string]any) ([]any, error) {
	index := slices.IndexFunc(list, func(old any) bool { return r.matches(old, entry) })
	if entry[directive] == "delete" {
		if slices.ContainsFunc(r.keys, func(key string) bool { return entry[key] == nil }) {
			return list, fmt.Errorf("an entry to delete is named by its %s", strings.Join(r.keys, " and "))
		}
		rest := maps.Clone(entry)
		delete(rest, directive)
		return slices.DeleteFunc(list, func(old any) bool { return r.matches(old, entry) || reflect.DeepEqual(old, any(rest)) }), nil
	}
	old := map[string]any{}
	if index >= 0 {
		old, _ = list[index].(map[string]any)
	}
	merged, err := patch{merge: entry}.apply(old)
	switch {
	case err != nil:
		return list, err
	case index >= 0:
		list[index] = merged
	case !contains(list, merged):
		list = append(list, merged)
	}
	return list, nil
}

func contains(list []any, entry any) bool {
	return slices.ContainsFunc(list, func(item any) bool { return reflect.DeepEqual(item, entry) })
}
