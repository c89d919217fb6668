package fleet

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"
)

var (
	// updateTaint is kOps's: it steers evicted pods to the nodes that are up to date.
	updateTaint = corev1.Taint{Key: "kops.k8s.io/scheduled-for-update", Effect: corev1.TaintEffectPreferNoSchedule}
	// drainTaint keeps evicted pods from landing on another node of a group that is being emptied.
	drainTaint = corev1.Taint{Key: "kops-karpenter/draining", Effect: corev1.TaintEffectNoSchedule}
)

// podsOn returns the pods that run on a node, which may be nil.
func (f *Fleet) podsOn(ctx context.Context, node *corev1.Node) ([]*corev1.Pod, error) {
	if node == nil {
		return nil, nil
	}
	pods, err := list[*corev1.Pod](ctx, f.api, &corev1.PodList{}, client.MatchingFields{"spec.nodeName": node.Name})
	return slices.DeleteFunc(pods, podutil.IsTerminal), err
}

// obstacle is something that keeps a node from being drained.
type obstacle struct {
	// pod is nil if the node itself is protected.
	pod  *corev1.Pod
	text string
}

func (o obstacle) String() string { return o.text }

// obstacles judges by Karpenter's own rules, since it is Karpenter that will drain the node.
func (f *Fleet) obstacles(ctx context.Context, budgets pdb.Limits, node *corev1.Node) ([]obstacle, error) {
	pods, err := f.podsOn(ctx, node)
	var found []obstacle
	for _, pod := range pods {
		name := fmt.Sprintf("pod %s on node %s", client.ObjectKeyFromObject(pod), node.Name)
		if !podutil.IsDisruptable(pod, clock.RealClock{}, nil) {
			found = append(found, obstacle{pod, name + " has " + karpv1.DoNotDisruptAnnotationKey})
		}
		switch blocking, ok := budgets.CanEvictPods([]*corev1.Pod{pod}, clock.RealClock{}, nil); {
		case ok || podutil.IsPending(pod): // the API server evicts a pending pod whatever its budget says
		case len(blocking) > 1:
			found = append(found, obstacle{pod, name + " cannot be evicted, as it has several PodDisruptionBudgets: " + brief(blocking, ", ")})
		default:
			found = append(found, obstacle{pod, name + " is protected by PodDisruptionBudget " + blocking[0].String()})
		}
	}
	return found, err
}

func (f *Fleet) readBudgets(ctx context.Context) (pdb.Limits, error) {
	budgets, err := pdb.NewLimits(ctx, f.api)
	if err != nil {
		return nil, apiError{err}
	}
	return budgets, nil
}

// unblocked returns up to n of the members, in order, that could be drained now, and what protects those it passed over.
// With overrule, only a node's own annotation counts.
func (f *Fleet) unblocked(ctx context.Context, members []*Member, n int, overrule bool) (free []*Member, blocked []obstacle, err error) {
	budgets, err := f.readBudgets(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, m := range members {
		if len(free) == n {
			break
		}
		var found []obstacle
		switch {
		case m.Node != nil && m.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true":
			found = []obstacle{{text: "node " + m.Node.Name + " has " + karpv1.DoNotDisruptAnnotationKey}}
		case !overrule:
			if found, err = f.obstacles(ctx, budgets, m.Node); err != nil {
				return nil, nil, err
			}
		}
		if blocked = append(blocked, found...); len(found) == 0 {
			free = append(free, m)
		}
	}
	return free, blocked, nil
}

// each runs a call that is safe to repeat for every item, several at a time.
func each[T any](ctx context.Context, p *progress, items []T, call func(T) error) error {
	return p.retry(ctx, func() error {
		var calls errgroup.Group
		calls.SetLimit(parallelCalls)
		for _, item := range items {
			calls.Go(func() error { return client.IgnoreNotFound(call(item)) })
		}
		return calls.Wait()
	})
}

// setTaint adds the taint to the members' nodes, or removes it.
func (s *session) setTaint(ctx context.Context, members []*Member, taint corev1.Taint, want bool) error {
	matches := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	return each(ctx, s.progress, filter(members, func(m *Member) bool { return m.Node != nil }), func(m *Member) error {
		before := m.Node.DeepCopy()
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			if slices.ContainsFunc(before.Spec.Taints, matches) == want {
				return nil
			}
			node := before.DeepCopy()
			if node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches); want {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
			err := s.api.Patch(ctx, node, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
			if apierrors.IsConflict(err) {
				before = &corev1.Node{}
				if err := s.api.Get(ctx, client.ObjectKeyFromObject(m.Node), before); err != nil {
					return err
				}
			}
			return err
		})
	})
}
