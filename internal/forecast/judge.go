package forecast

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	kubectlpods "k8s.io/kubectl/pkg/util/podutils"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// tally counts pods by workload and reason.
type tally map[ops.Pods]int

func (t tally) add(pod *corev1.Pod, reason string) {
	w := workloadOf(pod)
	t[ops.Pods{Namespace: w.namespace, Owner: w.owner, Reason: reason}]++
}

// list never returns nil, so that JSON has a list.
func (t tally) list() []ops.Pods {
	list := []ops.Pods{}
	for entry, n := range t {
		entry.Pods = n
		list = append(list, entry)
	}
	slices.SortFunc(list, func(a, b ops.Pods) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Owner, b.Owner), strings.Compare(a.Reason, b.Reason))
	})
	return list
}

// verdict is what is said of a pod that has no node.
type verdict struct {
	reason  string
	certain bool
}

// verdicts explains pods that found no node. It does so once a workload, unless volumes set its pods apart.
func (s *simulation) verdicts(ctx context.Context, own string) func(*corev1.Pod) verdict {
	type key struct {
		workload
		uid types.UID
	}
	known := map[key]verdict{}
	explain := func(pod *corev1.Pod) verdict {
		if reason, certain := s.obstacle(ctx, pod); reason != "" {
			return verdict{reason, certain}
		}
		for _, group := range s.groups() {
			if reason := s.mightGrow(ctx, pod, group); reason != "" {
				return verdict{reason: reason}
			}
		}
		return verdict{s.whyNowhere(ctx, pod, own), true}
	}
	return func(pod *corev1.Pod) verdict {
		k := key{workload: workloadOf(pod)}
		if len(pod.Spec.Volumes) > 0 {
			k.uid = pod.UID
		}
		if _, done := known[k]; !done {
			known[k] = explain(pod)
		}
		return known[k]
	}
}

// judge sums up the cautious run and the hopeful one for a group that loses the old nodes.
func judge(ctx context.Context, g *GroupChange, old []*node, worst, best *outcome) *ops.Forecast {
	unschedulable, unknown, judged, moved := tally{}, tally{}, sets.New[types.UID](), 0
	for _, n := range old {
		for _, pod := range predicates.Filter(n.pods, comesBack) {
			moved++
			if reason, certain := worst.obstacle(ctx, pod); reason != "" && !certain {
				unknown.add(pod, reason)
				judged.Insert(pod.UID)
			}
		}
	}
	open := func(pod *corev1.Pod) bool { return !judged.Has(pod.UID) }
	if left := predicates.Filter(worst.withoutNode[g.Name], open); len(left) > 0 {
		explain, counted := best.verdicts(ctx, g.Name), map[workload]int{}
		for _, pod := range predicates.Filter(best.withoutNode[g.Name], open) {
			counted[workloadOf(pod)]++
			if best.unreplaced.Has(g.Name) {
				unknown.add(pod, "the size of the group's new machine type is not known")
			} else if v := explain(pod); v.certain {
				unschedulable.add(pod, v.reason)
			} else {
				unknown.add(pod, v.reason)
			}
		}
		// The pods that the hopeful run placed come last, since the doubt is about them.
		placed := predicates.Filter(left, func(pod *corev1.Pod) bool { return best.nodeOf(pod) != nil })
		for _, pod := range slices.Concat(best.unplaced(left), placed) {
			if counted[workloadOf(pod)]--; counted[workloadOf(pod)] < 0 {
				unknown.add(pod, best.doubt(ctx, pod))
			}
		}
	}

	// Launches are those of a run that has a place for every pod but the unschedulable ones.
	run := worst
	if len(worst.withoutNode[g.Name]) > lo.Sum(lo.Values(unschedulable)) {
		run = best
	}
	launched := predicates.Filter(run.launched, func(n *node) bool { return n.launch.cause == g.Name })
	result := &ops.Forecast{
		Nodes: len(old), Moved: &moved, Unschedulable: unschedulable.list(), Unknown: unknown.list(),
		Warnings: worst.warnings(g, old, launched), AwaitsRollingUpdate: g.AwaitsRollingUpdate,
	}
	blind := len(run.withoutNode[g.Name]) > lo.Sum(lo.Values(unschedulable)) || run.unreplaced.Has(g.Name) || slices.ContainsFunc(sortedValues(run.pools), func(p *pool) bool {
		return p.group == g.Name && p.resolved && (!run.canLaunch(p) || len(p.types) == 0 && p.unknown != "")
	})
	if worst.Catalog == nil {
		result.Notes = []string{"Launches and cost are left out: " + worst.Unread[PartCatalog] + "."}
	} else if result.Notes = worst.Catalog.Prices.Missing; !blind {
		result.Launches, result.HourlyCost = launchesOf(g.Name, launched), worst.costOf(g.Name, old, launched)
	}
	return result
}

