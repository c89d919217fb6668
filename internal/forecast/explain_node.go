package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	kubectlpods "k8s.io/kubectl/pkg/util/podutils"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func (e *explainedNode) block(kind, namespace, name, reason string, blocks ...string) {
	if blocks == nil {
		blocks = []string{ops.Consolidation, ops.Replacement}
	}
	e.Blockers = append(e.Blockers, ops.Blocker{Kind: kind, Namespace: namespace, Name: name, Reason: reason, Blocks: blocks})
}

// ExplainNode explains a node, named as a Node, a NodeClaim or an instance.
func ExplainNode(ctx context.Context, snap *Snapshot, driver cloud.Forecasts, name string) (*ops.NodeExplanation, error) {
	ctx = karpenterContext(ctx, snap)
	m, err := newModel(snap, driver, Change{})
	if err != nil {
		return nil, err
	}
	names := sets.New(name)
	i := slices.IndexFunc(m.nodes, func(n *node) bool { return n.isNamed(names) })
	if i < 0 {
		return nil, fmt.Errorf(`the cluster has no node, NodeClaim or instance %s. "get instances" lists them`, name)
	}
	n := m.nodes[i]
	e := &explainedNode{
		Node: n.Name, Group: n.group, InstanceType: n.Labels[corev1.LabelInstanceTypeStable], CapacityType: n.capacityType(), Zone: n.Labels[corev1.LabelTopologyZone],
		Launched: m.whyLaunched(n), Blockers: []ops.Blocker{},
	}
	s, _ := m.simulate(asItRuns)
	if n.claim == nil {
		e.block(api.KindInstanceGroup, "", n.group, `Karpenter does not manage this node, so only "rolling-update cluster" or "delete instance" replaces it`)
		return &e.NodeExplanation, s.podBlockers(ctx, n, e)
	}
	e.NodeClaim, e.Notes = n.claim.Name, m.prospects(n)
	m.nodeBlockers(n, e)
	if err := s.podBlockers(ctx, n, e); err != nil {
		return nil, err
	}
	p := m.pools[n.poolName()]
	switch {
	case n.leaving:
	case p == nil:
		e.block(api.KindNodePool, "", n.poolName(), "it does not exist, or is being deleted")
	default:
		m.poolBlockers(n, p, e)
		if !p.isStatic() && !n.joining {
			err = s.schedulingBlockers(ctx, n, p, e)
		}
	}
	return &e.NodeExplanation, err
}

func (m *model) age(t time.Time) string { return duration.HumanDuration(max(0, m.Time.Sub(t))) }

func (m *model) whyLaunched(n *node) string {
	if n.claim == nil {
		return fmt.Sprintf("It joined %s ago, launched by the cloud to keep its group's size.", m.age(n.CreationTimestamp.Time))
	}
	text := fmt.Sprintf("NodePool %s launched it %s ago", n.poolName(), m.age(n.claim.CreationTimestamp.Time))
	if p := m.pools[n.poolName()]; p != nil && p.isStatic() {
		return fmt.Sprintf("%s, to keep its %s.", text, words.Count(int(*p.Spec.Replicas), "replica"))
	}
	requests := n.claim.Spec.Resources.Requests
	text += fmt.Sprintf(", for pods that needed a node. With the DaemonSets, they requested %s and %s.",
		describeAmount(corev1.ResourceCPU, *requests.Cpu()), describeAmount(corev1.ResourceMemory, *requests.Memory()))
	// Karpenter keeps no record of the pods. Those that it launched for start as soon as the node can take them.
	first, joined := sets.New[string](), n.claim.CreationTimestamp.Time
	if initialized := api.Condition(n.claim.Status.Conditions, karpv1.ConditionTypeInitialized); initialized.IsTrue() {
		joined = initialized.LastTransitionTime.Time
	}
	for _, pod := range n.evicted() {
		if pod.Status.StartTime != nil && pod.Status.StartTime.Sub(joined) < time.Minute {
			first.Insert(pod.workload.String())
		}
	}
	if first.Len() > 0 {
		text += " There from the start: " + strings.Join(sets.List(first), ", ") + "."
	}
	return text
}

