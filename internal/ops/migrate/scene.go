package migrate

import (
	"cmp"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/migrate/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// standInCluster is what groups are rendered with when the user gave no Cluster.
// Its network plugin and kubelet add nothing to a pool, so that no annotation depends on them.
//
//go:embed standin.yaml
var standInCluster []byte

const standIn = "stand-in"

var (
	gceMachineType = regexp.MustCompile(`^[a-z0-9]+-[a-z0-9-]+$`)
	gceZone        = regexp.MustCompile(`^([a-z]+-[a-z]+[0-9]+)-[a-z]$`)
	legacyImage    = regexp.MustCompile(`:v?0\.[0-9]+\.`)
)

// setScene settles the cloud, and the Cluster and control plane that the new groups are rendered with.
func (c *conversion) setScene(pairs []*pools.Pair, olds []*kops.InstanceGroup) error {
	if c.Cluster == nil {
		if err := c.inventCluster(pairs, olds); err != nil {
			return err
		}
	} else {
		c.cluster, c.cloud = c.Cluster.DeepCopy(), c.Cluster.GetCloudProvider()
		c.controlPlane = slices.DeleteFunc(slices.Clone(c.Groups), func(g *kops.InstanceGroup) bool { return !g.IsControlPlane() })
		if len(pairs) > 0 || c.To == kops.InstanceManagerKarpenter {
			c.findings = append(c.findings, Prerequisites(c.Cluster, finding.Warning)...)
		}
	}
	if c.cloud != kops.CloudProviderAWS && !c.onGCE() {
		c.findings.For("Cluster", c.cluster.Name).Error("spec.cloudProvider", "Karpenter groups run only on AWS and GCE", "")
	}
	for _, pair := range pairs {
		if (pair.Class.GetKind() == api.KindGCENodeClass) != c.onGCE() {
			c.findings = append(c.findings, pair.OnClass(finding.Error, "kind", "it is not a class for "+string(c.cloud), "Convert one cluster's objects at a time"))
		}
	}
	if err := c.findings.Err(); err != nil {
		return err
	}
	enableKarpenter(c.cluster)
	c.completeControlPlane()
	return nil
}

// Prerequisites reports what must change in a Cluster before it can have the new groups.
func Prerequisites(cluster *kops.Cluster, severity finding.Severity) finding.List {
	var findings finding.List
	report := findings.For("Cluster", cluster.Name)
	karpenter := fi.ValueOf(cluster.Spec.Karpenter)
	if !karpenter.Enabled {
		report.Add(severity, "spec.karpenter.enabled", "the new groups need Karpenter", "Set it to true")
	}
	if cluster.GetCloudProvider() == kops.CloudProviderGCE {
		if karpenter.Image == "" {
			report.Add(severity, "spec.karpenter.image", "is required on GCE", "Name a build of karpenter-provider-gcp that has the self-hosted mode")
		}
		return findings
	}
	if legacyImage.MatchString(karpenter.Image) {
		report.Add(severity, "spec.karpenter.image", "it names a v0.x controller, which cannot run the new groups", "Remove it")
	}
	if !fi.ValueOf(fi.ValueOf(cluster.Spec.IAM).UseServiceAccountExternalPermissions) {
		report.Add(severity, "spec.iam.useServiceAccountExternalPermissions", "Karpenter's controller needs an IAM role for its service account",
			"Set it and spec.serviceAccountIssuerDiscovery, then update and roll the control plane")
	}
	if handler := fi.ValueOf(cluster.Spec.CloudProvider.AWS).NodeTerminationHandler; handler != nil && *cmp.Or(handler.Enabled, new(true)) {
		report.Add(severity, "spec.nodeTerminationHandler", "it cannot run beside Karpenter", "Remove it")
	}
	return findings
}

// enableKarpenter meets the Prerequisites with stand-ins.
func enableKarpenter(cluster *kops.Cluster) {
	spec := &cluster.Spec
	spec.Karpenter, spec.IAM = new(fi.ValueOf(spec.Karpenter)), new(fi.ValueOf(spec.IAM))
	spec.Karpenter.Enabled = true
	if spec.CloudProvider.AWS == nil {
		spec.Karpenter.Image = cmp.Or(spec.Karpenter.Image, "registry.example.com/"+standIn+":1")
		return
	}
	spec.Karpenter.Image, spec.CloudProvider.AWS.NodeTerminationHandler = "", nil
	spec.IAM.UseServiceAccountExternalPermissions = new(true)
	if spec.ServiceAccountIssuerDiscovery == nil {
		spec.ServiceAccountIssuerDiscovery = &kops.ServiceAccountIssuerDiscoveryConfig{DiscoveryStore: "s3://" + standIn + "/" + cluster.Name, EnableAWSOIDCProvider: true}
	}
}

// inventCluster makes a Cluster that has the subnets that the groups name.
func (c *conversion) inventCluster(pairs []*pools.Pair, olds []*kops.InstanceGroup) error {
	specs, err := input.Parse(standIn, standInCluster)
	if err != nil {
		return fmt.Errorf("reading the stand-in cluster: %w", err)
	}
	c.cluster, c.cloud = specs.Cluster, kops.CloudProviderAWS
	var name, region string
	var subnets []string
	for _, g := range c.Groups {
		name = cmp.Or(name, g.Labels[kops.LabelClusterName])
		subnets = append(subnets, g.Spec.Subnets...)
		for _, zone := range g.Spec.Zones {
			region = cmp.Or(region, regionOf(zone))
		}
		if region != "" || g.Spec.GCPProvisioningModel != nil || gceMachineType.MatchString(g.Spec.MachineType) {
			c.cloud = kops.CloudProviderGCE
		}
	}
	for _, pair := range pairs {
		tag, _ := pools.Get(pair.Class.Object, "spec", "tags", awsup.TagClusterName).(string)
		// On GCE the label has dashes for dots. Any name that gives the same label renders the same.
		label, _ := pools.Get(pair.Class.Object, "spec", "labels", "k8s-io-cluster-name").(string)
		name = cmp.Or(name, tag, strings.Replace(label, "-", ".", 1))
		if pair.Class.GetKind() == api.KindGCENodeClass {
			c.cloud, region = kops.CloudProviderGCE, cmp.Or(region, regionOfPair(pair))
		}
	}
	c.cluster.Name = cmp.Or(name, c.cluster.Name)
	c.cluster.Spec.ConfigStore.Base = "s3://" + standIn + "/" + c.cluster.Name
	if c.onGCE() {
		c.cluster.Spec.CloudProvider = kops.CloudProviderSpec{GCE: &kops.GCESpec{Project: standIn}}
		c.cluster.Spec.ConfigStore.Base = "gs://" + standIn + "/" + c.cluster.Name
		c.cluster.Spec.Networking.NetworkCIDR, c.cluster.Spec.API.LoadBalancer.Class = "", ""
	}
	slices.Sort(subnets)
	if len(subnets) == 0 {
		subnets = []string{standIn}
	}
	c.cluster.Spec.Networking.Subnets = nil
	for n, name := range slices.Compact(subnets) {
		subnet := kops.ClusterSubnetSpec{Name: name, Type: kops.SubnetTypePublic, CIDR: fmt.Sprintf("10.0.%d.0/24", n)}
		if c.onGCE() {
			subnet.Region = cmp.Or(region, "us-central1")
		} else {
			subnet.Zone = fmt.Sprintf("us-east-1%c", 'a'+n%6)
		}
		c.cluster.Spec.Networking.Subnets = append(c.cluster.Spec.Networking.Subnets, subnet)
	}
	if len(pairs) > 0 || len(olds) > 0 && c.To == kops.InstanceManagerKarpenter {
		c.findings = append(c.findings, finding.Finding{
			Severity: finding.Note,
			Cause:    fmt.Sprintf("no Cluster is among the files, so the groups were checked against a plain one on %s", c.cloud),
			Remedy:   "Add yours, so that its subnets, network plugin and defaults are taken into account",
		})
	}
	return nil
}

// completeControlPlane adds a stand-in for each group that etcd needs and the user did not give.
func (c *conversion) completeControlPlane() {
	subnets := c.cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return
	}
	for _, etcd := range c.cluster.Spec.EtcdClusters {
		for _, member := range etcd.Members {
			name := fi.ValueOf(member.InstanceGroup)
			if slices.ContainsFunc(c.controlPlane, func(g *kops.InstanceGroup) bool { return g.Name == name }) {
				continue
			}
			g := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kops.InstanceGroupSpec{
				Role: kops.InstanceGroupRoleControlPlane, Subnets: []string{subnets[0].Name}, MachineType: "m5.large", Image: standIn + "/" + standIn,
			}}
			if c.onGCE() {
				g.Spec.MachineType, g.Spec.Zones = "e2-medium", []string{anyZone(subnets[0].Region)}
			}
			c.controlPlane = append(c.controlPlane, g)
		}
	}
}

func regionOf(zone string) string {
	if match := gceZone.FindStringSubmatch(zone); match != nil {
		return match[1]
	}
	return ""
}

// anyZone names a zone that every GCE region has. Some lack zone a.
func anyZone(region string) string { return region + "-b" }

// regionOfPair reads the region from a GCE class's subnetwork, or else from its pool's zones.
func regionOfPair(pair *pools.Pair) string {
	subnetwork, _ := pools.Get(pair.Class.Object, "spec", "networkConfig", "subnetwork").(string)
	if _, rest, ok := strings.Cut(subnetwork, "regions/"); ok {
		region, _, _ := strings.Cut(rest, "/")
		return region
	}
	var pool poolView
	if _, err := pools.Decode(pair.Pool.Object, &pool); err == nil {
		for _, zone := range pool.in(zoneLabel) {
			return regionOf(zone)
		}
	}
	return ""
}
