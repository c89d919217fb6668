package forecast

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
)

// rules is what a pod asks of a node, its resources, ports and volumes aside. Pods that scheduling cannot tell apart share them.
type rules struct {
	nodeRules
	spread                 []spreadRule
	affinity, antiAffinity []*term
	// keys are the labels of a node that these rules read.
	keys []string
}

// nodeRules tests a node's labels and its taints.
type nodeRules struct{ selects, tolerates *nodeTest }

func (r nodeRules) accept(n *placement) bool { return r.selects.passes(n) && r.tolerates.passes(n) }

// waitsForOthers reports whether a pod that has no place may get one once others are placed.
func (r *rules) waitsForOthers() bool { return len(r.affinity)+len(r.spread) > 0 }

// nodeTest is a test of a node's name, labels or taints that remembers its answers.
type nodeTest struct {
	// id is equal for tests that ask the same.
	id      string
	test    func(*placement) bool
	answers []answer
}

type answer uint8

const (
	unasked answer = iota
	passed
	failed
)

func (t *nodeTest) passes(n *placement) bool {
	if n.id >= len(t.answers) {
		t.answers = append(t.answers, make([]answer, n.id+1-len(t.answers))...)
	}
	if t.answers[n.id] == unasked {
		t.answers[n.id] = lo.Ternary(t.test(n), passed, failed)
	}
	return t.answers[n.id] == passed
}

// shared returns the value that a map holds for a key, and makes it first if there is none.
func shared[K comparable, V any](values map[K]V, key K, create func() V) V {
	value, known := values[key]
	if !known {
		value = create()
		values[key] = value
	}
	return value
}

// idOf is equal for objects that are.
func idOf(object interface{ Marshal() ([]byte, error) }) string {
	data, _ := object.Marshal() // Generated code that cannot fail.
	return string(data)
}

func (m *model) nodeTest(id string, create func() func(*placement) bool) *nodeTest {
	return shared(m.nodeTests, id, func() *nodeTest { return &nodeTest{id: id, test: create()} })
}

// selecting tests for a node selector, and for one of the terms if there are any.
func (m *model) selecting(selector map[string]string, terms []corev1.NodeSelectorTerm) *nodeTest {
	spec := corev1.PodSpec{NodeSelector: selector}
	if len(terms) > 0 {
		spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
	}
	return m.nodeTest("selects"+idOf(&spec), func() func(*placement) bool {
		required := nodeaffinity.NewRequiredNodeAffinity(selector, spec.Affinity)
		return func(n *placement) bool {
			matches, _ := required.Match(n.Node) // A term that cannot be read matches nothing.
			return matches
		}
	})
}

// term selects pods, which are then counted by a label of their nodes.
type term struct {
	podSelector
	key string
	// number orders the terms.
	number int
	// among is nil, or tells the nodes whose pods count.
	among *nodeTest
	// repelledBy holds the pods that have it as an anti-affinity.
	repelledBy []*podInfo
}

func (m *model) term(selector podSelector, key string, among *nodeTest) *term {
	return shared(m.termsByID, termID{selector.id(), key, among}, func() *term {
		t := &term{podSelector: selector, key: key, number: len(m.termsByID), among: among}
		m.index.addTerm(t)
		return t
	})
}

type termID struct {
	selector, key string
	among         *nodeTest
}

// spreadRule is a topology spread constraint that must be met.
type spreadRule struct {
	*term
	maxSkew, minDomains int
	// self is 1 if the pod itself counts.
	self int
}

// rulesOf works a pod's rules out on first use, since most pods never move.
func (m *model) rulesOf(pod *podInfo) *rules {
	if pod.rules != nil {
		return pod.rules
	}
	bare := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels}, Spec: pod.Spec}
	bare.Spec.NodeName, bare.Spec.TopologySpreadConstraints = "", m.spreadOf(pod.Pod)
	if len(pod.Spec.Volumes) > 0 {
		// An ephemeral volume's claim is named after its pod.
		bare.Name = pod.Name
	}
	pod.rules = shared(m.rulesByID, idOf(&bare), func() *rules { return m.newRules(&bare) })
	for _, t := range pod.rules.antiAffinity {
		t.repelledBy = append(t.repelledBy, pod)
	}
	return pod.rules
}

