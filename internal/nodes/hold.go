// Package hold gives one run at a time the right to change a group's NodePools, keeps those changes in force, and undoes them afterwards.
//
// Channels applies the published pools again whenever the addon has changed, or its last apply found an unhealthy object.
// So from the moment that an apply is due, a run publishes its changes too, and channels works for it and not against it.
// A run that meets no apply writes nothing to the state store.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const (
	// keepInterval is how often a run looks whether its changes still stand.
	keepInterval = 2 * time.Second
)

// changes holds what a run wants of each pool, by the pool's name. It is replaced, never edited.
type changes map[string]published.Override

// groupLock is a run's right to change the pools of one group.
type groupLock struct {
	*live.Operation
	wanted changes
	// publishing is set once the changes have to be published.
	publishing atomic.Bool

	// liveTurn guards inCluster, which the live pools are kept to.
	liveTurn  *semaphore.Weighted
	inCluster changes
	// storeTurn guards inStore, which the published pools are kept to, and announced, the addon's hash when they last were.
	storeTurn *semaphore.Weighted
	inStore   changes
	announced string
}

// withLock runs work with the group locked and Karpenter's own disruption of it stopped. However work ends, the pools are put back
// as they were. If the lock is lost, the context of work ends, and nothing more is written under it.
func withLock(ctx context.Context, op *live.Operation, work func(context.Context, *groupLock) error) (err error) {
	l, err := acquire(ctx, op)
	if err != nil {
		return err
	}
	lasting := context.WithoutCancel(ctx)
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	renew := func(age time.Duration) error {
		err := l.renew(lasting, age)
		if errors.Is(err, ErrLost) {
			abort(err)
			return progress.Permanent(err)
		}
		return err
	}
	ctx = live.WithGuard(ctx, func() error { return renew(2 * leaseRenewal) })

	h := &groupLock{Operation: op, liveTurn: semaphore.NewWeighted(1), storeTurn: semaphore.NewWeighted(1)}
	// A failure in the background is made up for by the next round.
	stopRenewing := progress.Every(lasting, leaseRenewal, func(context.Context) { _ = renew(0) })
	stopKeeping := progress.Every(context.WithoutCancel(ctx), keepInterval, h.keepLive, func(ctx context.Context) { _ = h.publish(ctx, nil) })
	defer func() {
		cleanup, cancel := live.CleanupContext(ctx)
		defer cancel()
		undone := h.endSurges(cleanup)
		stopKeeping()
		if undone == nil {
			undone = h.edit(cleanup, func(_ string, c *published.Override) { *c = published.Override{} })
		}
		stopRenewing()
		// A Lease that cannot be deleted expires.
		if errors.Is(l.release(lasting), ErrLost) {
			err = ErrLost
		} else if undone != nil {
			err = errors.Join(err, fmt.Errorf("the NodePool of %s is not as it was; run the command again to put it back: %w", op.Spec.Name, undone))
		}
	}()

	if err := h.adopt(ctx); err != nil {
		return err
	}
	// A run that was killed may have left a surge behind.
	if err := h.endSurges(ctx); err != nil {
		return err
	}
	return work(ctx, h)
}

// adopt starts from the changes that an earlier run has left, and stops disruption.
func (h *groupLock) adopt(ctx context.Context) error {
	group, err := h.Look(ctx)
	if err != nil {
		return err
	}
	manifest, err := published.ReadManifest(ctx, h.Base)
	if err != nil {
		return err
	}
	var pools []*unstructured.Unstructured
	if stored := manifest.Groups[h.Spec.Name]; stored != nil {
		pools = stored.NodePools
	}
	h.publishing.Store(slices.ContainsFunc(pools, published.Overridden))
	for _, pool := range group.Pools {
		pools = append(pools, pool.Object)
	}
	found := changes{}
	for _, pool := range pools {
		c := published.InForceOn(pool).Override
		c.NoDisruption = true
		found[pool.GetName()] = c
	}
	return h.set(ctx, found)
}

// Change changes what the run wants of a pool.
func (h *groupLock) Change(ctx context.Context, pool string, change func(*published.Override)) error {
	return h.edit(ctx, func(name string, c *published.Override) {
		if name == pool {
			change(c)
		}
	})
}

// AllowLaunches gives every pool its own limits again, which a deletion that was killed has not.
func (h *groupLock) AllowLaunches(ctx context.Context) error {
	return h.edit(ctx, func(_ string, c *published.Override) { c.Limit = published.OwnLimit })
}

func (h *groupLock) edit(ctx context.Context, change func(pool string, c *published.Override)) error {
	next := changes{}
	for name, c := range h.wanted {
		change(name, &c)
		next[name] = c
	}
	return h.set(ctx, next)
}

// set publishes first, so that an apply in between finds the new changes.
func (h *groupLock) set(ctx context.Context, next changes) error {
	h.wanted = next
	if err := live.AwaitLock(ctx, h.Reporter, func() error { return h.publish(ctx, next) }); err != nil {
		return fmt.Errorf("publishing the changes to the NodePool of %s: %w", h.Spec.Name, err)
	}
	if err := h.liveTurn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer h.liveTurn.Release(1)
	h.inCluster = next
	return h.Retry(ctx, func() error {
		_, err := h.applyLive(ctx)
		return err
	})
}

func (h *groupLock) applyLive(ctx context.Context) (changed bool, err error) {
	for _, name := range slices.Sorted(maps.Keys(h.inCluster)) {
		edited, err := h.EditPool(ctx, name, h.inCluster[name].Apply)
		if changed = changed || edited; err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// keepLive makes the changes again if they were undone. Whatever undid them follows the published pools, and would do so again.
func (h *groupLock) keepLive(ctx context.Context) {
	if h.liveTurn.Acquire(ctx, 1) != nil {
		return
	}
	defer h.liveTurn.Release(1)
	if undone, _ := h.applyLive(ctx); undone {
		h.publishing.Store(true)
	}
}

// publish brings the published pools in line with the changes, if an apply is due or ever was. With nil, the changes stay the same.
func (h *groupLock) publish(ctx context.Context, next changes) error {
	if err := h.storeTurn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.storeTurn.Release(1)
	if next != nil && !maps.Equal(next, h.inStore) {
		h.inStore, h.announced = next, ""
	}
	announced, err := published.AnnouncedHash(ctx, h.Base)
	if err != nil || announced == h.announced || len(h.inStore) == 0 {
		return err
	}
	if !h.publishing.Load() && !h.applyIsDue(ctx, announced) {
		return nil
	}
	h.publishing.Store(true)

	hash, err := h.PublishPools(ctx, func(pool *unstructured.Unstructured) {
		if c, locked := h.inStore[pool.GetName()]; locked {
			c.Apply(pool)
		}
	})
	if err == nil {
		h.announced = hash
	}
	return err
}

// applyIsDue reports whether channels has yet to record the addon as installed. Where that cannot be told, keepLive finds out.
func (h *groupLock) applyIsDue(ctx context.Context, announced string) bool {
	installed, err := live.InstalledAddon(ctx, h.API)
	return err == nil && installed.ManifestHash != announced
}
