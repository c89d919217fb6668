package published

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	testingclock "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Hold keeps Karpenter's drift and consolidation off a group until a command has seen a change through.
//
//promise:json annotation kops-karpenter/rollout
type Hold struct {
	// Update is the history's entry for the change. It is 0 if the group is held for a change of the control plane alone.
	Update int       `json:"update,omitempty"`
	By     string    `json:"by"`
	Since  time.Time `json:"since"`
	// Canary says that the workloads are to be tried on new nodes, and that the group goes back if they fail there.
	Canary bool `json:"canary,omitempty"`
	// AwaitsRoll says that only a rolling update carries on, as when the control plane has to roll first.
	AwaitsRoll bool `json:"awaitsRollingUpdate,omitempty"`
	// Failure is why the change has been rolled back. Its nodes have yet to be replaced.
	Failure string `json:"failure,omitempty"`

	// Shrinks says that a dynamic pool has nodes above its limit, which are to be removed.
	Shrinks bool `json:"shrinks,omitempty"`

	// The rest differs from pool to pool. Extra is the replicas that a static pool keeps until another zone's have come in their place.
	Extra int `json:"extra,omitempty"`
	// Dropped says that the group no longer has the pool, which goes when the hold ends.
	Dropped bool `json:"dropped,omitempty"`
}

// HoldOf returns the hold of the first of the pools that has one, or nil.
func HoldOf[Pool metav1.Object](pools ...Pool) *Hold {
	return annotated[Hold](api.RolloutAnnotation, pools)
}

// Is reports whether both are the hold of one change. Either may be nil.
func (h *Hold) Is(other *Hold) bool {
	return h != nil && other != nil && h.Update == other.Update && h.Since.Equal(other.Since) && h.Failure == other.Failure
}

// SetHold holds a pool, or releases it if hold is nil. All else that is in force stays.
func SetHold(pool *unstructured.Unstructured, hold *Hold) {
	f := InForceOn(pool)
	f.Hold = hold
	f.Apply(pool)
}

// Hold returns the group's hold, or nil. The group may be nil.
func (g *Group) Hold() *Hold {
	return HoldOf(fi.ValueOf(g).NodePools...)
}

// KeepsExtra reports whether the group's static nodes have yet to move between zones.
func (g *Group) KeepsExtra() bool {
	return g != nil && slices.ContainsFunc(g.NodePools, func(pool *unstructured.Unstructured) bool { return fi.ValueOf(HoldOf(pool)).Extra > 0 })
}

// WithoutHold returns the group as it is once its hold has ended.
func (g *Group) WithoutHold() *Group {
	if g.Hold() == nil {
		return g
	}
	released := &Group{Name: g.Name, NodeClass: g.NodeClass, Headroom: g.Headroom}
	for _, pool := range g.NodePools {
		if !fi.ValueOf(HoldOf(pool)).Dropped {
			pool = pool.DeepCopy()
			SetHold(pool, nil)
			released.NodePools = append(released.NodePools, pool)
		}
	}
	return released
}

// WithHold returns the group with its pools held. If running is not nil, each static pool of that keeps its nodes.
func (g *Group) WithHold(hold Hold, running *Group) *Group {
	pools := lo.KeyBy(fi.ValueOf(running).NodePools, (*unstructured.Unstructured).GetName)
	held := &Group{Name: g.Name, NodeClass: g.NodeClass, Headroom: g.Headroom}
	add := func(pool *unstructured.Unstructured, dropped bool) {
		own := hold
		own.Extra, own.Dropped = 0, dropped
		if old := pools[pool.GetName()]; old != nil {
			own.Extra = max(Replicas(WithoutOverride(old))-Replicas(pool), 0)
		}
		if delete(pools, pool.GetName()); !dropped || own.Extra > 0 {
			SetHold(pool, &own)
			held.NodePools = append(held.NodePools, pool)
		}
	}
	for _, pool := range g.WithoutHold().NodePools {
		add(pool.DeepCopy(), false)
	}
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		emptied := pools[name].DeepCopy()
		InForce{Pause: g.Pause()}.Apply(emptied)
		setField(emptied, fieldReplicas, int64(0))
		add(emptied, true)
	}
	return held
}

// IsStatic reports whether the pool has replicas.
func IsStatic(pool *unstructured.Unstructured) bool { return getField(pool, fieldReplicas) != nil }

// NodeLimit returns the most nodes that a dynamic pool may have, once no run overrides it.
func NodeLimit(pool *unstructured.Unstructured) (limit int, limited bool) {
	typed, err := api.As[karpv1.NodePool](WithoutOverride(pool))
	if err != nil {
		return 0, false
	}
	return api.NodeLimit(typed)
}

// Replicas is 0 for a dynamic pool, and for none.
func Replicas(pool *unstructured.Unstructured) int {
	n, _, _ := unstructured.NestedNumberAsFloat64(fi.ValueOf(pool).Object, "spec", "replicas")
	return int(n)
}

// WithoutHolds returns the manifest as it is once every hold has ended.
func (m *Manifest) WithoutHolds() *Manifest {
	return &Manifest{Controller: m.Controller, Groups: lo.MapValues(m.Groups, func(g *Group, _ string) *Group { return g.WithoutHold() })}
}

// Describe says in a sentence why the groups are held, and what carries on.
func (h *Hold) Describe(groups ...string) string {
	text := fmt.Sprintf("Drift and consolidation of %s have been held since %s", strings.Join(groups, ", "), h.Since.UTC().Format(time.RFC3339))
	const either = `"update cluster --yes" or "rolling-update cluster --yes" carries on`
	switch {
	case h.AwaitsRoll:
		return text + `, and wait for "rolling-update cluster --yes"`
	case h.Failure != "":
		return fmt.Sprintf("%s: a change was rolled back (%s), and its nodes have yet to be replaced. %s", text, words.Printable(h.Failure), either)
	}
	return text + ", as the rollout of a change has not finished. " + either
}

// HoldNotes says which groups are held, in a sentence for each hold.
func (m *Manifest) HoldNotes() []string {
	held := predicates.Filter(m.SortedGroups(), func(g *Group) bool { return g.Hold() != nil })
	return lo.Map(lo.PartitionBy(held, func(g *Group) string { return g.Hold().Describe() }), func(alike []*Group, _ int) string {
		return alike[0].Hold().Describe(lo.Map(alike, func(g *Group, _ int) string { return g.Name })...) + "."
	})
}

// DriftBudget is how many of that many nodes a pool's own budgets let Karpenter replace at once, at that time.
func DriftBudget(pool *unstructured.Unstructured, nodes int, now time.Time) int {
	own := pool.DeepCopy()
	InForce{}.Apply(own)
	typed, err := api.As[karpv1.NodePool](own)
	if err != nil {
		return 0
	}
	return typed.MustGetAllowedDisruptions(testingclock.NewFakeClock(now), max(nodes, 1), karpv1.DisruptionReasonDrifted)
}
