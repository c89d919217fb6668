package planner

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// aboveLimit counts the nodes that a dynamic pool has above its new, lower limit, and notes them. Karpenter would keep them, so the update removes them.
func (p *planner) aboveLimit(group string, before, after *unstructured.Unstructured) (excess int, known bool) {
	name := after.GetName()
	limit, limited := published.NodeLimit(after)
	if earlier, wasLimited := published.NodeLimit(before); !limited || wasLimited && earlier <= limit {
		return 0, true
	}
	if known = p.Live != nil || p.Instances != nil; p.Live != nil {
		claims := slices.SortedStableFunc(slices.Values(p.claims[name]), api.LeastFirst)
		excess = max(len(claims)-limit, 0)
		p.excess[group] = append(p.excess[group], api.NamesOf(claims[:excess])...)
	} else {
		excess = max(p.Instances[name]-limit, 0)
	}
	if excess > 0 || !known {
		p.shrinking.Insert(group)
	}
	return excess, known
}

// Shrinks reports whether the update has to remove nodes of a group's dynamic pool, or may.
func (p *Result) Shrinks(group string) bool { return p.planner.shrinking.Has(group) }
