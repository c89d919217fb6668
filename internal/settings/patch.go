package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/api/filters/patchjson6902"
	"sigs.k8s.io/kustomize/api/filters/patchstrategicmerge"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	maxOperations = 100
	// maxObjectBytes stops a chain of copy operations from doubling an object without end.
	maxObjectBytes = 256 << 10
)

// patch is a mapping to merge, or one RFC 6902 operation.
type patch struct {
	at        place
	merge     map[string]any
	operation *operation
}

// operation is an RFC 6902 operation.
//
//promise:json annotation kops-karpenter/nodepool
//promise:json annotation kops-karpenter/nodeclass
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	From  string `json:"from,omitempty"`
	Value any    `json:"value"`
}

// objectPatch reads the annotation that patches a NodePool or NodeClass.
func (d *decoder) objectPatch(at place, text string) []patch {
	before := len(d.findings)
	patches := d.patch(at, d.yaml(at, text))
	for _, p := range patches {
		for _, key := range sortedKeys(p.merge) {
			if !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec"}, key) {
				remedy := "Put it below spec"
				if input.ClosestWord(key, []string{"metadata", "spec"}) != "" {
					remedy = input.SpellingRemedy(key, []string{"metadata", "spec"})
				}
				d.fail(at.child(key), "unknown key: a patch holds metadata and spec", remedy)
			}
		}
	}
	if len(d.findings) > before {
		return nil
	}
	return patches
}

func (d *decoder) patch(at place, value any) []patch {
	switch value := value.(type) {
	case nil:
		return nil
	case map[string]any:
		return []patch{{at: at, merge: value}}
	case []any:
		if len(value) > maxOperations {
			d.fail(at, fmt.Sprintf("it has %d operations, and the limit is %d", len(value), maxOperations), "Write it as a mapping")
			return nil
		}
		patches := make([]patch, len(value))
		for i, item := range value {
			patches[i] = patch{at: at.index(i), operation: d.operation(at.index(i), item)}
		}
		return patches
	default:
		d.fail(at, "a patch cannot be "+describe(value), "Write a mapping to merge, or a list of RFC 6902 operations")
		return nil
	}
}

func (d *decoder) operation(at place, value any) *operation {
	var o operation
	before := len(d.findings)
	pointer := func(at place, value any) string {
		text, _ := value.(string)
		if !strings.HasPrefix(text, "/") || strings.HasSuffix(text, "/") || strings.Contains(text, "//") {
			d.fail(at, "must be a JSON pointer to a field", "Write it as /spec/limits/cpu, with ~1 for a slash in a key")
		}
		return text
	}
	d.fields(at, value, readers{
		"op": func(at place, value any) {
			o.Op = d.choice(at, value, "add", "copy", "move", "remove", "replace", "test")
		},
		"path":  func(at place, value any) { o.Path = pointer(at, value) },
		"from":  func(at place, value any) { o.From = pointer(at, value) },
		"value": func(_ place, value any) { o.Value = value },
	})
	if len(d.findings) > before {
		return &o
	}
	given, _ := value.(map[string]any)
	needed := map[string]bool{
		"op": true, "path": true,
		"from":  o.Op == "copy" || o.Op == "move",
		"value": o.Op == "add" || o.Op == "replace" || o.Op == "test",
	}
	for _, key := range sortedKeys(needed) {
		switch set := given[key] != nil && given[key] != "" || key == "value" && given[key] == ""; {
		case needed[key] && !set:
			d.fail(at, "the operation has no "+key, "Write it as {op: add, path: /spec/weight, value: 10}")
			return &o
		case set && !needed[key] && o.Op != "":
			d.fail(at.child(key), fmt.Sprintf("%s takes no %s", o.Op, key), "Remove it")
		}
	}
	return &o
}

// apply returns the object with the patch applied. It changes neither.
func (p patch) apply(object map[string]any) (map[string]any, error) {
	if p.operation == nil {
		return filter(patchstrategicmerge.Filter{Patch: yaml.NewRNode(toNode(p.merge))}, object)
	}
	if err := p.operation.check(object); err != nil {
		return nil, err
	}
	if p.operation.Op == "test" {
		// kustomize panics on a null in a list that it compares.
		if !reflect.DeepEqual(fieldpath.Lookup(object, splitPointer(p.operation.Path)), p.operation.Value) {
			return nil, fmt.Errorf("%s has another value", p.operation.Path)
		}
		return runtime.DeepCopyJSON(object), nil
	}
	text, err := json.Marshal([]*operation{p.operation})
	if err != nil {
		return nil, err
	}
	result, err := filter(patchjson6902.Filter{Patch: string(text)}, object)
	if err != nil || p.operation.Op != "copy" {
		return result, err
	}
	budget := input.Budget{Values: maxValues, Bytes: maxObjectBytes, Depth: maxDepth}
	if budget.Spend(toNode(result)) != nil {
		return nil, errors.New("the copy makes the object too large")
	}
	return result, nil
}

// check holds an operation to RFC 6902 where kustomize is lax: what it reads must exist.
func (o *operation) check(object map[string]any) error {
	path := splitPointer(o.Path)
	switch o.Op {
	case "copy", "move":
		if fieldpath.Lookup(object, splitPointer(o.From)) == nil {
			return fmt.Errorf("there is nothing at %s", o.From)
		}
		fallthrough
	case "add":
		path = path[:len(path)-1]
	}
	if fieldpath.Lookup(object, path) == nil {
		return fmt.Errorf("there is nothing at /%s", strings.Join(path, "/"))
	}
	return nil
}

// filter runs a kustomize filter on an object. The result is nil if the filter deletes it.
func filter(f kio.Filter, object map[string]any) (map[string]any, error) {
	nodes, err := f.Filter([]*yaml.RNode{yaml.NewRNode(toNode(object))})
	if err != nil {
		// kustomize goes on to print the whole node.
		first, _, _ := strings.Cut(err.Error(), "\n")
		return nil, errors.New(strings.TrimSuffix(first, ": node contents:"))
	}
	if len(nodes) == 0 || nodes[0].IsNil() {
		return nil, nil
	}
	value, err := input.JSONValue(nodes[0].YNode())
	result, _ := value.(map[string]any)
	return result, err
}

// applyUntyped is apply for a custom resource. It hides the type, for which kustomize would load all of
// Kubernetes's schema in vain.
func (p patch) applyUntyped(object map[string]any) (map[string]any, error) {
	if p.operation != nil {
		return p.apply(object)
	}
	object, p.merge = maps.Clone(object), maps.Clone(p.merge)
	version, set := p.merge["apiVersion"]
	if !set {
		version = object["apiVersion"]
	}
	delete(object, "apiVersion")
	delete(p.merge, "apiVersion")
	result, err := p.apply(object)
	if result != nil {
		result["apiVersion"] = version
	}
	return result, err
}

func (d *decoder) failPatch(p patch, name string, err error) {
	d.fail(p.at, fmt.Sprintf("cannot be applied to %s: %v", name, err),
		`Compare it with what "render" prints without the patch. A mapping is merged, and creates the fields that are missing`)
}

// field names the part of the patch that wrote a path of the object.
func (p patch) field(path ...string) place {
	if p.operation != nil {
		return p.at
	}
	for len(path) > 0 {
		parent := fieldpath.Lookup(p.merge, path[:len(path)-1])
		mapping, _ := parent.(map[string]any)
		if _, set := mapping[path[len(path)-1]]; set || fieldpath.Lookup(p.merge, path) != nil {
			break
		}
		path = path[:len(path)-1]
	}
	return p.at.child(fieldpath.Spell(p.merge, path))
}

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
