// Package plan works out what an update does to the nodes of Karpenter groups, and prints it. It does no I/O of its own.
package planner

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Action is the gravest thing that an update does to a group.
type Action string

// The actions, from the mildest.
const (
	ActionNone    Action = "none"
	ActionCreate  Action = "create"
	ActionUpdate  Action = "update"
	ActionReplace Action = "replace"
	ActionDelete  Action = "delete"
)

// Plan is what an update does to the Karpenter groups and their controller.
type Plan struct {
	// Groups holds every group that is published before or after the update, by name.
	Groups []Group `json:"groups"`
	// Controller holds the changes to the objects that belong to no group.
	Controller []Change `json:"controller,omitempty"`
	// Overwritten lists what stock kOps has undone since this project last published.
	Overwritten []published.Loss `json:"overwritten,omitempty"`
	// Notes holds what concerns the whole plan, such as why nodes were not counted.
	Notes []string `json:"notes,omitempty"`

	planner *planner
}

// Group is what an update does to one group.
type Group struct {
	Name   string `json:"name"`
	Action Action `json:"action"`
	// ReplacesNodes says that Karpenter will find nodes drifted. Where that depends on the nodes and they could not be
	// seen, it says that it may.
	ReplacesNodes bool `json:"replacesNodes"`
	// RemovesNodes says that nodes go and are not replaced, because a pool is deleted or a static pool shrinks.
	// NodesRemoved is how many, and nil where that is not known.
	RemovesNodes bool `json:"removesNodes,omitempty"`
	NodesRemoved *int `json:"nodesRemoved,omitempty"`
	// Reasons holds the causes of the action. Changes that are milder than the action are only in Changes.
	Reasons []string `json:"reasons"`
	// ByRelease says that the nodes go because this release renders the group differently, and not for a change of its spec.
	ByRelease bool `json:"byRelease,omitempty"`
	// Adopted says that stock kOps wrote the objects that this update takes over.
	Adopted bool `json:"adopted,omitempty"`
	// Stranded says that new nodes cannot join until the update has run.
	Stranded bool `json:"stranded,omitempty"`
	// Pools holds the pools that are deleted or whose nodes are replaced.
	Pools   []Pool   `json:"pools,omitempty"`
	Changes []Change `json:"changes,omitempty"`
	// Forecast says what becomes of the pods, if the group loses nodes.
	Forecast *forecast.Group `json:"forecast,omitempty"`
}

// Pool is a NodePool that loses nodes. A count is nil where it is not known.
type Pool struct {
	Name    string `json:"name"`
	Deleted bool   `json:"deleted,omitempty"`
	Nodes   *int   `json:"nodes,omitempty"`
	// Replaced is how many of the nodes will drift.
	Replaced *int `json:"replaced,omitempty"`
	// AtOnce is how many of them the budgets that are in force now let Karpenter replace at a time.
	AtOnce *int `json:"atOnce,omitempty"`
	// Held says that a budget keeps drifted nodes until a rolling update.
	Held bool `json:"held,omitempty"`
	// Paused says that the budget is that of "pause cluster".
	Paused bool `json:"paused,omitempty"`
}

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

	// Stranded lists the groups whose stored config is not the one that their script expects.
	Stranded []string
	// OtherRelease holds the groups that a release with another rendering published, each with the fields of its spec
	// and of the Cluster that are known to have changed since.
	OtherRelease map[string][]string
	// OldIsUnannounced says that the cluster still runs on something earlier than Old, which is lost.
	OldIsUnannounced bool
	// AddressesChange says that the API's addresses, which are in the scripts, will no longer be those in New.
	AddressesChange bool
	// Secrets keeps the values that Change would hide.
	Secrets bool
}

// Live is what runs in the cluster.
type Live struct {
	Claims []karpv1.NodeClaim
	// CABundles holds candidates, in base64, for the CA data that a provider may hash with each NodeClass.
	CABundles []string
	// Now decides which budgets are in force.
	Now time.Time
}

