// Package planner works out what an update does to the nodes of Karpenter groups. It does no I/O of its own.
package planner

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Side is what is published before or after an update.
type Side struct {
	Manifest *published.Manifest
	// Configs holds each group's nodeup config. Without the old one, a plan cannot name what changed in it.
	// A group without a new one is not part of the update.
	Configs map[string][]byte
}

// Input is all that a plan depends on.
type Input struct {
	Driver   cloud.Driver
	Old, New Side
	// Default returns an object as the API server would store it, which is what Karpenter hashes.
	Default func(*unstructured.Unstructured) *unstructured.Unstructured
	Facts   cloud.PlanFacts
	// Live is nil if the cluster was not asked.
	Live *Live
	// Instances counts the cloud's instances by pool. It is nil if the cloud was not asked.
	Instances map[string]int
	// Rollouts holds each group's setting. It is nil for a rollback, which has no canary.
	Rollouts map[string]settings.Rollout
	// Restored holds, for each group of a rollback, when the version that it goes back to was replaced. Older nodes are of that version.
	Restored map[string]time.Time

	// CannotJoin lists the groups whose stored config is not the one that their script expects.
	CannotJoin []string
	// OtherRelease holds the groups that a release with another rendering published, each with the fields of its spec
	// and of the Cluster that are known to have changed since.
	OtherRelease map[string][]string
	// OldIsUnannounced says that the cluster still runs on something earlier than Old, which is lost.
	OldIsUnannounced bool
	// AddressesChange says that the API's addresses, which are in the scripts, will no longer be those in New.
	AddressesChange bool
}

// Live is what runs in the cluster.
type Live struct {
	Claims []*karpv1.NodeClaim
	// CABundles holds candidates, in base64, for the CA data that a provider may hash with each NodeClass.
	CABundles []string
	// Now decides which budgets are in force.
	Now time.Time
}

// Compute returns the plan.
func Compute(in Input) (*Result, error) {
	planner := newPlanner(in)
	p := &ops.Plan{Groups: []ops.GroupPlan{}, Controller: diffController(in.Old.Manifest.Controller, in.New.Manifest.Controller)}
	for _, name := range sets.List(sets.KeySet(in.Old.Manifest.Groups).Union(sets.KeySet(in.New.Manifest.Groups))) {
		group, err := planner.group(name)
		if err != nil {
			return nil, fmt.Errorf("planning group %s: %w", name, err)
		}
		planner.countRemoved(&group)
		planner.blameRelease(&group)
		if group.ReplacesNodes {
			group.Rollout = string(in.Rollouts[name])
		}
		p.Groups = append(p.Groups, group)
	}
	return &Result{p, planner}, nil
}

// WouldReplace names the groups of the update that would lose nodes if they had any.
func (p *Result) WouldReplace() []string {
	return predicates.Filter(sets.List(p.planner.wouldReplace), p.planner.updates)
}

// Needs says whether Live could add to the plan, and whether Instances could, which is so if a pool is deleted.
func (in Input) Needs() (claims, instances bool) {
	for name, before := range in.Old.Manifest.Groups {
		after := in.New.Manifest.Groups[name]
		claims = claims || !reflect.DeepEqual(before, after) || in.OldIsUnannounced || in.AddressesChange
		instances = instances || after == nil || !lo.Every(api.NamesOf(after.NodePools), api.NamesOf(before.NodePools))
	}
	// The cost of headroom depends on the room that the nodes have already.
	return claims || len(in.Old.Manifest.Groups) > 0 && !reflect.DeepEqual(in.Old.Manifest.Headroom(), in.New.Manifest.Headroom()), instances
}

func poolsByName(group *published.Group) map[string]*unstructured.Unstructured {
	return lo.KeyBy(group.NodePools, (*unstructured.Unstructured).GetName)
}

