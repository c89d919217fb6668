package operator

import (
	"maps"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// holds tracks the groups that a rolling update or a deletion is working on.
// A deletion removes the very pool that carries its hold, so a hold outlives its pool.
type holds struct {
	mutex sync.Mutex
	pools map[string]hold
}

type hold struct {
	group string
	until time.Time
}

// deleted remembers the hold that a pool carried when it went.
func (h *holds) deleted(pool *unstructured.Unstructured) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.observe(pool)
}

// groups returns the groups that are held at a time, and how long it is until the first of those holds expires.
func (h *holds) groups(live map[key]*unstructured.Unstructured, now time.Time) (held sets.Set[string], next time.Duration) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, object := range live {
		h.observe(object)
	}
	maps.DeleteFunc(h.pools, func(_ string, hold hold) bool { return !hold.until.After(now) })
	held, next = sets.New[string](), math.MaxInt64
	for _, hold := range h.pools {
		held.Insert(hold.group)
		next = min(next, hold.until.Sub(now))
	}
	return held, next
}

func (h *holds) observe(object *unstructured.Unstructured) {
	if h.pools == nil {
		h.pools = map[string]hold{}
	}
	if object.GetKind() == api.KindNodePool {
		h.pools[object.GetName()] = hold{published.OwnerOf(object), fleet.HeldUntil(object)}
	}
}
