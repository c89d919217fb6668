package draft

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// SelectPools returns the pools that keep accepts, and the classes that they refer to.
func SelectPools(objects []*unstructured.Unstructured, keep func(pool *unstructured.Unstructured) bool) []*unstructured.Unstructured {
	var selected []*unstructured.Unstructured
	for _, pool := range objects {
		if IsPool(pool) && keep(pool) {
			selected = append(selected, pool)
		}
	}
	pools := slices.Clone(selected)
	for _, class := range objects {
		if slices.ContainsFunc(pools, func(pool *unstructured.Unstructured) bool { return RefersTo(pool, class) }) {
			selected = append(selected, class)
		}
	}
	return selected
}

// NamedPools is Select for the pools of these names, each of which must be there.
func NamedPools(objects []*unstructured.Unstructured, names []string) ([]*unstructured.Unstructured, error) {
	for _, name := range names {
		if !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return IsPool(o) && o.GetName() == name }) {
			return nil, fmt.Errorf("there is no pool named %q", name)
		}
	}
	return SelectPools(objects, func(pool *unstructured.Unstructured) bool { return slices.Contains(names, pool.GetName()) }), nil
}

// RefersTo reports whether a pool of any version names the class.
func RefersTo(pool, class *unstructured.Unstructured) bool {
	isTemplate := strings.HasSuffix(class.GetKind(), "NodeTemplate")
	if pool.GetKind() == KindProvisioner {
		return isTemplate && fieldpath.Get(pool.Object, "spec.providerRef.name") == class.GetName()
	}
	return !IsPool(class) && !isTemplate && fieldpath.Get(pool.Object, "spec.template.spec.nodeClassRef.name") == class.GetName()
}