// prospects says what Karpenter has in store for a node.
func (m *model) prospects(n *node) (notes []string) {
	if n.leaving {
		notes = append(notes, "It is being drained.")
	}
	if drifted := api.Condition(n.claim.Status.Conditions, karpv1.ConditionTypeDrifted); drifted.IsTrue() {
		notes = append(notes, fmt.Sprintf("It drifted %s ago (%s), and is due to be replaced.", m.age(drifted.LastTransitionTime.Time), drifted.Reason))
	}
	if lifetime := n.claim.Spec.ExpireAfter.Duration; lifetime != nil {
		notes = append(notes, "It expires at "+n.claim.CreationTimestamp.Add(*lifetime).UTC().Format(time.RFC3339)+", whatever its pool's budgets say.")
	}
	if reason := m.Unread[PartBudgets]; reason != "" {
		notes = append(notes, "A PodDisruptionBudget may hold it too. They could not be read: "+reason+".")
	}
	return notes
}

func (m *model) karpenterRuns() bool {
	return slices.ContainsFunc(m.Pods, func(pod *corev1.Pod) bool {
		return IsKarpenter(pod) && kubectlpods.IsPodReady(pod)
	})
}

func (m *model) nodeBlockers(n *node, e *explainedNode) {
	if !m.karpenterRuns() {
		e.block("Deployment", "kube-system", "karpenter", "no pod of Karpenter's controller is ready")
	}
	if n.joining && !n.leaving {
		e.block("NodeClaim", "", n.claim.Name, "its node has not finished joining")
	}
	if n.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true" && !n.leaving {
		e.block("Node", "", n.Name, "it has the annotation "+karpv1.DoNotDisruptAnnotationKey)
	}
}

// podBlockers names every pod and PodDisruptionBudget that would stop a drain. Karpenter's events name only the first.
func (s *simulation) podBlockers(ctx context.Context, n *node, e *explainedNode) error {
	limits, err := pdb.NewLimits(ctx, s.reader())
	if err != nil {
		return err
	}
	var blocks []string
	if n.claim != nil && n.claim.Spec.TerminationGracePeriod != nil {
		// With a terminationGracePeriod, drift goes ahead in spite of them.
		blocks = []string{ops.Consolidation}
	}
	budgets, named := s.budgetIndex(), sets.New[string]()
	for _, pod := range slices.SortedFunc(slices.Values(n.pods), byName) {
		if n.claim != nil && !podutils.IsDisruptable(pod.Pod, s.clock, nil) {
			e.block("Pod", pod.Namespace, pod.Name, "it has the annotation "+karpv1.DoNotDisruptAnnotationKey+": "+pod.Annotations[karpv1.DoNotDisruptAnnotationKey], blocks...)
		}
		// Karpenter does not look at the budgets of a pod that it would not evict anyway.
		plain := *pod.Pod
		plain.Annotations = nil
		if _, evictable := limits.CanEvictPods([]*corev1.Pod{&plain}, s.clock, nil); evictable {
			continue
		}
		covering := budgets[pod]
		for _, budget := range covering {
			reason := fmt.Sprintf("it allows no eviction of pod %s now, with %d healthy of the %d that it needs", pod.Name, budget.Status.CurrentHealthy, budget.Status.DesiredHealthy)
			if len(covering) > 1 {
				reason = "it and another both cover pod " + pod.Name + ", which can then never be evicted"
			} else if neverAllows(budget) {
				reason = "it can never allow the eviction of pod " + pod.Name + ", since it needs every pod"
			}
			if key := budget.Namespace + "/" + budget.Name; !named.Has(key) {
				named.Insert(key)
				e.block("PodDisruptionBudget", budget.Namespace, budget.Name, reason, blocks...)
			}
		}
	}
	return nil
}

