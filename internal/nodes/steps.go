package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// InSteps calls empty for a few of the remaining machines at a time, until none remains.
func (d *Drainer) InSteps(ctx context.Context, remaining func() ([]*live.Machine, error), empty func([]*live.Machine) error) (err error) {
	tainted := map[string]bool{}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.untaint(ctx, tainted))
		}
	}()
	atOnce := 0
	for {
		var machines, next []*live.Machine
		err := d.Until(ctx, d.Limit(), func() (waitingFor string, err error) {
			if machines, err = remaining(); err != nil {
				return "", err
			}
			if d.Total = d.Done + len(machines); atOnce == 0 {
				atOnce = api.PaceOf(d.Cluster, d.Spec, len(machines)).AtOnce
			}
			// Those that are draining already come first, and those that never joined have nothing to drain.
			if next = predicates.Filter(machines, func(m *live.Machine) bool { return !m.Alive() || m.Node == nil }); len(next) > 0 {
				return "", nil
			}
			var blocked []Obstacle
			if next, blocked, err = d.Unblocked(ctx, machines, atOnce); len(next) > 0 {
				return "", nil
			}
			return words.Because("a node that can be drained", blocked), err
		})
		if err != nil || len(machines) == 0 {
			return err
		}
		for _, m := range machines {
			if m.Node != nil {
				tainted[m.Node.Name] = true
			}
		}
		if err := d.SetTaint(ctx, machines, DrainTaint, true); err != nil {
			return err
		}
		d.Say("emptying %s", words.Brief(next, ", "))
		if err := empty(next); err != nil {
			return err
		}
		d.Done += len(next)
		d.Say("emptied %s", words.Brief(next, ", "))
	}
}

// untaint lets the named nodes take pods again, even after an interrupt.
func (d *Drainer) untaint(ctx context.Context, names map[string]bool) error {
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	var machines []*live.Machine
	for name := range names {
		node := &corev1.Node{}
		if err := d.API.Get(ctx, client.ObjectKey{Name: name}, node); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the taint %s: %w", DrainTaint.Key, err)
		}
		machines = append(machines, &live.Machine{Node: node})
	}
	return d.SetTaint(ctx, machines, DrainTaint, false)
}

// The taints that steer evicted pods away from the nodes that go next.
var (
	UpdateTaint = corev1.Taint{Key: api.UpdateTaint, Effect: corev1.TaintEffectPreferNoSchedule}
	DrainTaint  = corev1.Taint{Key: api.DrainingTaint, Effect: corev1.TaintEffectNoSchedule}
)

// SetTaint adds the taint to the machines' nodes, or removes it.
func (d *Drainer) SetTaint(ctx context.Context, machines []*live.Machine, taint corev1.Taint, want bool) error {
	matches := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	return progress.Each(ctx, d.Reporter, predicates.Filter(machines, func(m *live.Machine) bool { return m.Node != nil }), func(m *live.Machine) error {
		before := m.Node.DeepCopy()
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			if slices.ContainsFunc(before.Spec.Taints, matches) == want {
				return nil
			}
			node := before.DeepCopy()
			if node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches); want {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
			err := d.API.Patch(ctx, node, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
			if apierrors.IsConflict(err) {
				before = &corev1.Node{}
				if err := d.API.Get(ctx, client.ObjectKeyFromObject(m.Node), before); err != nil {
					return err
				}
			}
			return err
		})
	})
}