func launchesOf(group string, nodes []*node) []ops.Launch {
	launches := []ops.Launch{}
	for _, n := range nodes {
		l := ops.Launch{InstanceType: n.Labels[corev1.LabelInstanceTypeStable], CapacityType: n.capacityType(), Zone: n.launch.zone}
		if n.group != group {
			l.Group = n.group
		}
		i := slices.IndexFunc(launches, func(other ops.Launch) bool { other.Count = 0; return other == l })
		if i < 0 {
			i, launches = len(launches), append(launches, l)
		}
		launches[i].Count++
	}
	slices.SortFunc(launches, func(a, b ops.Launch) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.InstanceType, b.InstanceType), strings.Compare(a.CapacityType, b.CapacityType), strings.Compare(a.Zone, b.Zone))
	})
	return launches
}

// costOf is nil unless every node has a price. After the change, the group is charged with all that is launched because of it.
func (m *model) costOf(group string, old, launched []*node) *ops.Cost {
	var before, least, most float64
	for _, n := range m.nodes {
		if n.group != group || n.leaving || n.joining && n.Spec.ProviderID == "" {
			continue
		}
		price, known := m.priceOf(n)
		if !known {
			return nil
		}
		if before += price; !slices.Contains(old, n) {
			least, most = least+price, most+price
		}
	}
	for _, n := range launched {
		if n.launch.least == 0 {
			return nil
		}
		least, most = least+n.launch.least, most+n.launch.most
	}
	prices := m.Catalog.Prices
	cost := &ops.Cost{Before: roundPrice(before), After: roundPrice(least), Currency: prices.Currency, Source: prices.Source, Date: prices.Date}
	if roundPrice(most) > cost.After {
		cost.AfterMax = roundPrice(most)
	}
	return cost
}

func roundPrice(price float64) float64 { return math.Round(price*1e5) / 1e5 }

// warnings names the pods that a drain loses or cannot evict.
func (m *model) warnings(g *GroupChange, old, launched []*node) []ops.Pods {
	warnings, budgets := tally{}, m.budgetIndex()
	replacements := predicates.Filter(launched, func(n *node) bool { return n.group == g.Name })
	lost, gaps := m.lostDaemons(replacements), m.gaps(g, old)
	for _, n := range old {
		for _, pod := range predicates.Filter(n.pods, podutils.IsActive) {
			owner := metav1.GetControllerOfNoCopy(pod)
			switch {
			case owner == nil:
				warnings.add(pod, "the pod has no owner, so nothing will start it again")
			case lost[owner.UID] != "":
				warnings.add(pod, lost[owner.UID])
			}
			if pod.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true" && n.claim != nil {
				warnings.add(pod, "the annotation "+karpv1.DoNotDisruptAnnotationKey+" holds up the drain until the pod ends")
			}
			if !podutils.IsReschedulable(pod) {
				continue
			}
			gap, lone := gaps[pod]
			if gap != "" {
				warnings.add(pod, "no pod will be ready while it moves: "+gap)
			}
			switch covering := budgets.covering(pod); {
			case len(covering) > 1:
				warnings.add(pod, fmt.Sprintf("the PodDisruptionBudgets %s and %s both cover the pod, so it can never be evicted", covering[0].Name, covering[1].Name))
			case len(covering) == 1 && neverAllows(covering[0]) && (!lone || gap != "" || !live.FreedBySuccessor(covering[0])):
				warnings.add(pod, "the PodDisruptionBudget "+covering[0].Name+" can never allow the drain, since it needs every pod")
			}
		}
	}
	list := warnings.list()
	if reason := m.Unread[PartBudgets]; reason != "" {
		list = append(list, ops.Pods{Reason: "the PodDisruptionBudgets could not be read (" + reason + ")"})
	}
	return list
}

