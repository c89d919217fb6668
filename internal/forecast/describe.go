package forecast

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

func describeRequirement(r *scheduling.Requirement) string {
	selector := r.NodeSelectorRequirement()
	slices.Sort(selector.Values)
	switch {
	case selector.Operator == corev1.NodeSelectorOpIn && len(selector.Values) == 1:
		return r.Key + "=" + selector.Values[0]
	case len(selector.Values) == 0:
		return fmt.Sprint(r.Key, " ", selector.Operator)
	}
	return fmt.Sprintf("%s %s (%s)", r.Key, selector.Operator, strings.Join(selector.Values, ", "))
}

func describeAmount(name corev1.ResourceName, amount resource.Quantity) string {
	switch name {
	case corev1.ResourceCPU:
		return fmt.Sprintf("%g CPU", float64(amount.MilliValue())/1000)
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return fmt.Sprintf("%s of %s", resource.NewQuantity(amount.Value()>>20<<20, resource.BinarySI), name)
	case corev1.ResourcePods:
		return "a place"
	}
	return fmt.Sprint(amount.String(), " ", name)
}

func describeLimits(limits karpv1.Limits) string {
	var texts []string
	for _, name := range sets.List(sets.KeySet(limits)) {
		amount := limits[name]
		switch _, byNodes := limits[resources.Node]; {
		case name == resources.Node:
			texts = append(texts, words.Count(int(amount.Value()), "node"))
		case name == corev1.ResourcePods && byNodes:
			// This one only makes the other hold within a batch.
		case name == corev1.ResourcePods:
			texts = append(texts, words.Count(int(amount.Value()), "pod"))
		default:
			texts = append(texts, describeAmount(name, amount))
		}
	}
	return strings.Join(texts, " or ")
}
