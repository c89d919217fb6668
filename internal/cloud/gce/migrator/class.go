package migrator

import (
	"cmp"
	"fmt"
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
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

var imageID = regexp.MustCompile(`^projects/([^/]+)/global/images/([^/]+)$`)

func infer(i *draft.Import) {
	inferZones(i)
	if capacity := i.View().In(karpv1.CapacityTypeLabelKey); slices.Contains(capacity, provider.Spot) && !slices.Contains(capacity, provider.OnDemand) {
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
		i.Forget("gpuDriverVersion")
	}
	for n, term := range spec.ImageSelectorTerms {
		switch match := imageID.FindStringSubmatch(term.ID); {
		case match == nil:
			i.ReportClass(finding.Error, fmt.Sprintf("spec.imageSelectorTerms[%d]", n), "kOps's nodes boot from an image that is given by its id, and not from GKE's",
				"Write it as {id: projects/<project>/global/images/<name>}")
		case n == 0:
			i.Base.Spec.Image = match[1] + "/" + match[2]
		}
	}
	if at := slices.IndexFunc(spec.Disks, func(d gce.Disk) bool { return d.Boot }); at >= 0 {
		disk := spec.Disks[at]
		i.Infer(func(g *kops.InstanceGroup) {
			g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
				Size: draft.NonZero(disk.SizeGiB), Type: draft.NonZero(disk.Category), EncryptionKey: draft.NonZero(disk.KMSKeyName),
				IOPS: draft.NonZero(int32(disk.ProvisionedIOPS)), Throughput: draft.NonZero(int32(disk.ProvisionedThroughput)),
			}
		}, "spec.rootVolume")
	}
	network := fi.ValueOf(spec.NetworkConfig)
	i.Infer(func(g *kops.InstanceGroup) {
		g.Spec.AssociatePublicIP = new(network.EnablePrivateNodes != nil && !*network.EnablePrivateNodes)
	}, "spec.associatePublicIp")
	inferSubnet(i, network.Subnetwork[strings.LastIndex(network.Subnetwork, "/")+1:])
}

// inferSubnet names the one subnet that a group on GCE must have. The annotation can point elsewhere.
func inferSubnet(i *draft.Import, name string) {
	if !i.HasCluster {
		return
	}
	for _, subnet := range i.Cluster.Spec.Networking.Subnets {
		if len(i.Base.Spec.Subnets) == 0 || name != "" && (subnet.ID == name || kopsgce.ClusterSuffixedName(subnet.Name, i.Cluster.Name, 63) == name) {
			i.Base.Spec.Subnets = []string{subnet.Name}
		}
	}
}

// inferZones gives a GCE group the zones that kOps demands. If the pool names none, the annotation lifts the restriction.
func inferZones(i *draft.Import) {
	if zones := i.View().In(corev1.LabelTopologyZone); len(zones) > 0 {
		i.Base.Spec.Zones = zones
	}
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
	name, _ := pools.Get(i.Class.Object, "spec", "metadata", identity.MetadataKeyInstanceGroupName).(string)
	return cmp.Or(i.Existing(i.Pool.GetName()), i.Existing(name))
}
