// Package gce is the provider for karpenter-provider-gcp in its self-hosted mode.
package gce

import (
	"cmp"
	"errors"
	"regexp"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const apiGroup = "karpenter.k8s.gcp"

// Provider maps groups to GCENodeClasses.
type Provider struct{}

var _ provider.Provider = Provider{}

// Traits implements provider.Provider.
func (Provider) Traits() provider.Traits {
	return provider.Traits{
		NodeClass: schema.GroupKind{Group: apiGroup, Kind: "GCENodeClass"},
		CPULabel:  apiGroup + "/instance-cpu", MemoryLabel: apiGroup + "/instance-memory", FamilyLabel: familyLabel,
		// A VM is named karpenter-<pool>-<5 characters>, in at most 63.
		MaxPoolName:       47,
		AcceleratorLabels: []string{apiGroup + "/instance-gpu-count"},
		OtherDisruptions:  []string{"Empty", "Underutilized"},
		Fields:            table,
		Types:             naming(),
	}
}

// CheckCluster implements provider.Provider.
func (Provider) CheckCluster(cluster *kops.Cluster, report finding.Reporter) {
	if cluster.Spec.Karpenter.Image == "" {
		report.Error("spec.karpenter.image", "is required on GCE: no known release of karpenter-provider-gcp has the self-hosted mode, so there is no safe default",
			"Build the provider from a commit that has the mode, and name your image here")
	}
	if cluster.Spec.IsIPv6Only() {
		report.Error("spec.nonMasqueradeCIDR", "the GCP provider cannot give a VM an IPv6 address", "Use IPv4, or ordinary groups")
	}
	checkGPUDriver(cluster.Spec.Containerd, report)
	checkNetworking(&cluster.Spec.Networking, report)
	if account := cluster.Spec.CloudProvider.GCE.ServiceAccount; account != "" {
		report.Warning("spec.cloudConfig.gceServiceAccount", "kOps grants "+account+" nothing, and Karpenter's controller runs as it",
			"Let it create, label and delete instances and disks, and act as itself")
	}
}

// checkNetworking refuses a CNI that sends pods' addresses over the VPC, since GCE would drop those packets.
func checkNetworking(networking *kops.NetworkingSpec, report finding.Reporter) {
	const cause = "needs IP forwarding on the VMs, which the GCP provider cannot turn on"
	const unknown = "the GCP provider cannot turn on IP forwarding, so pods reach each other only if this CNI encapsulates their traffic"
	switch {
	case networking.Kubenet != nil:
		report.Error("spec.networking.kubenet", cause, "Use gcp, kindnet or Cilium with a tunnel")
	case networking.Cilium != nil && networking.Cilium.Tunnel == "disabled":
		report.Error("spec.networking.cilium.tunnel", "native routing "+cause, "Use vxlan or geneve")
	case networking.Calico != nil:
		field, mode := "ipipMode", networking.Calico.IPIPMode
		if networking.Calico.EncapsulationMode == "vxlan" {
			field, mode = "vxlanMode", networking.Calico.VXLANMode
		}
		if mode != "Always" {
			report.Error("spec.networking.calico."+field, cmp.Or(mode, "the default, CrossSubnet,")+" "+cause, "Set it to Always")
		}
	case networking.KubeRouter != nil:
		report.Warning("spec.networking.kuberouter", unknown, "")
	case networking.CNI != nil:
		report.Warning("spec.networking.cni", unknown, "")
	case networking.External != nil:
		report.Warning("spec.networking.external", unknown, "")
	}
}

var imageName = regexp.MustCompile(`^([a-z][-a-z0-9.:]*/)?[a-z]([-a-z0-9]*[a-z0-9])?$`)

// CheckImage implements provider.Provider.
func (Provider) CheckImage(image string) error {
	if !imageName.MatchString(image) {
		return errors.New("an image is written as <project>/<name>, or <name> in the cluster's project")
	}
	return nil
}
