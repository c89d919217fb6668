package ops

import (
	"slices"

	"github.com/samber/lo"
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
	Groups []GroupPlan `json:"groups"`
	// Controller holds the changes to the objects that belong to no group.
	Controller []Change `json:"controller,omitempty"`
	// Overwritten lists what stock kOps has undone since this project last published.
	Overwritten []Loss `json:"overwritten,omitempty"`
	// Notes holds what concerns the whole plan, such as why nodes were not counted.
	Notes []string `json:"notes,omitempty"`
	// Unchecked says that the API server did not let the plan look for changes that were made in the cluster, so there may be some.
	Unchecked string `json:"unchecked,omitempty"`
}

// GroupPlan is what an update does to one group.
type GroupPlan struct {
	Name   string `json:"name"`
	Action Action `json:"action"`
	// ReplacesNodes says that Karpenter will find nodes drifted. Where that depends on the nodes and they could not be
	// seen, it says that it may.
	ReplacesNodes bool `json:"replacesNodes"`
	// Rollout is the setting that says who replaces them: canary, drift or manual.
	Rollout string `json:"rollout,omitempty"`
	// MovesNodes says that static nodes move between zones. The new ones start before any goes.
	MovesNodes bool `json:"movesNodes,omitempty"`
	// RemovesNodes says that nodes go and are not replaced, because a pool is deleted or shrinks.
	// NodesRemoved is how many, and nil where that is not known.
	RemovesNodes bool `json:"removesNodes,omitempty"`
	NodesRemoved *int `json:"nodesRemoved,omitempty"`
	// Reasons holds the causes of the action. Changes that are milder than the action are only in Changes.
	Reasons []string `json:"reasons"`
	// ByRelease says that the nodes go because this release renders the group differently, and not for a change of its spec.
	ByRelease bool `json:"byRelease,omitempty"`
	// Adopted says that stock kOps wrote the objects that this update takes over.
	Adopted bool `json:"adopted,omitempty"`
	// CannotJoin says that new nodes cannot join until the update has run.
	CannotJoin bool `json:"stranded,omitempty"`
	// Gone says that no object of the group is left.
	Gone bool `json:"-"`
	// Pools holds the pools that are deleted or whose nodes are replaced.
	Pools   []PoolPlan `json:"pools,omitempty"`
	Changes []Change   `json:"changes,omitempty"`
	// Forecast says what becomes of the pods, if the group loses nodes.
	Forecast *Forecast `json:"forecast,omitempty"`
}

// PoolPlan is a NodePool that loses nodes. A count is nil where it is not known.
type PoolPlan struct {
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

// ChangeKind says how a field or an object differs.
type ChangeKind string

// The kinds of change.
const (
	Added   ChangeKind = "added"
	Changed ChangeKind = "changed"
	Removed ChangeKind = "removed"
)

// Change is a difference in one field, or in a whole object if Path is empty.
type Change struct {
	// Object is "Kind/name", or a part of a group's boot configuration.
	Object string     `json:"object"`
	Path   string     `json:"path,omitempty"`
	Kind   ChangeKind `json:"kind"`
	// Old and New are left out where they might be secret, and Hidden is set.
	Old    any  `json:"old,omitempty"`
	New    any  `json:"new,omitempty"`
	Hidden bool `json:"hidden,omitempty"`

	// secret holds the old and the new value that were left out. It is a pointer so that fmt does not print them.
	secret *[2]any
}

// HasChanges reports whether the update changes a group or the controller.
func (p *Plan) HasChanges() bool {
	return len(p.Controller) > 0 || slices.ContainsFunc(p.Groups, func(g GroupPlan) bool { return g.Action != ActionNone })
}

// LosesNodes reports whether the update replaces or removes nodes, or deletes a pool.
func (p *Plan) LosesNodes() bool {
	return slices.ContainsFunc(p.Groups, func(g GroupPlan) bool { return len(g.Pools) > 0 || g.RemovesNodes })
}

// Loss is an object that is no longer as it was published.
type Loss struct {
	// Group is empty for an object of the controller.
	Group  string `json:"group,omitempty"`
	Object string `json:"object"`
	// Removed says that the whole object is gone.
	Removed bool `json:"removed,omitempty"`
	// Fields lists the fields of a group's object that were changed or dropped.
	Fields []string `json:"fields,omitempty"`
}

// Hide returns the change with its values left out. Plan.WithSecrets brings them back.
func (c Change) Hide() Change {
	c.Hidden, c.Old, c.New, c.secret = true, nil, nil, &[2]any{c.Old, c.New}
	return c
}

// WithSecrets returns a copy of the plan whose changes hide nothing.
func (p *Plan) WithSecrets() *Plan {
	show := func(c Change, _ int) Change {
		if c.secret != nil {
			c.Hidden, c.Old, c.New = false, c.secret[0], c.secret[1]
		}
		return c
	}
	shown := *p
	shown.Groups, shown.Controller = slices.Clone(p.Groups), lo.Map(p.Controller, show)
	for i := range shown.Groups {
		shown.Groups[i].Changes = lo.Map(p.Groups[i].Changes, show)
	}
	return &shown
}

// AwaitsRollingUpdate reports whether the plan leaves nodes for a rolling update to replace.
func (p *Plan) AwaitsRollingUpdate() bool {
	return slices.ContainsFunc(p.Groups, func(g GroupPlan) bool {
		return slices.ContainsFunc(g.Pools, func(pool PoolPlan) bool { return pool.Held && !pool.Paused })
	})
}

// Forecasts returns the forecasts of the groups that have one.
func (p *Plan) Forecasts() Forecasts {
	return lo.FilterSliceToMap(p.Groups, func(g GroupPlan) (string, *Forecast, bool) { return g.Name, g.Forecast, g.Forecast != nil })
}

// ReplacesRunning reports whether a pool's plan replaces a node that is running, or may be.
func (p PoolPlan) ReplacesRunning() bool { return !p.Deleted && (p.Replaced == nil || *p.Replaced > 0) }
