package published

import (
	"encoding/json"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// The fields of a NodePool that a run changes.
const (
	fieldReplicas = "spec.replicas"
	fieldLimits   = "spec.limits"
	fieldBudgets  = "spec.disruption.budgets"
)

// Override is what a run wants of a pool. The zero value is the pool as its spec has it.
type Override struct {
	// NoDisruption keeps Karpenter from taking nodes away beside the run, a new and still empty one included.
	NoDisruption bool
	// Surge is added to the replicas of a static pool.
	Surge int
	Limit Limit
}

// Limit is what becomes of a pool's limits.
type Limit int

const (
	// OwnLimit leaves them alone.
	OwnLimit Limit = iota
	// NoLaunches sets the node limit to zero, which removes no node.
	NoLaunches
	// NoLimit leaves a static pool bounded by its replicas alone. Karpenter allows it no limit but that on nodes.
	NoLimit
)

// overriddenField is one changed field. Was is null for a field that was unset.
//
//promise:json annotation kops-karpenter/restore
type overriddenField struct {
	Was json.RawMessage `json:"was"`
	Set json.RawMessage `json:"set"`
}

// Overridden reports whether a run has changed the pool.
func Overridden(pool *unstructured.Unstructured) bool {
	return pool.GetAnnotations()[api.RestoreAnnotation] != ""
}

// OverrideOf returns the changes that the pool records.
func OverrideOf(pool *unstructured.Unstructured) Override {
	overrides := overridesOf(pool)
	var c Override
	_, c.NoDisruption = overrides[fieldBudgets]
	var was, set int
	if o := overrides[fieldReplicas]; json.Unmarshal(o.Was, &was) == nil && json.Unmarshal(o.Set, &set) == nil {
		c.Surge = max(set-was, 0)
	}
	if o, found := overrides[fieldLimits]; found {
		if c.Limit = NoLaunches; string(o.Set) == "null" {
			c.Limit = NoLimit
		}
	}
	return c
}

// Apply makes these the pool's only changes.
func (c Override) Apply(pool *unstructured.Unstructured) {
	restore(pool)
	overrides := map[string]overriddenField{}
	set := func(field string, value any) {
		overrides[field] = overriddenField{Was: mustJSON(getField(pool, field)), Set: mustJSON(value)}
		setField(pool, field, value)
	}
	if c.NoDisruption {
		set(fieldBudgets, []any{noDisruption()})
	}
	if replicas, static := getField(pool, fieldReplicas).(int64); static && c.Surge > 0 {
		set(fieldReplicas, replicas+int64(c.Surge))
	}
	switch c.Limit {
	case NoLaunches:
		limits, ok := getField(pool, fieldLimits).(map[string]any)
		if !ok {
			limits = map[string]any{}
		}
		limits["nodes"] = int64(0)
		set(fieldLimits, limits)
	case NoLimit:
		set(fieldLimits, nil)
	}
	if len(overrides) > 0 {
		setAnnotation(pool, api.RestoreAnnotation, string(mustJSON(overrides)))
	}
}

// WithoutOverride returns the object as it is when no run has changed it. That is the object itself if none has.
func WithoutOverride(object *unstructured.Unstructured) *unstructured.Unstructured {
	if !Overridden(object) {
		return object
	}
	object = object.DeepCopy()
	restore(object)
	return object
}

// restore undoes the recorded changes. A field that someone has written since keeps their value.
func restore(pool *unstructured.Unstructured) {
	overrides := overridesOf(pool)
	for _, field := range []string{fieldReplicas, fieldLimits, fieldBudgets} {
		var was, set any
		if o := overrides[field]; utiljson.Unmarshal(o.Was, &was) == nil && utiljson.Unmarshal(o.Set, &set) == nil && reflect.DeepEqual(getField(pool, field), set) {
			setField(pool, field, was)
		}
	}
	setAnnotation(pool, api.RestoreAnnotation, "")
}

func overridesOf(pool *unstructured.Unstructured) (overrides map[string]overriddenField) {
	// A record that cannot be read has nothing to undo.
	_ = json.Unmarshal([]byte(pool.GetAnnotations()[api.RestoreAnnotation]), &overrides)
	return overrides
}

func noDisruption() map[string]any { return map[string]any{"nodes": "0"} }

// setAnnotation removes the annotation if the value is empty.
func setAnnotation(object *unstructured.Unstructured, key, value string) {
	annotations := labels.Merge(object.GetAnnotations(), map[string]string{key: value})
	if value == "" {
		delete(annotations, key)
	}
	if len(annotations) == 0 {
		annotations = nil
	}
	object.SetAnnotations(annotations)
}

// getField returns a copy, or nil for a field that is unset.
func getField(object *unstructured.Unstructured, field string) any {
	value, _, _ := unstructured.NestedFieldCopy(object.Object, strings.Split(field, ".")...)
	return value
}

// setField removes the field if the value is nil.
func setField(object *unstructured.Unstructured, field string, value any) {
	path := strings.Split(field, ".")
	if value == nil {
		unstructured.RemoveNestedField(object.Object, path...)
		return
	}
	if field == fieldBudgets && getField(object, "spec.disruption") == nil {
		// The CRD has a default for this, but requires it of a pool that has any spec.disruption.
		setField(object, "spec.disruption.consolidateAfter", "0s")
	}
	// It fails only where a parent is not a mapping, which the API server does not store.
	_ = unstructured.SetNestedField(object.Object, value, path...)
}

// mustJSON is for values that always have a JSON form.
func mustJSON(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
