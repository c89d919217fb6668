package api

import (
	"cmp"
	"strings"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// NodeLimit returns the most nodes that a dynamic pool may have. It is false for a static pool, and for one without a limit.
func NodeLimit(pool *karpv1.NodePool) (int, bool) {
	limit, limited := pool.Spec.Limits["nodes"]
	return int(limit.Value()), limited && pool.Spec.Replicas == nil
}

// LeastFirst orders the claims of a pool that shrinks: those that have not joined, then the smallest, and of those the newest.
func LeastFirst(a, b *karpv1.NodeClaim) int {
	joined := func(c *karpv1.NodeClaim) int { return lo.Ternary(ClaimIs(c, karpv1.ConditionTypeInitialized), 1, 0) }
	return cmp.Or(joined(a)-joined(b), a.Status.Capacity.Cpu().Cmp(*b.Status.Capacity.Cpu()), b.CreationTimestamp.Compare(a.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
}

// Consolidates reports whether Karpenter swaps a pool's nodes for cheaper ones while they have pods.
func Consolidates(pool *karpv1.NodePool) bool {
	disruption := pool.Spec.Disruption
	return pool.Spec.Replicas == nil && disruption.ConsolidateAfter.Duration != nil && disruption.ConsolidationPolicy != karpv1.ConsolidationPolicyWhenEmpty
}
