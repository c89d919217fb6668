package settings

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// PatchedRequirements returns the requirements that the group's patches add to a pool, as far as that can be told without the pool.
func (g Group) PatchedRequirements() []any {
	if len(g.poolPatches) == 0 {
		return nil
	}
	pool := &unstructured.Unstructured{Object: map[string]any{}}
	// An empty object has room for any path.
	_ = unstructured.SetNestedSlice(pool.Object, []any{}, requirementsPath...)
	for _, p := range g.poolPatches {
		// A patch that does not apply to so little is passed over.
		new(decoder).patchObject(provider.Fields{}, pool, []patch{p}, func(patch, map[string]any, map[string]any) {})
	}
	return fieldpath.List(pool.Object, strings.Join(requirementsPath, "."))
}

// PatchesRequirements reports whether a patch has a say in which nodes the group gets.
func (g Group) PatchesRequirements() bool { return len(g.PatchedRequirements()) > 0 }
