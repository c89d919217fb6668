package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/predicates"
	kubectlpods "k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// ExplainPod explains a pod of the snapshot. For one that has a node, the groups are judged as if it had to move.
func ExplainPod(ctx context.Context, snap *Snapshot, driver cloud.Forecasts, name types.NamespacedName) (*ops.PodExplanation, error) {
	ctx = karpenterContext(ctx, snap)
	m, err := newModel(snap, driver, Change{})
	if err != nil {
		return nil, err
	}
	pod, found := lo.Find(m.pods, func(pod *podInfo) bool { return client.ObjectKeyFromObject(pod) == name && !pod.template })
	if !found {
		return nil, fmt.Errorf("the cluster has no running or Pending pod %s. Name one as NAMESPACE/NAME, or give its manifest with -f", name)
	}
	s, _ := m.simulate(asItRuns)
	s.unbind(pod, s.nodeOf(pod))
	q := &question{PodExplanation: &ops.PodExplanation{Namespace: pod.Namespace, Name: "Pod/" + pod.Name, Node: pod.Spec.NodeName}, pods: []*podInfo{pod}}
	if err := s.tryGroups(ctx, q); err != nil {
		return nil, err
	}
	if q.Node == "" {
		return q.PodExplanation, s.answer(ctx, q)
	}
	if q.Schedulable = new(true); !kubectlpods.IsPodReady(pod.Pod) {
		q.Problem = "It is not ready."
	}
	return q.PodExplanation, nil
}

// question is the pods of one workload, and their explanation while it is made.
type question struct {
	*ops.PodExplanation
	pods []*podInfo
	// obstacle is what keeps them from every node, or from being judged.
	obstacle verdict
}

func known(value, certain bool) *bool { return lo.Ternary(certain, &value, nil) }

// tryGroups tries one of the pods in each group, and leaves the simulation as it was.
func (s *simulation) tryGroups(ctx context.Context, q *question) error {
	pod := q.pods[0]
	admitted := q.obstacle.reason == ""
	if q.obstacle = cmp.Or(q.obstacle, s.obstacle(pod)); len(pod.Spec.SchedulingGates) > 0 {
		q.obstacle = verdict{"the pod waits for the scheduling gate " + pod.Spec.SchedulingGates[0].Name + " to be removed", true}
	}
	q.Groups = []ops.GroupFit{}
	defer func() { s.only = "" }()
	for _, g := range s.survey() {
		s.only = g.name
		fit := ops.GroupFit{Name: g.name, Fits: known(false, q.obstacle.certain), Reason: q.obstacle.reason}
		// An obstacle is no reason to hide that the group's labels or taints rule the pod out.
		if fit.Reason == "" || admitted && !slices.ContainsFunc(g.nodes, s.rulesOf(pod).accept) && !slices.ContainsFunc(g.pools, func(p *pool) bool { return s.admits(p, pod) }) {
			var err error
			if fit, err = s.fit(ctx, pod, g); err != nil {
				return err
			}
		}
		q.Groups = append(q.Groups, fit)
	}
	return nil
}

func (s *simulation) fit(ctx context.Context, pod *podInfo, g *groupView) (ops.GroupFit, error) {
	yes := func(reason string) (ops.GroupFit, error) {
		return ops.GroupFit{Name: g.name, Fits: new(true), Reason: reason}, nil
	}
	if n := s.choose(pod); n != nil {
		return yes(lo.Ternary(n.launch == nil, "node "+n.Name, "a node that is launched for another workload") + " has room")
	}
	if s.canGrow(ctx, pod) {
		claims, err := s.provision(ctx, []*podInfo{pod}, true)
		if err != nil {
			return ops.GroupFit{}, err
		}
		if n := s.nodeOf(pod); len(claims) > 0 {
			s.drain(n)
			return yes("Karpenter would launch " + launchesOf(g.name, []*node{n.node})[0].String())
		}
	}
	for _, n := range g.nodes {
		if victims := s.victimsOn(pod, n); len(victims) > 0 {
			return yes(fmt.Sprintf("node %s has room once the pod has preempted %s", n.Name, victims[0].workload))
		}
	}
	if reason := s.mightTake(ctx, pod, g); reason != "" {
		return ops.GroupFit{Name: g.name, Reason: reason}, nil
	}
	a := s.attempt(pod)
	if pod.template && !slices.ContainsFunc(g.nodes, a.rules.accept) && slices.ContainsFunc(g.pools, func(p *pool) bool { return a.nearestOf(s.examplesOf(ctx, p, pod)).hurdle >= full }) {
		return yes("the group's new nodes would run it")
	}
	r := s.whyNot(ctx, pod, g)
	return ops.GroupFit{Name: g.name, Fits: new(false), Reason: r.reason, Field: r.field}, nil
}

// answer places the pods that have no node yet, and says what came of all of them.
func (s *simulation) answer(ctx context.Context, q *question) error {
	if q.obstacle.reason != "" {
		q.Schedulable, q.Reason = known(false, q.obstacle.certain), q.obstacle.reason
		return nil
	}
	if _, err := s.settle(ctx, s.unplaced(q.pods)); err != nil {
		return err
	}
	s.notePlaces(q, lo.CountValuesBy(q.pods, s.nodeOf))
	left := s.unplaced(q.pods)
	if q.Schedulable = new(true); len(left) > 0 {
		v := s.verdicts(ctx, "")(left[0])
		if q.Schedulable, q.Reason = known(false, v.certain), v.reason; len(left) < len(q.pods) {
			q.Reason = fmt.Sprintf("there is no node for %d of its %d pods; %s", len(left), len(q.pods), v.reason)
		} else if v.certain {
			q.Reason = "no group takes it; " + v.reason
		}
	}
	return nil
}

// notePlaces takes how many of the pods each node has.
func (s *simulation) notePlaces(q *question, counts map[*placement]int) {
	for _, n := range predicates.Filter(s.present, func(n *placement) bool { return counts[n] > 0 }) {
		q.Places = append(q.Places, ops.Place{Group: n.group, Node: lo.Ternary(n.launch == nil, n.Name, ""), InstanceType: n.Labels[corev1.LabelInstanceTypeStable], Pods: counts[n]})
	}
	victims := tally{}
	for victim, by := range s.preempted {
		if by.workload == q.pods[0].workload {
			victims.add(victim, "")
		}
	}
	for _, pods := range victims.list() {
		q.Notes = append(q.Notes, "It would preempt "+pods.Subject()+".")
	}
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
	s, _ := m.simulate(asItRuns)
	_, err := s.settle(ctx, m.pending)
	hopeless, explain := tally{}, s.verdicts(ctx, "")
	for _, pod := range s.unplaced(m.pending) {
		// It is no surprise that a pod waits for a group to be woken.
		asleep := slices.ContainsFunc(m.poolsByWeight, func(p *pool) bool { return p.hibernation() != nil && m.admits(p, pod) })
		if v := explain(pod); v.certain && !asleep {
			hopeless.add(pod, v.reason)
		}
	}
	return hopeless.list(), err
}
