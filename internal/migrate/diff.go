package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

const (
	requirementsPath     = "spec.template.spec.requirements"
	taintsPath           = "spec.template.spec.taints"
	startupTaintsPath    = "spec.template.spec.startupTaints"
	consolidateAfterPath = "spec.disruption.consolidateAfter"
	budgetsPath          = "spec.disruption.budgets"

	directive = "$patch"
)

// mergeKeys names, for each list that an annotation adds to, the fields by which its entries match.
var mergeKeys = map[string][]string{
	requirementsPath:  {"key", "operator"},
	taintsPath:        {"key", "effect"},
	startupTaintsPath: {"key", "effect"},
	budgetsPath:       {},
}

// difference is the patch that turns one object into another. It restates nothing that stays,
// since a field whose output a patch restates could no longer be edited.
type difference struct {
	patch map[string]any
	// operations is the same change as an RFC 6902 patch.
	operations []operation
	// unmergeable says that a merge cannot express the change.
	unmergeable bool
	// volumes is the path of the list whose entries match by position.
	volumes string
}

func diff(have, want map[string]any, volumes string) *difference {
	d := &difference{volumes: volumes}
	d.patch = d.mapping(have, want, "", "")
	return d
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
	field string
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (d *difference) mapping(have, want map[string]any, parent, parentPointer string) map[string]any {
	patch := map[string]any{}
	both := maps.Clone(have)
	maps.Copy(both, want)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		path, pointer := join(parent, key), parentPointer+"/"+pointerEscapes.Replace(key)
		if same(have[key], want[key], path) {
			continue
		}
		haveMap, wasMap := have[key].(map[string]any)
		wantMap, isMap := want[key].(map[string]any)
		haveList, wasList := have[key].([]any)
		wantList, isList := want[key].([]any)
		switch {
		case wasMap && isMap:
			patch[key] = d.mapping(haveMap, wantMap, path, pointer)
		case wasList && isList && key != "values":
			patch[key] = d.list(haveList, wantList, path, pointer)
		case want[key] == nil:
			patch[key], d.operations = nil, append(d.operations, operation{"remove", pointer, nil, path})
		default:
			patch[key], d.operations = want[key], append(d.operations, operation{"add", pointer, want[key], path})
		}
	}
	return patch
}

// list changes a list entry by entry. A merge can do that only where the entries have keys, and no two the same.
func (d *difference) list(have, want []any, path, pointer string) []any {
	keys, joined := mergeKeys[path]
	var entries []any
	var removals []operation
	taken := map[int]bool{}
	for n, old := range have {
		at := slices.IndexFunc(want, func(entry any) bool { return same(entry, old, path+"[]") })
		if at < 0 {
			at = slices.IndexFunc(want, func(entry any) bool { return identify(entry, path) == identify(old, path) })
		}
		if path == d.volumes && n < len(want) {
			at = n
		}
		oldFields, _ := old.(map[string]any)
		entry := pick(oldFields, keys)
		if at < 0 || taken[at] {
			entry[directive] = "delete"
			entries, removals = append(entries, entry), slices.Insert(removals, 0, operation{"remove", fmt.Sprint(pointer, "/", n), nil, path})
			continue
		}
		taken[at] = true
		if fields, ok := want[at].(map[string]any); ok && !same(old, fields, path+"[]") {
			canonicalForm(fields, oldFields)
			maps.Copy(entry, d.mapping(oldFields, fields, fmt.Sprintf("%s[%d]", path, at), fmt.Sprint(pointer, "/", n)))
			entries = append(entries, entry)
		}
	}
	if !joined && len(taken) == 0 {
		d.operations = append(d.operations, operation{"add", pointer, want, path})
		return append([]any{map[string]any{directive: "replace"}}, want...)
	}
	d.operations = append(d.operations, removals...)
	for n, entry := range want {
		if taken[n] {
			continue
		}
		entries, d.operations = append(entries, entry), append(d.operations, operation{"add", pointer + "/-", entry, path})
		twin := slices.ContainsFunc(slices.Concat(want[:n], want[n+1:]), func(other any) bool { return identify(other, path) == identify(entry, path) })
		d.unmergeable = d.unmergeable || twin && len(keys) > 0
	}
	d.unmergeable = d.unmergeable || !joined
	return entries
}

