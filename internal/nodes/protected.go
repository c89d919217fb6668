package nodes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

const (
	// blockedAfter is how long every node must have been protected before that counts. A budget's status lags behind its pods.
	blockedAfter = 15 * time.Second
	// leastPatience is the least time that an operator is given to free a cordoned node.
	leastPatience = 2 * time.Minute
	// detachAfter is how long the cordon alone is tried, before the pods with volumes are moved.
	detachAfter = 30 * time.Second
)

// cordons is a run's attempts on protected nodes. Some operators, such as CloudNativePG and Longhorn, lift a budget only once its node is cordoned.
type cordons struct {
	// blockedSince is zero while some node is free.
	blockedSince time.Time
	// chosen is the node to try next, and patience the time that it gets.
	chosen   *live.Machine
	patience time.Duration
	// more says that there is a node and time for a further attempt.
	more bool
	// failed holds the nodes that were not freed, and spent the time that they took.
	failed []string
	spent  time.Duration
}

// protectedError is a node that has stayed protected, and takes pods again.
type protectedError struct {
	drainError
	// more says that another node is worth trying.
	more bool
}

func (e protectedError) Unwrap() error { return e.drainError }

// isBlocked reports whether no node has been free for a while.
func (c *cordons) isBlocked() bool {
	return !c.blockedSince.IsZero() && time.Since(c.blockedSince) >= blockedAfter
}

// Next is Unblocked, until only protected nodes remain. It then chooses one that only budgets protect, for awaitFreed to cordon.
// The attempts that fail take at most about the limit together.
func (d *Drainer) Next(ctx context.Context, machines []*live.Machine, n int, limit time.Duration) ([]*live.Machine, []Obstacle, error) {
	c := &d.cordons
	free, blocked, err := d.Unblocked(ctx, machines, n)
	if c.chosen = nil; err != nil || len(free) > 0 || len(blocked) == 0 {
		c.blockedSince = time.Time{}
		return free, blocked, err
	}
	c.blockedSince = cmp.Or(c.blockedSince, time.Now())
	hopeful := predicates.Filter(machines, func(m *live.Machine) bool {
		return !slices.Contains(c.failed, m.Node.Name) && !slices.ContainsFunc(blocked, func(o Obstacle) bool { return o.node == m.Node.Name && !o.byBudget })
	})
	left := limit - c.spent
	if !c.isBlocked() || len(hopeful) == 0 || left <= 0 {
		return nil, blocked, nil
	}
	c.chosen, c.patience = hopeful[0], min(left, max(left/time.Duration(len(hopeful)), leastPatience))
	c.more = len(hopeful) > 1 && c.patience < left
	return hopeful[:1], blocked, nil
}

// awaitFreed cordons the node that Next has chosen although it is protected, and waits until it no longer is. If that fails, it uncordons the node.
func (d *Drainer) awaitFreed(ctx context.Context) error {
	c, m := &d.cordons, d.cordons.chosen
	if m == nil {
		return nil
	}
	c.chosen, c.blockedSince = nil, time.Time{}
	d.Say("cordoning %s, since the operator of a protected pod may be waiting for that", m)
	start, detached := time.Now(), false
	err := d.Until(ctx, c.patience, func() (string, error) {
		if err := d.cordon(ctx, m.Node.Name); err != nil {
			return "", client.IgnoreNotFound(err)
		}
		found, err := d.obstaclesOn(ctx, m.Node)
		if err == nil && len(found) > 0 && !detached && time.Since(start) >= detachAfter {
			err = d.detach(ctx, m.Node, found)
			detached = err == nil
		}
		return words.Because("the node to be free to drain", found), err
	})
	if err == nil {
		return nil
	}
	if undone := d.takeBack(ctx, []*live.Machine{m}); undone != nil || !progress.IsTimeout(err) {
		return errors.Join(err, undone)
	}
	c.failed, c.spent = append(c.failed, m.Node.Name), c.spent+c.patience
	return protectedError{drainError{err}, c.more}
}

// detach evicts the node's unprotected pods that have volumes, as a drain would. Longhorn keeps its budget while a volume is attached.
func (d *Drainer) detach(ctx context.Context, node *corev1.Node, found []Obstacle) error {
	pods, err := d.API.PodsOn(ctx, node)
	for _, pod := range pods {
		if !moves(pod) || len(live.ClaimsOf(pod)) == 0 || slices.ContainsFunc(found, func(o Obstacle) bool { return o.pod.UID == pod.UID }) {
			continue
		}
		d.Say("evicting pod %s, whose volume may be what keeps the node", client.ObjectKeyFromObject(pod))
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
		if refused := d.API.Kube.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction); !apierrors.IsTooManyRequests(refused) {
			err = errors.Join(err, client.IgnoreNotFound(refused))
		}
	}
	return err
}

// awaitNamed is Next for a node that the user has named, which its own do-not-disrupt therefore does not protect.
func (d *Drainer) awaitNamed(ctx context.Context, m *live.Machine) error {
	if m.Node == nil {
		return nil
	}
	named := *m
	named.Node = m.Node.DeepCopy()
	delete(named.Node.Annotations, karpv1.DoNotDisruptAnnotationKey)
	return d.Until(ctx, d.Limit(), func() (string, error) {
		next, blocked, err := d.Next(ctx, []*live.Machine{&named}, 1, d.Limit())
		return lo.Ternary(len(next) > 0, "", words.Because("the node to be free to drain", blocked)), err
	})
}