type planner struct {
	Input
	table provider.Fields
	drift cloud.Drift
	// claims holds the live claims by pool.
	claims map[string][]*karpv1.NodeClaim
	// drifted holds, by pool, the names of those that the update replaces.
	drifted map[string][]string
	// causes holds the reasons of each group's action.
	causes map[string][]cause
	// wouldReplace holds the groups whose nodes the update would replace if they had any.
	wouldReplace sets.Set[string]
	// replacedUnasked holds the groups in which it replaces a node for a reason that is no known edit of the spec.
	replacedUnasked sets.Set[string]
	// widened holds the groups in which consolidation may find cheaper nodes than before.
	widened sets.Set[string]
	// shrinking holds the groups whose dynamic pool may have nodes above a lower limit, and excess the names of those.
	shrinking sets.Set[string]
	excess    map[string][]string
}

func newPlanner(in Input) *planner {
	p := &planner{
		Input: in, claims: map[string][]*karpv1.NodeClaim{}, drifted: map[string][]string{}, causes: map[string][]cause{},
		wouldReplace: sets.New[string](), replacedUnasked: sets.New[string](), widened: sets.New[string](), shrinking: sets.New[string](), excess: map[string][]string{},
	}
	// A cluster without Karpenter groups needs no driver.
	if in.Driver != nil {
		p.table, p.drift = in.Driver.Traits().Fields, in.Driver.Drift()
	}
	if in.Live != nil {
		for _, claim := range in.Live.Claims {
			if pool := claim.Labels[karpv1.NodePoolLabelKey]; claim.DeletionTimestamp == nil {
				p.claims[pool] = append(p.claims[pool], claim)
			}
		}
	}
	return p
}

func (p *planner) group(name string) (ops.GroupPlan, error) {
	before, after := p.Old.Manifest.Groups[name], p.New.Manifest.Groups[name]
	g := ops.GroupPlan{Name: name, Action: ops.ActionNone, Reasons: []string{}, CannotJoin: slices.Contains(p.CannotJoin, name)}
	switch {
	case before == nil:
		g.Action, g.Reasons = ops.ActionCreate, []string{"new group"}
		g.Changes = wholeObjects(slices.Concat(after.Objects(), after.Headroom), ops.Added)
		return g, nil
	case after == nil:
		g.Gone, g.Action, g.Reasons = true, ops.ActionDelete, []string{"the group is gone, or Karpenter no longer manages it"}
		g.Changes = wholeObjects(slices.Concat(before.Objects(), before.Headroom), ops.Removed)
		for _, pool := range before.NodePools {
			g.Pools = append(g.Pools, p.deletion(pool.GetName()))
		}
		return g, nil
	}

	g.Adopted = before.WrittenByStock() && !after.WrittenByStock()
	if p.OldIsUnannounced || p.AddressesChange || !reflect.DeepEqual(before, after) {
		if err := p.compare(&g, before.Awake(), after.Awake()); err != nil {
			return g, err
		}
	}
	if g.CannotJoin && p.updates(name) {
		g.Reasons = append(g.Reasons, "stranded: its stored nodeup config does not match its script")
		if g.Action == ops.ActionNone {
			g.Action = ops.ActionUpdate
		}
	}
	return g, nil
}

// updates is false for a group that a partial update only copies.
func (p *planner) updates(group string) bool { return p.New.Configs[group] != nil }

