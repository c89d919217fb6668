package gce

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/gcemodel"
	identity "k8s.io/kops/pkg/nodeidentity/gce"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// NodeClass implements provider.Provider.
func (Provider) NodeClass(g *provider.Group) (*provider.NodeClass, error) {
	ig := g.InstanceGroup
	model := &gcemodel.GCEModelContext{ProjectID: g.Cluster.Spec.CloudProvider.GCE.Project, KopsModelContext: g.Model()}
	spec := NodeClassSpec{
		StartupScript:  startupScript(g),
		ServiceAccount: serviceAccount(model),
		KubeletConfiguration: &KubeletConfiguration{
			MaxPods:      cmp.Or(g.Kubelet.MaxPods, new(provider.DefaultMaxPods)),
			KubeReserved: g.Kubelet.KubeReserved, SystemReserved: g.Kubelet.SystemReserved, EvictionHard: g.Kubelet.EvictionHard,
		},
		Metadata:    metadata(g),
		NetworkTags: []string{model.GCETagForRole(kops.InstanceGroupRoleNode)},
		// A node proves who it is to kops-controller with its TPM.
		ShieldedInstanceConfig: &ShieldedInstanceConfig{EnableVtpm: new(true)},
	}
	for _, image := range g.Images {
		spec.ImageSelectorTerms = append(spec.ImageSelectorTerms, ImageSelectorTerm{ID: image.ID})
	}
	if g.FollowImage {
		g.Report.Warning("spec.image", "followImage has no effect on GCE, where the provider takes only image IDs", "Remove the setting")
	}
	if model.NetworkingIsIPAlias() {
		spec.SubnetRangeName = model.NameForIPAliasRange("pods")
		checkPodRange(g, *spec.KubeletConfiguration.MaxPods)
	}
	var err error
	if spec.NetworkConfig, err = networkConfig(g, model); err != nil {
		return nil, err
	}
	if spec.Labels, err = labels(g); err != nil {
		return nil, err
	}
	disk, err := bootDisk(g)
	if err != nil {
		return nil, err
	}
	spec.Disks = []Disk{disk}

	class := &provider.NodeClass{CapacityTypes: capacityTypes(g)}
	if class.Object, err = addon.Object("gcenodeclass", struct {
		Name string
		Spec NodeClassSpec
	}{ig.Name, spec}); err != nil {
		return nil, err
	}
	g.Patch(class.Object)
	if fieldpath.Get(class.Object.Object, "spec.subnetRangeNames") != nil {
		// From v0.8 the provider has this list too, and refuses a class with both.
		unstructured.RemoveNestedField(class.Object.Object, "spec", "subnetRangeName")
	}
	checkTypes(g)
	checkLocalSSDs(g, class.Object)
	noteStorageClass(g)
	class.Requirements = []corev1.NodeSelectorRequirement{provider.In(corev1.LabelTopologyZone, slices.Compact(slices.Sorted(slices.Values(ig.Spec.Zones)))...)}
	if len(g.MachineTypes) == 0 {
		// The provider does not filter types by disk, and each that cannot take it would cost a failed launch.
		for _, category := range diskCategories(class.Object) {
			class.Requirements = append(class.Requirements, provider.In(diskTypeLabelPrefix+category, "true"))
		}
		// Its labels also name disks that a family cannot boot from, such as pd-balanced for N4.
		for _, disk := range fieldpath.List(class.Object.Object, "spec.disks") {
			if fieldpath.Get(disk, "boot") == true && len(g.PatchedTypes) == 0 {
				class.Requirements = append(class.Requirements, FamiliesFor(fieldpath.Text(disk, "category"))...)
			}
		}
	}
	return class, nil
}

// serviceAccount returns the nodes' account. The class takes only an email, and with none the provider uses the project's default account.
func serviceAccount(model *gcemodel.GCEModelContext) string {
	email := *model.LinkToServiceAccount(&kops.InstanceGroup{Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}).Email
	if email == "default" {
		return ""
	}
	return email
}

func capacityTypes(g *provider.Group) []string {
	if fi.ValueOf(g.InstanceGroup.Spec.GCPProvisioningModel) != "SPOT" {
		return g.CapacityTypes()
	}
	if grace := g.InstanceGroup.Spec.Kubelet.ShutdownGracePeriod; grace != nil && grace.Duration == 0 {
		g.Report.Warning("spec.kubelet.shutdownGracePeriod", "is 0s, so Karpenter does not learn of a preemption until the VM has gone, and pods get no time to stop",
			"Remove the field, here or on the Cluster")
	}
	return []string{provider.Spot}
}

func metadata(g *provider.Group) map[string]string {
	metadata := map[string]string{identity.MetadataKeyInstanceGroupName: g.InstanceGroup.Name}
	var lines []string
	for _, key := range g.SSHPublicKeys {
		lines = append(lines, fmt.Sprintf("%s: %s", kopsgce.SSHUsernameForImage(g.InstanceGroup.Spec.Image), key))
	}
	if len(lines) > 0 {
		metadata["ssh-keys"] = strings.Join(lines, "\n")
	}
	return metadata
}

func networkConfig(g *provider.Group, model *gcemodel.GCEModelContext) (*NetworkConfig, error) {
	subnets, err := model.GatherSubnets(g.InstanceGroup)
	if err != nil {
		return nil, err
	}
	network, err := model.LinkToNetwork()
	if err != nil {
		return nil, err
	}
	subnet := subnets[0]
	for i, zone := range g.InstanceGroup.Spec.Zones {
		if !strings.HasPrefix(zone, subnet.Region+"-") {
			g.Report.Error(fmt.Sprintf("spec.zones[%d]", i), zone+" is not in the subnet's region, "+subnet.Region, "Name a zone of that region")
		}
	}
	if network.Project != nil && *network.Project != model.ProjectID {
		g.ReportCluster.Note("spec.networkID", "kOps grants nothing in the host project "+*network.Project,
			"Give the control plane's service account roles/compute.networkUser on the subnet, so that Karpenter can launch in it")
	}
	public := subnet.Type == kops.SubnetTypePublic || subnet.Type == kops.SubnetTypeUtility
	return &NetworkConfig{
		Subnetwork: fmt.Sprintf("projects/%s/regions/%s/subnetworks/%s",
			cmp.Or(fi.ValueOf(network.Project), model.ProjectID), subnet.Region, *model.LinkToSubnet(subnet).Name),
		EnablePrivateNodes: new(!*cmp.Or(g.InstanceGroup.Spec.AssociatePublicIP, &public)),
	}, nil
}

// checkPodRange compares the alias range that a MIG would give a node with the provider's, which follows maxPods.
func checkPodRange(g *provider.Group, maxPods int32) {
	wanted := fi.ValueOf(g.Cluster.Spec.KubeControllerManager).NodeCIDRMaskSize
	// Twice as many addresses as pods, between a /28 and a /23.
	given := int32(min(max(31-bits.Len32(uint32(max(maxPods, 1)-1)), 23), 28))
	if wanted != nil && *wanted != given {
		g.ReportCluster.Warning("spec.kubeControllerManager.nodeCIDRMaskSize",
			fmt.Sprintf("the GCP provider sizes a node's pod range by maxPods, so nodes with %d pods get a /%d", maxPods, given),
			"Set kubelet.maxPods on the group to get another size")
	}
}
