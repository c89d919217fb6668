package migrate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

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
