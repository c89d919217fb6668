package forecast

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	kubectlpods "k8s.io/kubectl/pkg/util/podutils"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// warnings names the pods that a drain loses or cannot evict.
func (m *model) warnings(g *GroupChange, old []*node, launched []*placement) []ops.Pods {
	warnings, budgets := tally{}, m.budgetIndex()
	lost, gaps := m.lostDaemons(predicates.Filter(launched, func(n *placement) bool { return n.group == g.Name })), m.gaps(g, old)
	for _, n := range old {
		for _, pod := range predicates.Filter(n.pods, func(pod *podInfo) bool { return podutils.IsActive(pod.Pod) }) {
			switch {
			case metav1.GetControllerOfNoCopy(pod) == nil:
				warnings.add(pod, "the pod has no owner, so nothing will start it again")
			case lost[pod.workload] != "":
				warnings.add(pod, lost[pod.workload])
			}
			if n.claim != nil && podutils.IsDoNotDisruptActive(pod.Pod, m.clock, nil) {
				warnings.add(pod, m.describeHold(pod, n))
			}
			if pod.perNode {
				continue
			}
			gap, lone := gaps[pod]
			if gap != "" {
				warnings.add(pod, "no pod will be ready while it moves: "+gap)
			}
			switch covering := budgets[pod]; {
			case len(covering) > 1:
				warnings.add(pod, fmt.Sprintf("the PodDisruptionBudgets %s and %s both cover the pod, so it can never be evicted", covering[0].Name, covering[1].Name))
			case len(covering) == 1 && neverAllows(covering[0]) && (!lone || gap != "" || !live.FreedBySuccessor(covering[0])):
				warnings.add(pod, "the PodDisruptionBudget "+covering[0].Name+" can never allow the drain, since it needs every pod")
			}
		}
	}
	return append(warnings.list(), lo.Map(m.unread(PartBudgets, PartDeployments, PartBuffers), func(reason string, _ int) ops.Pods { return ops.Pods{Reason: reason} })...)
}

// unread says which of these parts the snapshot lacks, and why.
func (s *Snapshot) unread(parts ...string) []string {
	kinds := map[string]string{PartBudgets: "PodDisruptionBudgets", PartDeployments: "Deployments", PartBuffers: "CapacityBuffers"}
	return lo.FilterMap(parts, func(part string, _ int) (string, bool) {
		return fmt.Sprintf("the %s could not be read (%s)", kinds[part], s.Unread[part]), s.Unread[part] != ""
	})
}

// describeHold says for how long a pod's do-not-disrupt keeps its node.
func (m *model) describeHold(pod *podInfo, n *node) string {
	const subject = "the annotation " + karpv1.DoNotDisruptAnnotationKey
	until, left := "until the pod ends", time.Duration(math.MaxInt64)
	if lasts, err := time.ParseDuration(pod.Annotations[karpv1.DoNotDisruptAnnotationKey]); err == nil && pod.Status.StartTime != nil {
		left = lasts - m.Time.Sub(pod.Status.StartTime.Time)
		until = "for another " + duration.HumanDuration(left)
	}
	if grace := n.claim.Spec.TerminationGracePeriod; grace != nil && grace.Duration < left {
		return fmt.Sprintf("in spite of %s, Karpenter deletes the pod within %s of the start of a drain (terminationGracePeriod)", subject, duration.HumanDuration(grace.Duration))
	}
	return subject + " holds up the drain " + until
}

// lostDaemons says, by DaemonSet, why it would run on none of a group's new nodes.
func (m *model) lostDaemons(replacements []*placement) map[workload]string {
	lost := map[workload]string{}
	for _, daemon := range m.daemons {
		switch accepting := predicates.Filter(replacements, m.rulesOf(daemon).accept); {
		case len(replacements) == 0:
		case len(accepting) == 0:
			lost[daemon.workload] = "the DaemonSet does not select or tolerate the group's new nodes, so it would stop running there"
		case !slices.ContainsFunc(accepting, func(n *placement) bool { return daemon.requests.fits(m.amountsOf(n.Status.Allocatable)) }):
			lost[daemon.workload] = "the DaemonSet's pod is too large for the group's new nodes"
		}
	}
	return lost
}

func neverAllows(budget *policyv1.PodDisruptionBudget) bool {
	return budget.Status.ExpectedPods > 0 && budget.Status.DesiredHealthy >= budget.Status.ExpectedPods
}

// budgetIndex holds the PodDisruptionBudgets that cover each pod.
type budgetIndex map[*podInfo][]*policyv1.PodDisruptionBudget

func (m *model) budgetIndex() budgetIndex {
	covering := budgetIndex{}
	for _, budget := range m.Budgets {
		for _, pod := range m.index.podsMatching(podSelector{sets.New(budget.Namespace), asSelector(budget.Spec.Selector)}) {
			covering[pod] = append(covering[pod], budget)
		}
	}
	return covering
}

// gaps holds the ready pods of each workload that has all of them on one old node, with why the workload will be down while they move.
// That is empty where a successor starts first.
func (m *model) gaps(g *GroupChange, old []*node) map[*podInfo]string {
	deployments := lo.KeyBy(m.Deployments, func(d *appsv1.Deployment) workload { return workload{d.Namespace, "Deployment/" + d.Name} })
	serves := func(pod *podInfo) bool {
		return pod.comesBack && kubectlpods.IsPodReady(pod.Pod) && !live.IsJob(pod.Pod)
	}
	owner := func(pod *podInfo) workload { return pod.workload }
	total := lo.CountValuesBy(predicates.Filter(m.pods, serves), owner)
	gaps := map[*podInfo]string{}
	for _, n := range old {
		for w, pods := range lo.GroupBy(predicates.Filter(n.pods, serves), owner) {
			if len(pods) < total[w] {
				continue
			}
			own := lo.Compact(lo.Map(live.ClaimsOf(pods[0].Pod), func(name string, _ int) *corev1.PersistentVolumeClaim {
				return m.storage.claims[types.NamespacedName{Namespace: w.namespace, Name: name}]
			}))
			gap := live.WhyGap(pods[0].Pod, deployments[w], own)
			if gap == "" && g.Drifts {
				gap = "Karpenter evicts a pod before its successor starts"
			}
			for _, pod := range pods {
				gaps[pod] = gap
			}
		}
	}
	return gaps
}
