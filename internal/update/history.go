package update

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// driftDelay is how long channels and Karpenter may take to mark the nodes that a change has put out of date.
const driftDelay = 5 * time.Minute

// keepVersions adds to what stage 2 writes the specs of this update, and the running version of each group whose nodes it replaces.
func keepVersions(ctx context.Context, p *Prepared, current planned) (err error) {
	// What stock kOps has written over ours is nothing to go back to.
	overwritten := lo.Map(current.Overwritten, func(loss ops.Loss, _ int) string { return loss.Group })
	v := published.Versions{
		Manifest: p.addon.Manifest, Sources: map[string]published.Source{}, Replacing: lo.Without(replacing(p, current), overwritten...), Now: p.Now(), Update: p.nextID(),
	}
	cluster, err := kopscodecs.ToVersionedJSON(p.Cluster)
	for _, ig := range p.InstanceGroups {
		if err == nil && p.addon.Configs[ig.Name] != nil {
			source := published.Source{Cluster: cluster}
			source.InstanceGroup, err = kopscodecs.ToVersionedJSON(ig)
			v.Sources[ig.Name] = source
		}
	}
	if err != nil {
		return fmt.Errorf("keeping the spec for a rollback: %w", err)
	}
	v.RolledOut = func(group string, earlier *published.Earlier) bool {
		running := current.state.Baseline().Groups[group]
		if fi.ValueOf(running.Hold()).Canary || running.Hibernation() != nil && earlier.Update > p.history.Slept[group].Entry {
			return false
		}
		if outcome := p.history.Of(earlier.Update, group).Outcome; outcome == ops.Released || outcome == ops.Finished {
			return true
		}
		// Where the nodes cannot be seen, the version that is known to have run is the safer one to keep.
		return current.live != nil && !slices.ContainsFunc(current.claimsOf(group), func(claim *karpv1.NodeClaim) bool {
			unmarked := claim.CreationTimestamp.Time.Before(earlier.Replaced) && v.Now.Sub(earlier.Replaced) < driftDelay
			return unmarked || api.ClaimIs(claim, karpv1.ConditionTypeDrifted)
		})
	}
	if v.Ran, err = runningWell(ctx, p, current, v.Replacing); err != nil {
		progress.Say(ctx, "warning: status and validate will not know which workloads ran on the old nodes: %v", err)
	}
	for _, name := range changedAsleep(current) {
		v.Ran = lo.Assign(v.Ran, map[string][]published.Workload{name: p.history.Slept[name].Ran})
	}
	return current.state.WantVersions(ctx, p.graph.Base, v)
}

// replacing names the groups whose nodes the update would replace, and those whose waiting nodes it gives a canary.
func replacing(p *Prepared, current planned) []string {
	tried := lo.PickBy(p.addon.Manifest.Groups, func(_ string, g *published.Group) bool {
		return fi.ValueOf(g.Hold()).Canary && g.Hold().Update == p.nextID()
	})
	return lo.Union(current.WouldReplace(), slices.Sorted(maps.Keys(tried)))
}

// claimsOf returns the group's NodeClaims that are not being deleted.
func (o observed) claimsOf(group string) []*karpv1.NodeClaim {
	return predicates.Filter(fi.ValueOf(o.live).Claims, func(claim *karpv1.NodeClaim) bool {
		return claim.DeletionTimestamp == nil && fi.ValueOf(claim.Spec.NodeClassRef).Name == group
	})
}

// runningWell returns the workloads that run well on the nodes of each of the groups.
func runningWell(ctx context.Context, p *Prepared, current planned, groups []string) (map[string][]published.Workload, error) {
	groupOf := map[string]string{}
	for _, group := range groups {
		for _, claim := range current.claimsOf(group) {
			groupOf[claim.Status.NodeName] = group
		}
	}
	if delete(groupOf, ""); len(groupOf) == 0 {
		return nil, nil
	}
	pods, err := p.API.PodsOfNodes(ctx, sets.KeySet(groupOf))
	return lo.MapValues(lo.GroupBy(pods, func(pod *corev1.Pod) string { return groupOf[pod.Spec.NodeName] }), func(pods []*corev1.Pod, _ string) []published.Workload {
		ran := live.Baseline{}
		ran.Note(pods, time.Now())
		return ran.List()
	}), err
}

// noteUpdate adds the update to the history, if it changes a Karpenter group.
func noteUpdate(p *Prepared, current planned) {
	entry := ops.HistoryEntry{ID: p.nextID(), Time: p.Now(), By: p.User, Action: ops.HistoryUpdate}
	for _, g := range current.Groups {
		group := p.addon.Manifest.Groups[g.Name]
		was, is := current.state.Baseline().Groups[g.Name].Hold(), group.Hold()
		if was != nil && was.Failure == "" && !was.Is(is) {
			p.history.Of(was.Update, g.Name).Outcome = ops.Superseded
		}
		if g.Action == ops.ActionNone && fi.ValueOf(is).Update != entry.ID {
			continue
		}
		entry.Groups = append(entry.Groups, ops.Rollout{Group: g.Name, Causes: g.Reasons, Outcome: outcomeOf(g, fi.ValueOf(is).Update == entry.ID)})
		if group != nil {
			p.history.Allow(group)
		}
	}
	if len(entry.Groups) == 0 {
		return
	}
	if len(replacing(p, current)) > 0 {
		p.history.LastReplacing = entry.ID
	}
	for _, name := range triedAtWaking(p, current) {
		sleep := p.history.Slept[name]
		sleep.Untried = entry.ID
		p.history.Slept = lo.Assign(p.history.Slept, map[string]published.Sleep{name: sleep})
	}
	p.history.Add(entry)
	current.state.WantHistory(p.history)
}

func outcomeOf(g ops.GroupPlan, held bool) ops.Outcome {
	switch i := slices.IndexFunc(g.Pools, ops.PoolPlan.ReplacesRunning); {
	case held:
		return ops.Held
	case i < 0:
		return ops.Applied
	case g.Pools[i].Held && !g.Pools[i].Paused:
		return ops.LeftToRoll
	}
	return ops.LeftToDrift
}

// noteRollback adds the rollback to the history, with the versions that are not to be published again unasked.
func noteRollback(p *Prepared, versions map[string]version, current planned) {
	entry := ops.HistoryEntry{ID: p.nextID(), Time: p.Now(), By: p.User, Action: ops.HistoryRollback}
	failure := fi.ValueOf(p.failure)
	for _, g := range current.Groups {
		v, running := versions[g.Name], current.state.Baseline().Groups[g.Name]
		// A run that was killed may have done all but drop the earlier version.
		if v.Earlier == nil || running.SameNodes(p.addon.Manifest.Groups[g.Name]) {
			continue
		}
		cause := cmp.Or(failure.Cause, "by "+p.User)
		// A group that goes back only for another's failure has done nothing wrong.
		if p.failure == nil || failure.Group == g.Name {
			p.history.Ban(running, p.addon.Manifest.Groups[g.Name], p.Now(), cause)
		}
		undone := p.history.Of(v.Update, g.Name)
		undone.Outcome, undone.Detail, p.history.Undone = ops.RolledBack, cause, lo.Latest(p.history.Undone, v.Replaced)
		entry.Groups = append(entry.Groups, ops.Rollout{Group: g.Name, Causes: g.Reasons, Outcome: lo.Ternary(p.failure == nil, outcomeOf(g, false), ops.Applied)})
	}
	if len(entry.Groups) > 0 {
		p.history.Add(entry)
		current.state.WantHistory(p.history)
	}
}
