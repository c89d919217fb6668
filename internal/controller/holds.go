package controller

import (
	"maps"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// holds tracks the groups that the operator keeps off: those whose Lease a run holds, and those with a pool that has the hold annotation.
// The annotation outlives its pool, so that the pool can be deleted.
type holds struct {
	mutex sync.Mutex
	pools map[string]annotation
}

type annotation struct {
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
func (h *holds) groups(objects map[key]*unstructured.Unstructured, leases map[string]time.Time, now time.Time) (skipped sets.Set[string], next time.Duration) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, object := range objects {
		h.observe(object)
	}
	maps.DeleteFunc(h.pools, func(_ string, a annotation) bool { return !a.until.After(now) })
	skipped, next = sets.New[string](), math.MaxInt64
	add := func(group string, until time.Time) {
		if until.After(now) {
			skipped.Insert(group)
			next = min(next, until.Sub(now))
		}
	}
	for _, a := range h.pools {
		add(a.group, a.until)
	}
	for group, until := range leases {
		add(group, until)
	}
	return skipped, next
}

func (h *holds) observe(object *unstructured.Unstructured) {
	if h.pools == nil {
		h.pools = map[string]annotation{}
	}
	if object.GetKind() == api.KindNodePool {
		h.pools[object.GetName()] = annotation{published.OwnerOf(object), live.AnnotatedUntil(object)}
	}
}
