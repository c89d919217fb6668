package nodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	// applyTime outlasts an apply by channels that read the addon just before it changed.
	applyTime = 3 * time.Second
	// channelsTime outlasts two of the loops of channels.
	channelsTime = 150 * time.Second
)

// Pauses returns the pause of the named groups, or of all that are published.
func Pauses(ctx context.Context, f *live.Fleet, names []string) (*ops.Pauses, error) {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return nil, err
	}
	return &ops.Pauses{Groups: lo.MapValues(groups, func(g *published.Group, _ string) *ops.Pause { return g.Pause() })}, nil
}

func publishedGroups(ctx context.Context, f *live.Fleet, names []string) (map[string]*published.Group, error) {
	manifest, err := published.ReadManifest(ctx, f.Base)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		switch spec, err := f.Group(name); {
		case manifest.Groups[name] != nil:
		case err != nil:
			return nil, err
		case api.IsKarpenter(spec):
			return nil, fmt.Errorf("InstanceGroup %q is not published yet, so it has no nodes", name)
		default:
			return nil, fmt.Errorf("InstanceGroup %q is not managed by Karpenter", name)
		}
	}
	if len(manifest.Groups) == 0 {
		return nil, fmt.Errorf("cluster %q has no published Karpenter group", f.Cluster.Name)
	}
	return lo.Ternary(len(names) == 0, manifest.Groups, lo.PickByKeys(manifest.Groups, names)), nil
}

// SetPause pauses the named groups or all, or resumes them if pause is nil. A group that is paused already keeps its first pause.
// A pause is part of the published pools, so channels and the operator keep it, and an update carries it over.
// Without the API server it is only published, and the cluster follows when channels next looks.
func SetPause(ctx context.Context, f *live.Fleet, names []string, pause *ops.Pause) error {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return err
	}
	change := poolChange{f: f, groups: groups, apply: func(pool *unstructured.Unstructured, group *published.Group) {
		published.SetPause(pool, lo.Ternary(pause == nil, nil, cmp.Or(group.Pause(), pause)))
	}}

	// Wait until the cluster has applied the last update or rollback. Resuming sooner would let Karpenter roll out the change that the pause was meant to stop.
	var behind error
	if paused := lo.Keys(lo.PickBy(groups, func(_ string, g *published.Group) bool { return g.Pause() != nil })); pause == nil && f.API != nil && len(paused) > 0 {
		if behind = WaitDriftKnown(ctx, f, channelsTime, paused...); behind != nil && !progress.IsTimeout(behind) {
			return behind
		}
	}
	// A pause must act at once, but publishing it needs the lock, which an update may hold for minutes.
	// Until then the operator would undo the pause on the live pools, so it is repeated.
	stop := func() {}
	if pause != nil {
		stop = progress.Every(ctx, progress.PollInterval, func(ctx context.Context) { _ = change.editLive(ctx) })
		defer stop()
		if err := change.editLive(ctx); err != nil {
			f.Reporter().Say("the live NodePools could not be paused yet: %v", err)
		}
	}
	if err := change.publish(ctx, lo.Ternary(pause == nil, ops.HistoryResume, ops.HistoryPause), func(g *published.Group) bool { return (g.Pause() == nil) != (pause == nil) }); err != nil {
		return err
	}
	if behind != nil {
		return fmt.Errorf("the end of the pause is published, and takes effect with the rest of the addon, as Karpenter would replace nodes by an outdated spec: %w", behind)
	}
	if pause != nil && f.API != nil {
		if err := progress.Sleep(ctx, applyTime); err != nil {
			return err
		}
	}
	stop()
	return change.editLive(ctx)
}

// poolChange is a lasting change to the pools of some published groups.
type poolChange struct {
	f      *live.Fleet
	groups map[string]*published.Group
	apply  func(*unstructured.Unstructured, *published.Group)
	// note, if it is not nil, adds more than the entry to the history.
	note func(*published.History)
}

func (c poolChange) edit(pool *unstructured.Unstructured) {
	if group := c.groups[published.OwnerOf(pool)]; group != nil {
		c.apply(pool, group)
	}
}

func (c poolChange) editLive(ctx context.Context) error {
	pools := lo.FlatMap(lo.Values(c.groups), func(g *published.Group, _ int) []string { return api.NamesOf(g.NodePools) })
	return editLivePools(ctx, c.f, pools, c.edit)
}

// editLiveAfterChannels is editLive for a change that has just been published.
func (c poolChange) editLiveAfterChannels(ctx context.Context) error {
	if err := progress.Sleep(ctx, applyTime); err != nil {
		return err
	}
	return c.editLive(ctx)
}

// publish also notes the action in the history, for the groups that it changes.
func (c poolChange) publish(ctx context.Context, action string, changes func(*published.Group) bool) error {
	err := publishPools(ctx, c.f, c.edit, func(h *published.History) {
		h.Add(ops.HistoryEntry{Time: time.Now(), By: live.User(), Action: action, Groups: lo.FilterMap(slices.Sorted(maps.Keys(c.groups)), func(name string, _ int) (ops.Rollout, bool) {
			return ops.Rollout{Group: name}, changes(c.groups[name])
		})})
		if c.note != nil {
			c.note(h)
		}
	})
	if err != nil {
		return fmt.Errorf("the state store was not changed, so channels and the controller will follow what it had: %w", err)
	}
	return nil
}

// Leaving names the nodes of the groups that Karpenter has begun to remove.
func Leaving(ctx context.Context, f *live.Fleet, groups []string) (names []string, _ error) {
	for _, name := range groups {
		group, err := f.Observe(ctx, live.KarpenterGroup(name))
		if err != nil {
			return nil, err
		}
		for _, m := range predicates.Filter(group.Machines, (*live.Machine).MarkedForRemoval) {
			names = append(names, m.String())
		}
	}
	return names, nil
}
