package rolling

import (
	"context"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/lists"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/hold"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/state/override"
)

// miscountAfter outlasts the 30 seconds after which Karpenter looks again at a static pool that it found at its limit.
// If it deletes a claim that it has only just made, it can go on counting that claim against the limit until it restarts.
const miscountAfter = 45 * time.Second

// step is one round of replacements in one pool.
type step struct {
	pool *fleet.Pool
	// old are the nodes to replace. The first surge of them get their replacement beforehand.
	old   []*fleet.Machine
	surge int
}

// replace brings up the step's replacements, calls check with them, and then retires the old nodes.
// If the replacements fail, they are removed and the old nodes stay.
func (r *roller) replace(ctx context.Context, st step, check func(fresh []*fleet.Machine) error) error {
	if st.surge == 0 {
		if err := check(nil); err != nil {
			return err
		}
		return r.Retire(ctx, st.old)
	}
	surge := r.surgeDynamic
	if st.pool.Spec.Replicas != nil {
		surge = r.surgeStatic
	}
	for {
		fresh, err := surge(ctx, st, r.o.ValidationTimeout)
		if progress.IsTimeout(err) {
			return fmt.Errorf("new nodes fail to join, so the old ones stay: %w", err)
		}
		if err == nil {
			err = check(fresh)
		}
		if err != nil {
			return err
		}
		replaced, err := r.hold.EndSurge(ctx, st.pool.Name, st.old, fresh)
		if err != nil {
			return err
		}
		if replaced {
			return r.AwaitGone(ctx, st.old)
		}
		r.Say("launching again, as %s did not stay", progress.Brief(fresh, ", "))
	}
}

// surgeStatic raises the replicas, as Karpenter deletes any claim of a static pool beyond them.
func (r *roller) surgeStatic(ctx context.Context, st step, timeout time.Duration) (fresh []*fleet.Machine, err error) {
	group, err := r.Look(ctx)
	if err != nil {
		return nil, err
	}
	// A spare fills the raised replicas, so it counts as new.
	before := fleet.ClaimNames(group.Machines).Difference(fleet.ClaimNames(spares(group, st.pool, st.old)))
	bystanders := before.Difference(fleet.ClaimNames(st.old))
	if err := r.hold.Change(ctx, st.pool.Name, func(c *override.Changes) { c.Surge = st.surge }); err != nil {
		return nil, err
	}
	idleSince := time.Now()
	err = r.watchJoins(ctx, timeout, func(g *fleet.Group) (string, error) {
		pool := g.Pool(st.pool.Name)
		if pool == nil || pool.Spec.Replicas == nil {
			return "", progress.Permanent(fmt.Errorf("someone else has changed NodePool %s: run the command again", st.pool.Name))
		}
		machines := g.MachinesOf(pool.Name)
		fresh = lists.Filter(machines, func(m *fleet.Machine) bool { return m.Staying() && !before.Has(m.Claim.Name) })
		// A new node that stands in for one that has begun to go meanwhile is no surge.
		others := lists.Filter(machines, func(m *fleet.Machine) bool { return bystanders.Has(m.Claim.Name) && !m.Going() })
		want := max(st.surge, pool.OwnReplicas()+st.surge-len(st.old)-len(others))

		if roomUnused := len(fresh) < want && len(pool.Spec.Limits) > 0 && room(g, pool, st.old) > 0; !roomUnused {
			idleSince = time.Now()
		} else if time.Since(idleSince) >= miscountAfter {
			r.Say("lifting the node limit of NodePool %s for this step, as Karpenter leaves room under it unused", pool.Name)
			if err := r.hold.Change(ctx, pool.Name, func(c *override.Changes) { c.Limit = override.NoLimit }); err != nil {
				return "", err
			}
		}
		return awaited(pool, fresh, want), nil
	})
	return lists.Filter(fresh, (*fleet.Machine).Ready), err
}

// spares returns the replacements that the pool has already: those that an earlier run made for the old nodes,
// or in a static pool any that Karpenter began and gave up on.
func spares(g *fleet.Group, pool *fleet.Pool, old []*fleet.Machine) []*fleet.Machine {
	machines := g.MachinesOf(pool.Name)
	if pool.Spec.Replicas != nil {
		return lists.Filter(hold.Excess(machines, nil, pool.OwnReplicas()), func(m *fleet.Machine) bool { return !m.Outdated() })
	}
	names := fleet.ClaimNames(old)
	return lists.Filter(machines, func(m *fleet.Machine) bool { return m.Staying() && names.Has(m.Replaces()) })
}

// awaited says what keeps that many of the new machines from being ready.
func awaited(pool *fleet.Pool, fresh []*fleet.Machine, want int) string {
	unready := lists.Filter(fresh, func(m *fleet.Machine) bool { return !m.Ready() })
	if len(fresh)-len(unready) >= want {
		return ""
	}
	var causes []string
	for _, m := range unready {
		causes = append(causes, m.WhyNotReady())
	}
	if len(fresh) < want {
		causes = append(causes, "Karpenter has yet to create a NodeClaim")
	}
	return progress.Because("the replacement", causes) + pool.LaunchHealth()
}

// room is how many nodes like these, taken in order, fit under the pool's limits beside those that it has.
func room(g *fleet.Group, pool *fleet.Pool, like []*fleet.Machine) int {
	room := math.MaxInt
	if limit, ok := pool.Spec.Limits[resources.Node]; ok {
		room = max(int(limit.Value())-len(g.MachinesOf(pool.Name)), 0)
	}
	used := corev1.ResourceList{}
	for _, m := range g.MachinesOf(pool.Name) {
		resources.MergeInto(used, m.Claim.Status.Capacity)
	}
	for i, m := range like {
		if resources.MergeInto(used, m.Claim.Status.Capacity); i == room || pool.Spec.Limits.ExceededBy(used) != nil {
			return i
		}
	}
	return len(like)
}
