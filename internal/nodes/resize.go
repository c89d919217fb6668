package nodes

import (
	"context"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// move retires the nodes that static pools have kept, once the pools that take their place have theirs.
func (r *roller) move(ctx context.Context) error {
	for {
		var pool *live.Pool
		var extra int
		err := r.watchJoins(ctx, r.o.ValidationTimeout, func(g *live.Group) (string, error) {
			if pool, _ = lo.Find(g.Pools, func(p *live.Pool) bool { return p.Extra() > 0 }); pool == nil {
				return "", nil
			}
			extra = len(live.Alive(g.MachinesOf(pool.Name))) - (pool.OwnReplicas() - pool.Extra())
			return words.Because("the nodes of the new zones", shortPools(g, false)), nil
		})
		if err != nil || pool == nil {
			// No old node has gone for a zone that has none, so that is no reason to go back.
			return asDrainError(err)
		}
		if extra > 0 {
			retired, err := r.retireExtra(ctx, pool.Name, extra, "another zone has a node in its place")
			if err != nil {
				return err
			}
			extra -= retired
		}
		err = editHold(ctx, r.Fleet, r.Spec.Name, r.hold, func(object *unstructured.Unstructured, own *published.Hold) {
			if own.Extra = max(extra, 0); object.GetName() == pool.Name {
				published.SetHold(object, own)
			}
		}, nil)
		if err == nil {
			err = r.lock.AllowLaunches(ctx)
		}
		if err == nil {
			err = r.checkWorkloads(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// shrink retires the nodes that dynamic pools have above their limits.
func (r *roller) shrink(ctx context.Context) error {
	for {
		if err := r.lock.AllowLaunches(ctx); err != nil {
			return err
		}
		if err := r.checkWorkloads(ctx); err != nil {
			return asDrainError(err)
		}
		g, err := r.Look(ctx)
		if err != nil {
			return err
		}
		excess := aboveLimit(g)
		if len(excess) == 0 {
			return nil
		}
		if _, err := r.retireExtra(ctx, excess[0].PoolName(), len(excess), "the group has more nodes than its maxSize"); err != nil {
			return err
		}
	}
}

// aboveLimit returns the machines that a group's dynamic pool has too many of.
func aboveLimit(g *live.Group) []*live.Machine {
	for _, pool := range g.Pools {
		if limit, limited := published.NodeLimit(pool.Object); limited {
			machines := leastFirst(g.MachinesOf(pool.Name))
			return machines[:max(len(machines)-limit, 0)]
		}
	}
	return nil
}

func leastFirst(machines []*live.Machine) []*live.Machine {
	return slices.SortedFunc(slices.Values(live.Alive(machines)), func(a, b *live.Machine) int { return api.LeastFirst(a.Claim, b.Claim) })
}

// retireExtra removes up to that many nodes of a pool, which launches none in their place, and returns how many it removed.
func (r *roller) retireExtra(ctx context.Context, pool string, extra int, cause string) (int, error) {
	var old []*live.Machine
	var earlier sets.Set[string]
	err := r.Watch(ctx, r.Limit(), func(g *live.Group) (waitingFor string, err error) {
		candidates := leastFirst(g.MachinesOf(pool))
		if pause := g.Pause(); pause != nil {
			return "", progress.Permanent(pausedError(r.Spec.Name, pause, extra))
		}
		// Those that are out of date would have to go anyway.
		if outdated := live.Outdated(candidates); len(outdated) > 0 {
			candidates = outdated
		}
		var blocked []Obstacle
		earlier = live.ClaimNames(g.Machines)
		if old, blocked, err = r.Next(ctx, candidates, min(extra, lo.Ternary(r.replaced == 0, 1, r.pace.AtOnce)), r.Limit()); len(old) > 0 {
			return "", nil
		}
		return words.Because("a node that can be drained", blocked), err
	})
	if err != nil || len(old) == 0 {
		return 0, asDrainError(err)
	}
	r.Say("removing %s, as %s", words.Brief(old, ", "), cause)
	if err := r.lock.Change(ctx, pool, func(c *published.Override) { c.Limit = published.NoLaunches }); err != nil {
		return 0, err
	}
	r.last = &moved{earlier: earlier}
	if err := r.lock.awaitPoolsNoticed(ctx); err != nil {
		return 0, err
	}
	if err := r.checkFresh(ctx, old, nil); err != nil {
		return 0, err
	}
	r.replaced, r.unsoaked = r.replaced+len(old), true
	return len(old), r.Retire(ctx, old)
}
