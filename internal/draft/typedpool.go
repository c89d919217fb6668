package draft

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// ArchitectureKey is the label whose values are the Architectures.
const ArchitectureKey = corev1.LabelArchStable

// Architectures are those that a group can have an image for.
var Architectures = []string{karpv1.ArchitectureAmd64, karpv1.ArchitectureArm64}

// TypedPool is the part of a NodePool that a group has fields for. Karpenter's own type would fail
// on a bad duration or quantity without naming the field, where admission names it.
type TypedPool struct {
	Spec struct {
		Replicas *int32 `json:"replicas"`
		Weight   int32  `json:"weight"`
		Limits   struct {
			Nodes any `json:"nodes"`
		} `json:"limits"`
		Disruption struct {
			ConsolidateAfter string   `json:"consolidateAfter"`
			Budgets          []Budget `json:"budgets"`
		} `json:"disruption"`
		Template struct {
			Metadata karpv1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements"`
				Taints        []corev1.Taint                   `json:"taints"`
				StartupTaints []corev1.Taint                   `json:"startupTaints"`
				ExpireAfter   string                           `json:"expireAfter"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Budget is a disruption budget.
type Budget struct {
	Nodes    string   `json:"nodes"`
	Schedule string   `json:"schedule"`
	Reasons  []string `json:"reasons"`
}

// TypedPoolOf returns a pool's TypedPool. A field of the wrong type is left empty, for the import to report.
func TypedPoolOf(pool map[string]any) *TypedPool {
	var view TypedPool
	Decode(pool, &view, func(_, _, _ string) {})
	return &view
}

// Values returns the values of the first requirement with that key and operator.
func (p *TypedPool) Values(key string, operator corev1.NodeSelectorOperator) []string {
	for _, r := range p.Spec.Template.Spec.Requirements {
		if r.Key == key && r.Operator == operator {
			return r.Values
		}
	}
	return nil
}

// In returns the values that a label must have one of.
func (p *TypedPool) In(key string) []string { return p.Values(key, corev1.NodeSelectorOpIn) }

// NotIn returns the values that a label must have none of, sorted.
func (p *TypedPool) NotIn(key string) []string {
	values := sets.New[string]()
	for _, r := range p.Spec.Template.Spec.Requirements {
		if r.Key == key && r.Operator == corev1.NodeSelectorOpNotIn {
			values.Insert(r.Values...)
		}
	}
	return sets.List(values)
}

// Allows reports whether the pool lets a label have a value. Its own labels bind as requirements do.
func (p *TypedPool) Allows(key, value string) bool {
	if own, ok := p.Spec.Template.Metadata.Labels[key]; ok && own != value {
		return false
	}
	return !slices.ContainsFunc(p.Spec.Template.Spec.Requirements, func(r corev1.NodeSelectorRequirement) bool {
		listed := slices.Contains(r.Values, value)
		return r.Key == key && (r.Operator == corev1.NodeSelectorOpIn && !listed || r.Operator == corev1.NodeSelectorOpNotIn && listed)
	})
}

// Allowed returns those of the values that the pool Allows.
func (p *TypedPool) Allowed(key string, values ...string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !p.Allows(key, value) })
}