// canonicalForm spells a requirement that matched as the rendered one is spelt, so that Gt 1 changes nothing of Gte 2.
func canonicalForm(want, have map[string]any) {
	if want["operator"] != have["operator"] {
		maps.Copy(want, inclusive(want))
	}
}

// inclusive returns a requirement with Gte and Lte in place of Gt and Lt.
func inclusive(requirement map[string]any) map[string]any {
	operator := fieldpath.Text(requirement, "operator")
	bound, err := strconv.Atoi(fieldpath.Text(requirement, "values[0]"))
	if step := map[string]int{"Gt": 1, "Lt": -1}[operator]; step != 0 && err == nil {
		requirement = maps.Clone(requirement)
		requirement["operator"], requirement["values"] = operator+"e", []any{strconv.Itoa(bound + step)}
	}
	return requirement
}

// pick returns the named fields of an entry, or all of them if none is named.
func pick(fields map[string]any, keys []string) map[string]any {
	picked := map[string]any{}
	for key, value := range fields {
		if len(keys) == 0 || slices.Contains(keys, key) {
			picked[key] = value
		}
	}
	return picked
}

// identify returns what two entries of a list share if they are the same one.
func identify(entry any, path string) string {
	entry = canonical(entry, path+"[]")
	if fields, ok := entry.(map[string]any); ok {
		entry = pick(fields, mergeKeys[path])
	}
	return text(entry)
}

func same(a, b any, path string) bool {
	return reflect.DeepEqual(canonical(a, path), canonical(b, path))
}

// canonical gives values that mean the same to Karpenter one form.
func canonical(value any, path string) any {
	switch value := value.(type) {
	case map[string]any:
		if path == requirementsPath+"[]" {
			value = inclusive(value)
		}
		result := map[string]any{}
		for key, field := range value {
			if field := canonical(field, join(path, key)); field != nil {
				result[key] = field
			}
		}
		if len(result) == 0 {
			return nil
		}
		return result
	case []any:
		if len(value) == 0 {
			return nil
		}
		result := make([]any, len(value))
		for n, item := range value {
			result[n] = canonical(item, path+"[]")
		}
		if _, joined := mergeKeys[path]; joined || strings.HasSuffix(path, ".values") || strings.HasSuffix(path, ".reasons") {
			slices.SortFunc(result, func(a, b any) int { return cmp.Compare(text(a), text(b)) })
		}
		return result
	case nil:
		return nil
	}
	return canonicalScalar(value, path)
}

func canonicalScalar(value any, path string) any {
	switch {
	case path == "spec.template.spec.expireAfter" || path == consolidateAfterPath:
		if duration, err := time.ParseDuration(fmt.Sprint(value)); err == nil {
			return duration.String()
		}
	case strings.HasPrefix(path, "spec.limits"):
		if quantity, err := resource.ParseQuantity(fmt.Sprint(value)); err == nil {
			return quantity.String()
		}
	case value == "" && strings.HasSuffix(path, "aints[].value"):
		return nil
	}
	// Through JSON, so that 2 and 2.0 are one.
	return json.RawMessage(text(value))
}

func text(value any) string {
	data, _ := json.Marshal(value) // Objects hold only what JSON can.
	return string(data)
}

func join(parent, key string) string {
	switch {
	case strings.ContainsAny(key, "./"):
		return parent + "[" + key + "]"
	case parent == "":
		return key
	}
	return parent + "." + key
}

// reindex turns a path in a patch into the path in the object that the patch was made from. They differ in list indices.
func (d *difference) reindex(path string, object map[string]any) string {
	patch, steps := d.patch, fieldpath.Split(path)
	if d.unmergeable && len(steps) > 0 {
		if n, err := strconv.Atoi(steps[0]); err == nil && n < len(d.operations) {
			return d.operations[n].field
		}
	}
	for n := 1; n < len(steps); n++ {
		if _, isList := fieldpath.Lookup(patch, steps[:n]).([]any); !isList {
			continue
		}
		entry := fieldpath.Lookup(patch, steps[:n+1])
		list, _ := fieldpath.Lookup(object, steps[:n]).([]any)
		at := slices.IndexFunc(list, func(item any) bool { return same(item, entry, "") })
		if at < 0 {
			return fieldpath.Spell(patch, steps[:n])
		}
		steps[n] = strconv.Itoa(at)
		return fieldpath.Spell(object, steps)
	}
	return path
}
