package fleet

import (
	"encoding/json"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// restoreAnnotation records on a NodePool what a run has changed in it, so that a later run can undo it.
const restoreAnnotation = "kops-karpenter/restore"

// The fields of a NodePool that a run changes for a while.
const (
	fieldReplicas = "spec.replicas"
	fieldLimits   = "spec.limits"
	fieldBudgets  = "spec.disruption.budgets"
)

// override is one changed field. Was is null for a field that was unset.
//
//promise:json annotation kops-karpenter/restore
type override struct {
	Was json.RawMessage `json:"was"`
	Set json.RawMessage `json:"set"`
}

func overridesOf(pool *unstructured.Unstructured) map[string]override {
	var overrides map[string]override
	if err := json.Unmarshal([]byte(pool.GetAnnotations()[restoreAnnotation]), &overrides); err != nil || overrides == nil {
		return map[string]override{}
	}
	return overrides
}

func saveOverrides(pool *unstructured.Unstructured, overrides map[string]override) {
	text := ""
	if len(overrides) > 0 {
		text = string(mustJSON(overrides))
	}
	setAnnotation(pool, restoreAnnotation, text)
}

// setAnnotation removes the annotation if the value is empty.
func setAnnotation(object *unstructured.Unstructured, key, value string) {
	if value == "" {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", key)
		return
	}
	setField(object, value, "metadata", "annotations", key)
}

// overrideField replaces a field by what change makes of its own value, the one without any override.
func overrideField(pool *unstructured.Unstructured, field string, change func(own any) any) {
	restoreFields(pool, field)
	path := strings.Split(field, ".")
	own, _, _ := unstructured.NestedFieldCopy(pool.Object, path...)
	was := mustJSON(own)
	value := change(own)
	setField(pool, value, path...)

	overrides := overridesOf(pool)
	overrides[field] = override{Was: was, Set: mustJSON(value)}
	saveOverrides(pool, overrides)
}

// restoreFields undoes the overrides of those fields. A field that someone has written since keeps their value.
func restoreFields(pool *unstructured.Unstructured, fields ...string) {
	overrides := overridesOf(pool)
	for _, field := range fields {
		o, ok := overrides[field]
		if !ok {
			continue
		}
		delete(overrides, field)
		path := strings.Split(field, ".")
		current, _, _ := unstructured.NestedFieldNoCopy(pool.Object, path...)
		var was, set any
		if utiljson.Unmarshal(o.Was, &was) == nil && utiljson.Unmarshal(o.Set, &set) == nil && reflect.DeepEqual(current, set) {
			setField(pool, was, path...)
		}
	}
	saveOverrides(pool, overrides)
}

func restoreAll(pool *unstructured.Unstructured) {
	restoreFields(pool, fieldReplicas, fieldLimits, fieldBudgets)
}

// resting returns the pool as it will be when no run holds it.
func (p *Pool) resting() *unstructured.Unstructured {
	if p.Annotations[restoreAnnotation] == "" {
		return p.Object
	}
	pool := p.Object.DeepCopy()
	restoreAll(pool)
	return pool
}

func (p *Pool) restingReplicas() int {
	replicas, _, _ := unstructured.NestedInt64(p.resting().Object, "spec", "replicas")
	return int(replicas)
}

// pauseDisruption keeps Karpenter from taking nodes away beside us, a new and still empty one included.
func pauseDisruption(pool *unstructured.Unstructured) {
	overrideField(pool, fieldBudgets, func(any) any { return []any{map[string]any{"nodes": "0"}} })
}

// forbidLaunches sets the pool's node limit to zero, which removes no node.
func forbidLaunches(pool *unstructured.Unstructured) {
	overrideField(pool, fieldLimits, func(own any) any {
		limits, ok := own.(map[string]any)
		if !ok {
			limits = map[string]any{}
		}
		limits["nodes"] = int64(0)
		return limits
	})
}

// liftNodeLimit leaves a static pool bounded by its replicas alone. Karpenter allows it no limit but that on nodes.
func liftNodeLimit(pool *unstructured.Unstructured) error {
	overrideField(pool, fieldLimits, func(any) any { return nil })
	return nil
}

// setField removes the field if the value is nil.
func setField(object *unstructured.Unstructured, value any, path ...string) {
	if value == nil {
		unstructured.RemoveNestedField(object.Object, path...)
		return
	}
	// It fails only where a parent is not a mapping, which the API server does not store.
	_ = unstructured.SetNestedField(object.Object, value, path...)
}

// mustJSON is for values that came from JSON.
func mustJSON(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
