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
	"k8s.io/kops/pkg/predicates"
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
		if err := publishHibernation(ctx, f, groups, h); err != nil {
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

// setHibernation hibernates the groups, or wakes them if h is nil.
func setHibernation(f *live.Fleet, groups map[string]*published.Group, h *ops.Hibernation) poolChange {
	return poolChange{f: f, groups: groups, apply: func(pool *unstructured.Unstructured, group *published.Group) {
		published.SetHibernation(pool, lo.Ternary(h == nil, nil, cmp.Or(group.Hibernation(), h)))
	}}
}

// publishHibernation also notes which workloads run well, so that a change that is made meanwhile can be judged by them.
func publishHibernation(ctx context.Context, f *live.Fleet, groups map[string]*published.Group, h *ops.Hibernation) error {
	running, err := f.Inventory(ctx)
	if err != nil {
		return err
	}
	awake := lo.PickBy(groups, func(_ string, g *published.Group) bool { return g.Hibernation() == nil })
	machines := lo.MapValues(awake, func(_ *published.Group, name string) []*live.Machine {
		return fi.ValueOf(running.Groups[name]).Machines
	})
	pods, err := f.API.PodsOfAll(ctx, lo.Flatten(lo.Values(machines)))
	if err != nil {
		return err
	}
	change := setHibernation(f, groups, h)
	change.note = func(history *published.History) {
		history.Slept = lo.Assign(history.Slept, lo.MapValues(machines, func(own []*live.Machine, _ string) published.Sleep {
			ran, nodes := live.Baseline{}, live.NodeNames(own)
			ran.Note(predicates.Filter(pods, func(pod *corev1.Pod) bool { return nodes.Has(pod.Spec.NodeName) }), time.Now())
			return published.Sleep{Entry: lo.LastOrEmpty(history.Entries).ID, Ran: ran.List()}
		}))
	}
	// An update may publish a change while this waits for the state store's lock. The guard is asked once that is taken.
	guarded := live.WithGuard(ctx, func() error {
		now, err := publishedGroups(ctx, f, lo.Keys(groups))
		return cmp.Or(err, refuseUntried(now, running), live.MayWrite(ctx))
	})
	if err := change.publish(guarded, ops.HistoryHibernate, func(g *published.Group) bool { return awake[g.Name] != nil }); err != nil {
		return err
	}
	return change.editLiveAfterChannels(ctx)
}

// refuseUntried fails if a group would wake on a change that is still held back from its nodes.
func refuseUntried(groups map[string]*published.Group, running *live.Inventory) error {
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		stored, g := groups[name], running.Groups[name]
		if stored.Hibernation() != nil {
			continue
		}
		if hold := stored.Hold(); hold != nil {
			return fmt.Errorf("%s would wake on nodes that no workload has tried. %s", name, hold.Describe(name))
		}
		stale := lo.CountBy(fi.ValueOf(g).Machines, func(m *live.Machine) bool { return m.Claim != nil && m.Outdated() })
		if stale > 0 && !driftIsOn(g) {
			return fmt.Errorf(`%s keeps a change from %s, and would wake with that change on all of them. Finish it with %s, or take it back with "rollback cluster"`,
				name, words.Count(stale, "node"), lo.Ternary(stored.Pause() == nil, `"rolling-update cluster"`, `"resume cluster"`))
		}
	}
	return nil
}

// Hibernations describes the named groups or all, before they are hibernated or woken. It refuses to hibernate a group whose rollout has not ended.
func Hibernations(ctx context.Context, f *live.Fleet, names []string, waking bool) (*ops.Hibernations, error) {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return nil, err
	}
	if !waking {
		running, err := f.Inventory(ctx)
		if err != nil {
			return nil, err
		}
		if err := refuseUntried(groups, running); err != nil {
			return nil, err
		}
	}
	result := &ops.Hibernations{Waking: waking, Static: map[string]int{}}
	var inventory []forecast.Inventory
	for _, name := range slices.Sorted(maps.Keys(groups)) {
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
