package pools

import (
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// View is the part of a NodePool that a group has fields for. Karpenter's own type would fail
// on a bad duration or quantity without naming the field, where admission names it.
type View struct {
	Spec struct {
		Replicas *int32 `json:"replicas"`
		Limits   struct {
			Nodes any `json:"nodes"`
		} `json:"limits"`
		Disruption struct {
			Budgets []struct {
				Nodes    string   `json:"nodes"`
				Schedule string   `json:"schedule"`
				Reasons  []string `json:"reasons"`
			} `json:"budgets"`
		} `json:"disruption"`
		Template struct {
			Metadata karpv1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
				Taints       []corev1.Taint                   `json:"taints"`
				ExpireAfter  string                           `json:"expireAfter"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Values returns the values of the first requirement with that key and operator.
func (p *View) Values(key string, operator corev1.NodeSelectorOperator) []string {
	for _, r := range p.Spec.Template.Spec.Requirements {
		if r.Key == key && r.Operator == operator {
			return r.Values
		}
	}
	return nil
}

// In returns the values that a label must have one of.
func (p *View) In(key string) []string { return p.Values(key, corev1.NodeSelectorOpIn) }

// View returns the pool's View. A field of the wrong type is left empty.
func (p *Pair) View() *View {
	var view View
	_, _ = Decode(p.Pool.Object, &view) // The import reports it.
	return &view
}
