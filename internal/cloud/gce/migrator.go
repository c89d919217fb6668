package gce

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	identity "k8s.io/kops/pkg/nodeidentity/gce"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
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

func toKarpenter(m *draft.Move) {
	dropIgnored(m, "a managed instance group ignores it and Karpenter would not, so it is left out")
	if labels := m.New.Spec.NodeLabels; len(labels) > 0 && !maps.Equal(labels, map[string]string{kops.NodeLabelInstanceGroup: m.Old.Name}) {
		m.Report.Note("spec.nodeLabels", "a managed instance group does not put these on its nodes, and Karpenter does", "")
	}
	m.Report.Note("spec.manager", "a managed instance group recreates a VM that stops under the same name, and Karpenter launches another. Karpenter's VMs cannot forward IP packets, "+
		"take the project's default network tier, and boot by a startup script", "")
	m.Report.Note("spec.manager", "what was attached to the managed instance groups outside kOps goes with them: autoscalers, health checks, named ports and backend services", "")
	// kops-controller gives this label to every node of a managed instance group.
	draft.SetLabel(m.New, kops.NodeLabelInstanceGroup, m.Old.Name)
}

func toManagedInstanceGroup(m *draft.Move) {
	g := m.New
	if was := fi.ValueOf(g.Spec.MixedInstancesPolicy).OnDemandAboveBase; was != nil && *was < 100 {
		m.Report.Warning(draft.PolicyField+".onDemandAboveBase", "a managed instance group does not mix spot and on-demand, so its nodes are on-demand", "For spot, set gcpProvisioningModel: SPOT")
	}
	dropIgnored(m, "a managed instance group ignores it, so it is left out")
	if g.Spec.NodeLabels[kops.NodeLabelInstanceGroup] != g.Name || len(g.Spec.NodeLabels) > 1 {
		m.Report.Warning("spec.nodeLabels", fmt.Sprintf("kOps gives a managed instance group's nodes no label but their role and %s=%s", kops.NodeLabelInstanceGroup, g.Name),
			"Change the pods that select other labels")
	}
}

// dropIgnored removes the fields that take effect under Karpenter alone.
func dropIgnored(m *draft.Move, cause string) {
	spec := &m.New.Spec
	draft.Drop(&spec.MixedInstancesPolicy, m.Report, draft.PolicyField, cause)
	draft.Drop(&spec.MaxInstanceLifetime, m.Report, "spec.maxInstanceLifetime", cause)
	draft.Drop(&spec.InstanceProtection, m.Report, "spec.instanceProtection", cause)
	if spec.RootVolume != nil {
		draft.Drop(&spec.RootVolume.EncryptionKey, m.Report, "spec.rootVolumeEncryptionKey", cause)
	}
}

func managerNames(cluster *kops.Cluster, g *kops.InstanceGroup) []string {
	var names []string
	for _, zone := range g.Spec.Zones {
		names = append(names, fmt.Sprintf("https://www.googleapis.com/compute/v1/projects/%s/zones/%s/instanceGroups/%s",
			fi.ValueOf(cluster.Spec.CloudProvider.GCE).Project, zone, kopsgce.NameForInstanceGroupManager(cluster.Name, g.Name, zone)))
	}
	return names
}

var imageID = regexp.MustCompile(`^projects/([^/]+)/global/images/([^/]+)$`)

func infer(i *draft.Import) {
	inferZones(i)
	i.Base.Spec.GCPProvisioningModel = nil
	if slices.Equal(i.TypedPool.Allowed(karpv1.CapacityTypeLabelKey, provider.OnDemand, provider.Spot), []string{provider.Spot}) {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.GCPProvisioningModel = new("SPOT") }, "spec.gcpProvisioningModel")
	}
	var class struct {
		Spec gce.NodeClassSpec `json:"spec"`
	}
	if !i.DecodeClass(&class) {
		return
	}
	spec := &class.Spec
	if spec.GPUDriverVersion == "default" {
		// The API server fills it in.
		i.Forget("spec.gpuDriverVersion")
	}
	var images []string
	for n, term := range spec.ImageSelectorTerms {
		match := imageID.FindStringSubmatch(term.ID)
		if match == nil {
			i.ReportClass(finding.Error, fmt.Sprintf("spec.imageSelectorTerms[%d]", n), "kOps's nodes boot from an image that is given by its id, and not from GKE's",
				"Write it as {id: projects/<project>/global/images/<name>}")
			return
		}
		images = append(images, match[1]+"/"+match[2])
	}
	i.InferImages(images)
	inferBootDisk(i, spec.Disks)
	// A class that does not say has private nodes.
	network := fi.ValueOf(spec.NetworkConfig)
	i.Replace("associatePublicIp", func(g *kops.InstanceGroup) {
		g.Spec.AssociatePublicIP = new(!*cmp.Or(network.EnablePrivateNodes, new(true)))
	})
	inferSubnet(i, network.Subnetwork)
	i.InferCloudLabels(func(key, _ string) bool { return strings.HasPrefix(key, "k8s-io-") })
	const tags = "spec.networkTags"
	i.Extend(tags, slices.DeleteFunc(slices.Clone(fieldpath.List(i.Class.Object, tags)), func(tag any) bool {
		return strings.HasSuffix(fmt.Sprint(tag), "-k8s-io-role-node")
	}))
}

