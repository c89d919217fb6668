package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
)

// maxHalvings bounds the claims that are made in vain while the cloud has no capacity at all.
const maxHalvings = 5

// share is the pods of an old node that one replacement is for.
type share struct {
	old  *live.Machine
	pods []*corev1.Pod
	// halvings counts the larger shares that could not be launched.
	halvings int
	launched bool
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
		fresh = predicates.Filter(g.Claimed(sets.KeySet(claims)), (*live.Machine).Alive)
		for _, m := range fresh {
			claims[m.Claim.Name].launched = m.ClaimIs(karpv1.ConditionTypeLaunched)
		}
		for _, name := range slices.Sorted(maps.Keys(claims)) {
			if live.ClaimNames(fresh).Has(name) {
				continue
			}
			halves := claims[name].halves()
			limit, limited := pool.Spec.Limits[resources.Node]
			if staying := predicates.Filter(g.MachinesOf(pool.Name), (*live.Machine).Alive); halves == nil || limited && int64(len(staying)+len(wanted)+len(halves)) > limit.Value() {
				return "", progress.Permanent(givenUp(name, last, halves != nil))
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
	return errors.New(text)
}
