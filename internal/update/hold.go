package update

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// holdFor returns the hold that a group is to be published with, or nil.
func holdFor(p *Prepared, current planned, g ops.GroupPlan, rollout settings.Rollout) *published.Hold {
	running := current.state.Baseline().Groups[g.Name]
	moves, canary, hold := g.MovesNodes || running.KeepsExtra(), rollout == settings.RolloutCanary, running.Hold()
	fresh := &published.Hold{Update: p.nextID(), By: p.User, Since: p.Now().UTC().Truncate(time.Second)}
	// A pool whose own budget lets no node go has the last word, but a pause is not that.
	replaces := slices.ContainsFunc(g.Pools, func(pool ops.PoolPlan) bool { return pool.ReplacesRunning() && (!pool.Held || pool.Paused) })
	switch {
	case p.NoCluster || running == nil:
		return nil
	case p.addon.Configs[g.Name] == nil && (hold != nil || !canary || !current.newCA.Has(g.Name)):
		// The update leaves the group out.
		return hold
	case p.failure != nil:
		fresh.Update, fresh.Failure = p.failure.Update, p.failure.Cause
		return fresh
	case p.restored != nil:
		fresh.AwaitsRoll = true
		return lo.Ternary(moves, fresh, nil)
	case g.MovesNodes || canary && (replaces || hold == nil && current.newCA.Has(g.Name)):
		fresh.Canary = canary
		fresh.AwaitsRoll = p.AwaitsRoll || rollout == settings.RolloutManual || current.newCA.Has(g.Name) || fi.ValueOf(hold).AwaitsRoll
		return fresh
	case hold == nil && current.Shrinks(g.Name):
		fresh.AwaitsRoll = p.AwaitsRoll || p.Target == stock.TargetTerraform
		return fresh
	case hold == nil || !canary && !moves && !hold.AwaitsRoll && hold.Failure == "" && !hold.Shrinks && !current.Shrinks(g.Name):
		return nil
	}
	hold.Canary = canary && hold.Update > 0 && hold.Failure == "" && (hold.Canary || !hold.Shrinks)
	return hold
}

// holdsOf returns the hold of each group that is to have one.
func holdsOf(p *Prepared, current planned) map[string]*published.Hold {
	rollouts := p.addon.input.rollouts()
	return lo.FilterSliceToMap(current.Groups, func(g ops.GroupPlan) (string, *published.Hold, bool) {
		hold := holdFor(p, current, g, rollouts[g.Name])
		if hold != nil {
			hold.Shrinks = current.Shrinks(g.Name) || fi.ValueOf(current.state.Baseline().Groups[g.Name].Hold()).Shrinks
		}
		return g.Name, hold, hold != nil && p.addon.Manifest.Groups[g.Name] != nil
	})
}

// withHolds returns the update with its groups held, so that the write that publishes a change also holds it.
func withHolds(ctx context.Context, p *Prepared, current planned) (_ *Prepared, _ planned, err error) {
	if current.Plan == nil {
		return p, current, nil
	}
	holds := holdsOf(p, current)
	if len(holds) == 0 {
		return p, current, nil
	}
	held := *p.addon.Addon
	held.Manifest = &published.Manifest{Controller: held.Manifest.Controller, Groups: maps.Clone(held.Manifest.Groups)}
	for _, g := range current.Groups {
		running := current.state.Baseline().Groups[g.Name]
		if hold := holds[g.Name]; hold != nil && (p.addon.Configs[g.Name] != nil || running.Hold() == nil) {
			held.Manifest.Groups[g.Name] = held.Manifest.Groups[g.Name].WithHold(*hold, lo.Ternary(g.MovesNodes || running.KeepsExtra(), running, nil))
		}
	}
	next := *p
	next.addon = p.addon.with(&held)
	current.state, err = inspect(ctx, &next)
	return &next, current, err
}

// holdNotes says which groups are held already, which of those the update lets go, and which it leaves to a rolling update.
func holdNotes(p *Prepared, current planned) (notes []string) {
	holds, kept := holdsOf(p, current), &published.Manifest{Groups: map[string]*published.Group{}}
	var awaiting []string
	for _, group := range current.state.Baseline().SortedGroups() {
		switch was, is := group.Hold(), holds[group.Name]; {
		case is.Is(was):
			kept.Groups[group.Name] = group
		case is != nil && is.AwaitsRoll && !p.AwaitsRoll:
			awaiting = append(awaiting, group.Name)
		case is == nil && was != nil && p.restored == nil && p.addon.Manifest.Groups[group.Name] != nil:
			notes = append(notes, fmt.Sprintf("The hold on %s ends without a canary, and its setting rollout decides who replaces its old nodes.", group.Name))
		}
	}
	if len(awaiting) > 0 {
		notes = append(notes, fmt.Sprintf(`The nodes of %s stay until "rolling-update cluster --yes".`, strings.Join(awaiting, ", ")))
	}
	return append(kept.HoldNotes(), notes...)
}

// checkRolledBack refuses to publish again a version that has been rolled back.
func checkRolledBack(p *Prepared, running *published.Manifest) (findings finding.List) {
	for name := range p.addon.Configs {
		group := p.addon.Manifest.Groups[name]
		if group == nil || p.AcceptRolledBack || p.restored != nil {
			continue
		}
		if ban := p.history.BanOf(group); ban != nil && (running.Groups[name] == nil || !ban.Covers(running.Groups[name])) {
			findings.For(api.KindInstanceGroup, name).Error("", fmt.Sprintf("this version was rolled back at %s (%s)", ban.Time.Format(time.RFC3339), words.Printable(ban.Cause)),
				"Revert the change or mend it. To try it again as it is, pass --"+ops.RolledBackFlag)
		}
	}
	return findings.Sorted()
}

// carriesOn reports whether the update has a group that is held for it.
func (p *Prepared) carriesOn() bool {
	return slices.ContainsFunc(p.Manifest().SortedGroups(), func(g *published.Group) bool {
		return g.Hold() != nil && !g.Hold().AwaitsRoll && p.addon.Configs[g.Name] != nil
	})
}

// holdLive holds a group's pools in the cluster, for an update that changes its objects there ahead of channels.
func holdLive(ctx context.Context, p *Prepared, group *published.Group) error {
	hold := group.Hold()
	if hold == nil {
		return nil
	}
	// The live pools have yet to lose replicas.
	hold.Extra, hold.Dropped = 0, false
	for _, name := range api.NamesOf(group.NodePools) {
		_, err := (&live.Fleet{API: p.API}).EditPool(ctx, name, func(pool *unstructured.Unstructured) {
			if published.HoldOf(pool) == nil {
				published.SetHold(pool, hold)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