// Compute returns the plan.
func Compute(in Input) (*Plan, error) {
	p := &Plan{Groups: []Group{}, Controller: diffController(in.Old.Manifest.Controller, in.New.Manifest.Controller, in.Secrets)}
	planner := newPlanner(in)
	p.planner = planner
	for _, name := range sets.List(sets.KeySet(in.Old.Manifest.Groups).Union(sets.KeySet(in.New.Manifest.Groups))) {
		group, err := planner.group(name)
		if err != nil {
			return nil, fmt.Errorf("planning group %s: %w", name, err)
		}
		planner.countRemoved(&group)
		planner.blameRelease(&group)
		p.Groups = append(p.Groups, group)
	}
	return p, nil
}

type planner struct {
	Input
	table provider.Fields
	drift cloud.Drift
	// claims holds the live claims by pool.
	claims map[string][]*karpv1.NodeClaim
	// drifted holds, by pool, the names of those that the update replaces.
	drifted map[string][]string
}

func newPlanner(in Input) *planner {
	p := &planner{Input: in, claims: map[string][]*karpv1.NodeClaim{}, drifted: map[string][]string{}}
	// A cluster without Karpenter groups needs no driver.
	if in.Driver != nil {
		p.table, p.drift = in.Driver.Traits().Fields, in.Driver.Drift()
	}
	if in.Live != nil {
		for i := range in.Live.Claims {
			claim := &in.Live.Claims[i]
			if pool := claim.Labels[karpv1.NodePoolLabelKey]; claim.DeletionTimestamp == nil {
				p.claims[pool] = append(p.claims[pool], claim)
			}
		}
	}
	return p
}

func (p *planner) group(name string) (Group, error) {
	before, after := p.Old.Manifest.Groups[name], p.New.Manifest.Groups[name]
	g := Group{Name: name, Action: ActionNone, Reasons: []string{}, Stranded: slices.Contains(p.Stranded, name)}
	switch {
	case before == nil:
		g.Action, g.Reasons = ActionCreate, []string{"new group"}
		g.Changes = wholeObjects(after.Objects(), Added)
		return g, nil
	case after == nil:
		g.Action, g.Reasons = ActionDelete, []string{"the group is gone, or Karpenter no longer manages it"}
		g.Changes = wholeObjects(before.Objects(), Removed)
		for _, pool := range before.NodePools {
			g.Pools = append(g.Pools, p.deletion(pool.GetName()))
		}
		return g, nil
	}

	g.Adopted = before.WrittenByStock() && !after.WrittenByStock()
	if p.OldIsUnannounced || p.AddressesChange || !reflect.DeepEqual(before, after) {
		if err := p.compare(&g, before, after); err != nil {
			return g, err
		}
	}
	if g.Stranded && p.updates(name) {
		g.Reasons = append(g.Reasons, "stranded: its stored nodeup config does not match its script")
		if g.Action == ActionNone {
			g.Action = ActionUpdate
		}
	}
	return g, nil
}

// updates is false for a group that a partial update only copies.
func (p *planner) updates(group string) bool { return p.New.Configs[group] != nil }

