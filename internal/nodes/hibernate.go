package nodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Hibernate takes the named groups or all to no nodes, and returns once these have gone. A group that is hibernated already keeps its first record.
// As a pause does, that is part of the published pools.
func Hibernate(ctx context.Context, f *live.Fleet, names []string, h *ops.Hibernation) error {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return err
	}
	drainers := lo.Map(slices.Sorted(maps.Keys(groups)), func(name string, _ int) *Drainer {
		d := newDrainer(f, cmp.Or(api.GroupNamed(f.Groups(), name), live.KarpenterGroup(name)), ops.DrainOptions{Timeout: hibernationTimeout})
		d.ignoresBudgets = true
		return d
	})
	return withLeases(ctx, f, lo.Keys(groups), func(ctx context.Context) error {
		if err := setHibernation(ctx, f, groups, h); err != nil {
			return err
		}
		// Karpenter may have made a claim just before it saw the limit.
		for {
			going := map[*Drainer][]*live.Machine{}
			for _, d := range drainers {
				err := d.Watch(ctx, progress.RetryTimeout, func(g *live.Group) (string, error) {
					if len(g.Machines) > 0 {
						going[d] = g.Machines
					}
					return "", d.DeleteClaims(ctx, g.Machines)
				})
				if err != nil {
					return err
				}
			}
			if len(going) == 0 {
				// A run that was killed may have left an instance whose claim has gone.
				pools := api.NamesOf(lo.FlatMap(lo.Values(groups), func(g *published.Group, _ int) []*unstructured.Unstructured { return g.NodePools }))
				return drainers[0].Sweep(ctx, func(i provider.Instance) bool { return slices.Contains(pools, i.NodePool) })
			}
			var waits errgroup.Group
			for d, machines := range going {
				d.Say("removing %s", words.Brief(machines, ", "))
				waits.Go(func() error { return d.AwaitGone(ctx, machines) })
			}
			if err := waits.Wait(); err != nil {
				return err
			}
		}
	})
}

// hibernationTimeout is how long the pods get to end, and the static nodes to join again.
const hibernationTimeout = 30 * time.Minute

// withLeases keeps other runs off all the groups.
func withLeases(ctx context.Context, f *live.Fleet, groups []string, work func(context.Context) error) error {
	if len(groups) == 0 {
		return work(ctx)
	}
	first := slices.Min(groups)
	return withLease(ctx, f.Begin(live.KarpenterGroup(first)), func(ctx context.Context) error { return withLeases(ctx, f, lo.Without(groups, first), work) })
}

// Wake gives the named groups or all their sizes back, and returns once their static nodes are ready.
func Wake(ctx context.Context, f *live.Fleet, names []string) error {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return err
	}
	names = slices.Sorted(maps.Keys(groups))
	// A node that is launched from the objects before an update could not join, and their sizes may be old too.
	err = awaitObjects(ctx, f, channelsTime, names, func(want *Expected, g *live.Group) []Problem {
		problems := want.differences(g, "spec.template")
		for _, pool := range fi.ValueOf(want.Manifest.Groups[g.Spec.Name]).NodePools {
			if have := g.Pool(pool.GetName()); have != nil && published.WakesOtherwise(pool, have.Object) {
				problems = append(problems, problemWith(pool, "has not got its published size yet"))
			}
		}
		return problems
	})
	if err == nil {
		err = withLeases(ctx, f, names, func(ctx context.Context) error { return setHibernation(ctx, f, groups, nil) })
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		err := f.Begin(live.KarpenterGroup(name)).Watch(ctx, hibernationTimeout, func(g *live.Group) (string, error) {
			if published.HibernationOf(g.Objects()...) != nil {
				return "the cluster to hold what was published", nil
			}
			return words.Because("the static nodes", shortPools(g, false)), nil
		})
		if err != nil {
			return fmt.Errorf("waking %s: %w", name, err)
		}
	}
	return nil
}

func setHibernation(ctx context.Context, f *live.Fleet, groups map[string]*published.Group, h *ops.Hibernation) error {
	change := poolChange{f, groups, func(pool *unstructured.Unstructured, group *published.Group) {
		published.SetHibernation(pool, lo.Ternary(h == nil, nil, cmp.Or(group.Hibernation(), h)))
	}}
	err := change.publish(ctx, lo.Ternary(h == nil, ops.HistoryWake, ops.HistoryHibernate), func(g *published.Group) bool { return (g.Hibernation() == nil) != (h == nil) })
	if err == nil {
		err = progress.Sleep(ctx, applyTime)
	}
	if err != nil {
		return err
	}
	return change.editLive(ctx)
}

// Hibernations describes the named groups or all, before they are hibernated or woken. It refuses to hibernate a group whose rollout has not ended.
func Hibernations(ctx context.Context, f *live.Fleet, names []string, waking bool) (*ops.Hibernations, error) {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return nil, err
	}
	result := &ops.Hibernations{Waking: waking, Static: map[string]int{}}
	var inventory []forecast.Inventory
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if hold := groups[name].Hold(); hold != nil && !waking && groups[name].Hibernation() == nil {
			return nil, fmt.Errorf("%s would wake on nodes that no workload has tried. %s", name, hold.Describe(name))
		}
		inventory, result.Static[name] = append(inventory, forecast.Inventory{Name: name}), lo.SumBy(groups[name].Awake().NodePools, published.Replicas)
	}
	s, err := forecast.Gather(ctx, f)
	if err != nil {
		return nil, err
	}
	status, err := forecast.StatusOf(ctx, s, f.Driver, inventory, false)
	if err != nil {
		return nil, err
	}
	result.Groups, result.Currency = status.Groups, fi.ValueOf(status.Prices).Currency
	return result, nil
}

// awaitsWaking reports whether a pod selects and tolerates a pool that is hibernated.
func awaitsWaking(pod *corev1.Pod, running *live.Inventory) bool {
	return lo.SomeBy(lo.Values(running.Groups), func(g *live.Group) bool {
		return slices.ContainsFunc(g.Pools, func(pool *live.Pool) bool {
			return published.HibernationOf(pool.Object) != nil && forecast.Admits(pool.NodePool, pod)
		})
	})
}
