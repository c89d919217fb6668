package published

import (
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// hibernation is a pool's record of its hibernation, with the fields to restore. Those that were unset are null.
//
//promise:json annotation kops-karpenter/hibernated
type hibernation struct {
	ops.Hibernation
	Replicas *int64         `json:"replicas"`
	Limits   map[string]any `json:"limits"`
}

// HibernationOf returns the hibernation of the first of the pools that has one, or nil.
func HibernationOf[Pool metav1.Object](pools ...Pool) *ops.Hibernation {
	return annotated[ops.Hibernation](api.HibernatedAnnotation, pools)
}

// Hibernation returns who hibernated the group and when, or nil if it is awake. The group may be nil.
func (g *Group) Hibernation() *ops.Hibernation {
	return HibernationOf(fi.ValueOf(g).NodePools...)
}

// SetHibernation takes a pool to no nodes, or wakes it if h is nil. All else that is in force stays.
func SetHibernation(pool *unstructured.Unstructured, h *ops.Hibernation) {
	f := InForceOn(pool)
	f.Hibernation = h
	f.Apply(pool)
}

func hibernate(pool *unstructured.Unstructured, h ops.Hibernation) {
	record := hibernation{Hibernation: h}
	record.Limits, _ = getField(pool, fieldLimits).(map[string]any)
	if IsStatic(pool) {
		record.Replicas = new(int64(Replicas(pool)))
		setField(pool, fieldReplicas, int64(0))
	}
	setField(pool, fieldLimits, lo.Assign(record.Limits, map[string]any{"nodes": "0"}))
	setAnnotation(pool, api.HibernatedAnnotation, words.JSON(record))
}

// wake leaves a pool whose record cannot be read to the next update, which renders its size anew.
func wake(pool *unstructured.Unstructured) {
	var record hibernation
	if utiljson.Unmarshal([]byte(pool.GetAnnotations()[api.HibernatedAnnotation]), &record) == nil {
		if setField(pool, fieldLimits, lo.Ternary[any](record.Limits == nil, nil, record.Limits)); record.Replicas != nil {
			setField(pool, fieldReplicas, *record.Replicas)
		}
	}
	setAnnotation(pool, api.HibernatedAnnotation, "")
}

// Awake returns the group as it will be once it is woken.
func (g *Group) Awake() *Group {
	if g.Hibernation() == nil {
		return g
	}
	awake := *g
	awake.NodePools = lo.Map(g.NodePools, func(pool *unstructured.Unstructured, _ int) *unstructured.Unstructured {
		pool = pool.DeepCopy()
		SetHibernation(pool, nil)
		return pool
	})
	return &awake
}

// WakesOtherwise reports whether two versions of a pool are both hibernated, and would wake to different sizes.
func WakesOtherwise(a, b *unstructured.Unstructured) bool {
	first, second := a.GetAnnotations()[api.HibernatedAnnotation], b.GetAnnotations()[api.HibernatedAnnotation]
	return first != "" && second != "" && first != second
}
