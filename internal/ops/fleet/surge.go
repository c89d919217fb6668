package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// noticeTimeout is how long Karpenter is given to show that it has seen a change of ours. If it is down, it will
// find that change and the next together.
const noticeTimeout = 15 * time.Second

// miscountAfter outlasts the 30 seconds after which Karpenter looks again at a static pool that it found at its limit.
// If it deletes a claim that it has only just made, it can go on counting that claim against the limit until it restarts.
const miscountAfter = 45 * time.Second

// step is one round of replacements in one pool.
type step struct {
	pool *Pool
	// old are the nodes to replace. The first surge of them get their replacement beforehand.
	old   []*Member
	surge int
}

// replace brings up the step's replacements, checks the cluster with them in it, and then retires the old nodes.
// If the replacements fail, they are removed and the old nodes stay.
func (s *session) replace(ctx context.Context, st step, joinTimeout time.Duration, o DrainOptions, check func() error) error {
	if st.surge == 0 {
		return s.retire(ctx, st.old, o)
	}
	surge := s.surgeDynamic
	if st.pool.Spec.Replicas != nil {
		surge = s.surgeStatic
	}
	launched, err := surge(ctx, st, joinTimeout)
	if isTimeout(err) {
		return fmt.Errorf("new nodes fail to join, so the old ones stay: %w", err)
	}
	if err == nil && launched {
		err = check()
	}
	if err == nil {
		err = s.endSurge(ctx, st.pool.Name, st.old)
	}
	if err != nil {
		return err
	}
	return s.awaitGone(ctx, st.old, o)
}

// surgeStatic raises the replicas, as Karpenter deletes any claim of a static pool beyond them.
func (s *session) surgeStatic(ctx context.Context, st step, timeout time.Duration) (launched bool, err error) {
	group, err := s.look(ctx)
	if err != nil {
		return false, err
	}
	// A spare fills the raised replicas, so it counts as new.
	before := claimNames(group.Members).Difference(claimNames(group.spares(st.pool, st.old)))
	bystanders := before.Difference(claimNames(st.old))
	var replicas int64
	err = s.editPool(ctx, st.pool.Name, func(pool *unstructured.Unstructured) error {
		overrideField(pool, fieldReplicas, func(own any) any {
			count, _ := own.(int64)
			replicas = count + int64(st.surge)
			return replicas
		})
		return nil
	})
	if err != nil {
		return false, err
	}
	idleSince := time.Now()
	return true, s.watch(ctx, timeout, func(g *Group) (string, error) {
		pool := g.pool(st.pool.Name)
		if pool == nil || pool.Spec.Replicas == nil || *pool.Spec.Replicas != replicas {
			return "", permanent{fmt.Errorf("someone else has changed NodePool %s: run the command again", st.pool.Name)}
		}
		members := g.membersOf(pool.Name)
		fresh := filter(members, func(m *Member) bool { return staying(m) && !before.Has(m.Claim.Name) })
		// A new node that stands in for one that has begun to go meanwhile is no surge.
		others := filter(members, func(m *Member) bool { return bystanders.Has(m.Claim.Name) && !going(m) })
		want := max(st.surge, int(replicas)-len(st.old)-len(others))

		if roomUnused := len(fresh) < want && len(pool.Spec.Limits) > 0 && g.room(pool, st.old) > 0; !roomUnused {
			idleSince = time.Now()
		} else if time.Since(idleSince) >= miscountAfter {
			s.say("lifting the node limit of NodePool %s for this step, as Karpenter leaves room under it unused", pool.Name)
			if err := s.editPoolOnce(ctx, pool.Name, liftNodeLimit); err != nil {
				return "", err
			}
		}
		return awaited(pool, fresh, want), nil
	})
}

// spares returns the replacements that the pool has already: those that an earlier run made for the old nodes,
// or in a static pool any that Karpenter began and gave up on.
func (g *Group) spares(pool *Pool, old []*Member) []*Member {
	members := g.membersOf(pool.Name)
	if pool.Spec.Replicas != nil {
		return filter(excess(members, nil, pool.restingReplicas()), func(m *Member) bool { return !outdated(m) })
	}
	names := claimNames(old)
	return filter(members, func(m *Member) bool { return staying(m) && names.Has(m.replaces()) })
}

// awaited says what keeps that many of the new members from being ready.
func awaited(pool *Pool, fresh []*Member, want int) string {
	unready := filter(fresh, func(m *Member) bool { return !m.Ready() })
	if len(fresh)-len(unready) >= want {
		return ""
	}
	var causes []string
	for _, m := range unready {
		causes = append(causes, m.holdup())
	}
	if len(fresh) < want {
		causes = append(causes, "Karpenter has yet to create a NodeClaim")
	}
	return because("the replacement", causes) + pool.launchHealth()
}

