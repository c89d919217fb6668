package published

import (
	"reflect"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// Digest tells the versions of a group apart by what their nodes are made from. Sizes, budgets and the spread over zones are no part of it.
func (g *Group) Digest() string {
	parts := sets.New(classDigest(g))
	for _, pool := range g.WithoutHold().NodePools {
		pool = pool.DeepCopy()
		if IsStatic(pool) {
			SetZones(pool, nil)
		}
		parts.Insert(digest(getField(pool, "spec.template")))
	}
	return digest(sets.List(parts))
}

// SameNodes reports whether two versions of a group make the same nodes in the same zones.
func (g *Group) SameNodes(other *Group) bool {
	return g.Digest() == other.Digest() && g.zones() == other.zones()
}

// zones is a digest of the zones that each static pool is kept to.
func (g *Group) zones() string {
	return digest(lo.Map(g.WithoutHold().StaticPools(), func(pool *unstructured.Unstructured, _ int) any {
		return lo.Filter(fieldpath.List(pool.Object, fieldRequirements), isZone)
	}))
}

func isZone(requirement any, _ int) bool {
	return fieldpath.Text(requirement, "key") == corev1.LabelTopologyZone
}

const fieldRequirements = "spec.template.spec.requirements"

// SetZones gives a pool the requirements on the zone that another has, or none if that is nil.
func SetZones(pool, like *unstructured.Unstructured) {
	own, others := lo.FilterReject(fieldpath.List(pool.Object, fieldRequirements), isZone)
	if wanted := lo.Filter(fieldpath.List(fi.ValueOf(like).Object, fieldRequirements), isZone); !reflect.DeepEqual(own, wanted) {
		setField(pool, fieldRequirements, append(others, wanted...))
	}
}
