package nodes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/semaphore"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

const leaseDuration = 40 * time.Second

// ErrLost reports that a run stalled for so long that another took its group over.
var ErrLost = errors.New("another run has taken the group over, as this one had stalled")

// lease is a run's Lease on a group. Unlike client-go's leader election, it can tell before each write whether it still holds.
type lease struct {
	client coordinationclient.LeaseInterface
	name   string
	// group is empty for the Lease of a whole rollout.
	group    string
	doing    func() string
	identity string

	turn *semaphore.Weighted
	// last is the Lease as this run last wrote it, and nil once it is lost.
	last    *coordinationv1.Lease
	renewed time.Time
}

// acquire waits out the Lease of a run that died, and fails if that run turns out to be alive.
func acquire(ctx context.Context, server *live.API, p *progress.Reporter, group string) (*lease, error) {
	l := &lease{
		client: server.Kube.CoordinationV1().Leases(metav1.NamespaceSystem), name: leaseName(group), group: group, doing: p.Last, turn: semaphore.NewWeighted(1),
		identity: fmt.Sprintf("%s_%d_%s", live.User(), os.Getpid(), rand.Text()[:6]),
	}
	var earlier, free time.Time
	return l, p.Until(ctx, leaseDuration+progress.RetryTimeout, func() (string, error) {
		current, err := l.client.Get(ctx, l.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			current = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.name, Labels: lo.OmitByValues(map[string]string{api.GroupLabel: group}, []string{""})}}
		} else if err != nil {
			return "", err
		}
		// An earlier try may have succeeded though its answer was lost.
		if holder := ptr.Deref(current.Spec.HolderIdentity, ""); holder != l.identity {
			until := live.LeaseExpiry(current)
			if free.IsZero() {
				// No Lease outlasts its duration, whatever its writer's clock said.
				earlier, free = until, time.Now().Add(min(max(time.Until(until), 0), leaseDuration))
			}
			switch {
			case until.After(earlier):
				return "", progress.Permanent(busyError{group, holder})
			case !until.IsZero() && time.Now().Before(free):
				return "the Lease " + l.name + " of an earlier run to expire", nil
			}
		}
		// An interrupt must not leave it unknown whether the Lease was taken.
		return "", l.write(context.WithoutCancel(ctx), current)
	})
}

// write fails if the Lease has changed since it was read.
func (l *lease) write(ctx context.Context, current *coordinationv1.Lease) (err error) {
	// Without its monotonic reading, the time also counts while the machine sleeps.
	now := time.Now().Round(0)
	next := current.DeepCopy()
	next.Spec.HolderIdentity, next.Spec.RenewTime = &l.identity, new(metav1.NewMicroTime(now))
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, api.DoingAnnotation, lo.Ellipsis(l.doing(), maxDoing))
	next.Spec.LeaseDurationSeconds = new(int32(leaseDuration / time.Second))
	if next.ResourceVersion == "" {
		next, err = l.client.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next, err = l.client.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the Lease %s: %w", l.name, err)
	}
	l.last, l.renewed = next, now
	return nil
}

// renew renews the Lease if it is at least that old. It returns ErrLost if the Lease is another run's, or has been.
func (l *lease) renew(ctx context.Context, age time.Duration) error {
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.turn.Release(1)
	if l.last == nil {
		return ErrLost
	}
	if time.Since(l.renewed) < age {
		return nil
	}
	current, err := l.client.Get(ctx, l.name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && ptr.Deref(current.Spec.HolderIdentity, "") != l.identity:
		l.last = nil
		return ErrLost
	case err != nil:
		return fmt.Errorf("reading the Lease %s: %w", l.name, err)
	}
	return l.write(ctx, current)
}

// release deletes the Lease, unless it is another run's by now.
func (l *lease) release(ctx context.Context) error {
	if err := l.renew(ctx, 0); err != nil {
		return err
	}
	return l.client.Delete(ctx, l.name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &l.last.ResourceVersion}})
}

func leaseName(group string) string {
	return lo.Ternary(group == "", api.RolloutLease, api.LeasePrefix+group)
}

// busyError is a Lease whose holder is alive.
type busyError struct{ group, holder string }

func (e busyError) Error() string {
	return fmt.Sprintf("another rolling update or deletion is working on NodePool %s (%s)", e.group, e.holder)
}

// runOn returns who holds a group's Lease, or for "" that of a rollout, and what they did last. Both are empty if nobody does.
func runOn(ctx context.Context, server *live.API, group string) (by, doing string, _ error) {
	current, err := server.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, leaseName(group), metav1.GetOptions{})
	if err != nil || !live.LeaseExpiry(current).After(time.Now()) {
		return "", "", client.IgnoreNotFound(err)
	}
	// An identity ends in a process ID and a random word.
	by = ptr.Deref(current.Spec.HolderIdentity, "")
	if parts := strings.Split(by, "_"); len(parts) > 2 {
		by = strings.Join(parts[:len(parts)-2], "_")
	}
	return words.Printable(by), words.Printable(current.Annotations[api.DoingAnnotation]), nil
}

// maxDoing bounds the line of progress in a Lease.
const maxDoing = 1000

const leaseRenewal = 10 * time.Second

// withLease runs work while no other run may change the group. If the Lease is lost, the context of work ends, and nothing more is written under it.
func withLease(ctx context.Context, op *live.Operation, work func(context.Context) error) (err error) {
	l, err := acquire(ctx, op.API, op.Reporter, op.Spec.Name)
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
	// An error here is ignored, because the loop tries again.
	stopRenewing := progress.Every(lasting, leaseRenewal, func(context.Context) { _ = renew(0) })
	defer func() {
		stopRenewing()
		// A Lease that cannot be deleted expires.
		if errors.Is(l.release(lasting), ErrLost) && !errors.Is(err, ErrLost) {
			err = errors.Join(ErrLost, lo.Ternary(errors.Is(err, context.Canceled), nil, err))
		}
	}()
	return work(live.WithGuard(ctx, func() error { return renew(2 * leaseRenewal) }))
}
