package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// ExplainManifest places a manifest's workloads together, and explains each. If one runs already, its new pods take the place of the old.
// admit may be nil. What admission adds to a pod is then worked out from the manifest and the snapshot, as far as it can be.
func ExplainManifest(ctx context.Context, snap *Snapshot, driver cloud.Forecasts, file *Manifest, admit Admission) ([]*ops.PodExplanation, error) {
	ctx, file = karpenterContext(ctx, snap), file.scaledAs(snap)
	with, questions := file.over(snap), make([]*question, len(file.workloads))
	var added [][]*corev1.Pod
	for i, w := range file.workloads {
		q := &question{PodExplanation: &ops.PodExplanation{Namespace: w.Namespace, Name: w.kind + "/" + w.Name}}
		pod, err := file.admitted(ctx, with, w, admit, q)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w, err)
		}
		questions[i], added = q, append(added, w.replicasOf(pod))
	}
	m, err := newModel(with, driver, Change{}, slices.Concat(added...)...)
	if err != nil {
		return nil, err
	}
	for i, rest := 0, m.added; i < len(questions); i++ {
		questions[i].pods, rest = rest[:len(added[i])], rest[len(added[i]):]
	}
	s, _ := m.simulate(asItRuns)
	running := predicates.Filter(m.pods, func(pod *podInfo) bool { return pod.home != nil })

	// DaemonSets take their room first, and a pod with an affinity may need the others to be there.
	rank := func(i int) int {
		pod := questions[i].pods[0]
		return lo.Ternary(pod.perNode, -1, len(s.rulesOf(pod).affinity))
	}
	order := slices.SortedStableFunc(slices.Values(lo.Range(len(questions))), func(a, b int) int { return cmp.Compare(rank(a), rank(b)) })
	for _, i := range order {
		if err := s.deploy(ctx, questions[i], file.workloads[i], predicates.Filter(running, func(pod *podInfo) bool { return file.workloads[i].owns(pod.Pod) })); err != nil {
			return nil, err
		}
	}
	for _, q := range questions {
		if q.pods[0].template && q.obstacle.reason == "" {
			continue
		}
		if err := s.answer(ctx, q); err != nil {
			return nil, err
		}
	}
	return lo.Map(questions, func(q *question, _ int) *ops.PodExplanation { return q.PodExplanation }), nil
}

// deploy puts a workload's pods in the place of its old ones.
func (s *simulation) deploy(ctx context.Context, q *question, w *manifestWorkload, old []*podInfo) error {
	pod := q.pods[0]
	pod.template = pod.perNode
	hangs := ""
	if len(old) >= len(q.pods) && w.surgesFirst() && q.obstacle.reason == "" && s.obstacle(pod).reason == "" {
		// The strategy lets no old pod go until a new one is ready.
		if _, err := s.settle(ctx, q.pods[:1]); err != nil {
			return err
		}
		if s.nodeOf(pod) == nil {
			if v := s.verdicts(ctx, "")(pod); v.certain {
				hangs = "its rollout would hang, since spec.strategy lets no old pod go before a new one is ready, and there is no node for that; " + v.reason
			}
		}
		s.unbind(pod, s.nodeOf(pod))
	}
	for _, earlier := range old {
		s.unbind(earlier, s.nodeOf(earlier))
	}
	if err := s.tryGroups(ctx, q); err != nil || q.obstacle.reason != "" {
		return err
	}
	if pod.template {
		s.deployDaemon(q, pod)
		return nil
	}
	left, err := s.settle(ctx, q.pods)
	if hangs != "" && !slices.ContainsFunc(left, func(other *podInfo) bool { return other.workload == pod.workload }) {
		q.obstacle = verdict{hangs, true}
	}
	return err
}

// deployDaemon puts a DaemonSet's pod on each node that it selects and tolerates.
func (s *simulation) deployDaemon(q *question, pod *podInfo) {
	s.daemons = append(slices.DeleteFunc(s.daemons, func(other *podInfo) bool { return other.workload == pod.workload }), pod)
	nodes, counts := predicates.Filter(s.present, s.rulesOf(pod).accept), map[*placement]int{}
	var refusing []*placement
	for _, n := range nodes {
		for _, earlier := range predicates.Filter(n.bound, func(other *podInfo) bool { return other.workload == pod.workload }) {
			s.unbind(earlier, n)
		}
		if s.attempt(pod).check(n) == cleared {
			s.bind(pod, n)
		} else if len(s.preempt(pod, []*placement{n})) == 0 {
			refusing = append(refusing, n)
			continue
		}
		counts[n]++
	}
	s.notePlaces(q, counts)
	switch q.Schedulable = new(false); {
	case len(refusing) > 0:
		q.Reason = fmt.Sprintf("its pod would stay Pending on %d of its %s, and Karpenter launches nothing for a DaemonSet: %s",
			len(refusing), words.Count(len(nodes), "node"), s.attempt(pod).nearestOf(refusing[:1]).reason)
	case len(nodes) == 0 && !slices.ContainsFunc(q.Groups, func(g ops.GroupFit) bool { return fi.ValueOf(g.Fits) }):
		q.Reason = "no group takes it"
	default:
		q.Schedulable = new(true)
	}
}
