package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// NodeExplanation says why a node is there.
//
//promise:json explain node
type NodeExplanation struct {
	Node         string `json:"node"`
	Group        string `json:"group"`
	NodeClaim    string `json:"nodeClaim,omitempty"`
	InstanceType string `json:"instanceType,omitempty"`
	CapacityType string `json:"capacityType,omitempty"`
	Zone         string `json:"zone,omitempty"`
	// Launched says when and why, and Notes what is about to happen to it.
	Launched string    `json:"launched"`
	Notes    []string  `json:"notes,omitempty"`
	Blockers []Blocker `json:"blockers"`
}

// Blocker is an object that keeps Karpenter from taking a node away.
type Blocker struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Reason    string `json:"reason"`
	// Blocks holds "consolidation", "replacement" or both.
	Blocks []string `json:"blocks"`
}

const (
	consolidation = "consolidation"
	replacement   = "replacement"
)

func (e *NodeExplanation) block(kind, namespace, name, reason string, blocks ...string) {
	if blocks == nil {
		blocks = []string{consolidation, replacement}
	}
	e.Blockers = append(e.Blockers, Blocker{kind, namespace, name, reason, blocks})
}

// ExplainNode explains a node, named as a Node, a NodeClaim or an instance.
func ExplainNode(ctx context.Context, snap *Snapshot, driver cloud.Forecasts, name string) (*NodeExplanation, error) {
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
	e := &NodeExplanation{
		Node: n.Name, Group: n.group, InstanceType: n.Labels[corev1.LabelInstanceTypeStable], CapacityType: n.capacityType(), Zone: n.Labels[corev1.LabelTopologyZone],
		Launched: m.whyLaunched(n), Blockers: []Blocker{},
	}
	s, _, err := m.simulate(ctx, asItRuns)
	if err != nil {
		return nil, err
	}
	if n.claim == nil {
		e.block(api.KindInstanceGroup, "", n.group, `Karpenter does not manage this node, so only "rolling-update cluster" or "delete instance" replaces it`)
		return e, s.podBlockers(ctx, n, e)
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
	return e, err
}

func (m *model) age(t time.Time) string { return duration.HumanDuration(max(0, m.Time.Sub(t))) }

func (m *model) whyLaunched(n *node) string {
	if n.claim == nil {
		return fmt.Sprintf("It joined %s ago, launched by the cloud to keep its group's size.", m.age(n.CreationTimestamp.Time))
	}
	text := fmt.Sprintf("NodePool %s launched it %s ago", n.poolName(), m.age(n.claim.CreationTimestamp.Time))
	if p := m.pools[n.poolName()]; p != nil && p.isStatic() {
		return fmt.Sprintf("%s, to keep its %s.", text, count(int(*p.Spec.Replicas), "replica"))
	}
	requests := n.claim.Spec.Resources.Requests
	text += fmt.Sprintf(", for pods that needed a node. With the DaemonSets, they requested %s and %s.",
		describeAmount(corev1.ResourceCPU, *requests.Cpu()), describeAmount(corev1.ResourceMemory, *requests.Memory()))
	// Karpenter keeps no record of the pods. Those that it launched for start as soon as the node can take them.
	first, joined := sets.New[string](), n.claim.CreationTimestamp.Time
	if initialized := condition(n.claim.Status.Conditions, karpv1.ConditionTypeInitialized); initialized.IsTrue() {
		joined = initialized.LastTransitionTime.Time
	}
	for _, pod := range predicates.Filter(n.pods, podutils.IsReschedulable) {
		if w := workloadOf(pod); pod.Status.StartTime != nil && pod.Status.StartTime.Sub(joined) < time.Minute {
			first.Insert(strings.Replace(w.owner, "/", " "+w.namespace+"/", 1))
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
	if drifted := condition(n.claim.Status.Conditions, karpv1.ConditionTypeDrifted); drifted.IsTrue() {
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
		return IsKarpenter(pod) && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
}

func (m *model) nodeBlockers(n *node, e *NodeExplanation) {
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
func (s *simulation) podBlockers(ctx context.Context, n *node, e *NodeExplanation) error {
	limits, err := pdb.NewLimits(ctx, s.client())
	if err != nil {
		return err
	}
	var blocks []string
	if n.claim != nil && n.claim.Spec.TerminationGracePeriod != nil {
		// With a terminationGracePeriod, drift goes ahead in spite of them.
		blocks = []string{consolidation}
	}
	index, named := s.budgetIndex(), sets.New[string]()
	for _, pod := range slices.SortedFunc(slices.Values(n.pods), byName) {
		if n.claim != nil && !podutils.IsDisruptable(pod, s.clock, nil) {
			e.block("Pod", pod.Namespace, pod.Name, "it has the annotation "+karpv1.DoNotDisruptAnnotationKey+": "+pod.Annotations[karpv1.DoNotDisruptAnnotationKey], blocks...)
		}
		// Karpenter does not look at the budgets of a pod that it would not evict anyway.
		plain := *pod
		plain.Annotations = nil
		if _, evictable := limits.CanEvictPods([]*corev1.Pod{&plain}, s.clock, nil); evictable {
			continue
		}
		covering := index.covering(pod)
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

func (m *model) poolBlockers(n *node, p *pool, e *NodeExplanation) {
	block := func(reason string, blocks ...string) { e.block(api.KindNodePool, "", p.Name, reason, blocks...) }
	size, busy := 0, 0
	for _, other := range predicates.Filter(m.nodes, func(other *node) bool { return other.poolName() == p.Name && !other.joining }) {
		if size++; other.leaving || !other.isReady() {
			busy++
		}
	}
	empty := !slices.ContainsFunc(n.pods, podutils.IsReschedulable)
	reasons := map[string]karpv1.DisruptionReason{replacement: karpv1.DisruptionReasonDrifted, consolidation: karpv1.DisruptionReasonUnderutilized}
	if empty {
		reasons[consolidation] = karpv1.DisruptionReasonEmpty
	}
	for i, budget := range p.Spec.Disruption.Budgets {
		blocks := predicates.Filter([]string{consolidation, replacement}, func(what string) bool { return budget.Reasons == nil || slices.Contains(budget.Reasons, reasons[what]) })
		if allowed, _ := budget.GetAllowedDisruptions(m.clock, size); allowed <= busy && len(blocks) > 0 {
			reason := describeBudget(i, budget, allowed, busy)
			if pause := pauseOf(p); pause != nil && i == 0 {
				reason = fmt.Sprintf(`its group was %s. "resume cluster" ends that`, pause)
			}
			block(reason, blocks...)
		}
	}

	after := p.Spec.Disruption.ConsolidateAfter.Duration
	switch {
	case p.isStatic():
		block("it is static, and keeps "+count(int(*p.Spec.Replicas), "node")+" whatever the pods need (spec.minSize)", consolidation)
		if limit, limited := p.Spec.Limits[resources.Node]; limited && limit.Value() <= int64(size) {
			block("its limit of "+count(int(limit.Value()), "node")+" leaves no room to launch a replacement first (spec.maxSize)", replacement)
		}
	case after == nil:
		block("consolidateAfter is Never", consolidation)
	case !empty && p.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty:
		block("its consolidationPolicy is WhenEmpty, and the node has pods", consolidation)
	case !n.joining && !condition(n.claim.Status.Conditions, karpv1.ConditionTypeConsolidatable).IsTrue():
		since := cmp.Or(n.claim.Status.LastPodEventTime, n.claim.CreationTimestamp)
		block(fmt.Sprintf("consolidateAfter is %s, and the node's pods last changed %s ago", duration.HumanDuration(*after), m.age(since.Time)), consolidation)
	}
}

// pauseOf returns the pause that a pool's first budget stands for, or nil.
func pauseOf(p *pool) *published.Pause {
	object := &unstructured.Unstructured{}
	object.SetAnnotations(p.Annotations)
	return published.PauseOf(object)
}

func describeBudget(i int, budget karpv1.Budget, allowed, busy int) string {
	text := fmt.Sprintf("spec.disruption.budgets[%d] lets no node go", i)
	if allowed > 0 {
		text = fmt.Sprintf("spec.disruption.budgets[%d] lets %s go at a time, and counts %d as going or not ready", i, count(allowed, "node"), busy)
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
func (s *simulation) schedulingBlockers(ctx context.Context, n *node, p *pool, e *NodeExplanation) error {
	s.drain(n)
	pods := predicates.Filter(n.pods, podutils.IsReschedulable)
	results, err := s.solve(ctx, pods)
	if err != nil {
		return err
	}
	placed := sets.New[string]()
	for _, existing := range results.ExistingNodes {
		for _, pod := range existing.Pods {
			placed.Insert(string(pod.UID))
		}
	}
	for _, claim := range results.NewNodeClaims {
		for _, pod := range claim.Pods {
			placed.Insert(string(pod.UID))
		}
	}
	explain := s.verdicts(ctx, n.group)
	left := predicates.Filter(slices.SortedFunc(slices.Values(pods), byName), func(pod *corev1.Pod) bool { return !placed.Has(string(pod.UID)) })
	for _, pod := range left {
		if v := explain(pod); v.certain {
			e.block("Pod", pod.Namespace, pod.Name, "it would find no other node: "+v.reason)
		} else {
			e.Notes = append(e.Notes, fmt.Sprintf("Whether pod %s/%s could move is not known: %s.", pod.Namespace, pod.Name, v.reason))
		}
	}
	if len(left) == 0 && len(results.NewNodeClaims) > 0 {
		if reason := s.noSaving(ctx, n, p, results.NewNodeClaims); reason != "" {
			e.block("Node", "", n.Name, "the other nodes cannot take its pods, and "+reason, consolidation)
		}
	}
	return nil
}

// noSaving says why Karpenter would not swap a node for these claims.
func (s *simulation) noSaving(ctx context.Context, n *node, p *pool, claims []*provisioning.NodeClaim) string {
	if len(claims) > 1 {
		return "it would take " + count(len(claims), "new node") + " to hold them"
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

// String is the explanation for people.
func (e *NodeExplanation) String() string {
	var text strings.Builder
	details := predicates.Filter([]string{e.InstanceType, e.CapacityType, e.Zone}, func(s string) bool { return s != "" })
	fmt.Fprintf(&text, "Node %s (%s) belongs to %s.\n", e.Node, strings.Join(details, ", "), cmp.Or(e.Group, "no group"))
	for _, line := range append([]string{e.Launched}, e.Notes...) {
		fmt.Fprintln(&text, line)
	}
	for i, what := range []string{consolidation, replacement} {
		done := []string{"consolidated", "replaced"}[i]
		blockers := predicates.Filter(e.Blockers, func(b Blocker) bool { return slices.Contains(b.Blocks, what) })
		if len(blockers) == 0 {
			fmt.Fprintf(&text, "\nNothing keeps it from being %s.\n", done)
			continue
		}
		fmt.Fprintf(&text, "\nWhat keeps it from being %s:\n", done)
		for _, b := range blockers {
			fmt.Fprintf(&text, "  %s %s: %s\n", b.Kind, strings.TrimPrefix(b.Namespace+"/"+b.Name, "/"), b.Reason)
		}
	}
	return text.String()
}
