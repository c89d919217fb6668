// Package migrate works out the InstanceGroups that take over from an autoscaling group, from Karpenter v0.x or
// from hand-written NodePools, and says what will behave differently. It also carries the move out.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Renderer returns the NodeClasses and NodePools of the Karpenter groups among groups. For bad input its error is a finding.List.
type Renderer func(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*ops.RenderResult, error)

// Request is what to convert.
type Request struct {
	// Cluster may be nil.
	Cluster *kops.Cluster
	// Groups are the groups that exist.
	Groups []*kops.InstanceGroup
	// Objects are Karpenter's objects, in any API version. Each pool among them is converted.
	Objects []*unstructured.Unstructured
	ops.Choice
	// Nodes holds how many nodes a group has now, where that is known.
	Nodes map[string]int
	// Reservations holds the capacity reservations that each cloud group uses. It is nil if the cloud was not asked.
	Reservations map[string][]string
	// Drivers are the clouds that the Cluster may be on. Without a Cluster or any other sign, it is on the first.
	Drivers cloud.Registry
	Render  Renderer
}

// Move is one group to be, and what it takes over from.
type Move struct {
	Group *kops.InstanceGroup
	// Old is the group that gives way. It is nil if Pair is not.
	Old *kops.InstanceGroup
	// Pair is the pool and class that the group is made from.
	Pair *draft.Pair
}

// conversion holds one run of Convert.
type conversion struct {
	draft.Inputs
	request  Request
	driver   cloud.Driver
	migrator *cloud.Migrator
	// poolNames are those of the pools that become groups.
	poolNames []string
}

// Convert returns the new groups, and what will behave differently. For bad input its error is a finding.List.
func Convert(ctx context.Context, request Request) ([]Move, finding.List, error) {
	c := &conversion{request: request, Inputs: draft.Inputs{Groups: request.Groups, Reservations: request.Reservations, HasCluster: request.Cluster != nil}}
	var formats []draft.Format
	for _, driver := range request.Drivers {
		formats = append(formats, fi.ValueOf(driver.Migrator()).Formats...)
	}
	pairs, findings := draft.ReadPairs(request.Objects, formats)
	c.Findings = findings
	for _, pair := range pairs {
		c.poolNames = append(c.poolNames, pair.Pool.GetName())
	}
	olds := c.selected()
	if err := c.Findings.Err(); err != nil {
		return nil, nil, err
	}
	if len(pairs)+len(olds) == 0 {
		return nil, c.Findings, nil
	}
	if err := c.prepareCluster(pairs); err != nil {
		return nil, nil, err
	}

	imports, err := c.importPools(ctx, pairs)
	if err != nil {
		return nil, nil, c.failure(err, imports, nil)
	}
	var moves []Move
	for _, i := range imports {
		moves = append(moves, Move{Group: i.group, Pair: i.Pair})
	}
	for _, old := range olds {
		moves = append(moves, Move{Group: c.successorOf(old, moves), Old: old})
	}
	if err := c.Findings.Err(); err != nil {
		return nil, nil, err
	}

	groups := make([]*kops.InstanceGroup, len(moves))
	for n, move := range moves {
		groups[n] = move.Group
	}
	rendered, findings, err := c.render(ctx, groups)
	if err != nil {
		return nil, nil, c.failure(err, imports, moves)
	}
	c.Findings = append(c.Findings, c.trace(findings, imports, moves)...)
	for _, i := range imports {
		c.Findings = append(c.Findings, i.verify(rendered[i.group.Name], c.driver.Drift())...)
		c.reportReplaced(i)
	}
	if err := c.Findings.Err(); err != nil {
		return nil, nil, err
	}
	return moves, c.Findings.Sorted(), nil
}

// selected returns the groups that give way to others.
func (c *conversion) selected() []*kops.InstanceGroup {
	if c.request.To == "" {
		return nil
	}
	moves := func(g *kops.InstanceGroup) bool {
		return g.IsKarpenterManaged() != (c.request.To == kops.InstanceManagerKarpenter)
	}
	var olds []*kops.InstanceGroup
	var names []string
	for _, g := range c.Groups {
		names = append(names, g.Name)
		switch named := slices.Contains(c.request.Names, g.Name); {
		case !named && len(c.request.Names) > 0:
		case c.request.Shape != "" && !g.IsKarpenterManaged():
			c.on(g).Error("spec.manager", "only a Karpenter group is static or dynamic", "To move it to Karpenter, leave out --to: its sizes then decide")
		case named && g.IsKarpenterManaged() && (c.request.Shape != "" || c.request.NewName != ""):
			olds = append(olds, g)
		case g.Spec.Role.HasNode() && moves(g):
			olds = append(olds, g)
		case !named:
		case !g.Spec.Role.HasNode():
			c.on(g).Error("spec.role", "only a group of role Node can be migrated", "")
		case g.IsKarpenterManaged():
			c.on(g).Error("spec.manager", "Karpenter manages the group already", "Add --new-name to rename it, --to static or --to dynamic to reshape it, or --to cloudgroup")
		default:
			c.on(g).Error("spec.manager", "it is a cloud group already", "To move it to Karpenter, leave out --to")
		}
	}
	for _, name := range c.request.Names {
		if !slices.Contains(names, name) {
			c.Findings.For(api.KindInstanceGroup, name).Error("metadata.name", "there is no such group", input.SpellingRemedy(name, names))
		}
	}
	if c.request.NewName != "" && len(olds) > 1 {
		c.on(olds[1]).Error("metadata.name", fmt.Sprintf("%d groups would be named %q", len(olds), c.request.NewName), "With --new-name, choose one with --instance-group")
	}
	return olds
}

func (c *conversion) render(ctx context.Context, groups []*kops.InstanceGroup) (map[string]*published.Group, finding.List, error) {
	result, err := c.request.Render(ctx, c.Cluster, slices.Concat(c.ControlPlane, groups))
	if err != nil {
		return nil, nil, err
	}
	return published.NewManifest(result.Objects).Groups, result.Findings, nil
}

// failure adds the findings so far to those of a failed render.
func (c *conversion) failure(err error, imports []*imported, moves []Move) error {
	if findings, ok := errors.AsType[finding.List](err); ok {
		return append(c.Findings, c.trace(findings, imports, moves)...)
	}
	return err
}

// trace moves findings about the new groups to the objects that the user wrote. It drops the remarks
// about other objects, which the migration does not change.
func (c *conversion) trace(findings finding.List, imports []*imported, moves []Move) finding.List {
	var traced finding.List
	for _, f := range findings {
		name, _ := strings.CutPrefix(f.Object, api.KindInstanceGroup+"/")
		i := slices.IndexFunc(imports, func(i *imported) bool { return i.Pool.GetName() == name })
		m := slices.IndexFunc(moves, func(m Move) bool { return m.Group.Name == name })
		switch {
		case i >= 0:
			f = imports[i].trace(f)
		case m >= 0 && f.Field == "metadata.name":
			f.Remedy = "Choose another with --new-name"
		case m >= 0:
			f.Object = api.KindInstanceGroup + "/" + moves[m].Old.Name
		case f.Severity != finding.Error:
			continue
		}
		traced = append(traced, f)
	}
	return traced
}

func (c *conversion) on(g *kops.InstanceGroup) finding.Reporter {
	return c.Findings.For(api.KindInstanceGroup, g.Name)
}