// compare fills in a group that exists on both sides.
func (p *planner) compare(g *ops.GroupPlan, before, after *published.Group) error {
	class, err := p.compareClasses(before, after)
	if err != nil {
		return err
	}
	g.Changes = class.changes
	mild := class.mild
	var grave, deletions []cause

	if changes := p.groupDiffer().lists(before.Headroom, after.Headroom); len(changes) > 0 {
		g.Changes, mild = append(g.Changes, changes...), append(mild, changeOf("headroom"))
	}

	whyPool := func(name string) string {
		return lo.Ternary(name == g.Name+api.BurstSuffix, "scaling: floor and its sizes", "spread and the group's zones") + " decide that"
	}
	oldPools := poolsByName(before)
	for _, object := range after.NodePools {
		old := oldPools[object.GetName()]
		delete(oldPools, object.GetName())
		if old == nil {
			g.Changes = append(g.Changes, ops.Change{Object: published.Key(object), Kind: ops.Added})
			mild = append(mild, cause{text: fmt.Sprintf("pool %s added (%s)", object.GetName(), whyPool(object.GetName()))})
			continue
		}
		pool, err := p.comparePools(old, object, after.NodeClass)
		if err != nil {
			return err
		}
		g.Changes = append(g.Changes, pool.changes...)
		mild = append(mild, pool.mild...)

		drifts := slices.Concat(class.drifts, pool.drifts)
		if slices.ContainsFunc(drifts, func(d drift) bool { return p.mayReplace(g.Name, object.GetName(), d) }) {
			p.wouldReplace.Insert(g.Name)
		}
		if p.replacesUnasked(g.Name, object.GetName(), drifts) {
			p.replacedUnasked.Insert(g.Name)
		}
		effect, causes, spared := p.replacement(pool, drifts, p.Restored[g.Name])
		mild = append(mild, spared...)
		if len(causes) > 0 {
			g.ReplacesNodes = true
			g.Pools = append(g.Pools, effect)
			grave = append(grave, causes...)
		}
	}
	if g.MovesNodes = p.planMove(g, before, after); g.MovesNodes {
		g.ReplacesNodes, grave = true, append(grave, moveCause)
		p.wouldReplace.Insert(g.Name)
		if !p.followsEdit(g.Name, []cause{moveCause}) {
			p.replacedUnasked.Insert(g.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(oldPools)) {
		g.Changes = append(g.Changes, ops.Change{Object: published.Key(oldPools[name]), Kind: ops.Removed})
		if g.MovesNodes && name != g.Name+api.BurstSuffix {
			continue
		}
		g.Pools = append(g.Pools, p.deletion(name))
		p.wouldReplace.Insert(g.Name)
		deletions = append(deletions, cause{text: fmt.Sprintf("pool %s is no longer wanted (%s)", name, whyPool(name))})
	}

	var causes []cause
	switch {
	case len(deletions) > 0:
		g.Action, causes = ops.ActionDelete, slices.Concat(deletions, grave)
	case g.ReplacesNodes:
		g.Action, causes = ops.ActionReplace, grave
	case len(mild) > 0 || g.Adopted:
		g.Action, causes = ops.ActionUpdate, mild
	case len(g.Changes) > 0:
		g.Action, causes = ops.ActionUpdate, because("the objects' metadata changed")
	}
	causes = p.withSpread(causes, before, after)
	if g.Adopted {
		causes = append(because("adopted from stock kOps"), causes...)
	}
	p.causes[g.Name], g.Reasons = causes, lo.Uniq(lo.Map(causes, func(c cause, _ int) string { return c.text }))
	return nil
}

// mayReplace reports whether a drift replaces a node of the pool. Of a pool without nodes, it reports whether an edit would.
func (p *planner) mayReplace(group, pool string, d drift) bool {
	_, byRelease := p.OtherRelease[group]
	switch {
	case len(d.causes) == 0 || d.unseen == ruledOut:
		return false
	case len(p.claims[pool]) > 0:
		return slices.ContainsFunc(p.claims[pool], d.hits)
	}
	return !byRelease || !p.isEmpty(pool) || p.followsEdit(group, d.causes)
}

func (p *planner) deletion(name string) ops.PoolPlan {
	pool := ops.PoolPlan{Name: name, Deleted: true}
	if p.Live != nil || p.Instances != nil {
		pool.Nodes = new(max(len(p.claims[name]), p.Instances[name]))
	}
	return pool
}

// countRemoved adds up the nodes of deleted pools, and those that a pool has above its new replicas or limit.
func (p *planner) countRemoved(g *ops.GroupPlan) {
	removed, known := 0, true
	for _, pool := range g.Pools {
		if pool.Deleted {
			removed, known = removed+fi.ValueOf(pool.Nodes), known && pool.Nodes != nil
		}
	}
	if before, after := p.Old.Manifest.Groups[g.Name], p.New.Manifest.Groups[g.Name]; g.Action != ops.ActionNone && before != nil && after != nil {
		old := poolsByName(before)
		for _, pool := range after.NodePools {
			was := old[pool.GetName()]
			if was == nil {
				continue
			}
			excess, counted := p.aboveLimit(g.Name, was, pool)
			if removed, known = removed+excess, known && counted; !g.MovesNodes {
				removed += max(0, p.runningOf(was)-published.Replicas(pool))
			}
		}
		if g.MovesNodes {
			removed += max(0, lo.SumBy(before.NodePools, p.runningOf)-lo.SumBy(after.NodePools, published.Replicas))
		}
	}
	if g.RemovesNodes = removed > 0 || !known; removed > 0 && known {
		g.NodesRemoved = &removed
	}
}

// Result is a plan, with what only the planner knows of it.
type Result struct {
	*ops.Plan
	planner *planner
}

// shrinks reports whether a static pool gets fewer replicas, which no budget holds back.
func shrinks(before, after *published.Group) bool {
	if before == nil || after == nil {
		return false
	}
	old := poolsByName(before)
	return slices.ContainsFunc(after.NodePools, func(pool *unstructured.Unstructured) bool {
		return published.Replicas(pool) < published.Replicas(old[pool.GetName()])
	})
}

// Forecast has the pods of the groups that lose nodes, or may, forecast by try. specs are the groups after the update.
func (p *Result) Forecast(cluster *kops.Cluster, specs []*kops.InstanceGroup, try func(change forecast.Change, losing ...string) ops.Forecasts) {
	change := forecast.Change{Cluster: cluster}
	var losing []string
	mayLaunch := false
	for _, g := range p.Groups {
		if g.Action == ops.ActionNone {
			continue
		}
		before, after := p.planner.Old.Manifest.Groups[g.Name], p.planner.New.Manifest.Groups[g.Name]
		c := forecast.GroupChange{Name: g.Name, Deleted: after == nil, Drifts: g.Rollout != string(settings.RolloutCanary) && !g.MovesNodes && !p.Shrinks(g.Name)}
		if after != nil {
			c.Objects, c.Headroom, c.NewHeadroom = after.Objects(), after.Headroom, !reflect.DeepEqual(fi.ValueOf(before).Headroom, after.Headroom)
		} else if spec := api.GroupNamed(specs, g.Name); spec != nil && !api.IsKarpenter(spec) {
			c.Ordinary = spec
		}
		loses := g.RemovesNodes && !g.MovesNodes && shrinks(before, after) || p.Shrinks(g.Name)
		c.Nodes, c.Widens = p.planner.excess[g.Name], p.planner.widened.Has(g.Name)
		// A paused pool does not count as awaiting a rolling update: resume lets drift go ahead without a forecast.
		c.AwaitsRollingUpdate = !loses && after != nil && after.Pause() == nil
		for _, pool := range g.Pools {
			if count := lo.Ternary(pool.Deleted, pool.Nodes, pool.Replaced); count == nil || *count > 0 {
				loses, c.AwaitsRollingUpdate = true, c.AwaitsRollingUpdate && pool.Held
			}
			c.Nodes = append(c.Nodes, p.planner.drifted[pool.Name]...)
		}
		c.Drifts, mayLaunch = c.Drifts && !c.AwaitsRollingUpdate, mayLaunch || (c.Widens || c.NewHeadroom) && after.Hibernation() == nil
		if change.Groups = append(change.Groups, c); loses {
			losing = append(losing, g.Name)
		}
	}
	if len(losing) > 0 || mayLaunch && p.planner.Live != nil {
		forecasts := try(change, losing...)
		for _, c := range change.Groups {
			if f := forecasts[c.Name]; f != nil {
				// This holds for a forecast that could not be made too.
				f.AwaitsRollingUpdate = c.AwaitsRollingUpdate
			}
		}
		for i, g := range p.Groups {
			p.Groups[i].Forecast = forecasts[g.Name]
		}
	}
}
