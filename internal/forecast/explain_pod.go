package forecast

import (
	"context"
	"fmt"
	kubectlpods "k8s.io/kubectl/pkg/util/podutils"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/predicates"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// ExplainPod explains a pod of the snapshot. For one that has a node, the groups are judged as if it had to move.
func ExplainPod(ctx context.Context, s *Snapshot, driver cloud.Forecasts, name types.NamespacedName) (*ops.PodExplanation, error) {
	i := slices.IndexFunc(s.Pods, func(pod *corev1.Pod) bool { return pod.Namespace == name.Namespace && pod.Name == name.Name })
	if i < 0 {
		return nil, fmt.Errorf("the cluster has no running or Pending pod %s. Name one as NAMESPACE/NAME, or give its manifest with -f", name)
	}
	pod := s.Pods[i]
	return explainPods(ctx, s, driver, "Pod/"+pod.Name, []*corev1.Pod{pod}, func(other *corev1.Pod) bool { return other == pod })
}

// ExplainWorkload explains a manifest. If the workload runs already, its new pods take the place of the old.
func ExplainWorkload(ctx context.Context, s *Snapshot, driver cloud.Forecasts, w ops.Workload) (*ops.PodExplanation, error) {
	pods := podsOf(w)
	return explainPods(ctx, s, driver, w.Kind+"/"+w.Name, pods, func(other *corev1.Pod) bool { return workloadOf(other) == workloadOf(pods[0]) })
}

func explainPods(ctx context.Context, snap *Snapshot, driver cloud.Forecasts, name string, pods []*corev1.Pod, replaces func(*corev1.Pod) bool) (*ops.PodExplanation, error) {
	ctx, pod := karpenterContext(ctx, snap), pods[0]
	without := *snap
	without.Pods = predicates.Filter(snap.Pods, func(other *corev1.Pod) bool { return !replaces(other) })
	m, err := newModel(&without, driver, Change{})
	if err != nil {
		return nil, err
	}
	m.noteNeeds(pod)
	if podutils.IsOwnedByDaemonSet(pod) {
		m.daemons = predicates.Filter(m.daemons, func(daemon *corev1.Pod) bool { return workloadOf(daemon) != workloadOf(pod) })
	}
	s, _, err := m.simulate(ctx, asItRuns)
	if err != nil {
		return nil, err
	}

	e := &ops.PodExplanation{Namespace: pod.Namespace, Name: name, Node: pod.Spec.NodeName, Groups: []ops.GroupFit{}}
	obstacle, certain := s.obstacle(ctx, pod)
	if len(pod.Spec.SchedulingGates) > 0 {
		obstacle, certain = "the pod waits for the scheduling gate "+pod.Spec.SchedulingGates[0].Name+" to be removed", true
	}
	for _, group := range s.groups() {
		fit, err := s.fit(ctx, pod, group)
		if err != nil {
			return nil, err
		}
		// An obstacle is no reason to hide that the group's labels or taints rule the pod out.
		if obstacle != "" && s.accepts(pod, group) {
			fit = ops.GroupFit{Name: group, Fits: known(false, certain), Reason: obstacle}
		}
		e.Groups = append(e.Groups, fit)
	}
	switch {
	case e.Node != "":
		if e.Schedulable = new(true); !kubectlpods.IsPodReady(pod) {
			e.Problem = "It is not ready."
		}
	case obstacle != "":
		e.Schedulable, e.Reason = known(false, certain), obstacle
	case podutils.IsOwnedByDaemonSet(pod):
		if e.Schedulable = new(slices.ContainsFunc(e.Groups, func(g ops.GroupFit) bool { return g.Fits != nil && *g.Fits })); !*e.Schedulable {
			e.Reason = "no group takes it"
		}
	default:
		err = s.placeAll(ctx, pods, e)
	}
	return e, err
}

func known(value, certain bool) *bool {
	if !certain {
		return nil
	}
	return &value
}

// accepts reports whether the labels and taints of a node or pool of the group allow the pod.
func (s *simulation) accepts(pod *corev1.Pod, group string) bool {
	test := accepts(pod)
	return slices.ContainsFunc(sortedValues(s.pools), func(p *pool) bool { return p.group == group && p.admits(pod) }) ||
		slices.ContainsFunc(s.nodes, func(n *node) bool { return n.group == group && test(n.Node) })
}

// fit tries a pod in one group, and leaves the simulation as it was.
func (s *simulation) fit(ctx context.Context, pod *corev1.Pod, group string) (ops.GroupFit, error) {
	s.only = group
	defer func() { s.only = "" }()
	if pods := []*corev1.Pod{pod}; s.accepts(pod, group) {
		if _, err := s.spread(ctx, pods); err != nil {
			return ops.GroupFit{}, err
		}
		if n := s.nodeOf(pod); n != nil {
			s.unbind(pod)
			return ops.GroupFit{Name: group, Fits: new(true), Reason: "node " + n.Name + " has room"}, nil
		}
		results, err := s.solve(ctx, pods)
		if err != nil {
			return ops.GroupFit{}, err
		}
		if len(results.NewNodeClaims) > 0 {
			n := s.nodeForClaim(results.NewNodeClaims[0])
			reason := "Karpenter would launch " + launchesOf(group, []*node{n})[0].String()
			if podutils.IsOwnedByDaemonSet(pod) {
				reason = "the group's new nodes would run it, and none that runs now has room"
			}
			return ops.GroupFit{Name: group, Fits: new(true), Reason: reason}, nil
		}
	}
	if reason := s.mightGrow(ctx, pod, group); reason != "" {
		return ops.GroupFit{Name: group, Reason: reason}, nil
	}
	r := s.whyNot(ctx, pod, group)
	return ops.GroupFit{Name: group, Fits: new(false), Reason: r.reason, Field: r.field}, nil
}

// placeAll places all the replicas at once.
func (s *simulation) placeAll(ctx context.Context, pods []*corev1.Pod, e *ops.PodExplanation) error {
	left, err := s.spread(ctx, pods)
	if err == nil {
		left, err = s.settle(ctx, left)
	}
	if err != nil {
		return err
	}
	counts := map[*placement]int{}
	for _, pod := range pods {
		counts[s.nodeOf(pod)]++
	}
	for _, n := range sortedValues(s.present) {
		if place := (ops.Place{Group: n.group, Node: n.Name, InstanceType: n.Labels[corev1.LabelInstanceTypeStable], Pods: counts[n]}); place.Pods > 0 {
			if n.launch != nil {
				place.Node = ""
			}
			e.Places = append(e.Places, place)
		}
	}
	if e.Schedulable = new(true); len(left) > 0 {
		v := s.verdicts(ctx, "")(left[0])
		if e.Schedulable, e.Reason = known(false, v.certain), v.reason; len(left) < len(pods) {
			e.Reason = fmt.Sprintf("there is no node for %d of its %d pods; %s", len(left), len(pods), v.reason)
		} else if v.certain {
			e.Reason = "no group takes it; " + v.reason
		}
	}
	return nil
}

// Pending returns the pods that wait for a node which no group can give them.
func Pending(ctx context.Context, s *Snapshot, driver cloud.Forecasts) ([]ops.Pods, error) {
	m, err := newModel(s, driver, Change{})
	if err != nil {
		return nil, err
	}
	return m.hopeless(karpenterContext(ctx, s))
}

func (m *model) hopeless(ctx context.Context) ([]ops.Pods, error) {
	if len(m.pending) == 0 {
		return nil, nil
	}
	s, _, err := m.simulate(ctx, asItRuns)
	if err != nil {
		return nil, err
	}
	left, err := s.settle(ctx, m.pending)
	hopeless, explain := tally{}, s.verdicts(ctx, "")
	for _, pod := range left {
		if v := explain(pod); v.certain {
			hopeless.add(pod, v.reason)
		}
	}
	return hopeless.list(), err
}
