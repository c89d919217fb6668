package nodes

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// errSuperseded ends a run whose group is no longer held for the change that the run began with.
var errSuperseded = errors.New("another update or a rollback has changed the group meanwhile")

// editPools changes NodePools in the state store, and then in the cluster so as not to wait for channels.
func editPools(ctx context.Context, f *live.Fleet, edit func(*unstructured.Unstructured), note func(*published.History)) error {
	changed := sets.New[string]()
	err := publishPools(ctx, f, func(pool *unstructured.Unstructured) {
		before := pool.DeepCopy()
		if edit(pool); !reflect.DeepEqual(pool, before) {
			changed.Insert(before.GetName())
		}
	}, note)
	if err != nil {
		return err
	}
	return editLivePools(ctx, f, sets.List(changed), edit)
}

// publishPools changes NodePools in the state store, once no other command has its lock.
func publishPools(ctx context.Context, f *live.Fleet, edit func(*unstructured.Unstructured), note func(*published.History)) error {
	return live.AwaitLock(ctx, f.Reporter(), func() error {
		_, err := f.PublishPools(ctx, edit, note)
		return err
	})
}

// editLivePools changes the named NodePools in the cluster, if that can be reached.
func editLivePools(ctx context.Context, f *live.Fleet, names []string, edit func(*unstructured.Unstructured)) error {
	if f.API == nil {
		return nil
	}
	return progress.Each(ctx, f.Reporter(), names, func(name string) error {
		_, err := f.EditPool(ctx, name, edit)
		return err
	})
}

// HoldAll holds every published group that is not held yet, until a rolling update has been through it.
func HoldAll(ctx context.Context, f *live.Fleet) error {
	hold := &published.Hold{By: live.User(), Since: time.Now().UTC().Truncate(time.Second), AwaitsRoll: true}
	return editPools(ctx, f, func(pool *unstructured.Unstructured) {
		if published.HoldOf(pool) == nil {
			published.SetHold(pool, hold)
		}
	}, nil)
}

// editHold changes a group's hold, pool by pool. It fails if the group is no longer held for that change.
func editHold(ctx context.Context, f *live.Fleet, group string, hold *published.Hold, edit func(*unstructured.Unstructured, *published.Hold), note func(*published.History)) error {
	var found atomic.Bool
	err := editPools(ctx, f, func(pool *unstructured.Unstructured) {
		if own := published.HoldOf(pool); published.OwnerOf(pool) == group && own.Is(hold) {
			found.Store(true)
			edit(pool, own)
		}
	}, note)
	if err == nil && !found.Load() {
		return errSuperseded
	}
	return err
}

// release ends a group's hold, and notes in the history how its rollout has ended.
func release(ctx context.Context, f *live.Fleet, hold *published.Hold, end ops.Rollout) error {
	return editHold(ctx, f, end.Group, hold, func(pool *unstructured.Unstructured, own *published.Hold) {
		if published.SetHold(pool, nil); own.Dropped {
			pool.Object = nil
		}
	}, func(h *published.History) {
		noted := h.Of(hold.Update, end.Group)
		noted.Outcome, noted.Untested = end.Outcome, end.Untested
	})
}
