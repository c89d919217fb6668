package live

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// lockTimeout is how long an operation waits for an update that is writing to the state store.
const lockTimeout = 15 * time.Minute

// EditPool changes a live NodePool, if it exists, and reports whether the edit made a difference.
func (f *Fleet) EditPool(ctx context.Context, name string, edit func(*unstructured.Unstructured)) (changed bool, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pool, err := f.API.Object(ctx, PoolKind, name)
		if pool == nil {
			return err
		}
		before := pool.DeepCopy()
		edit(pool)
		changed = changed || !reflect.DeepEqual(pool, before)
		if err := f.patch(ctx, pool, before); err != nil {
			return err
		}
		before = pool.DeepCopy()
		// Channels removes only the fields that it alone owns. With ours handed over, an apply undoes all of an edit or none of it.
		if err := csaupgrade.UpgradeManagedFields(pool, sets.New(fieldManager), ChannelsManager); err != nil {
			return err
		}
		return f.patch(ctx, pool, before)
	})
	if client.IgnoreNotFound(err) != nil {
		return changed, fmt.Errorf("changing NodePool %s: %w", name, err)
	}
	return changed, nil
}

func (f *Fleet) patch(ctx context.Context, object, before *unstructured.Unstructured) error {
	if reflect.DeepEqual(object, before) {
		return nil
	}
	return f.API.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// PublishPools changes the published NodePools under the cluster's lock, and returns the addon's hash.
func (f *Fleet) PublishPools(ctx context.Context, edit func(*unstructured.Unstructured)) (hash string, err error) {
	lock, err := published.AcquireLock(ctx, f.Base, f.Cluster)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	if err := MayWrite(ctx); err != nil {
		return "", err
	}
	if err := lock.EditPools(ctx, edit); err != nil {
		return "", err
	}
	return published.AnnouncedHash(ctx, f.Base)
}

// AwaitLock repeats work for as long as it fails because another run holds the cluster's lock.
func AwaitLock(ctx context.Context, p *progress.Reporter, work func() error) error {
	return p.Until(ctx, lockTimeout, func() (string, error) {
		switch err := work(); {
		case errors.Is(err, published.ErrLocked):
			return "another run to finish writing to the state store", nil
		case err != nil:
			return "", progress.Permanent(err)
		}
		return "", nil
	})
}