// surgeDynamic creates a claim for the pods of each old node, as Karpenter does for a node that has drifted.
func (s *session) surgeDynamic(ctx context.Context, st step, timeout time.Duration) (launched bool, err error) {
	names := sets.New[string]()
	for _, old := range st.old[:st.surge] {
		err := s.watch(ctx, retryTimeout, func(g *Group) (string, error) {
			// An earlier try, or a run that was killed, may have made it already.
			if made := g.spares(st.pool, []*Member{old}); len(made) > 0 {
				names.Insert(made[0].Claim.Name)
				return "", nil
			}
			pods, err := s.podsOn(ctx, old.Node)
			claim := replacementFor(st.pool, old, pods)
			if err != nil || claim == nil {
				return "", err
			}
			if err := s.api.Create(ctx, claim); err != nil {
				return "", fmt.Errorf("creating a NodeClaim to replace %s: %w", old, err)
			}
			names.Insert(claim.Name)
			return "", nil
		})
		if err != nil {
			return false, err
		}
	}
	last := ""
	return len(names) > 0, s.watch(ctx, timeout, func(g *Group) (string, error) {
		fresh, pool := filter(g.claimed(names), staying), g.pool(st.pool.Name)
		if pool == nil || len(fresh) < len(names) {
			text := "new nodes fail to launch or join, so the old ones stay: Karpenter has given up on NodeClaim " +
				brief(sets.List(names.Difference(claimNames(fresh))), ", ") + ", and its events say why"
			if last != "" {
				text += ". It was last waiting for " + last
			}
			return "", permanent{errors.New(text)}
		}
		last = awaited(pool, fresh, len(names))
		return last, nil
	})
}

// endSurges takes back every surge in the held pools, and keeps the old nodes.
func (s *session) endSurges(ctx context.Context) error {
	for _, name := range s.pools {
		if err := s.endSurge(ctx, name, nil); err != nil {
			return err
		}
	}
	return nil
}

// endSurge deletes the old nodes' claims, and whatever else the surge has left the pool with too many of.
func (s *session) endSurge(ctx context.Context, name string, old []*Member) error {
	group, err := s.look(ctx)
	if err != nil {
		return err
	}
	pool := group.pool(name)
	if pool == nil {
		return nil
	}
	if _, surged := overridesOf(pool.Object)[fieldReplicas]; !surged {
		// A replacement that is ready stays: a rerun uses it, or else consolidation removes it.
		failed := filter(group.membersOf(name), func(m *Member) bool {
			return staying(m) && m.replaces() != "" && !m.claimIs(karpv1.ConditionTypeInitialized)
		})
		return s.deleteClaims(ctx, slices.Concat(old, failed))
	}

	// Were the replicas lowered first, Karpenter would choose which nodes go, and it prefers the new, empty ones.
	// Were the claims deleted first, it would launch more. So the limit holds it back while we do both.
	if err := s.stopLaunches(ctx, name); err != nil {
		return err
	}
	if group, err = s.look(ctx); err != nil {
		return err
	}
	leaving := slices.Concat(old, excess(group.membersOf(name), old, pool.restingReplicas()))
	if err := s.deleteClaims(ctx, leaving); err != nil {
		return err
	}
	err = s.awaitNotice(ctx, func(g *Group) bool {
		return !slices.ContainsFunc(g.claimed(claimNames(leaving)), func(m *Member) bool {
			return !m.claimIs(karpv1.ConditionTypeInstanceTerminating) && (m.Node == nil || m.Node.DeletionTimestamp == nil)
		})
	})
	if err != nil {
		return err
	}
	return s.editPool(ctx, name, func(pool *unstructured.Unstructured) error {
		restoreFields(pool, fieldReplicas, fieldLimits)
		return nil
	})
}

// stopLaunches keeps the pools from launching nodes until their limits are restored.
func (s *session) stopLaunches(ctx context.Context, pools ...string) error {
	for _, name := range pools {
		err := s.editPool(ctx, name, func(pool *unstructured.Unstructured) error {
			forbidLaunches(pool)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.awaitNotice(ctx, func(g *Group) bool {
		return !slices.ContainsFunc(g.Pools, func(p *Pool) bool { return lags(findCondition(p.Status.Conditions, status.ConditionReady), p) })
	})
}

// awaitNotice waits for a sign that Karpenter has seen a change, and a moment more for its other controllers.
func (s *session) awaitNotice(ctx context.Context, noticed func(*Group) bool) error {
	quiet := *s
	quiet.progress = &progress{out: io.Discard}
	err := quiet.watch(ctx, noticeTimeout, func(g *Group) (string, error) {
		if noticed(g) {
			return "", nil
		}
		return "Karpenter", nil
	})
	if err != nil && !isTimeout(err) {
		return err
	}
	return sleep(ctx, pollInterval)
}

// excess returns the members beyond the replicas once the old ones, and any that Karpenter is replacing, are gone:
// first those that never joined, then the newest.
func excess(members, old []*Member, replicas int) []*Member {
	leaving := claimNames(old)
	rest := filter(members, func(m *Member) bool { return !going(m) && !leaving.Has(m.Claim.Name) })
	joined := func(m *Member) bool { return m.claimIs(karpv1.ConditionTypeInitialized) }
	rest = slices.Concat(filter(rest, joined), slices.DeleteFunc(rest, joined))
	return rest[min(replicas, len(rest)):]
}
