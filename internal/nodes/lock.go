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

// groupLock gives one run at a time the right to change a group's NodePools, keeps those changes in force, and undoes them afterwards.
//
// Channels applies the published pools again whenever the addon has changed, or its last apply found an unhealthy object.
// So from the moment that an apply is due, a run publishes its changes too, and channels works for it and not against it.
// A run that meets no apply writes nothing to the state store.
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

// withLock runs work with the group's Lease held and Karpenter's own disruption of it stopped. However work ends, the pools are put back as they were.
func withLock(ctx context.Context, op *live.Operation, work func(context.Context, *groupLock) error) error {
	return withLease(ctx, op, func(ctx context.Context) error {
		return (&groupLock{Operation: op, liveTurn: semaphore.NewWeighted(1), storeTurn: semaphore.NewWeighted(1)}).run(ctx, work)
	})
}

func (lock *groupLock) run(ctx context.Context, work func(context.Context, *groupLock) error) (err error) {
	stopKeeping := progress.Every(context.WithoutCancel(ctx), keepInterval, lock.keepLive, func(ctx context.Context) { _ = lock.publish(ctx, nil) })
	defer func() {
		cleanup, cancel := live.CleanupContext(ctx)
		defer cancel()
		undone := lock.undoStep(cleanup)
		stopKeeping()
		if undone == nil {
			undone = lock.edit(cleanup, func(_ string, c *published.Override) { *c = published.Override{} })
		}
		// The run that has the Lease now puts the pools back.
		if undone != nil && !errors.Is(context.Cause(ctx), ErrLost) {
			err = errors.Join(err, fmt.Errorf("the NodePool of %s is not as it was; run the command again to put it back: %w", lock.Spec.Name, undone))
		}
	}()

	if err := lock.adopt(ctx); err != nil {
		return err
	}
	// A run that was killed may have been in the middle of a step.
	if err := lock.undoStep(ctx); err != nil {
		return err
	}
	return work(ctx, lock)
}

// adopt starts from the changes that an earlier run has left, and stops disruption.
func (lock *groupLock) adopt(ctx context.Context) error {
	group, err := lock.Look(ctx)
	if err != nil {
		return err
	}
	manifest, err := published.ReadManifest(ctx, lock.Base)
	if err != nil {
		return err
	}
	var pools []*unstructured.Unstructured
	if stored := manifest.Groups[lock.Spec.Name]; stored != nil {
		pools = stored.NodePools
	}
	lock.publishing.Store(slices.ContainsFunc(pools, published.Overridden))
	for _, pool := range group.Pools {
		pools = append(pools, pool.Object)
	}
	found := changes{}
	for _, pool := range pools {
		c := published.InForceOn(pool).Override
		c.NoDisruption = true
		found[pool.GetName()] = c
	}
	return lock.set(ctx, found)
}

// Change changes what the run wants of a pool.
func (lock *groupLock) Change(ctx context.Context, pool string, change func(*published.Override)) error {
	return lock.edit(ctx, func(name string, c *published.Override) {
		if name == pool {
			change(c)
		}
	})
}

// AllowLaunches restores every pool's own limits. A deletion that was killed leaves them at zero.
func (lock *groupLock) AllowLaunches(ctx context.Context) error {
	return lock.edit(ctx, func(_ string, c *published.Override) { c.Limit = published.OwnLimit })
}

func (lock *groupLock) edit(ctx context.Context, change func(pool string, c *published.Override)) error {
	next := changes{}
	for name, c := range lock.wanted {
		change(name, &c)
		next[name] = c
	}
	return lock.set(ctx, next)
}

// set publishes first, so that an apply in between finds the new changes.
func (lock *groupLock) set(ctx context.Context, next changes) error {
	lock.wanted = next
	if err := live.AwaitLock(ctx, lock.Reporter, func() error { return lock.publish(ctx, next) }); err != nil {
		return fmt.Errorf("publishing the changes to the NodePool of %s: %w", lock.Spec.Name, err)
	}
	if err := lock.liveTurn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer lock.liveTurn.Release(1)
	lock.inCluster = next
	return lock.Retry(ctx, func() error {
		_, err := lock.applyLive(ctx)
		return err
	})
}

func (lock *groupLock) applyLive(ctx context.Context) (changed bool, err error) {
	for _, name := range slices.Sorted(maps.Keys(lock.inCluster)) {
		edited, err := lock.EditPool(ctx, name, lock.inCluster[name].Apply)
		if changed = changed || edited; err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// keepLive repeats the run's changes on the live pools if channels or the operator has undone them.
// It then publishes the changes, or they would be undone again.
func (lock *groupLock) keepLive(ctx context.Context) {
	if lock.liveTurn.Acquire(ctx, 1) != nil {
		return
	}
	defer lock.liveTurn.Release(1)
	if undone, _ := lock.applyLive(ctx); undone {
		lock.publishing.Store(true)
	}
}

// publish brings the published pools in line with the changes, if an apply is due or ever was. With nil, the changes stay the same.
func (lock *groupLock) publish(ctx context.Context, next changes) error {
	if err := lock.storeTurn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer lock.storeTurn.Release(1)
	if next != nil && !maps.Equal(next, lock.inStore) {
		lock.inStore, lock.announced = next, ""
	}
	announced, err := published.AnnouncedHash(ctx, lock.Base)
	if err != nil || announced == lock.announced || len(lock.inStore) == 0 {
		return err
	}
	if !lock.publishing.Load() && !lock.applyIsDue(ctx, announced) {
		return nil
	}
	lock.publishing.Store(true)

	hash, err := lock.PublishPools(ctx, func(pool *unstructured.Unstructured) {
		if c, locked := lock.inStore[pool.GetName()]; locked {
			c.Apply(pool)
		}
	}, nil)
	if err == nil {
		lock.announced = hash
	}
	return err
}

// applyIsDue reports whether channels has yet to record the addon as installed. Where that cannot be told, keepLive finds out.
func (lock *groupLock) applyIsDue(ctx context.Context, announced string) bool {
	installed, err := live.InstalledAddon(ctx, lock.API)
	return err == nil && installed.ManifestHash != announced
}
