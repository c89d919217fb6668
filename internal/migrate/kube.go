package migrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// The CRDs that have come and gone. Those of classes depend on the cloud.
var (
	poolCRDs  = []string{"provisioners.karpenter.sh", "nodepools.karpenter.sh"}
	claimCRDs = []string{"machines.karpenter.sh", "nodeclaims.karpenter.sh"}
)

// karpenterObjects returns every pool and class, and whether a CRD of v0.x is installed.
func (k *kube) karpenterObjects(ctx context.Context) (objects []*unstructured.Unstructured, legacy bool, err error) {
	kinds, err := k.kinds(ctx, poolCRDs, k.classCRDs, claimCRDs)
	if err != nil {
		return nil, false, err
	}
	for _, kind := range kinds {
		legacy = legacy || kind.legacy
		if slices.Contains(claimCRDs, live.CRDName(kind.GroupVersionKind)) {
			continue
		}
		items, err := k.Objects(ctx, kind.GroupVersionKind)
		if err != nil {
			return nil, false, err
		}
		objects = append(objects, items...)
	}
	return objects, legacy, nil
}

// kube reads and writes objects of kinds that may not exist, and for which there are no Go types.
type kube struct {
	*live.API
	// classCRDs are those of the cloud's classes, old and new, and class is today's kind.
	classCRDs []string
	class     schema.GroupVersionKind
}

func newKube(api *live.API, formats []draft.Format) *kube {
	return &kube{API: api, class: formats[0].Class, classCRDs: lo.UniqMap(formats, func(f draft.Format, _ int) string { return live.CRDName(f.Class) })}
}

// kind is one of Karpenter's kinds, as the cluster serves it.
type kind struct {
	schema.GroupVersionKind
	// legacy says that only Karpenter v0.x reads it.
	legacy bool
}

// kinds returns those of the named CRDs that are installed.
func (k *kube) kinds(ctx context.Context, names ...[]string) ([]kind, error) {
	var kinds []kind
	for _, name := range slices.Concat(names...) {
		crd, err := k.Object(ctx, live.CRDKind, name)
		if err != nil {
			return nil, fmt.Errorf("reading the CRD %s: %w", name, err)
		}
		for _, version := range fieldpath.List(lo.FromPtr(crd).Object, "spec.versions") {
			if fieldpath.Get(version, "storage") == true {
				stored := schema.GroupVersionKind{Group: fieldpath.Text(crd.Object, "spec.group"), Version: fieldpath.Text(version, "name"), Kind: fieldpath.Text(crd.Object, "spec.names.kind")}
				kinds = append(kinds, kind{stored, stored.Version != "v1" && stored != k.class})
			}
		}
	}
	return kinds, nil
}

func (k *kube) patch(ctx context.Context, o *unstructured.Unstructured, merge string) error {
	if err := k.Patch(ctx, o.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(merge))); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	return nil
}

// remove deletes an object, but not another that has taken its name.
func (k *kube) remove(ctx context.Context, o *unstructured.Unstructured) error {
	if err := k.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	return nil
}

// each calls do for every object that matches, in all namespaces.
func (k *kube) each(ctx context.Context, kind schema.GroupVersionKind, do func(*unstructured.Unstructured) error, options ...client.ListOption) error {
	objects, err := k.Objects(ctx, kind, options...)
	for i := 0; i < len(objects) && err == nil; i++ {
		err = do(objects[i])
	}
	return err
}
