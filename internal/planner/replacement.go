package planner

import (
	"time"

	"github.com/samber/lo"
	testingclock "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// drift is one way in which a change makes Karpenter find nodes drifted.
type drift struct {
	causes []cause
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
	changes []ops.Change
	drifts  []drift
	// mild holds the causes of the changes that replace no node.
	mild []cause
}

// replacement applies drifts to a pool's nodes. It returns the causes that replace some, and those that turn out not to.
func (p *planner) replacement(pool *poolComparison, drifts []drift) (effect ops.PoolPlan, causes, spared []cause) {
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
		for _, c := range d.causes {
			switch {
			case hit && len(claims) == 0 && d.unseen == possible:
				causes = append(causes, c.with("for nodes that no longer match"))
			case hit:
				causes = append(causes, c)
			case d.unseen == ruledOut:
				spared = append(spared, c)
			default:
				spared = append(spared, c.with("the running nodes match"))
			}
		}
	}

	for claim := range drifted {
		p.drifted[pool.after.Name] = append(p.drifted[pool.after.Name], claim.Name)
	}
	effect = ops.PoolPlan{Name: pool.after.Name, Held: api.HoldsDrift(pool.after), Paused: pool.after.Annotations[api.PausedAnnotation] != ""}
	if p.Live != nil {
		effect.Nodes, effect.Replaced = new(len(claims)), new(len(drifted))
		effect.AtOnce = new(min(len(drifted), atOnce(pool.after, claims, p.Live.Now)))
	}
	return effect, causes, spared
}

func atOnce(pool *karpv1.NodePool, claims []*karpv1.NodeClaim, now time.Time) int {
	initialized := lo.CountBy(claims, func(claim *karpv1.NodeClaim) bool { return api.ClaimIs(claim, karpv1.ConditionTypeInitialized) })
	allowed := pool.MustGetAllowedDisruptions(testingclock.NewFakeClock(now), max(initialized, 1), karpv1.DisruptionReasonDrifted)
	// A static pool starts each replacement first, within its limit.
	if limit, limited := pool.Spec.Limits["nodes"]; limited && pool.Spec.Replicas != nil {
		allowed = min(allowed, max(0, int(limit.Value()-*pool.Spec.Replicas)))
	}
	return allowed
}