// lostDaemons says, by DaemonSet, why it would run on none of a group's new nodes.
func (m *model) lostDaemons(replacements []*node) map[types.UID]string {
	lost := map[types.UID]string{}
	for _, daemon := range m.daemons {
		test, requests := accepts(daemon), resources.RequestsForPods(daemon)
		switch accepting := predicates.Filter(replacements, func(n *node) bool { return test(n.Node) }); {
		case len(replacements) == 0:
		case len(accepting) == 0:
			lost[daemon.UID] = "the DaemonSet does not select or tolerate the group's new nodes, so it would stop running there"
		case !slices.ContainsFunc(accepting, func(n *node) bool { return lacking(requests, n.Status.Allocatable) == "" }):
			lost[daemon.UID] = "the DaemonSet's pod is too large for the group's new nodes"
		}
	}
	return lost
}

func neverAllows(budget *policyv1.PodDisruptionBudget) bool {
	return budget.Status.ExpectedPods > 0 && budget.Status.DesiredHealthy >= budget.Status.ExpectedPods
}

type budgetSelector struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// budgetIndex holds the PodDisruptionBudgets by namespace.
type budgetIndex map[string][]budgetSelector

func (m *model) budgetIndex() budgetIndex {
	index := budgetIndex{}
	for _, budget := range m.Budgets {
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil {
			index[budget.Namespace] = append(index[budget.Namespace], budgetSelector{budget, selector})
		}
	}
	return index
}

func (index budgetIndex) covering(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
	var budgets []*policyv1.PodDisruptionBudget
	for _, budget := range index[pod.Namespace] {
		if budget.selector.Matches(labels.Set(pod.Labels)) {
			budgets = append(budgets, budget.PodDisruptionBudget)
		}
	}
	return budgets
}

// gaps holds the ready pods of each workload that has all of them on one old node, with why the workload will be down while they move.
// That is empty where a successor starts first.
func (m *model) gaps(g *GroupChange, old []*node) map[*corev1.Pod]string {
	deployments := lo.KeyBy(m.Deployments, func(d *appsv1.Deployment) workload { return workload{d.Namespace, "Deployment/" + d.Name} })
	claims := lo.KeyBy(m.VolumeClaims, func(c *corev1.PersistentVolumeClaim) string { return c.Namespace + "/" + c.Name })
	serves := func(pod *corev1.Pod) bool { return comesBack(pod) && kubectlpods.IsPodReady(pod) && !live.IsJob(pod) }
	total := lo.CountValuesBy(predicates.Filter(m.Pods, serves), workloadOf)
	gaps := map[*corev1.Pod]string{}
	for _, n := range old {
		for w, pods := range lo.GroupBy(predicates.Filter(n.pods, serves), workloadOf) {
			if len(pods) < total[w] {
				continue
			}
			own := lo.FilterMap(live.ClaimsOf(pods[0]), func(name string, _ int) (*corev1.PersistentVolumeClaim, bool) {
				return claims[w.namespace+"/"+name], claims[w.namespace+"/"+name] != nil
			})
			gap := live.WhyGap(pods[0], deployments[w], own)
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
