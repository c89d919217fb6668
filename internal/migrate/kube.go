package migrate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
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
	return &kube{API: api, class: formats[0].Class, classCRDs: lo.Uniq(lo.Map(formats, func(f draft.Format, _ int) string { return live.CRDName(f.Class) }))}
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

// adopt makes kOps the only manager of the objects that the groups will overwrite. Server-side apply
// removes a field only when its last manager lets go, so one that kubectl or Helm still held would stay for good.
func (k *kube) adopt(ctx context.Context, groups []*kops.InstanceGroup) error {
	kinds, err := k.kinds(ctx, poolCRDs, k.classCRDs)
	if err != nil {
		return err
	}
	for _, kind := range kinds {
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			return k.each(ctx, kind.GroupVersionKind, func(o *unstructured.Unstructured) error {
				if api.GroupNamed(groups, o.GetName()) == nil || inAddon(o) {
					return nil
				}
				if err := handOver(o); err != nil {
					return err
				}
				return k.Update(ctx, o)
			})
		})
		if err != nil {
			return fmt.Errorf("handing %s to kOps: %w", kind.Kind, err)
		}
	}
	return nil
}

func handOver(o *unstructured.Unstructured) error {
	entries, managers := o.GetManagedFields(), sets.New[string]()
	for i, entry := range entries {
		if entry.Manager != live.ChannelsManager && entry.Subresource == "" && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:spec"`) {
			// The library merges only updates, and one entry for each name.
			entries[i].Operation, entries[i].Manager = metav1.ManagedFieldsOperationUpdate, fmt.Sprint("adopted-", i)
			managers.Insert(entries[i].Manager)
		}
	}
	o.SetManagedFields(entries)
	return csaupgrade.UpgradeManagedFields(o, managers, live.ChannelsManager)
}

// removeClasses deletes the classes that the groups' pools used before, unless a pool still does.
func (m *Migration) removeClasses(ctx context.Context, f *live.Fleet, groups []*kops.InstanceGroup) error {
	return f.Reporter().Until(ctx, m.o.JoinTimeout, func() (waitingFor string, err error) {
		objects, _, err := m.kube.karpenterObjects(ctx)
		if err != nil {
			return "", err
		}
		for _, class := range objects {
			wasUsed := slices.ContainsFunc(groups, func(g *kops.InstanceGroup) bool {
				return g.Annotations[api.MigrationAnnotation] == class.GetKind()+"/"+class.GetName()
			})
			isUsed := slices.ContainsFunc(objects, func(pool *unstructured.Unstructured) bool { return draft.IsPool(pool) && draft.RefersTo(pool, class) })
			if !wasUsed || isUsed || inAddon(class) {
				continue
			}
			if err := m.kube.remove(ctx, class); err != nil {
				return "", err
			}
			waitingFor = "Karpenter to let go of " + class.GetKind() + " " + class.GetName()
		}
		return waitingFor, nil
	})
}

// The two controllers cannot run side by side: they share a Deployment's name and an IAM role, and the new role may not
// terminate the old instances. So the migration stops the old one, and itself does what that one's finalizers stand for.
