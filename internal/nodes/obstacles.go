package nodes

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/kubectl/pkg/util/podutils"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Obstacle is something that keeps a node from being drained.
type Obstacle struct {
	// pod is nil if the node itself is protected.
	pod  *corev1.Pod
	text string
	node string
	// byBudget says that one PodDisruptionBudget is all that protects the pod.
	byBudget bool
}

func (o Obstacle) String() string { return o.text }

// obstacles judges by Karpenter's own rules, since it is Karpenter that will drain the node.
func (d *Drainer) obstacles(ctx context.Context, budgets pdb.Limits, node *corev1.Node) ([]Obstacle, error) {
	pods, err := d.API.PodsOn(ctx, node)
	var found []Obstacle
	for _, pod := range pods {
		name := fmt.Sprintf("pod %s on node %s", client.ObjectKeyFromObject(pod), node.Name)
		add := func(byBudget bool, cause string) {
			found = append(found, Obstacle{pod: pod, text: name + cause, node: node.Name, byBudget: byBudget})
		}
		if !podutil.IsDisruptable(pod, clock.RealClock{}, nil) {
			add(false, " has "+karpv1.DoNotDisruptAnnotationKey)
		}
		switch blocking, ok := budgets.CanEvictPods([]*corev1.Pod{pod}, clock.RealClock{}, nil); {
		case ok || podutil.IsPending(pod): // the API server evicts a pending pod whatever its budget says
		case len(blocking) > 1:
			add(false, " cannot be evicted, as it has several PodDisruptionBudgets: "+words.Brief(blocking, ", "))
		case d.letsGo(ctx, blocking[0], pod, node.DeletionTimestamp != nil):
		case !podutils.IsPodReady(pod):
			add(false, " is protected by PodDisruptionBudget "+blocking[0].String()+" though it is not ready (unhealthyPodEvictionPolicy: AlwaysAllow in the budget lets it go)")
		default:
			add(true, " is protected by PodDisruptionBudget "+blocking[0].String())
		}
	}
	return found, err
}

func (d *Drainer) readBudgets(ctx context.Context) (pdb.Limits, error) {
	budgets, err := pdb.NewLimits(ctx, d.API)
	if err != nil {
		return nil, live.APIError{Err: err}
	}
	return budgets, nil
}

// Unblocked returns up to n of the machines, in order, that could be drained now, and what protects those it passed over.
// With Overrule, only a node's own annotation counts.
func (d *Drainer) Unblocked(ctx context.Context, machines []*live.Machine, n int) (free []*live.Machine, blocked []Obstacle, err error) {
	budgets, err := d.readBudgets(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, m := range machines {
		if len(free) == n {
			break
		}
		var found []Obstacle
		switch {
		case m.Node != nil && m.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true":
			found = []Obstacle{{text: "node " + m.Node.Name + " has " + karpv1.DoNotDisruptAnnotationKey, node: m.Node.Name}}
		case !d.Overrule:
			if found, err = d.obstacles(ctx, budgets, m.Node); err != nil {
				return nil, nil, err
			}
		}
		if blocked = append(blocked, found...); len(found) == 0 {
			free = append(free, m)
		}
	}
	return free, blocked, nil
}

// obstaclesOn is obstacles by the budgets as they are now.
func (d *Drainer) obstaclesOn(ctx context.Context, node *corev1.Node) ([]Obstacle, error) {
	budgets, err := d.readBudgets(ctx)
	if err != nil {
		return nil, err
	}
	return d.obstacles(ctx, budgets, node)
}

// letsGo reports whether a pod can go although Karpenter's own check says that its budget protects it.
// The API server evicts a pod that is not ready if the budget is met without it. And before a drain has begun, we can make way ourselves.
func (d *Drainer) letsGo(ctx context.Context, key client.ObjectKey, pod *corev1.Pod, draining bool) bool {
	budget := &policyv1.PodDisruptionBudget{}
	if d.API.Get(ctx, key, budget) != nil {
		return false
	}
	return !podutils.IsPodReady(pod) && budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy ||
		!draining && (d.failsOnBadNode(pod) || d.freedByHandOver(ctx, budget, pod))
}

// failsOnBadNode reports whether a pod is down on a node of a change that has been rolled back. Deleting it is the only way to have it back.
func (d *Drainer) failsOnBadNode(pod *corev1.Pod) bool {
	return d.rolledBack && moves(pod) && !podutils.IsPodReady(pod)
}
