package published

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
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

// WithoutOverride returns the object as it is when no run has changed it. That is the object itself if none has.
func WithoutOverride(object *unstructured.Unstructured) *unstructured.Unstructured {
	if !Overridden(object) {
		return object
	}
	object = object.DeepCopy()
	restore(object)
	return object
}

// restore undoes the recorded changes.
func restore(pool *unstructured.Unstructured) {
	for field, o := range overridesOf(pool) {
		var was any
		if utiljson.Unmarshal(o.Was, &was) == nil {
			setField(pool, field, was)
		}
	}
	setAnnotation(pool, api.RestoreAnnotation, "")
}

// overridesOf returns the recorded changes that are still in force. A field that someone has written since keeps their value.
func overridesOf(pool *unstructured.Unstructured) (overrides map[string]overriddenField) {
	// A record that cannot be read has nothing to undo.
	_ = json.Unmarshal([]byte(pool.GetAnnotations()[api.RestoreAnnotation]), &overrides)
	maps.DeleteFunc(overrides, func(field string, o overriddenField) bool {
		var set any
		return !slices.Contains([]string{fieldReplicas, fieldLimits, fieldBudgets}, field) ||
			utiljson.Unmarshal(o.Set, &set) != nil || !reflect.DeepEqual(getField(pool, field), set)
	})
	return overrides
}

// noDisruption stops drift and consolidation. It names them, so that Karpenter goes on repairing nodes.
func noDisruption() map[string]any {
	return map[string]any{"nodes": "0", "reasons": []any{"Drifted", "Empty", "Underutilized"}}
}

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

// PauseOf returns the pause of the first of the pools that has one, or nil.
func PauseOf[Pool metav1.Object](pools ...Pool) *ops.Pause {
	return annotated[ops.Pause](api.PausedAnnotation, pools)
}

func annotated[T any, Pool metav1.Object](annotation string, pools []Pool) *T {
	for _, pool := range pools {
		if text := pool.GetAnnotations()[annotation]; text != "" {
			value := new(T)
			// It is in force even if it does not say whose it is.
			_ = json.Unmarshal([]byte(text), value)
			return value
		}
	}
	return nil
}

// InForce is all that changes a rendered NodePool for a while. The pool itself records it, whether it is published or live.
type InForce struct {
	// A Pause or a Hold is a budget of no nodes ahead of the pool's own: Karpenter follows the strictest.
	Pause *ops.Pause
	Hold  *Hold
	// A Hibernation is no replicas, and a limit of no nodes.
	Hibernation *ops.Hibernation
	Override
}

// InForceOn returns what a pool records.
func InForceOn(pool *unstructured.Unstructured) InForce {
	f, overrides := InForce{Pause: PauseOf(pool), Hold: HoldOf(pool), Hibernation: HibernationOf(pool)}, overridesOf(pool)
	_, f.NoDisruption = overrides[fieldBudgets]
	var was, set int
	if o := overrides[fieldReplicas]; json.Unmarshal(o.Was, &was) == nil && json.Unmarshal(o.Set, &set) == nil {
		f.Surge = max(set-was, 0)
	}
	if o, found := overrides[fieldLimits]; found {
		f.Limit = lo.Ternary(string(o.Set) == "null", NoLimit, NoLaunches)
	}
	return f
}