func (m *model) poolBlockers(n *node, p *pool, e *explainedNode) {
	block := func(reason string, blocks ...string) { e.block(api.KindNodePool, "", p.Name, reason, blocks...) }
	size, busy := 0, 0
	for _, other := range predicates.Filter(m.nodes, func(other *node) bool { return other.poolName() == p.Name && !other.joining }) {
		if size++; other.leaving || !live.NodeReady(other.Node) {
			busy++
		}
	}
	empty := len(n.evicted()) == 0
	reasons := map[string]karpv1.DisruptionReason{ops.Replacement: karpv1.DisruptionReasonDrifted, ops.Consolidation: karpv1.DisruptionReasonUnderutilized}
	if empty {
		reasons[ops.Consolidation] = karpv1.DisruptionReasonEmpty
	}
	for i, budget := range p.Spec.Disruption.Budgets {
		blocks := predicates.Filter([]string{ops.Consolidation, ops.Replacement}, func(what string) bool { return budget.Reasons == nil || slices.Contains(budget.Reasons, reasons[what]) })
		if allowed, _ := budget.GetAllowedDisruptions(m.clock, size); allowed <= busy && len(blocks) > 0 {
			reason := describeBudget(i, budget, allowed, busy)
			if pause := published.PauseOf(p); pause != nil && i == 0 {
				reason = fmt.Sprintf(`its group was %s. "resume cluster" ends that`, pause)
			} else if hold := published.HoldOf(p); hold != nil && i == 0 {
				reason = hold.Describe(p.group)
			}
			block(reason, blocks...)
		}
	}

	after := p.Spec.Disruption.ConsolidateAfter.Duration
	switch {
	case p.isStatic():
		block("it is static, and keeps "+words.Count(int(*p.Spec.Replicas), "node")+" whatever the pods need (spec.minSize)", ops.Consolidation)
		if limit, limited := p.Spec.Limits[resources.Node]; limited && limit.Value() <= int64(size) {
			block("its limit of "+words.Count(int(limit.Value()), "node")+" leaves no room to launch a replacement first (spec.maxSize)", ops.Replacement)
		}
	case after == nil:
		block("consolidateAfter is Never", ops.Consolidation)
	case !empty && p.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty:
		block("its consolidationPolicy is WhenEmpty, and the node has pods", ops.Consolidation)
	case !n.joining && !api.ClaimIs(n.claim, karpv1.ConditionTypeConsolidatable):
		since := cmp.Or(n.claim.Status.LastPodEventTime, n.claim.CreationTimestamp)
		block(fmt.Sprintf("consolidateAfter is %s, and the node's pods last changed %s ago", duration.HumanDuration(*after), m.age(since.Time)), ops.Consolidation)
	}
}

func describeBudget(i int, budget karpv1.Budget, allowed, busy int) string {
	text := fmt.Sprintf("spec.disruption.budgets[%d] lets no node go", i)
	if allowed > 0 {
		text = fmt.Sprintf("spec.disruption.budgets[%d] lets %s go at a time, and counts %d as going or not ready", i, words.Count(allowed, "node"), busy)
	}
	if budget.Schedule != nil && budget.Duration != nil {
		return fmt.Sprintf("%s for %s from each %q, which is now", text, duration.HumanDuration(budget.Duration.Duration), *budget.Schedule)
	}
	if allowed == 0 && slices.Equal(budget.Reasons, []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}) {
		return text + `, as under "rollout: manual". "rolling-update cluster" replaces the node`
	}
	return text
}

// minSpotChoices is how many cheaper types Karpenter wants before it swaps one spot node for another.
const minSpotChoices = 15

