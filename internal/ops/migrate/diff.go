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

	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
)

const (
	requirementsPath  = "spec.template.spec.requirements"
	taintsPath        = "spec.template.spec.taints"
	startupTaintsPath = "spec.template.spec.startupTaints"
	budgetsPath       = "spec.disruption.budgets"

	directive = "$patch"
)

// mergeKeys names, for each list that an annotation adds to, the fields by which its entries match.
var mergeKeys = map[string][]string{
	requirementsPath:  {"key", "operator"},
	taintsPath:        {"key", "effect"},
	startupTaintsPath: {"key", "effect"},
	budgetsPath:       {},
}

// difference is the merge patch that turns one object into another.
type difference struct {
	patch map[string]any
	// changed lists the paths that the patch touches, and removed what it takes away.
	changed, removed []string
	// operations is the same change as an RFC 6902 patch.
	operations []operation
	// unmergeable says that a merge cannot express the change.
	unmergeable bool
}

func diff(have, want map[string]any) difference {
	var d difference
	d.patch = d.mapping(have, want, "")
	return d
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
	field string
}

// record notes that a field changes.
func (d *difference) record(field string, have, want any) {
	d.changed = append(d.changed, field)
	var pointer string
	for _, key := range fieldpath.Split(field) {
		pointer += "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(key)
	}
	haveList, _ := have.([]any)
	wantList, _ := want.([]any)
	switch {
	case want == nil:
		d.operations = append(d.operations, operation{"remove", pointer, nil, field})
	case field == networkTagsPath && len(haveList) > 0:
		// A merge would restate the cluster's own tag, and the cluster may be a stand-in.
		d.unmergeable = true
		for _, tag := range wantList {
			if !slices.ContainsFunc(haveList, func(old any) bool { return same(old, tag, "") }) {
				d.operations = append(d.operations, operation{"add", pointer + "/-", tag, field})
			}
		}
	default:
		d.unmergeable = d.unmergeable || hasTwins(wantList, field)
		d.operations = append(d.operations, operation{"add", pointer, want, field})
	}
}

func (d *difference) mapping(have, want map[string]any, parent string) map[string]any {
	patch := map[string]any{}
	both := maps.Clone(have)
	maps.Copy(both, want)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		path := join(parent, key)
		if same(have[key], want[key], path) {
			continue
		}
		haveMap, wasMap := have[key].(map[string]any)
		wantMap, isMap := want[key].(map[string]any)
		haveList, wasList := have[key].([]any)
		wantList, isList := want[key].([]any)
		switch {
		case wasMap && isMap:
			patch[key] = d.mapping(haveMap, wantMap, path)
			continue
		case wasList && isList:
			patch[key] = d.list(haveList, wantList, path)
		case want[key] == nil:
			patch[key] = nil
			d.removed = append(d.removed, path)
		default:
			patch[key] = want[key]
		}
		d.record(path, have[key], want[key])
	}
	return patch
}

// list returns the shorter of an entry-by-entry merge and a replacement.
func (d *difference) list(have, want []any, path string) []any {
	whole := append([]any{map[string]any{directive: "replace"}}, want...)
	keys, joined := mergeKeys[path]
	if !joined {
		return whole
	}
	id := func(entry any) string { return identify(entry, keys, path) }
	var entries []any
	for _, old := range have {
		if fields, _ := old.(map[string]any); !slices.ContainsFunc(want, func(entry any) bool { return id(entry) == id(old) }) {
			removal := pick(fields, keys)
			removal[directive] = "delete"
			entries = append(entries, removal)
			if len(keys) > 0 {
				d.removed = append(d.removed, fmt.Sprintf("%s[%v]", path, fields["key"]))
			}
		}
	}
	for _, entry := range want {
		fields, ok := entry.(map[string]any)
		matches := func(other any) bool { return id(other) == id(entry) }
		if !ok {
			return whole
		}
		at := slices.IndexFunc(have, matches)
		switch {
		case at < 0:
			entries = append(entries, entry)
		case slices.ContainsFunc(have[at+1:], matches):
			return whole
		case !same(have[at], entry, path+"[]"):
			merged := map[string]any{}
			for key := range have[at].(map[string]any) {
				merged[key] = nil
			}
			maps.Copy(merged, fields)
			entries = append(entries, merged)
		}
	}
	if len(text(whole)) <= len(text(entries)) {
		return whole
	}
	return entries
}

// hasTwins reports whether a list has entries that a merge would take for one.
func hasTwins(list []any, path string) bool {
	keys, seen := mergeKeys[path], map[string]bool{}
	for _, entry := range list {
		seen[identify(entry, keys, path)] = true
	}
	return len(keys) > 0 && len(seen) < len(list)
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

func identify(entry any, keys []string, path string) string {
	fields, _ := entry.(map[string]any)
	return text(canonical(pick(fields, keys), path+"[]"))
}

func same(a, b any, path string) bool {
	return reflect.DeepEqual(canonical(a, path), canonical(b, path))
}

// canonical gives values that mean the same to Karpenter one form.
func canonical(value any, path string) any {
	switch value := value.(type) {
	case map[string]any:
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
		// Unlike other lists, these two mean something else when absent.
		if len(value) == 0 && path != budgetsPath && path != requirementsPath {
			return nil
		}
		result := make([]any, len(value))
		for n, item := range value {
			result[n] = canonical(item, path+"[]")
		}
		if _, joined := mergeKeys[path]; joined || strings.HasSuffix(path, ".values") || strings.HasSuffix(path, "SelectorTerms") || path == networkTagsPath {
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
	case path == "spec.template.spec.expireAfter" || path == "spec.disruption.consolidateAfter":
		if duration, err := time.ParseDuration(fmt.Sprint(value)); err == nil {
			return duration.String()
		}
	case path == "spec.limits.nodes":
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
