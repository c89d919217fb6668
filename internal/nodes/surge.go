package nodes

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// noticeTimeout is how long Karpenter is given to show that it has seen a change of ours. If it is down, it will
// find that change and the next together.
const noticeTimeout = 15 * time.Second

// endSurges takes back every surge in the locked pools, and keeps the old nodes.
func (h *groupLock) endSurges(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(h.wanted)) {
		if _, err := h.EndSurge(ctx, name, nil, nil); err != nil {
			return err
		}
	}
	return nil
}

// EndSurge deletes the old nodes' claims, and whatever else the surge has left the pool with too many of.
// If one of the fresh nodes that replace them has begun to go, the old ones stay, and it returns false.
func (h *groupLock) EndSurge(ctx context.Context, name string, old, fresh []*live.Machine) (replaced bool, err error) {
	surged := h.wanted[name].Surge > 0
	if surged {
		// Were the replicas lowered first, Karpenter would choose which nodes go, and it prefers the new, empty ones.
		// Were the claims deleted first, it would launch more. So the limit holds it back while we do both.
		if err := h.Change(ctx, name, func(c *published.Override) { c.Limit = published.NoLaunches }); err != nil {
			return false, err
		}
		if err := h.awaitPoolsNoticed(ctx); err != nil {
			return false, err
		}
	}
	group, err := h.Look(ctx)
	if err != nil {
		return false, err
	}
	if replaced = len(predicates.Filter(group.Claimed(live.ClaimNames(fresh)), (*live.Machine).Alive)) == len(fresh); !replaced {
		old = nil
	}
	pool := group.Pool(name)
	if pool == nil || !surged {
		// A replacement that is ready stays: a rerun uses it, or else consolidation removes it.
		failed := predicates.Filter(group.MachinesOf(name), func(m *live.Machine) bool {
			return m.Alive() && m.Replaces() != "" && !m.ClaimIs(karpv1.ConditionTypeInitialized)
		})
		return replaced, h.DeleteClaims(ctx, slices.Concat(old, failed))
	}

	leaving := slices.Concat(old, Excess(group.MachinesOf(name), old, pool.OwnReplicas()))
	if err := h.DeleteClaims(ctx, leaving); err != nil {
		return false, err
	}
	err = h.awaitNotice(ctx, func(g *live.Group) bool {
		return !slices.ContainsFunc(g.Claimed(live.ClaimNames(leaving)), func(m *live.Machine) bool {
			return !m.ClaimIs(karpv1.ConditionTypeInstanceTerminating) && (m.Node == nil || m.Node.DeletionTimestamp == nil)
		})
	})
	if err != nil {
		return false, err
	}
	return replaced, h.Change(ctx, name, func(c *published.Override) { c.Surge, c.Limit = 0, published.OwnLimit })
}

// StopLaunches keeps every pool from launching nodes. It always publishes that: the group is to go, and an apply that
// comes late may then bring back a pool, but not a node.
func (h *groupLock) StopLaunches(ctx context.Context) error {
	h.publishing.Store(true)
	if err := h.edit(ctx, func(_ string, c *published.Override) { c.Limit = published.NoLaunches }); err != nil {
		return err
	}
	return h.awaitPoolsNoticed(ctx)
}

func (h *groupLock) awaitPoolsNoticed(ctx context.Context) error {
	return h.awaitNotice(ctx, func(g *live.Group) bool {
		return !slices.ContainsFunc(g.Pools, func(p *live.Pool) bool {
			return live.Lags(api.Condition(p.Status.Conditions, status.ConditionReady), p)
		})
	})
}

// awaitNotice waits for a sign that Karpenter has seen a change, and a moment more for its other controllers.
func (h *groupLock) awaitNotice(ctx context.Context, noticed func(*live.Group) bool) error {
	quiet := *h.Operation
	quiet.Reporter = progress.New(nil, "")
	err := quiet.Watch(ctx, noticeTimeout, func(g *live.Group) (string, error) {
		if noticed(g) {
			return "", nil
		}
		return "Karpenter", nil
	})
	if err != nil && !progress.IsTimeout(err) {
		return err
	}
	return progress.Sleep(ctx, progress.PollInterval)
}

// Excess returns the machines beyond the replicas once the old ones, and any that Karpenter is replacing, are gone:
// first those that never joined, then the newest.
func Excess(machines, old []*live.Machine, replicas int) []*live.Machine {
	leaving := live.ClaimNames(old)
	rest := predicates.Filter(machines, func(m *live.Machine) bool { return !m.MarkedForRemoval() && !leaving.Has(m.Claim.Name) })
	joined := func(m *live.Machine) bool { return m.ClaimIs(karpv1.ConditionTypeInitialized) }
	rest = slices.Concat(predicates.Filter(rest, joined), slices.DeleteFunc(rest, joined))
	return rest[min(replicas, len(rest)):]
}

