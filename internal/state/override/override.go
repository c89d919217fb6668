// Package override changes a NodePool for a while, and records in the pool itself how to undo that.
package override

import (
	"encoding/json"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// The fields of a NodePool that a run changes for a while.
const (
	Replicas = "spec.replicas"
	Limits   = "spec.limits"
	Budgets  = "spec.disruption.budgets"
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
	if err := json.Unmarshal([]byte(pool.GetAnnotations()[api.RestoreAnnotation]), &overrides); err != nil || overrides == nil {
		return map[string]override{}
	}
	return overrides
}

func saveOverrides(pool *unstructured.Unstructured, overrides map[string]override) {
	text := ""
	if len(overrides) > 0 {
		text = string(mustJSON(overrides))
	}
	SetAnnotation(pool, api.RestoreAnnotation, text)
}

// SetAnnotation removes the annotation if the value is empty.
func SetAnnotation(object *unstructured.Unstructured, key, value string) {
	if value == "" {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", key)
		return
	}
	setField(object, value, "metadata", "annotations", key)
}

// Set replaces a field by what change makes of its own value, the one without any override.
func Set(pool *unstructured.Unstructured, field string, change func(own any) any) {
	Restore(pool, field)
	path := strings.Split(field, ".")
	own, _, _ := unstructured.NestedFieldCopy(pool.Object, path...)
	was := mustJSON(own)
	value := change(own)
	setField(pool, value, path...)

	overrides := overridesOf(pool)
	overrides[field] = override{Was: was, Set: mustJSON(value)}
	saveOverrides(pool, overrides)
}

// Restore undoes the overrides of those fields. A field that someone has written since keeps their value.
func Restore(pool *unstructured.Unstructured, fields ...string) {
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

func RestoreAll(pool *unstructured.Unstructured) {
	Restore(pool, Replicas, Limits, Budgets)
}

// PauseDisruption keeps Karpenter from taking nodes away beside us, a new and still empty one included.
func PauseDisruption(pool *unstructured.Unstructured) {
	Set(pool, Budgets, func(any) any { return []any{map[string]any{"nodes": "0"}} })
}

// ForbidLaunches sets the pool's node limit to zero, which removes no node.
func ForbidLaunches(pool *unstructured.Unstructured) {
	Set(pool, Limits, func(own any) any {
		limits, ok := own.(map[string]any)
		if !ok {
			limits = map[string]any{}
		}
		limits["nodes"] = int64(0)
		return limits
	})
}

// LiftNodeLimit leaves a static pool bounded by its replicas alone. Karpenter allows it no limit but that on nodes.
func LiftNodeLimit(pool *unstructured.Unstructured) error {
	Set(pool, Limits, func(any) any { return nil })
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

// Has reports whether the field is overridden.
func Has(pool *unstructured.Unstructured, field string) bool {
	_, found := overridesOf(pool)[field]
	return found
}

// Without returns the object as it is when no run has changed it. That is the object itself if none has.
func Without(object *unstructured.Unstructured) *unstructured.Unstructured {
	if object.GetAnnotations()[api.RestoreAnnotation] == "" {
		return object
	}
	object = object.DeepCopy()
	RestoreAll(object)
	return object
}
