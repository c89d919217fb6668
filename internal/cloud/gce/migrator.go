package gce

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

var (
	machineType = regexp.MustCompile(`^[a-z0-9]+-[a-z0-9-]+$`)
	zoneName    = regexp.MustCompile(`^([a-z]+-[a-z]+[0-9]+)-[a-z]$`)
)

func (Driver) Migrator() *cloud.Migrator {
	return &cloud.Migrator{
		CloudGroup: "a managed instance group", Suffix: "-mig", DefaultMachineType: "e2-medium",
		ToKarpenter: toKarpenter, ToCloudGroup: toManagedInstanceGroup,
		CloudGroupNames: managerNames,
		Wildcards:       map[string]string{gce.Provider{}.Traits().FamilyLabel: "%s-*"},
		Formats: []draft.Format{{
			Pool: schema.FromAPIVersionAndKind(draft.V1, api.KindNodePool), Class: gce.Provider{}.Traits().NodeClass.WithVersion("v1alpha1"),
		}},
		ConfiguredBy: configuredBy, Infer: infer,
		Prerequisites: prerequisites, Recognizes: recognizes, StandIn: standIn}
}

func prerequisites(cluster *kops.Cluster) []cloud.Prerequisite {
	if fi.ValueOf(cluster.Spec.Karpenter).Image != "" {
		return nil
	}
	return []cloud.Prerequisite{{
		Field: "spec.karpenter.image", Cause: "is required on GCE", Remedy: "Name a build of karpenter-provider-gcp that has the self-hosted mode",
		Meet: func(spec *kops.ClusterSpec) { spec.Karpenter.Image = "registry.example.com/" + draft.StandIn + ":1" },
	}}
}

func recognizes(g *kops.InstanceGroup) bool {
	return slices.ContainsFunc(g.Spec.Zones, zoneName.MatchString) || g.Spec.GCPProvisioningModel != nil || machineType.MatchString(g.Spec.MachineType)
}

func standIn(cluster *kops.Cluster, groups []*kops.InstanceGroup, pairs []*draft.Pair) {
	var region string
	for _, g := range groups {
		region = cmp.Or(region, regionOf(g.Spec.Zones))
	}
	for _, pair := range pairs {
		// The label has dashes for dots. Any name that gives the same label renders the same.
		label := fieldpath.Text(pair.Class.Object, "spec.labels.k8s-io-cluster-name")
		cluster.Name, region = cmp.Or(cluster.Name, strings.Replace(label, "-", ".", 1)), cmp.Or(region, regionOfPair(pair))
	}
	cluster.Spec.CloudProvider = kops.CloudProviderSpec{GCE: &kops.GCESpec{Project: draft.StandIn}}
	for n := range cluster.Spec.Networking.Subnets {
		cluster.Spec.Networking.Subnets[n].Region = cmp.Or(region, "us-central1")
	}
}

func regionOf(zones []string) string {
	for _, zone := range zones {
		if match := zoneName.FindStringSubmatch(zone); match != nil {
			return match[1]
		}
	}
	return ""
}

// regionOfPair reads the region from a class's subnetwork, or else from its pool's zones.
func regionOfPair(pair *draft.Pair) string {
	subnetwork := fieldpath.Text(pair.Class.Object, "spec.networkConfig.subnetwork")
	if _, rest, ok := strings.Cut(subnetwork, "regions/"); ok {
		region, _, _ := strings.Cut(rest, "/")
		return region
	}
	return regionOf(draft.TypedPoolOf(pair.Pool.Object).In(corev1.LabelTopologyZone))
}
