// Package pause stops and restarts Karpenter's voluntary disruption of groups.
// A pause is part of the published pools, so channels and the operator keep it, and an update carries it over.
package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const (
	// applyTime outlasts an apply by channels that read the addon just before it changed.
	applyTime = 3 * time.Second
	// channelsTime outlasts two of the loops of channels.
	channelsTime = 150 * time.Second
)

// PauseGroup is a published Karpenter group.
type PauseGroup struct {
	Name string
	// Pause is nil unless the group is paused in the state store.
	Pause *published.Pause
	pools []string
}

// PauseGroups returns the named groups, or all that are published.
func PauseGroups(ctx context.Context, f *live.Fleet, names []string) ([]PauseGroup, error) {
	manifest, err := published.ReadManifest(ctx, f.Base)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if manifest.Groups[name] != nil {
			continue
		}
		switch spec, err := f.Group(name); {
		case err != nil:
			return nil, err
		case api.IsKarpenter(spec):
			return nil, fmt.Errorf("InstanceGroup %q is not published yet, so it has no nodes", name)
		}
		return nil, fmt.Errorf("InstanceGroup %q is not managed by Karpenter: its nodes are replaced only by a rolling update", name)
	}
	var groups []PauseGroup
	for _, stored := range manifest.SortedGroups() {
		if len(names) == 0 || slices.Contains(names, stored.Name) {
			group := PauseGroup{Name: stored.Name, Pause: stored.Pause()}
			for _, pool := range stored.NodePools {
				group.pools = append(group.pools, pool.GetName())
			}
			groups = append(groups, group)
		}
	}
	if len(groups) == 0 {
		return nil, fmt.Errorf("cluster %q has no published Karpenter group", f.Cluster.Name)
	}
	return groups, nil
}

// SetPause pauses the groups, or resumes them if pause is nil. A group that is paused already keeps its first pause.
// Without the API server it only publishes, and the cluster follows when channels next looks.
func SetPause(ctx context.Context, f *live.Fleet, groups []PauseGroup, pause *published.Pause) error {
	wanted := map[string]*published.Pause{}
	for _, group := range groups {
		if wanted[group.Name] = pause; pause != nil {
			wanted[group.Name] = cmp.Or(group.Pause, pause)
		}
	}
	edit := func(pool *unstructured.Unstructured) {
		if want, chosen := wanted[published.OwnerOf(pool)]; chosen {
			published.SetPause(pool, want)
		}
	}
	var pools []string
	for _, group := range groups {
		pools = append(pools, group.pools...)
	}
	p := f.Progress()
	editLive := func(ctx context.Context) error {
		if f.API == nil {
			return nil
		}
		return progress.Each(ctx, f.Progress(), pools, func(name string) error {
			_, err := f.EditPool(ctx, name, edit)
			return err
		})
	}

	var behind error
	if pause == nil {
		if behind = awaitApplied(ctx, f, groups); behind != nil && !progress.IsTimeout(behind) {
			return behind
		}
	}

	// A pause cannot wait for the lock, which an update may hold for minutes. Meanwhile the operator would undo it, so it is made again and again.
	stop := func() {}
	if pause != nil {
		stop = progress.Every(ctx, progress.PollInterval, func(ctx context.Context) { _ = editLive(ctx) })
		defer stop()
		if err := editLive(ctx); err != nil {
			p.Say("the live NodePools could not be paused yet: %v", err)
		}
	}
	err := live.AwaitLock(ctx, p, func() error {
		_, err := f.PublishPools(ctx, edit)
		return err
	})
	if err != nil {
		return fmt.Errorf("the state store was not changed, so channels and the controller will follow what it had: %w", err)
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
	return editLive(ctx)
}

// awaitApplied keeps a resume from overtaking an update or a rollback, and so from setting off the very drift that was paused.
func awaitApplied(ctx context.Context, f *live.Fleet, groups []PauseGroup) error {
	var paused []string
	for _, group := range groups {
		if group.Pause != nil {
			paused = append(paused, group.Name)
		}
	}
	if f.API == nil || len(paused) == 0 {
		return nil
	}
	return WaitDriftKnown(ctx, f, channelsTime, paused...)
}

// Leaving names the nodes of the groups that Karpenter has begun to remove. A pause does not call that off.
func Leaving(ctx context.Context, f *live.Fleet, groups []PauseGroup) ([]string, error) {
	var names []string
	for _, group := range groups {
		running, err := f.Observe(ctx, live.KarpenterGroup(group.Name))
		if err != nil {
			return nil, err
		}
		for _, m := range predicates.Filter(running.Machines, (*live.Machine).Going) {
			names = append(names, m.String())
		}
	}
	return names, nil
}
