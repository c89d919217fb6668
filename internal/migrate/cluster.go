package migrate

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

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
