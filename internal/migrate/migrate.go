// Package migrate works out the InstanceGroups that take over from an autoscaling group, from Karpenter v0.x or
// from hand-written NodePools, and says what will behave differently. It also carries the move out.
package migrate

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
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

// standInCluster is what groups are rendered with when the user gave no Cluster.
// Its network plugin and kubelet add nothing to a pool, so that no annotation depends on them.
//
//go:embed standin.yaml
var standInCluster []byte

// MigratorOf returns a cloud's Migrator, or an error if it has none.
func MigratorOf(driver cloud.Driver) (*cloud.Migrator, error) {
	if migrator := driver.Migrator(); migrator != nil {
		return migrator, nil
	}
	return nil, fmt.Errorf("migrate does not support %s", driver.ID())
}

// prepareCluster settles the cloud, and the Cluster and control plane that the new groups are rendered with.
func (c *conversion) prepareCluster(pairs []*draft.Pair) (err error) {
	if c.HasCluster {
		c.driver, err = c.request.Drivers.For(c.request.Cluster)
	} else {
		c.driver = c.guessDriver(pairs)
	}
	if err == nil {
		c.migrator, err = MigratorOf(c.driver)
	}
	if err != nil {
		c.Findings.For(api.KindCluster, fi.ValueOf(c.request.Cluster).Name).Error("spec.cloudProvider", err.Error(), "")
		return c.Findings
	}

	needsKarpenter := len(pairs) > 0 || c.request.To == kops.InstanceManagerKarpenter
	if c.HasCluster {
		c.Cluster = c.request.Cluster.DeepCopy()
		c.ControlPlane = slices.DeleteFunc(slices.Clone(c.Groups), func(g *kops.InstanceGroup) bool { return !g.IsControlPlane() })
	} else if c.Cluster, err = c.standIn(pairs); err != nil {
		return err
	}
	if needsKarpenter && c.HasCluster {
		c.Findings = append(c.Findings, Prerequisites(c.Cluster, c.migrator, finding.Warning)...)
	} else if needsKarpenter {
		c.Findings = append(c.Findings, finding.Finding{
			Severity: finding.Note,
			Cause:    fmt.Sprintf("no Cluster is among the files, so the groups were checked against a plain one on %s", c.driver.ID()),
			Remedy:   "Add yours, so that its subnets, network plugin and defaults are taken into account",
		})
	}
	for _, pair := range pairs {
		if pair.Class.GetKind() != c.driver.NodeClassKind().Kind {
			c.Findings = append(c.Findings, pair.OnClass(finding.Error, "kind", "it is not a class for "+string(c.driver.ID()), "Convert one cluster's objects at a time"))
		}
	}
	if err := c.Findings.Err(); err != nil {
		return err
	}
	c.Cluster.Spec.Karpenter = new(fi.ValueOf(c.Cluster.Spec.Karpenter))
	c.Cluster.Spec.Karpenter.Enabled = true
	for _, prerequisite := range c.migrator.Prerequisites(c.Cluster) {
		prerequisite.Meet(&c.Cluster.Spec)
	}
	c.completeControlPlane()
	return nil
}

// guessDriver tells the cloud from the classes and groups.
func (c *conversion) guessDriver(pairs []*draft.Pair) cloud.Driver {
	for _, driver := range c.request.Drivers[1:] {
		recognizes := fi.ValueOf(driver.Migrator()).Recognizes
		if recognizes != nil && slices.ContainsFunc(c.Groups, recognizes) ||
			slices.ContainsFunc(pairs, func(pair *draft.Pair) bool { return pair.Class.GetKind() == driver.NodeClassKind().Kind }) {
			return driver
		}
	}
	return c.request.Drivers[0]
}

// Prerequisites reports what must change in a Cluster before it can have the new groups.
func Prerequisites(cluster *kops.Cluster, migrator *cloud.Migrator, severity finding.Severity) finding.List {
	var findings finding.List
	report := findings.For(api.KindCluster, cluster.Name)
	if !cluster.Spec.Karpenter.IsEnabled() {
		report.Add(severity, "spec.karpenter.enabled", "the new groups need Karpenter", "Set it to true")
	}
	for _, p := range migrator.Prerequisites(cluster) {
		report.Add(severity, p.Field, p.Cause, p.Remedy)
	}
	return findings
}

// standIn makes a Cluster that has the subnets that the groups name.
func (c *conversion) standIn(pairs []*draft.Pair) (*kops.Cluster, error) {
	specs, err := input.Parse(draft.StandIn, bytes.Replace(standInCluster, []byte("CLOUD"), []byte(c.driver.ID()), 1))
	if err != nil {
		return nil, fmt.Errorf("reading the stand-in cluster: %w", err)
	}
	cluster, fallback := specs.Cluster, specs.Cluster.Name
	cluster.Name = ""
	var subnets []string
	for _, g := range c.Groups {
		cluster.Name = cmp.Or(cluster.Name, g.Labels[kops.LabelClusterName])
		subnets = append(subnets, g.Spec.Subnets...)
	}
	if slices.Sort(subnets); len(subnets) == 0 {
		subnets = []string{draft.StandIn}
	}
	for n, name := range slices.Compact(subnets) {
		cluster.Spec.Networking.Subnets = append(cluster.Spec.Networking.Subnets,
			kops.ClusterSubnetSpec{Name: name, Type: kops.SubnetTypePublic, CIDR: fmt.Sprintf("10.0.%d.0/24", n)})
	}
	c.migrator.StandIn(cluster, c.Groups, pairs)
	cluster.Name = cmp.Or(cluster.Name, fallback)
	return cluster, nil
}

// completeControlPlane adds a stand-in for each group that etcd needs and the user did not give.
func (c *conversion) completeControlPlane() {
	subnets := c.Cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return
	}
	for _, etcd := range c.Cluster.Spec.EtcdClusters {
		for _, member := range etcd.Members {
			name := fi.ValueOf(member.InstanceGroup)
			if api.GroupNamed(c.ControlPlane, name) != nil {
				continue
			}
			g := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kops.InstanceGroupSpec{
				Role: kops.InstanceGroupRoleControlPlane, Subnets: []string{subnets[0].Name},
				MachineType: c.migrator.DefaultMachineType, Image: draft.StandIn + "/" + draft.StandIn,
			}}
			if profile := c.driver.Profile(); profile.RegionalSubnets {
				g.Spec.Zones = []string{subnets[0].Region + profile.ZoneSuffix}
			}
			c.ControlPlane = append(c.ControlPlane, g)
		}
	}
}

// successor copies a group under a name, without what the state store stamped on it.
func successor(old *kops.InstanceGroup, name string) *kops.InstanceGroup {
	return &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(old.Labels), Annotations: maps.Clone(old.Annotations)},
		Spec:       *old.Spec.DeepCopy(),
	}
}

// holdRollout keeps what the user is used to, that nodes are replaced only by a rolling update, unless they chose.
func (c *conversion) holdRollout(g *kops.InstanceGroup) bool {
	if c.Settings(g).SetBy("rollout") != "" {
		return false
	}
	draft.SetSetting(g, "rollout", settings.RolloutManual)
	return true
}

const (
	rolloutNote   = `the new group has "rollout: manual", so as before its nodes are replaced only by rolling-update`
	rolloutRemedy = "Remove the setting to have each update replace them, with a canary"
)
