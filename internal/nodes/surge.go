package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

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
		if err == nil {
			err = r.handOver(ctx, st.old, st.surge == len(st.old))
		}
		if errors.As(err, &protectedError{}) && st.pool.Spec.Replicas == nil {
			// No rerun may ever have a use for these.
			err = errors.Join(err, r.lock.DeleteClaims(ctx, fresh))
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
		if err := r.takeBack(ctx, st.old); err != nil {
			return err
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
	// A node left from an earlier surge takes one of the added replicas, so it counts as a replacement.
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
		// If another node has begun to terminate meanwhile, Karpenter's replacement for it does not count as one of ours.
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

// maxHalvings bounds the claims that are made in vain while the cloud has no capacity at all.
const maxHalvings = 5

// maxLost is how often a replacement may go again before that is put down to the change.
const maxLost = 2

// share is the pods of an old node that one replacement is for.
type share struct {
	old  *live.Machine
	pods []*corev1.Pod
	// halvings counts the larger shares that could not be launched.
	halvings int
	launched bool
	// lost counts its nodes that were launched, and went before they were ready, as when spot capacity is taken back.
	lost int
}

// halves returns two shares of about the same requests, each with the daemons, or nil if the share cannot be divided.
func (s *share) halves() []*share {
	moving := predicates.Filter(s.pods, podutil.IsReschedulable)
	if s.launched || len(moving) < 2 || s.halvings == maxHalvings {
		return nil
	}
	slices.SortStableFunc(moving, func(a, b *corev1.Pod) int {
		x, y := resources.RequestsForPods(a), resources.RequestsForPods(b)
		return cmp.Or(y.Cpu().Cmp(*x.Cpu()), y.Memory().Cmp(*x.Memory()))
	})
	halves := make([]*share, 2)
	for i := range halves {
		halves[i] = &share{old: s.old, pods: predicates.Filter(s.pods, podutil.IsOwnedByDaemonSet), halvings: s.halvings + 1}
	}
	for i, pod := range moving {
		halves[i%2].pods = append(halves[i%2].pods, pod)
	}
	return halves
}

// surgeDynamic creates a claim for the pods of each old node, as Karpenter does for a node that has drifted.
// Karpenter deletes a claim that no machine type can meet, as after a change to smaller ones. Its pods then get two.
func (r *roller) surgeDynamic(ctx context.Context, st step, timeout time.Duration) (fresh []*live.Machine, err error) {
	var wanted []*share
	for _, old := range st.old[:st.surge] {
		whole := &share{old: old}
		err := r.Retry(ctx, func() (err error) {
			whole.pods, err = r.API.PodsOn(ctx, old.Node)
			return err
		})
		if err != nil {
			return nil, err
		}
		wanted = append(wanted, whole)
	}
	claims := map[string]*share{}
	last := ""
	err = r.watchJoins(ctx, timeout, func(g *live.Group) (string, error) {
		pool := g.Pool(st.pool.Name)
		if pool == nil {
			return "", progress.Permanent(fmt.Errorf("someone else has deleted NodePool %s", st.pool.Name))
		}
		// A run that was killed, or a try whose answer was lost, may have made claims already.
		for _, m := range spares(g, pool, st.old[:st.surge]) {
			if claims[m.Claim.Name] == nil {
				claims[m.Claim.Name] = &share{}
				if i := slices.IndexFunc(wanted, func(s *share) bool { return s.old.Claim.Name == m.Replaces() }); i >= 0 {
					claims[m.Claim.Name] = wanted[i]
					wanted = slices.Delete(wanted, i, i+1)
				}
			}
		}
		fresh = live.Alive(g.Claimed(sets.KeySet(claims)))
		for _, m := range fresh {
			claims[m.Claim.Name].launched = m.ClaimIs(karpv1.ConditionTypeLaunched)
		}
		for _, name := range slices.Sorted(maps.Keys(claims)) {
			if live.ClaimNames(fresh).Has(name) {
				continue
			}
			if s := claims[name]; s.launched && s.old != nil && s.lost < maxLost {
				r.Say("NodeClaim %s has gone before it was ready, so another is made", name)
				s.launched, s.lost, wanted = false, s.lost+1, append(wanted, s)
				delete(claims, name)
				continue
			}
			halves := claims[name].halves()
			limit, limited := pool.Spec.Limits[resources.Node]
			if staying := live.Alive(g.MachinesOf(pool.Name)); halves == nil || limited && int64(len(staying)+len(wanted)+len(halves)) > limit.Value() {
				return "", givenUp(name, last, halves != nil)
			}
			r.Say("Karpenter could not launch NodeClaim %s, so its pods get two nodes", name)
			wanted = append(wanted, halves...)
			delete(claims, name)
		}
		for ; len(wanted) > 0; wanted = wanted[1:] {
			if claim := replacementFor(pool, wanted[0].old, wanted[0].pods, r.Driver.Profile().LabelDomains); claim != nil {
				if err := r.API.Create(ctx, claim); err != nil {
					return "", fmt.Errorf("creating a NodeClaim to replace %s: %w", wanted[0].old, err)
				}
				claims[claim.Name] = wanted[0]
				fresh = append(fresh, &live.Machine{Claim: claim})
			}
		}
		last = awaited(pool, fresh, len(claims))
		return last, nil
	})
	return fresh, err
}

func givenUp(claim, lastAwaited string, atLimit bool) error {
	text := "new nodes fail to launch or join, so the old ones stay: Karpenter has given up on NodeClaim " + claim + ", and its events say why"
	if lastAwaited != "" {
		text += ". It was last waiting for " + lastAwaited
	}
	if atLimit {
		text += ". If the pods need several smaller nodes, raise maxSize to make room for them, or set maxSurge: 0 in rollingUpdate"
	}
	return failuref("%s", text)
}

// scriptInterval outlasts the time between an update's writes of a group's nodeup config and of its script.
const scriptInterval = time.Minute

// watchJoins is Watch, for new nodes. It ends early once the published script has twice been one that no node can join from,
// as after an update that was killed.
func (r *roller) watchJoins(ctx context.Context, timeout time.Duration, check func(*live.Group) (string, error)) error {
	checked, broken := time.Now(), false
	return r.Watch(ctx, timeout, func(g *live.Group) (string, error) {
		awaited, err := check(g)
		if awaited == "" || err != nil || time.Since(checked) < scriptInterval {
			return awaited, err
		}
		checked = time.Now()
		problems, err := scriptProblems(ctx, r.Fleet, g)
		if len(problems) > 0 && broken {
			return "", progress.Permanent(errors.New(problems[0].String()))
		}
		broken = len(problems) > 0
		return awaited, err
	})
}