// compare fills in a group that exists on both sides.
func (p *planner) compare(g *Group, before, after *published.Group) error {
	class, err := p.compareClasses(before, after)
	if err != nil {
		return err
	}
	g.Changes = class.changes
	mild := class.mild
	var grave, deletions []string

	oldPools := poolsByName(before)
	for _, object := range after.NodePools {
		old := oldPools[object.GetName()]
		delete(oldPools, object.GetName())
		if old == nil {
			g.Changes = append(g.Changes, Change{Object: published.Key(object), Kind: Added})
			mild = append(mild, "pool "+object.GetName()+" added")
			continue
		}
		pool, err := p.comparePools(old, object, after.NodeClass)
		if err != nil {
			return err
		}
		g.Changes = append(g.Changes, pool.changes...)
		mild = append(mild, pool.mild...)

		effect, causes, spared := p.replacement(pool, slices.Concat(class.drifts, pool.drifts))
		mild = append(mild, spared...)
		if len(causes) > 0 {
			g.ReplacesNodes = true
			g.Pools = append(g.Pools, effect)
			grave = append(grave, causes...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(oldPools)) {
		g.Changes = append(g.Changes, Change{Object: published.Key(oldPools[name]), Kind: Removed})
		g.Pools = append(g.Pools, p.deletion(name))
		why := "spread: zones and the group's zones"
		if name == g.Name+api.BurstSuffix {
			why = "scaling: floor and its sizes"
		}
		deletions = append(deletions, fmt.Sprintf("pool %s is no longer wanted (%s decide that)", name, why))
	}

	switch {
	case len(deletions) > 0:
		g.Action, g.Reasons = ActionDelete, slices.Concat(deletions, grave)
	case g.ReplacesNodes:
		g.Action, g.Reasons = ActionReplace, grave
	case len(g.Changes) > 0 || len(mild) > 0 || g.Adopted:
		g.Action, g.Reasons = ActionUpdate, mild
		if len(mild) == 0 && !g.Adopted {
			g.Reasons = []string{"the objects' metadata changed"}
		}
	}
	if g.Adopted {
		g.Reasons = slices.Insert(g.Reasons, 0, adoptedFromStock)
	}
	g.Reasons = unique(g.Reasons)
	return nil
}

func (p *planner) deletion(name string) Pool {
	pool := Pool{Name: name, Deleted: true}
	if p.Live != nil || p.Instances != nil {
		pool.Nodes = new(max(len(p.claims[name]), p.Instances[name]))
	}
	return pool
}

// countRemoved adds up the nodes of deleted pools, and those that a static pool has above its new replicas.
func (p *planner) countRemoved(g *Group) {
	removed, known := 0, true
	for _, pool := range g.Pools {
		if pool.Deleted {
			removed, known = removed+fi.ValueOf(pool.Nodes), known && pool.Nodes != nil
		}
	}
	if before, after := p.Old.Manifest.Groups[g.Name], p.New.Manifest.Groups[g.Name]; g.Action != ActionNone && before != nil && after != nil {
		old := poolsByName(before)
		for _, pool := range after.NodePools {
			if was := old[pool.GetName()]; was != nil {
				running := int(replicas(was))
				if p.Live != nil {
					running = min(running, len(p.claims[pool.GetName()]))
				}
				removed += max(0, running-int(replicas(pool)))
			}
		}
	}
	if g.RemovesNodes = removed > 0 || !known; removed > 0 && known {
		g.NodesRemoved = &removed
	}
}

func poolsByName(group *published.Group) map[string]*unstructured.Unstructured {
	pools := map[string]*unstructured.Unstructured{}
	for _, pool := range group.NodePools {
		pools[pool.GetName()] = pool
	}
	return pools
}

// unique drops repeats and keeps the order. It never returns nil, so that JSON has a list.
func unique(texts []string) []string {
	kept := []string{}
	for _, text := range texts {
		if !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return kept
}

// HasChanges reports whether the update changes a group or the controller.
func (p *Plan) HasChanges() bool {
	return len(p.Controller) > 0 || slices.ContainsFunc(p.Groups, func(g Group) bool { return g.Action != ActionNone })
}

// NeedsNodes reports whether seeing the cluster's nodes could add to the plan.
func (p *Plan) NeedsNodes() bool {
	return slices.ContainsFunc(p.Groups, func(g Group) bool { return g.Action != ActionNone && g.Action != ActionCreate })
}

// DeletesPools reports whether the update deletes a pool.
func (p *Plan) DeletesPools() bool {
	return slices.ContainsFunc(p.Groups, func(g Group) bool { return g.Action == ActionDelete })
}

// LosesNodes reports whether the update replaces or removes nodes, or deletes a pool.
func (p *Plan) LosesNodes() bool {
	return slices.ContainsFunc(p.Groups, func(g Group) bool { return len(g.Pools) > 0 || g.RemovesNodes })
}
