package gce

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	identity "k8s.io/kops/pkg/nodeidentity/gce"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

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