// inferBootDisk puts the boot disk first, where the group has it.
func inferBootDisk(i *draft.Import, disks []gce.Disk) {
	written, boot := fieldpath.List(i.Class.Object, "spec.disks"), any(map[string]any{})
	if at := slices.IndexFunc(disks, func(d gce.Disk) bool { return d.Boot }); at >= 0 {
		disk := disks[at]
		boot, written = written[at], slices.Concat(written[:at], written[at+1:])
		i.Infer(func(g *kops.InstanceGroup) {
			g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
				Size: lo.EmptyableToPtr(disk.SizeGiB), Type: lo.EmptyableToPtr(disk.Category), EncryptionKey: lo.EmptyableToPtr(disk.KMSKeyName),
				IOPS: lo.EmptyableToPtr(int32(disk.ProvisionedIOPS)), Throughput: lo.EmptyableToPtr(int32(disk.ProvisionedThroughput)),
			}
		}, "spec.rootVolume")
	}
	draft.Set(i.Class.Object, append([]any{boot}, written...), "spec", "disks")
}

// inferSubnet names the one subnet that a group on GCE has. Only a patch can name one that the Cluster lacks.
func inferSubnet(i *draft.Import, subnetwork string) {
	if !i.HasCluster {
		return
	}
	field, subnets := i.Table.Path("subnets"), i.Cluster.Spec.Networking.Subnets
	for _, subnet := range subnets {
		if cmp.Or(subnet.ID, kopsgce.ClusterSuffixedName(subnet.Name, i.Cluster.Name, 63)) == path.Base(subnetwork) {
			i.Base.Spec.Subnets = []string{subnet.Name}
			i.Forget(field)
			return
		}
	}
	if subnetwork != "" {
		i.Base.Spec.Subnets = nil
		i.ReportClass(finding.Note, field, "the Cluster has no such subnet, so a patch keeps it",
			"Add it to the Cluster's spec.subnets, name it in the new group's, and remove that part of the patch")
	}
	// kOps's default is all of the Cluster's.
	if len(i.Base.Spec.Subnets) == 0 && len(subnets) > 1 {
		i.Base.Spec.Subnets = []string{subnets[0].Name}
	}
}

// inferZones gives a GCE group the zones that kOps demands. A pool that lists none could launch in all of its region's.
func inferZones(i *draft.Import) {
	const key, field = corev1.LabelTopologyZone, "spec.template.spec.requirements"
	if zones := i.TypedPool.In(key); len(zones) > 0 {
		i.Base.Spec.Zones = zones
		return
	}
	subnets := i.Cluster.Spec.Networking.Subnets
	if len(subnets) == 0 || !i.HasCluster && regionOfPair(i.Pair) == "" {
		i.ReportPool(finding.Error, field, "a group on GCE needs a zone, and nothing here names a region", "Give the Cluster too")
		return
	}
	i.Base.Spec.Zones = i.TypedPool.Allowed(key, zonesOf(subnets[0].Region)...)
	i.Forget(provider.RequirementPath(key + " NotIn"))
	i.ReportPool(finding.Note, field, "the pool lists no zones and a group must, so it gets those that the pool could use in "+subnets[0].Region+": "+strings.Join(i.Base.Spec.Zones, ", "),
		"Add any other zone that has nodes, or they are replaced")
}

// zonesOf returns a region's zones. kOps's own list has some that do not exist.
func zonesOf(region string) (zones []string) {
	for _, letter := range cmp.Or(map[string]string{"europe-west1": "bcd", "us-central1": "abcf", "us-east1": "bcd"}[region], "abc") {
		zones = append(zones, region+"-"+string(letter))
	}
	return zones
}

// configuredBy finds the group whose nodeup config the pool's nodes boot with.
func configuredBy(i *draft.Import) *kops.InstanceGroup {
	name, _ := fieldpath.Lookup(i.Class.Object, []string{"spec", "metadata", identity.MetadataKeyInstanceGroupName}).(string)
	return cmp.Or(api.GroupNamed(i.Groups, i.Pool.GetName()), api.GroupNamed(i.Groups, name))
}