// Apply makes the pool what it is when this, and nothing else, is in force on its rendering.
func (f InForce) Apply(pool *unstructured.Unstructured) {
	if restore(pool); HibernationOf(pool) != nil {
		wake(pool)
	}
	hold := HoldOf(pool)
	if was, is := hold != nil || PauseOf(pool) != nil, f.Hold != nil || f.Pause != nil; was || is {
		budgets, set := getField(pool, fieldBudgets).([]any)
		if !set {
			budgets = []any{map[string]any{"nodes": "10%"}} // Karpenter's default
		}
		// A pause of v0.2 names no reasons.
		if was && len(budgets) > 0 && (reflect.DeepEqual(budgets[0], noDisruption()) || reflect.DeepEqual(budgets[0], map[string]any{"nodes": "0"})) {
			budgets = budgets[1:]
		}
		if is {
			budgets = append([]any{noDisruption()}, budgets...)
		}
		setField(pool, fieldBudgets, budgets)
		setAnnotation(pool, api.PausedAnnotation, lo.Ternary(f.Pause == nil, "", words.JSON(f.Pause)))
		setAnnotation(pool, api.RolloutAnnotation, lo.Ternary(f.Hold == nil, "", words.JSON(f.Hold)))
	}
	if more := fi.ValueOf(f.Hold).Extra - fi.ValueOf(hold).Extra; more != 0 {
		setField(pool, fieldReplicas, int64(max(Replicas(pool)+more, 0)))
	}

	if f.Hibernation != nil {
		hibernate(pool, *f.Hibernation)
		f.Surge, f.Limit = 0, OwnLimit
	}

	overrides := map[string]overriddenField{}
	override := func(field string, value any) {
		overrides[field] = overriddenField{Was: json.RawMessage(words.JSON(getField(pool, field))), Set: json.RawMessage(words.JSON(value))}
		setField(pool, field, value)
	}
	if f.NoDisruption {
		override(fieldBudgets, []any{noDisruption()})
	}
	if replicas, static := getField(pool, fieldReplicas).(int64); static && f.Surge > 0 {
		override(fieldReplicas, replicas+int64(f.Surge))
	}
	switch limits, _ := getField(pool, fieldLimits).(map[string]any); f.Limit {
	case NoLaunches:
		override(fieldLimits, lo.Assign(limits, map[string]any{"nodes": int64(0)}))
	case NoLimit:
		override(fieldLimits, nil)
	}
	if len(overrides) > 0 {
		setAnnotation(pool, api.RestoreAnnotation, words.JSON(overrides))
	}
}

// Apply makes this the pool's only override. All else that is in force stays.
func (o Override) Apply(pool *unstructured.Unstructured) {
	InForce{PauseOf(pool), HoldOf(pool), HibernationOf(pool), o}.Apply(pool)
}

// SetPause pauses a pool, or resumes it if pause is nil. All else that is in force stays.
func SetPause(pool *unstructured.Unstructured, pause *ops.Pause) {
	f := InForceOn(pool)
	f.Pause = pause
	f.Apply(pool)
}

// Pause returns who paused the group and when, or nil if it is not paused. The group may be nil.
func (g *Group) Pause() *ops.Pause {
	return PauseOf(fi.ValueOf(g).NodePools...)
}

// KeepInForce gives a group that is about to be published the pause and the hibernation of the published one, and no other.
// A version that was kept during a rolling update loses that run's changes.
func (g *Group) KeepInForce(stored *Manifest) {
	for _, pool := range g.NodePools {
		InForce{Pause: stored.Groups[g.Name].Pause(), Hibernation: stored.Groups[g.Name].Hibernation()}.Apply(pool)
	}
}

// PauseNotes says which groups are paused or hibernated, in a sentence for each time that some were.
func (m *Manifest) PauseNotes() []string {
	groups := map[string][]string{}
	note := func(g *Group, format string, what fmt.Stringer) {
		sentence := fmt.Sprintf(format, what)
		groups[sentence] = append(groups[sentence], g.Name)
	}
	for _, g := range m.SortedGroups() {
		if pause := g.Pause(); pause != nil {
			note(g, `Drift, consolidation and rolling updates of {} were %s, and wait for "resume cluster".`, pause)
		}
		if h := g.Hibernation(); h != nil {
			note(g, `The nodes of {} were %s, and come back with "wake cluster".`, h)
		}
	}
	return lo.Map(slices.Sorted(maps.Keys(groups)), func(sentence string, _ int) string {
		return strings.Replace(sentence, "{}", strings.Join(groups[sentence], ", "), 1)
	})
}
