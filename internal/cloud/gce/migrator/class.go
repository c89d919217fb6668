package migrator

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	identity "k8s.io/kops/pkg/nodeidentity/gce"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/fields"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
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
	inferSubnet(i, path.Base(network.Subnetwork))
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
				Size: draft.NonZero(disk.SizeGiB), Type: draft.NonZero(disk.Category), EncryptionKey: draft.NonZero(disk.KMSKeyName),
				IOPS: draft.NonZero(int32(disk.ProvisionedIOPS)), Throughput: draft.NonZero(int32(disk.ProvisionedThroughput)),
			}
		}, "spec.rootVolume")
	}
	pools.Set(i.Class.Object, append([]any{boot}, written...), "spec", "disks")
}

// inferSubnet names the one subnet that a group on GCE must have. The annotation can point elsewhere.
func inferSubnet(i *draft.Import, name string) {
	if !i.HasCluster {
		return
	}
	for _, subnet := range i.Cluster.Spec.Networking.Subnets {
		if cmp.Or(subnet.ID, kopsgce.ClusterSuffixedName(subnet.Name, i.Cluster.Name, 63)) == name {
			i.Base.Spec.Subnets = []string{subnet.Name}
			i.Forget(i.Table.Path("subnets"))
		} else if len(i.Base.Spec.Subnets) == 0 {
			i.Base.Spec.Subnets = []string{subnet.Name}
		}
	}
}

// inferZones gives a GCE group the zones that kOps demands. If the pool names none, the annotation lifts the restriction.
func inferZones(i *draft.Import) {
	if zones := i.TypedPool.In(corev1.LabelTopologyZone); len(zones) > 0 {
		i.Base.Spec.Zones = zones
		return
	}
	i.Unset = append(i.Unset, fields.Requirement(corev1.LabelTopologyZone))
	i.ReportPool(finding.Note, "spec.template.spec.requirements", "the pool could launch in any zone and a group must list its own, so a patch lifts the group's list",
		"Put the zones that you want in spec.zones, and remove that part of the patch")
	if len(i.Base.Spec.Zones) > 0 {
		return
	}
	if !i.HasCluster && regionOfPair(i.Pair) == "" {
		i.ReportPool(finding.Error, "spec.template.spec.requirements", "a group on GCE needs a zone, and nothing here names a region", "Give the Cluster too")
	} else if len(i.ControlPlane) > 0 {
		i.Base.Spec.Zones = i.ControlPlane[0].Spec.Zones
	}
}

// configuredBy finds the group whose nodeup config the pool's nodes boot with.
func configuredBy(i *draft.Import) *kops.InstanceGroup {
	name, _ := fieldpath.Lookup(i.Class.Object, []string{"spec", "metadata", identity.MetadataKeyInstanceGroupName}).(string)
	return cmp.Or(i.Existing(i.Pool.GetName()), i.Existing(name))
}