// miscountAfter outlasts the 30 seconds after which Karpenter looks again at a static pool that it found at its limit.
// If it deletes a claim that it has only just made, it can go on counting that claim against the limit until it restarts.
const miscountAfter = 45 * time.Second

// step is one round of replacements in one pool.
type step struct {
	pool *live.Pool
	// old are the nodes to replace. The first surge of them get their replacement beforehand.
	old   []*live.Machine
	surge int
}

// replace brings up the step's replacements, calls check with them, and then retires the old nodes.
// If the replacements fail, they are removed and the old nodes stay.
func (r *roller) replace(ctx context.Context, st step, check func(fresh []*live.Machine) error) error {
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
		replaced, err := r.lock.EndSurge(ctx, st.pool.Name, st.old, fresh)
		if err != nil {
			return err
		}
		if replaced {
			return r.AwaitGone(ctx, st.old)
		}
		r.Say("launching again, as %s did not stay", words.Brief(fresh, ", "))
	}
}

// surgeStatic raises the replicas, as Karpenter deletes any claim of a static pool beyond them.
func (r *roller) surgeStatic(ctx context.Context, st step, timeout time.Duration) (fresh []*live.Machine, err error) {
	group, err := r.Look(ctx)
	if err != nil {
		return nil, err
	}
	// A spare fills the raised replicas, so it counts as new.
	before := live.ClaimNames(group.Machines).Difference(live.ClaimNames(spares(group, st.pool, st.old)))
	bystanders := before.Difference(live.ClaimNames(st.old))
	if err := r.lock.Change(ctx, st.pool.Name, func(c *published.Override) { c.Surge = st.surge }); err != nil {
		return nil, err
	}
	idleSince := time.Now()
	err = r.watchJoins(ctx, timeout, func(g *live.Group) (string, error) {
		pool := g.Pool(st.pool.Name)
		if pool == nil || pool.Spec.Replicas == nil {
			return "", progress.Permanent(fmt.Errorf("someone else has changed NodePool %s: run the command again", st.pool.Name))
		}
		machines := g.MachinesOf(pool.Name)
		fresh = predicates.Filter(machines, func(m *live.Machine) bool { return m.Alive() && !before.Has(m.Claim.Name) })
		// A new node that stands in for one that has begun to go meanwhile is no surge.
		others := predicates.Filter(machines, func(m *live.Machine) bool { return bystanders.Has(m.Claim.Name) && !m.MarkedForRemoval() })
		want := max(st.surge, pool.OwnReplicas()+st.surge-len(st.old)-len(others))

		if roomUnused := len(fresh) < want && len(pool.Spec.Limits) > 0 && room(g, pool, st.old) > 0; !roomUnused {
			idleSince = time.Now()
		} else if time.Since(idleSince) >= miscountAfter {
			r.Say("lifting the node limit of NodePool %s for this step, as Karpenter leaves room under it unused", pool.Name)
			if err := r.lock.Change(ctx, pool.Name, func(c *published.Override) { c.Limit = published.NoLimit }); err != nil {
				return "", err
			}
		}
		return awaited(pool, fresh, want), nil
	})
	return predicates.Filter(fresh, (*live.Machine).Ready), err
}

// spares returns the replacements that the pool has already: those that an earlier run made for the old nodes,
// or in a static pool any that Karpenter began and gave up on.
func spares(g *live.Group, pool *live.Pool, old []*live.Machine) []*live.Machine {
	machines := g.MachinesOf(pool.Name)
	if pool.Spec.Replicas != nil {
		return predicates.Filter(Excess(machines, nil, pool.OwnReplicas()), func(m *live.Machine) bool { return !m.Outdated() })
	}
	names := live.ClaimNames(old)
	return predicates.Filter(machines, func(m *live.Machine) bool { return m.Alive() && names.Has(m.Replaces()) })
}

// awaited says what keeps that many of the new machines from being ready.
func awaited(pool *live.Pool, fresh []*live.Machine, want int) string {
	unready := predicates.Filter(fresh, func(m *live.Machine) bool { return !m.Ready() })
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
	return words.Because("the replacement", causes) + pool.LaunchHealth()
}

// room is how many nodes like these, taken in order, fit under the pool's limits beside those that it has.
func room(g *live.Group, pool *live.Pool, like []*live.Machine) int {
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
