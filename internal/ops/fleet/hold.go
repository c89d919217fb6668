package fleet

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// HoldAnnotation marks a NodePool that a rolling update or a deletion is working on. Its value is when the mark expires.
const HoldAnnotation = "kops-karpenter/hold"

const (
	holdLifetime = 40 * time.Second
	holdRenewal  = 10 * time.Second
	// releaseTimeout bounds the clean-up after an interrupt.
	releaseTimeout = time.Minute

	fieldManager = "kops-karpenter-fleet"
	// channelsManager is the field manager that applies the addon.
	channelsManager = "kops"
)

// HeldUntil returns when the hold on a NodePool expires, or the zero time if it has none.
func HeldUntil(pool metav1.Object) time.Time {
	expiry, _ := time.Parse(time.RFC3339, pool.GetAnnotations()[HoldAnnotation])
	return expiry
}

// marked reports whether a run is working on the pool, or died doing so.
func (p *Pool) marked() bool {
	return p.Annotations[HoldAnnotation] != "" || p.Annotations[restoreAnnotation] != ""
}

func (p *Pool) abandoned() bool { return p.marked() && HeldUntil(p).Before(time.Now()) }

// session is the work on one Karpenter group.
type session struct {
	*Fleet
	*progress
	spec *kops.InstanceGroup
	// pools names the pools that the session holds.
	pools []string
}

func (f *Fleet) session(spec *kops.InstanceGroup) *session {
	return &session{Fleet: f, progress: f.newProgress(spec.Name), spec: spec}
}

// watch is until, for a check of the group's live state.
func (s *session) watch(ctx context.Context, timeout time.Duration, check func(*Group) (string, error)) error {
	return s.until(ctx, timeout, func() (string, error) {
		group, err := s.observe(ctx, s.spec)
		if err != nil {
			return "", err
		}
		return check(group)
	})
}

func (s *session) look(ctx context.Context) (group *Group, err error) {
	err = s.watch(ctx, retryTimeout, func(g *Group) (string, error) {
		group = g
		return "", nil
	})
	return group, err
}

// holding runs work with the group's pools held and Karpenter's own disruption paused.
// However work ends, the pools are put back as they were.
func (s *session) holding(ctx context.Context, work func() error) (err error) {
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	defer func() {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		undone := s.endSurges(cleanup)
		stop()
		renewer.Wait()
		if undone == nil {
			undone = s.release(cleanup)
		}
		if undone != nil {
			err = errors.Join(err, fmt.Errorf("the NodePool of %s is not as it was; run the command again to put it back: %w", s.spec.Name, undone))
		}
	}()

	if err := s.acquire(ctx); err != nil {
		return err
	}
	renewer.Go(func() {
		for sleep(renewing, holdRenewal) == nil {
			for _, name := range s.pools {
				// A miss is made up for by the next round, well before the hold expires.
				_ = s.editPoolOnce(renewing, name, extend)
			}
		}
	})
	// A run that was killed may have left a surge behind.
	if err := s.endSurges(ctx); err != nil {
		return err
	}
	return work()
}

// extend also pauses disruption anew, in case an update of the addon has lifted the pause.
func extend(pool *unstructured.Unstructured) error {
	setAnnotation(pool, HoldAnnotation, time.Now().Add(holdLifetime).UTC().Format(time.RFC3339))
	pauseDisruption(pool)
	return nil
}

// acquire waits out the hold of a run that died, and fails if that run turns out to be alive.
func (s *session) acquire(ctx context.Context) error {
	group, err := s.look(ctx)
	if err != nil {
		return err
	}
	for _, pool := range group.Pools {
		earlier := HeldUntil(pool)
		// No hold outlasts its lifetime, whatever its writer's clock said.
		free := time.Now().Add(min(max(time.Until(earlier), 0), holdLifetime))
		err := s.until(ctx, holdLifetime+retryTimeout, func() (waitingFor string, err error) {
			// An interrupt must not leave it unknown whether the hold was taken.
			err = s.editPoolOnce(context.WithoutCancel(ctx), pool.Name, func(object *unstructured.Unstructured) error {
				switch expiry := HeldUntil(object); {
				case expiry.After(earlier):
					return permanent{fmt.Errorf("another rolling update or deletion is working on NodePool %s", pool.Name)}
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
		s.pools = append(s.pools, pool.Name)
	}
	return nil
}

func (s *session) release(ctx context.Context) error {
	for _, name := range s.pools {
		err := s.editPool(ctx, name, func(pool *unstructured.Unstructured) error {
			restoreAll(pool)
			setAnnotation(pool, HoldAnnotation, "")
			return nil
		})
		if err != nil {
			return err
		}
		// Channels can remove a field only if it is the sole owner, so hand back those that we wrote.
		err = s.editPool(ctx, name, func(pool *unstructured.Unstructured) error {
			return csaupgrade.UpgradeManagedFields(pool, sets.New(fieldManager), channelsManager)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// editPool changes a live pool, if it still exists.
func (s *session) editPool(ctx context.Context, name string, edit func(*unstructured.Unstructured) error) error {
	return s.retry(ctx, func() error { return s.editPoolOnce(ctx, name, edit) })
}

func (f *Fleet) editPoolOnce(ctx context.Context, name string, edit func(*unstructured.Unstructured) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before, err := f.getObject(ctx, poolKind, name)
		if before == nil {
			return err
		}
		pool := before.DeepCopy()
		if err := edit(pool); err != nil || reflect.DeepEqual(pool, before) {
			return err
		}
		if err := f.api.Patch(ctx, pool, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("changing NodePool %s: %w", name, err)
		}
		return nil
	})
}
