package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// This file decides whether it is certain that a pod which a run has left over has no node.

// verdict is what is said of a pod that has no node.
type verdict struct {
	reason  string
	certain bool
}

// verdicts explains pods that found no node, once for all that are alike. own is the group that they come from, if any.
func (s *simulation) verdicts(ctx context.Context, own string) func(*podInfo) verdict {
	known, groups := map[*rules]verdict{}, s.survey()
	return func(pod *podInfo) verdict {
		return shared(known, s.rulesOf(pod), func() verdict {
			if v := s.obstacle(pod); v.reason != "" {
				return v
			}
			for _, group := range groups {
				if reason := s.mightTake(ctx, pod, group); reason != "" {
					return verdict{reason: reason}
				}
			}
			return verdict{s.whyNowhere(ctx, pod, own, groups), true}
		})
	}
}

// groupView is a group as a simulation has it.
type groupView struct {
	name  string
	nodes []*placement
	pools []*pool
	// worded holds the refusals that follow from labels and taints alone.
	worded map[nodeRules]refusal
}

// survey returns the groups that have a pool or a node, those of the control plane last.
func (s *simulation) survey() []*groupView {
	nodes, pools := lo.GroupBy(s.present, func(n *placement) string { return n.group }), lo.GroupBy(sortedValues(s.pools), func(p *pool) string { return p.group })
	workers, others := lo.FilterReject(lo.Map(sets.List(sets.KeySet(nodes).Union(sets.KeySet(pools)).Delete("")), func(name string, _ int) *groupView {
		return &groupView{name, nodes[name], pools[name], map[nodeRules]refusal{}}
	}), func(g *groupView, _ int) bool {
		return len(g.pools) > 0 || slices.ContainsFunc(g.nodes, (*placement).isWorker)
	})
	return append(workers, others...)
}

// obstacle returns what keeps a pod from every node, or unless that is certain, what keeps the forecast from judging it.
func (m *model) obstacle(pod *podInfo) verdict {
	selectsNamespaces := slices.ContainsFunc(slices.Concat(requiredTerms(pod.Pod)), func(t corev1.PodAffinityTerm) bool { return t.NamespaceSelector != nil })
	scheduler := schedulerOf(pod.Pod)
	profile, configured := m.Profiles[scheduler]
	switch {
	case podutils.HasDRARequirements(pod.Pod):
		return verdict{reason: "the pod has dynamic resource claims, which a forecast does not judge"}
	case selectsNamespaces && m.Unread[PartNamespaces] != "":
		return verdict{reason: "the namespaces that the pod's affinity selects could not be read (" + m.Unread[PartNamespaces] + ")"}
	case pod.volumeProblem() != nil:
		return verdict{pod.volumeProblem().problem, pod.volumeProblem().certain}
	case !configured && scheduler != corev1.DefaultSchedulerName:
		return verdict{reason: "the pod is placed by the scheduler " + scheduler + ", whose rules are not known"}
	case profile.Unknown != "":
		return verdict{reason: "kube-scheduler is configured with " + profile.Unknown + ", which a forecast does not model"}
	case m.Unread[PartScheduler] != "":
		return verdict{reason: "kube-scheduler's default spread is not known (" + m.Unread[PartScheduler] + ")"}
	}
	return verdict{}
}

// mightTake says why a group that has not taken a pod might do so after all, or nothing.
func (s *simulation) mightTake(ctx context.Context, pod *podInfo, g *groupView) string {
	a := s.attempt(pod)
	for _, n := range g.nodes {
		switch h := a.hurdleAt(n); {
		case h >= inDoubt:
			return a.doubtAt(n)
		case h >= full && len(g.pools) == 0 && s.ClusterAutoscaler:
			return "the cluster autoscaler may add a node to " + g.name
		}
	}
	for _, p := range g.pools {
		if s.admits(p, pod) && s.resolve(ctx, p).unknown != "" {
			return "what " + g.name + " launches is not known, because " + p.unknown
		}
		// Karpenter launches nothing for what a node gets only once it has joined, but a replacement that is launched anyway may get it.
		if p.isStatic() || s.admits(p, pod) && !s.asksForDevices(pod) || !s.hasLateTraits(p) {
			continue
		}
		for _, n := range s.examplesOf(ctx, p, pod) {
			if reason := a.guessAbout(n); reason != "" && a.check(n) >= inDoubt && s.withinLimits(p, n.Status.Capacity) {
				return reason
			}
		}
	}
	return ""
}