// schedulingBlockers asks what Karpenter asks before it takes a node of a dynamic pool: where its pods would go, and at what price.
func (s *simulation) schedulingBlockers(ctx context.Context, n *node, p *pool, e *explainedNode) error {
	s.pick = first
	wanting := s.place(s.buffered)
	for _, pod := range s.buffered {
		s.unbind(pod, s.nodeOf(pod))
	}
	s.drain(s.placements[n])
	pods, claims := n.evicted(), []*provisioning.NodeClaim(nil)
	if asking := predicates.Filter(pods, func(pod *podInfo) bool { return s.looksAt(ctx, pod) }); len(asking) > 0 {
		var err error
		if claims, err = s.provision(ctx, asking, true); err != nil {
			return err
		}
	}
	// Karpenter has been shown only some of the nodes of a large cluster.
	left := s.place(s.unplaced(pods))
	explain := s.verdicts(ctx, n.group)
	for _, pod := range slices.SortedFunc(slices.Values(left), byName) {
		if v := explain(pod); v.certain {
			e.block("Pod", pod.Namespace, pod.Name, "it would find no other node: "+v.reason)
		} else {
			e.Notes = append(e.Notes, fmt.Sprintf("Whether pod %s/%s could move is not known: %s.", pod.Namespace, pod.Name, v.reason))
		}
	}
	if len(left) > 0 {
		return nil
	}
	if len(claims) > 0 {
		if reason := s.noSaving(ctx, n, p, claims); reason != "" {
			e.block("Node", "", n.Name, "the other nodes cannot take its pods, and "+reason, ops.Consolidation)
		}
	}
	owner := func(pod *podInfo) workload { return pod.workload }
	before, after := lo.CountValuesBy(wanting, owner), s.place(s.buffered)
	for _, pod := range lo.UniqBy(after, owner) {
		if short := lo.CountValuesBy(after, owner)[pod.workload] - before[pod.workload]; short > 0 {
			_, name, _ := strings.Cut(pod.workload.owner, "/")
			e.block(api.KindBuffer, pod.Namespace, name, "without the node there would be no room for "+words.Count(short, "pod")+" of its headroom", ops.Consolidation)
		}
	}
	return nil
}

// evicted returns the pods that would have to leave the node.
func (n *node) evicted() []*podInfo {
	return predicates.Filter(n.pods, func(pod *podInfo) bool { return !pod.perNode })
}

// noSaving says why Karpenter would not swap a node for these claims.
func (s *simulation) noSaving(ctx context.Context, n *node, p *pool, claims []*provisioning.NodeClaim) string {
	if len(claims) > 1 {
		return "it would take " + words.Count(len(claims), "new node") + " to hold them"
	}
	i := slices.IndexFunc(s.resolve(ctx, p).types, func(t *instanceType) bool { return t.Name == n.Labels[corev1.LabelInstanceTypeStable] })
	if i < 0 {
		return ""
	}
	price, _ := p.types[i].OfferingPrice(n.Labels[corev1.LabelTopologyZone], n.capacityType())
	claim, cheaper := claims[0], 0
	for _, leader := range claim.InstanceTypeOptions {
		cheaper += len(predicates.Filter(s.pools[claim.NodePoolName].alike[leader], func(t *instanceType) bool { return t.Offerings.WorstLaunchPrice(claim.Requirements) < price }))
	}
	spotToSpot := n.capacityType() == karpv1.CapacityTypeSpot && claim.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeSpot)
	switch {
	case cheaper == 0:
		return "no cheaper instance type holds them"
	case spotToSpot && !options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation:
		return "Karpenter swaps one spot node for another only with the feature gate SpotToSpotConsolidation"
	case spotToSpot && cheaper < minSpotChoices:
		return fmt.Sprintf("only %d cheaper types hold them, where a spot node needs %d", cheaper, minSpotChoices)
	}
	return ""
}

// explainedNode is an explanation while its blockers are collected.
type explainedNode struct{ ops.NodeExplanation }
