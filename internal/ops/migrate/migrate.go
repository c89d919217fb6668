// Package migrate works out the InstanceGroups that take over from an autoscaling group, from Karpenter v0.x or
// from hand-written NodePools, and says what will behave differently. Package live carries the move out.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/migrate/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/spelling"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// KindGroup is the kind of an InstanceGroup.
const KindGroup = "InstanceGroup"

// Renderer renders the Karpenter groups among groups. For bad input its error is a finding.List.
type Renderer func(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*cloudup.RenderResult, error)

// Request is what to convert.
type Request struct {
	// Cluster may be nil.
	Cluster *kops.Cluster
	// Groups are the groups that exist.
	Groups []*kops.InstanceGroup
	// Objects are Karpenter's objects, in any API version. Each pool among them is converted.
	Objects []*unstructured.Unstructured
	// To is the manager that groups move to. If it is empty, no group changes its manager.
	To kops.InstanceManager
	// Names are the groups that move. None means every group of role Node that has the other manager.
	Names []string
	// NewName names the new group, when only one moves.
	NewName string
	// Nodes holds how many nodes a group has now, where that is known.
	Nodes map[string]int
	// Render defaults to the simulated cloud.
	Render Renderer
}

// Move is one group to be, and what it takes over from.
type Move struct {
	Group *kops.InstanceGroup
	// Old is the group that gives way to one with the other manager. It is nil if Pair is not.
	Old *kops.InstanceGroup
	// Pair is the pool and class that the group is made from.
	Pair *pools.Pair
}

// conversion holds one run of Convert.
type conversion struct {
	Request
	cloud kops.CloudProviderID
	// cluster and controlPlane are what candidates are rendered with.
	cluster      *kops.Cluster
	controlPlane []*kops.InstanceGroup
	findings     finding.List
}

// Convert returns the new groups, and what will behave differently. For bad input its error is a finding.List.
func Convert(ctx context.Context, request Request) ([]Move, finding.List, error) {
	c := &conversion{Request: request}
	pairs, findings := pools.Read(request.Objects)
	c.findings = findings
	olds := c.selected()
	if err := c.findings.Err(); err != nil {
		return nil, nil, err
	}
	if len(pairs)+len(olds) == 0 {
		return nil, c.findings, nil
	}
	if err := c.setScene(pairs, olds); err != nil {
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
		moves = append(moves, Move{Group: c.changeManager(old, moves), Old: old})
	}
	if err := c.findings.Err(); err != nil {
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
	c.findings = append(c.findings, c.trace(findings, imports, moves)...)
	for _, i := range imports {
		c.findings = append(c.findings, i.verify(rendered[i.group.Name])...)
	}
	if err := c.findings.Err(); err != nil {
		return nil, nil, err
	}
	return moves, c.findings.Sorted(), nil
}

// selected returns the groups that change their manager.
func (c *conversion) selected() []*kops.InstanceGroup {
	if c.To == "" {
		return nil
	}
	moves := func(g *kops.InstanceGroup) bool {
		return g.IsKarpenterManaged() != (c.To == kops.InstanceManagerKarpenter)
	}
	var olds []*kops.InstanceGroup
	var names []string
	for _, g := range c.Groups {
		names = append(names, g.Name)
		switch named := slices.Contains(c.Names, g.Name); {
		case !named && len(c.Names) > 0:
		case g.Spec.Role.HasNode() && moves(g):
			olds = append(olds, g)
		case !named:
		case !g.Spec.Role.HasNode():
			c.on(g).Error("spec.role", "only a group of role Node can be migrated", "")
		case g.IsKarpenterManaged():
			c.on(g).Error("spec.manager", "Karpenter manages the group already", "To move it to an autoscaling or managed instance group, add --to cloudgroup")
		default:
			c.on(g).Error("spec.manager", "it is a cloud group already", "To move it to Karpenter, leave out --to")
		}
	}
	for _, name := range c.Names {
		if !slices.Contains(names, name) {
			c.findings.For(KindGroup, name).Error("metadata.name", "there is no such group", spelling.Remedy(name, names))
		}
	}
	if c.NewName != "" && len(olds) > 1 {
		c.on(olds[1]).Error("metadata.name", fmt.Sprintf("%d groups would be named %q", len(olds), c.NewName), "With --new-name, choose one with --instance-group")
	}
	return olds
}

func (c *conversion) render(ctx context.Context, groups []*kops.InstanceGroup) (map[string]*published.Group, finding.List, error) {
	render := c.Render
	if render == nil {
		render = renderOffline
	}
	result, err := render(ctx, c.cluster, slices.Concat(c.controlPlane, groups))
	if err != nil {
		return nil, nil, err
	}
	rendered := map[string]*published.Group{}
	for _, g := range groups {
		rendered[g.Name] = &published.Group{Name: g.Name}
	}
	for _, object := range result.Objects {
		switch group := rendered[published.OwnerOf(object)]; {
		case group == nil:
		case object.GetKind() == api.KindNodePool:
			group.NodePools = append(group.NodePools, object)
		default:
			group.NodeClass = object
		}
	}
	return rendered, result.Findings, nil
}

func renderOffline(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*cloudup.RenderResult, error) {
	return cloudup.Render(ctx, cloudup.Spec{Cluster: cluster, InstanceGroups: groups})
}

// failure adds the findings so far to those of a failed render.
func (c *conversion) failure(err error, imports []*imported, moves []Move) error {
	if findings, ok := errors.AsType[finding.List](err); ok {
		return append(c.findings, c.trace(findings, imports, moves)...)
	}
	return err
}

// trace moves findings about the new groups to the objects that the user wrote. It drops the remarks
// about other objects, which the migration does not change.
func (c *conversion) trace(findings finding.List, imports []*imported, moves []Move) finding.List {
	var traced finding.List
	for _, f := range findings {
		name, _ := strings.CutPrefix(f.Object, KindGroup+"/")
		i := slices.IndexFunc(imports, func(i *imported) bool { return i.Pool.GetName() == name })
		m := slices.IndexFunc(moves, func(m Move) bool { return m.Group.Name == name })
		switch {
		case i >= 0:
			f = imports[i].trace(f)
		case m >= 0 && f.Field == "metadata.name":
			f.Remedy = "Choose another with --new-name"
		case m >= 0:
			f.Object = KindGroup + "/" + moves[m].Old.Name
		case f.Severity != finding.Error:
			continue
		}
		traced = append(traced, f)
	}
	return traced
}

func (c *conversion) on(g *kops.InstanceGroup) finding.Reporter {
	return c.findings.For(KindGroup, g.Name)
}

func (c *conversion) group(name string) *kops.InstanceGroup {
	if at := slices.IndexFunc(c.Groups, func(g *kops.InstanceGroup) bool { return g.Name == name }); at >= 0 {
		return c.Groups[at]
	}
	return nil
}

func (c *conversion) onGCE() bool { return c.cloud == kops.CloudProviderGCE }