func (m *model) asksForDevices(pod *podInfo) bool {
	return slices.ContainsFunc(pod.requests[podSlots+1:], func(amount int64) bool { return amount > 0 })
}

// hasLateTraits reports whether a running node of a pool's group has a label or a resource that Karpenter did not launch it with.
func (m *model) hasLateTraits(p *pool) bool {
	return shared(m.lateTraits, p.group, func() bool {
		return slices.ContainsFunc(m.groups[p.group], func(n *node) bool {
			return n.claim != nil && (!lo.EveryBy(lo.Keys(n.Labels), n.isLaunchedWith) ||
				lo.SomeBy(lo.Keys(n.Status.Allocatable), func(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }))
		})
	})
}

// examplesOf makes up one empty node of each kind that a pool launches. Where the pool leaves a label open, they have the value that the pod asks for.
func (s *simulation) examplesOf(ctx context.Context, p *pool, pod *podInfo) []*placement {
	return shared(p.examplesFor, s.rulesOf(pod).selects, func() []*placement {
		typeless := len(s.resolve(ctx, p).types) == 0
		wanted, _ := lo.Find(alternatives(s.forKarpenter(pod)), func(r scheduling.Requirements) bool {
			return p.requirements.IsCompatible(r, scheduling.AllowUndefinedWellKnownLabels)
		})
		wanted = lo.PickBy(wanted, func(key string, _ *scheduling.Requirement) bool {
			return typeless || p.requirements.Has(key) && !karpv1.WellKnownLabels.Has(key) && !slices.Contains(p.class.TypeLabels, key)
		})
		return shared(p.examples, wanted.String(), func() []*placement {
			claim := scheduling.NewRequirements(slices.Concat(p.requirements.Values(), wanted.Values())...)
			var nodes []*node
			for _, t := range p.distinct {
				for _, offering := range t.Offerings {
					nodes = append(nodes, s.nodeFor(p, []choice{{t, offering}}, claim, ""))
				}
			}
			if typeless {
				// Such a pool can still be judged by its labels and taints.
				nodes = append(nodes, &node{group: p.group, launch: &launch{}, Node: &corev1.Node{
					ObjectMeta: metav1.ObjectMeta{Labels: s.labelsOf(choice{&instanceType{}, &cloudprovider.Offering{}}, claim)}, Spec: corev1.NodeSpec{Taints: p.Spec.Template.Spec.Taints},
				}})
			}
			return lo.Map(nodes, func(n *node, _ int) *placement { return s.newPlacement(s.named(n), hopeful) })
		})
	})
}

const inGoodOrder = "the pod fits only if the pods land in a good order, as there is little room to spare"

// doubtAt says why a cautious run may not count on a node that a hopeful one gives the pod. The node may be nil.
func (a *attempt) doubtAt(n *placement) string {
	switch {
	case n == nil:
		return inGoodOrder
	case n.joining:
		return "the pod needs node " + n.Name + ", which has not finished joining"
	case n.launch != nil && fi.ValueOf(a.pools[n.poolName()]).notReady:
		return "the pod needs a new node of NodePool " + n.poolName() + ", which is not Ready"
	}
	return cmp.Or(a.guessAbout(n), inGoodOrder)
}

// guessAbout names a label or a resource that the pod needs, and that a new node may turn out not to have.
func (a *attempt) guessAbout(n *placement) string {
	if reason := a.guessAt(n); reason != "" || n.launch == nil {
		return reason
	}
	least := a.amountsOf(n.launch.leastAllocatable)
	for i, wanted := range a.pod.requests {
		if wanted > least[i] || wanted > 0 && i > podSlots && least[i] < n.whole[i] {
			return fmt.Sprintf("a new node of %s may not have the %s that the pod requests", n.group, a.resources[i])
		}
	}
	return ""
}
