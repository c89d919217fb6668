package planner

import (
	"slices"
	"time"

	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// drift is one way in which a change makes Karpenter find nodes drifted.
type drift struct {
	causes []string
	// hits reports whether a running node is affected.
	hits func(*karpv1.NodeClaim) bool
	// unseen is what to believe without nodes to look at.
	unseen likelihood
}

type likelihood int

const (
	certain likelihood = iota
	// possible: it depends on which of the nodes that were allowed are running.
	possible
	// ruledOut: no node that the old objects allowed is affected.
	ruledOut
)

func everyNode(*karpv1.NodeClaim) bool { return true }

// comparison is how an object differs.
type comparison struct {
	changes []Change
	drifts  []drift
	// mild holds the causes of the changes that replace no node.
	mild []string
}

// replacement applies drifts to a pool's nodes. It returns the causes that replace some, and those that turn out not to.
func (p *planner) replacement(pool *poolComparison, drifts []drift) (effect Pool, causes, spared []string) {
	claims := p.claims[pool.after.Name]
	drifted := map[*karpv1.NodeClaim]bool{}
	for _, d := range drifts {
		if len(d.causes) == 0 {
			continue
		}
		hit := len(claims) == 0 && d.unseen != ruledOut
		for _, claim := range claims {
			if d.hits(claim) {
				hit, drifted[claim] = true, true
			}
		}
		for _, cause := range d.causes {
			switch {
			case hit && len(claims) == 0 && d.unseen == possible:
				causes = append(causes, cause+" (for nodes that no longer match)")
			case hit:
				causes = append(causes, cause)
			case d.unseen == ruledOut:
				spared = append(spared, cause)
			default:
				spared = append(spared, cause+" (the running nodes match)")
			}
		}
	}

	for claim := range drifted {
		p.drifted[pool.after.Name] = append(p.drifted[pool.after.Name], claim.Name)
	}
	effect = Pool{Name: pool.after.Name, Held: holdsDrift(pool.after), Paused: pool.after.Annotations[api.PausedAnnotation] != ""}
	if p.Live != nil {
		effect.Nodes, effect.Replaced = new(len(claims)), new(len(drifted))
		effect.AtOnce = new(min(len(drifted), atOnce(pool.after, claims, p.Live.Now)))
	}
	return effect, causes, spared
}

// holdsDrift reports whether a budget that is always in force allows no drifted node to go.
func holdsDrift(pool *karpv1.NodePool) bool {
	return slices.ContainsFunc(pool.Spec.Disruption.Budgets, func(b karpv1.Budget) bool {
		return b.Schedule == nil && (b.Nodes == "0" || b.Nodes == "0%") &&
			(b.Reasons == nil || slices.Contains(b.Reasons, karpv1.DisruptionReasonDrifted))
	})
}

func atOnce(pool *karpv1.NodePool, claims []*karpv1.NodeClaim, now time.Time) int {
	initialized := 0
	for _, claim := range claims {
		if isTrue(claim, karpv1.ConditionTypeInitialized) {
			initialized++
		}
	}
	allowed := pool.MustGetAllowedDisruptions(fixedClock{now: now}, max(initialized, 1), karpv1.DisruptionReasonDrifted)
	// A static pool starts each replacement first, within its limit.
	if limit, limited := pool.Spec.Limits["nodes"]; limited && pool.Spec.Replicas != nil {
		allowed = min(allowed, max(0, int(limit.Value()-*pool.Spec.Replicas)))
	}
	return allowed
}

type fixedClock struct {
	clock.RealClock
	now time.Time
}

func (c fixedClock) Now() time.Time { return c.now }

// isTrue reads a condition. Karpenter's own accessor changes the claim.
func isTrue(claim *karpv1.NodeClaim, conditionType string) bool {
	for _, condition := range claim.Status.Conditions {
		if condition.Type == conditionType {
			return condition.IsTrue()
		}
	}
	return false
}
