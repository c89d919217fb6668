package render

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// sizingKey matches the requirement keys by which a user chooses how large a node is.
var sizingKey = regexp.MustCompile(`/instance-(type|size|cpu|memory)$`)

// choosesSize is false for an exclusion, which leaves the smallest type on offer.
func choosesSize(r requirement) bool { return sizingKey.MatchString(r.Key) && r.Operator != "NotIn" }

// sizeFloor returns the size of kOps's default node, for a static pool that states none:
// a static node requests nothing, so the cheapest type on sale would do.
func (r *Renderer) sizeFloor(g *provider.Group, requirements []requirement) []requirement {
	if slices.ContainsFunc(requirements, choosesSize) {
		return nil
	}
	if g.Compatible {
		g.Report.Warning("spec.machineType", "is unset, so under compatibility: kops-1.37 the static nodes are of the smallest type on sale", "Name a machine type")
		return nil
	}
	return []requirement{bound(r.traits.CPULabel, karpv1.NodeSelectorOpGte, 2), bound(r.traits.MemoryLabel, karpv1.NodeSelectorOpGte, 4096)}
}

// dynamicSizeFloor keeps one small pod from getting a node too small for the system and the DaemonSets that come with it.
func (r *Renderer) dynamicSizeFloor(g *provider.Group, requirements []requirement) []requirement {
	if slices.ContainsFunc(requirements, choosesSize) || g.Compatible {
		return nil
	}
	return r.sizeFloor(g, requirements)
}

// dropSharedCores completes the floor, which a shared-core type can meet on paper. It follows the patches, so that an exclusion of theirs does not undo it.
func (r *Renderer) dropSharedCores(pool *unstructured.Unstructured) {
	if len(r.types.SharedCore) == 0 {
		return
	}
	items := fieldpath.List(pool.Object, requirementsPath)
	ours := untyped(requirement{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpNotIn, Values: r.types.SharedCore})
	set(pool.Object, append(items, ours), requirementsPath)
}
