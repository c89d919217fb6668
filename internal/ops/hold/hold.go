// Package hold gives one run at a time the right to change a group's NodePools, and puts them back afterwards.
package hold

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/state/override"
)

const (
	holdLifetime = 40 * time.Second
	holdRenewal  = 10 * time.Second
	// channelsManager is the field manager that applies the addon.
	channelsManager = "kops"
)

// Hold is a run's right to change the pools of one group.
type Hold struct {
	*fleet.Operation
	Pools []string
}

// Run runs work with the group's pools held and Karpenter's own disruption paused.
// However work ends, the pools are put back as they were.
func Run(ctx context.Context, op *fleet.Operation, work func(context.Context, *Hold) error) (err error) {
	h := &Hold{Operation: op}
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	defer func() {
		cleanup, cancel := fleet.CleanupContext(ctx)
		defer cancel()
		undone := h.endSurges(cleanup)
		stop()
		renewer.Wait()
		if undone == nil {
			undone = h.release(cleanup)
		}
		if undone != nil {
			err = errors.Join(err, fmt.Errorf("the NodePool of %s is not as it was; run the command again to put it back: %w", h.Spec.Name, undone))
		}
	}()

	if err := h.acquire(ctx); err != nil {
		return err
	}
	renewer.Go(func() {
		for progress.Sleep(renewing, holdRenewal) == nil {
			for _, name := range h.Pools {
				// A miss is made up for by the next round, well before the hold expires.
				_ = h.EditPoolOnce(renewing, name, extend)
			}
		}
	})
	// A run that was killed may have left a surge behind.
	if err := h.endSurges(ctx); err != nil {
		return err
	}
	return work(ctx, h)
}

// extend also pauses disruption anew, in case an update of the addon has lifted the pause.
func extend(pool *unstructured.Unstructured) error {
	override.SetAnnotation(pool, api.HoldAnnotation, time.Now().Add(holdLifetime).UTC().Format(time.RFC3339))
	override.PauseDisruption(pool)
	return nil
}

// acquire waits out the hold of a run that died, and fails if that run turns out to be alive.
func (h *Hold) acquire(ctx context.Context) error {
	group, err := h.Look(ctx)
	if err != nil {
		return err
	}
	for _, pool := range group.Pools {
		earlier := fleet.HeldUntil(pool)
		// No hold outlasts its lifetime, whatever its writer's clock said.
		free := time.Now().Add(min(max(time.Until(earlier), 0), holdLifetime))
		err := h.Until(ctx, holdLifetime+progress.RetryTimeout, func() (waitingFor string, err error) {
			// An interrupt must not leave it unknown whether the hold was taken.
			err = h.EditPoolOnce(context.WithoutCancel(ctx), pool.Name, func(object *unstructured.Unstructured) error {
				switch expiry := fleet.HeldUntil(object); {
				case expiry.After(earlier):
					return progress.Permanent(fmt.Errorf("another rolling update or deletion is working on NodePool %s", pool.Name))
				case !expiry.IsZero() && time.Now().Before(free):
					waitingFor = "an earlier run's hold on NodePool " + pool.Name + " to expire"
					return nil
				}
				return extend(object)
			})
			return waitingFor, err
		})
		if err != nil {
			return err
		}
		h.Pools = append(h.Pools, pool.Name)
	}
	return nil
}

func (h *Hold) release(ctx context.Context) error {
	for _, name := range h.Pools {
		err := h.EditPool(ctx, name, func(pool *unstructured.Unstructured) error {
			override.RestoreAll(pool)
			override.SetAnnotation(pool, api.HoldAnnotation, "")
			return nil
		})
		if err != nil {
			return err
		}
		// Channels can remove a field only if it is the sole owner, so hand back those that we wrote.
		err = h.EditPool(ctx, name, func(pool *unstructured.Unstructured) error {
			return csaupgrade.UpgradeManagedFields(pool, sets.New(fleet.FieldManager), channelsManager)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// EditPool changes a live pool, if it still exists.
func (h *Hold) EditPool(ctx context.Context, name string, edit func(*unstructured.Unstructured) error) error {
	return h.Retry(ctx, func() error { return h.EditPoolOnce(ctx, name, edit) })
}

func (h *Hold) EditPoolOnce(ctx context.Context, name string, edit func(*unstructured.Unstructured) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before, err := h.GetObject(ctx, fleet.PoolKind, name)
		if before == nil {
			return err
		}
		pool := before.DeepCopy()
		if err := edit(pool); err != nil || reflect.DeepEqual(pool, before) {
			return err
		}
		if err := h.API.Patch(ctx, pool, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("changing NodePool %s: %w", name, err)
		}
		return nil
	})
}