func (m *model) newRules(pod *corev1.Pod) *rules {
	r := &rules{keys: labelKeys(pod)}
	r.selects = m.selecting(pod.Spec.NodeSelector, requiredNodeTerms(pod))
	r.tolerates = m.nodeTest("tolerates"+idOf(&corev1.PodSpec{Tolerations: pod.Spec.Tolerations}), func() func(*placement) bool {
		return func(n *placement) bool { return untolerated(pod, n.taints) == nil }
	})

	affinity, antiAffinity := requiredTerms(pod)
	for _, t := range antiAffinity {
		r.antiAffinity = append(r.antiAffinity, m.term(m.selectorOf(pod, t), t.TopologyKey, nil))
	}
	if len(affinity) > 0 {
		// kube-scheduler counts only the pods that meet all of the terms.
		all := lo.Reduce(affinity[1:], func(all podSelector, t corev1.PodAffinityTerm, _ int) podSelector {
			return all.and(m.selectorOf(pod, t))
		}, m.selectorOf(pod, affinity[0]))
		r.affinity = lo.Map(affinity, func(t corev1.PodAffinityTerm, _ int) *term { return m.term(all, t.TopologyKey, nil) })
	}

	constraints := required(pod.Spec.TopologySpreadConstraints)
	for _, c := range constraints {
		selector := m.selectorOf(pod, corev1.PodAffinityTerm{LabelSelector: c.LabelSelector, MatchLabelKeys: c.MatchLabelKeys})
		rule := spreadRule{maxSkew: int(c.MaxSkew), minDomains: int(fi.ValueOf(c.MinDomains)), self: lo.Ternary(selector.matches(pod), 1, 0)}
		if selector.labels.Empty() {
			// For a spread, kube-scheduler takes an empty selector to count no pod.
			selector.labels = labels.Nothing()
		}
		rule.term = m.term(selector, c.TopologyKey, m.eligible(r.nodeRules, c, constraints))
		r.spread = append(r.spread, rule)
	}
	return r
}

func required(constraints []corev1.TopologySpreadConstraint) []corev1.TopologySpreadConstraint {
	return predicates.Filter(constraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable != corev1.ScheduleAnyway })
}

// eligible tells the nodes that one of a pod's spread constraints takes into account.
func (m *model) eligible(r nodeRules, c corev1.TopologySpreadConstraint, all []corev1.TopologySpreadConstraint) *nodeTest {
	var tests []*nodeTest
	if fi.ValueOf(c.NodeAffinityPolicy) != corev1.NodeInclusionPolicyIgnore {
		tests = append(tests, r.selects)
	}
	if fi.ValueOf(c.NodeTaintsPolicy) == corev1.NodeInclusionPolicyHonor {
		tests = append(tests, r.tolerates)
	}
	tests = append(tests, m.selecting(nil, []corev1.NodeSelectorTerm{{MatchExpressions: lo.Map(all, func(c corev1.TopologySpreadConstraint, _ int) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: c.TopologyKey, Operator: corev1.NodeSelectorOpExists}
	})}}))
	return m.nodeTest(fmt.Sprintf("all%q", lo.Map(tests, func(t *nodeTest, _ int) string { return t.id })), func() func(*placement) bool {
		return func(n *placement) bool { return lo.EveryBy(tests, func(t *nodeTest) bool { return t.passes(n) }) }
	})
}

// selectorOf also adds the pod's own labels that a term names, as the API server does.
func (m *model) selectorOf(pod *corev1.Pod, t corev1.PodAffinityTerm) podSelector {
	s := podSelector{namespaces: sets.New(t.Namespaces...), labels: asSelector(t.LabelSelector)}
	add := func(keys []string, operator selection.Operator) {
		for _, key := range keys {
			if requirement, err := labels.NewRequirement(key, operator, []string{pod.Labels[key]}); err == nil && lo.HasKey(pod.Labels, key) {
				s.labels = s.labels.Add(*requirement)
			}
		}
	}
	add(t.MatchLabelKeys, selection.In)
	add(t.MismatchLabelKeys, selection.NotIn)
	switch namespaces := asSelector(t.NamespaceSelector); {
	case t.NamespaceSelector == nil && len(t.Namespaces) == 0:
		s.namespaces.Insert(pod.Namespace)
	case namespaces.Empty():
		s.namespaces = nil
	case t.NamespaceSelector != nil:
		for _, namespace := range m.Namespaces {
			if namespaces.Matches(labels.Set(namespace.Labels)) {
				s.namespaces.Insert(namespace.Name)
			}
		}
	}
	return s
}

// asSelector takes a selector that cannot be read to match nothing.
func asSelector(selector *metav1.LabelSelector) labels.Selector {
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
		return parsed
	}
	return labels.Nothing()
}

// labelKeys returns the labels of a node that decide whether the pod can run there, its volumes aside.
func labelKeys(pod *corev1.Pod) []string {
	keys := append(lo.Keys(pod.Spec.NodeSelector), keysOf(requiredNodeTerms(pod))...)
	for _, constraint := range required(pod.Spec.TopologySpreadConstraints) {
		keys = append(keys, constraint.TopologyKey)
	}
	for _, term := range slices.Concat(requiredTerms(pod)) {
		keys = append(keys, term.TopologyKey)
	}
	return keys
}

func keysOf(terms []corev1.NodeSelectorTerm) (keys []string) {
	for _, term := range terms {
		for _, expression := range term.MatchExpressions {
			keys = append(keys, expression.Key)
		}
	}
	return keys
}
