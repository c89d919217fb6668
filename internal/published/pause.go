package published

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// Pause says who stopped the drift and the consolidation of a pool, and when.
//
//promise:json annotation kops-karpenter/paused
type Pause struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
}

func (p Pause) String() string {
	return fmt.Sprintf("paused by %s at %s", cmp.Or(p.By, "an unknown user"), p.At.UTC().Format(time.RFC3339))
}

// PauseOf returns the pause of the first of the pools that has one, or nil.
func PauseOf(pools ...*unstructured.Unstructured) *Pause {
	for _, pool := range pools {
		if text := pool.GetAnnotations()[api.PausedAnnotation]; text != "" {
			pause := &Pause{}
			// A pause holds even if it does not say whose it is.
			_ = json.Unmarshal([]byte(text), pause)
			return pause
		}
	}
	return nil
}

// SetPause pauses a pool, or resumes it if pause is nil. A run's changes stay as they are.
// The pause is a budget of no nodes ahead of the pool's own: Karpenter follows the strictest.
func SetPause(pool *unstructured.Unstructured, pause *Pause) {
	paused := PauseOf(pool) != nil
	if !paused && pause == nil {
		return
	}
	changes := OverrideOf(pool)
	restore(pool)
	budgets, set := getField(pool, fieldBudgets).([]any)
	if !set {
		budgets = []any{map[string]any{"nodes": "10%"}} // Karpenter's default
	}
	if paused && len(budgets) > 0 && reflect.DeepEqual(budgets[0], noDisruption()) {
		budgets = budgets[1:]
	}
	annotation := ""
	if pause != nil {
		budgets, annotation = append([]any{noDisruption()}, budgets...), string(mustJSON(pause))
	}
	setField(pool, fieldBudgets, budgets)
	setAnnotation(pool, api.PausedAnnotation, annotation)
	changes.Apply(pool)
}
