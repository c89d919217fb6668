package migrate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/migrate/pools"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// kopsTag matches the tags and GCE labels that kOps derives from a group.
var kopsTag = regexp.MustCompile(`^(Name$|KubernetesCluster$|k8s\.io/(role|cluster-autoscaler)/|kops\.k8s\.io/instancegroup$|aws-node-termination-handler/|k8s-io-)`)

var gceImageID = regexp.MustCompile(`^projects/([^/]+)/global/images/([^/]+)$`)

func (c *conversion) inferGCEClass(i *imported) {
	var class struct {
		Spec gce.NodeClassSpec `json:"spec"`
	}
	if !c.decodeClass(i, &class) {
		return
	}
	spec := &class.Spec
	if spec.GPUDriverVersion == "default" {
		// The API server fills it in.
		i.forget("gpuDriverVersion")
	}
	for n, term := range spec.ImageSelectorTerms {
		switch match := gceImageID.FindStringSubmatch(term.ID); {
		case match == nil:
			c.add(i.OnClass(finding.Error, fmt.Sprintf("spec.imageSelectorTerms[%d]", n), "kOps's nodes boot from an image that is given by its id, and not from GKE's",
				"Write it as {id: projects/<project>/global/images/<name>}"))
		case n == 0:
			i.base.Spec.Image = match[1] + "/" + match[2]
		}
	}
	if at := slices.IndexFunc(spec.Disks, func(d gce.Disk) bool { return d.Boot }); at >= 0 {
		disk := spec.Disks[at]
		i.infer(func(g *kops.InstanceGroup) {
			g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
				Size: nonZero(disk.SizeGiB), Type: nonZero(disk.Category), EncryptionKey: nonZero(disk.KMSKeyName),
				IOPS: nonZero(int32(disk.ProvisionedIOPS)), Throughput: nonZero(int32(disk.ProvisionedThroughput)),
			}
		}, "spec.rootVolume")
	}
	network := fi.ValueOf(spec.NetworkConfig)
	i.infer(func(g *kops.InstanceGroup) {
		g.Spec.AssociatePublicIP = new(network.EnablePrivateNodes != nil && !*network.EnablePrivateNodes)
	}, "spec.associatePublicIp")
	c.inferGCESubnet(i, network.Subnetwork[strings.LastIndex(network.Subnetwork, "/")+1:])
	c.inferCloudLabels(i, spec.Labels)
	c.inferKubelet(i, "kubeletConfiguration")
	c.inferScript(i, "startupScript", spec.StartupScript)
}

// inferGCESubnet names the one subnet that a group on GCE must have. The annotation can point elsewhere.
func (c *conversion) inferGCESubnet(i *imported, name string) {
	if c.Cluster == nil {
		return
	}
	for _, subnet := range c.Cluster.Spec.Networking.Subnets {
		if len(i.base.Spec.Subnets) == 0 || name != "" && (subnet.ID == name || kopsgce.ClusterSuffixedName(subnet.Name, c.Cluster.Name, 63) == name) {
			i.base.Spec.Subnets = []string{subnet.Name}
		}
	}
}

func (c *conversion) decodeClass(i *imported, view any) bool {
	field, err := pools.Decode(i.Class.Object, view)
	if err != nil {
		c.add(i.OnClass(finding.Error, field, err.Error(), ""))
	}
	return err == nil
}

// forget removes a field from the class, so that the group's own takes its place.
func (i *imported) forget(field string) {
	unstructured.RemoveNestedField(i.Class.Object, "spec", field)
}

func (c *conversion) inferCloudLabels(i *imported, tags map[string]string) {
	tags = maps.Clone(tags)
	maps.DeleteFunc(tags, func(key, value string) bool {
		inherited, ok := c.cluster.Spec.CloudLabels[key]
		return kopsTag.MatchString(key) || ok && inherited == value && i.base.Spec.CloudLabels[key] == ""
	})
	if len(tags) == 0 {
		return
	}
	i.infer(func(g *kops.InstanceGroup) {
		if g.Spec.CloudLabels == nil {
			g.Spec.CloudLabels = map[string]string{}
		}
		maps.Copy(g.Spec.CloudLabels, tags)
	}, "spec.cloudLabels")
}

// inferKubelet gives the nodes the figures that Karpenter plans with. In the class they would never reach the kubelet.
func (c *conversion) inferKubelet(i *imported, field string) {
	written, _ := pools.Get(i.Class.Object, "spec", field).(map[string]any)
	inherited := fi.ValueOf(c.cluster.Spec.Kubelet)
	for _, key := range slices.Sorted(maps.Keys(written)) {
		var set func(k *kops.KubeletConfigSpec)
		switch figures := nonZeroFigures(written[key]); key {
		case "maxPods":
			if pods, ok := written[key].(int64); ok && int32(pods) != fi.ValueOf(inherited.MaxPods) && (pods != 110 || inherited.MaxPods != nil) {
				set = func(k *kops.KubeletConfigSpec) { k.MaxPods = new(int32(pods)) }
			}
		case "kubeReserved":
			if len(figures) > 0 && !maps.Equal(figures, inherited.KubeReserved) {
				set = func(k *kops.KubeletConfigSpec) { k.KubeReserved = figures }
			}
		case "systemReserved":
			if len(figures) > 0 && !maps.Equal(figures, inherited.SystemReserved) {
				set = func(k *kops.KubeletConfigSpec) { k.SystemReserved = figures }
			}
		case "evictionHard":
			// kOps's field replaces all of its thresholds, and a class holds only those that bear on scheduling.
		default:
			c.add(i.OnClass(finding.Warning, "spec."+field+"."+key, "in a class it only informs Karpenter's scheduler, and never reaches the kubelet",
				"Set it in the new group's spec.kubelet too"))
		}
		if set != nil {
			i.infer(func(g *kops.InstanceGroup) {
				g.Spec.Kubelet = new(fi.ValueOf(g.Spec.Kubelet))
				set(g.Spec.Kubelet)
			}, "spec.kubelet."+key)
		}
	}
}

func nonZeroFigures(value any) map[string]string {
	written, _ := value.(map[string]any)
	figures := map[string]string{}
	for name, figure := range written {
		if figure := fmt.Sprint(figure); figure != "0" {
			figures[name] = figure
		}
	}
	return figures
}

func nonZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
