package gce

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/gcemodel"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// KopsCluster turns Karpenter off, since kOps would refuse the cluster or install the controller for AWS.
func (Driver) KopsCluster(cluster *kops.Cluster) *kops.Cluster {
	cluster = cluster.DeepCopy()
	if !cluster.Spec.Karpenter.IsEnabled() {
		return cluster
	}
	cluster.Spec.Karpenter = nil
	// With Karpenter on, kOps lets CoreDNS run on the control plane, since there may be no other node.
	dns := fi.ValueOf(cluster.Spec.KubeDNS)
	if len(dns.Tolerations) == 0 {
		dns.Tolerations = []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}}
	}
	dns.Tolerations = append(dns.Tolerations, corev1.Toleration{Key: nodelabels.RoleLabelControlPlane20, Operator: corev1.TolerationOpExists})
	cluster.Spec.KubeDNS = &dns
	return cluster
}

func (Driver) Catalog(ctx context.Context, c fi.Cloud, cluster *kops.Cluster) (provider.Catalog, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	service, err := computeService(ctx, c)
	if err != nil {
		return nil, err
	}
	return gceprovider.NewCatalog(service, cluster.Spec.CloudProvider.GCE.Project, client.Region()), nil
}

func (Driver) Targets(c fi.Cloud) (fi.CloudupTarget, string, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, "", err
	}
	return kopsgce.NewGCEAPITarget(client), client.Project(), nil
}

// Like the operator, it runs as the control plane's service account.
func (Driver) Karpenter(_ context.Context, g *cloud.Graph, config *kops.KarpenterConfig) (*cloud.Karpenter, error) {
	remapped := *config
	remapped.Image = g.Assets.RemapImage(config.Image)
	objects, err := gceprovider.Controller(g.Model, &remapped)
	return &cloud.Karpenter{
		Objects: objects, UnlabelledNodes: true,
		ClusterVariables: []string{"CLUSTER_NAME", "PROVISION_MODE", "PROJECT_ID", "CLUSTER_LOCATION", "DEFAULT_NODEPOOL_SERVICE_ACCOUNT"},
		MetadataHosts:    []string{"169.254.169.254", "metadata.google.internal"},
	}, err
}

func (Driver) CompleteGraph(_ context.Context, g *cloud.Graph) error {
	dropTaintHints(g.Tasks)
	return nil
}

func (Driver) RemoveCloudGroups(tasks map[string]fi.CloudupTask, context *model.KopsModelContext) {
	replaced := map[string]bool{}
	for _, ig := range api.KarpenterGroups(context.InstanceGroups) {
		replaced[kopsgce.SafeObjectName(ig.Name, context.ClusterName())] = true
	}
	maps.DeleteFunc(tasks, func(_ string, task fi.CloudupTask) bool {
		if manager, ok := task.(*gcetasks.InstanceGroupManager); ok {
			task = manager.InstanceTemplate
		}
		template, ok := task.(*gcetasks.InstanceTemplate)
		return ok && template != nil && replaced[fi.ValueOf(template.Name)]
	})
	dropTaintHints(tasks)
}

// dropTaintHints removes the cluster autoscaler's taint hints, which GCE refuses as labels.
func dropTaintHints(tasks map[string]fi.CloudupTask) {
	for _, task := range tasks {
		if template, ok := task.(*gcetasks.InstanceTemplate); ok {
			maps.DeleteFunc(template.Labels, func(key, _ string) bool { return strings.HasPrefix(key, gceprovider.TaintHintPrefix) })
		}
	}
}

// The UDP ports of the CNIs' tunnels.
const (
	portLinuxVXLAN      = "udp:8472"
	portVXLAN           = "udp:4789"
	portGeneve          = "udp:6081"
	portFlannel         = "udp:8285"
	portCalicoWireGuard = "udp:51820"
	portCiliumWireGuard = "udp:51871"
)

// GrantKarpenter lets pods reach CoreDNS on the control plane, where it may run since Karpenter may have no node.
// kOps's rules let through only the tunnels of Cilium with VXLAN and of Calico with IP-in-IP.
func (Driver) GrantKarpenter(g *cloud.Graph, _ []*unstructured.Unstructured) {
	context := &gcemodel.GCEModelContext{KopsModelContext: g.Model}
	for _, name := range []string{"node-to-master", "pod-cidrs-to-master"} {
		rule, ok := g.Tasks["FirewallRule/"+context.NameForFirewallRule(name)].(*gcetasks.FirewallRule)
		if !ok {
			continue
		}
		for _, allowed := range dnsTraffic(context) {
			if !slices.Contains(rule.Allowed, allowed) {
				// kOps's rules share one list.
				rule.Allowed = append(slices.Clip(rule.Allowed), allowed)
			}
		}
	}
}

// dnsTraffic returns what a query from a pod looks like on the VPC.
func dnsTraffic(context *gcemodel.GCEModelContext) []string {
	switch networking := &context.Cluster.Spec.Networking; {
	case networking.Cilium != nil:
		cilium := networking.Cilium
		traffic := []string{portLinuxVXLAN}
		if cilium.Tunnel == "geneve" {
			traffic = []string{portGeneve}
		}
		switch {
		case !cilium.EnableEncryption:
			return traffic
		case cilium.EncryptionType == kops.CiliumEncryptionTypeWireguard:
			return append(traffic, portCiliumWireGuard)
		}
		return append(traffic, "esp")
	case networking.Calico != nil:
		traffic := []string{"ipip"}
		if networking.Calico.EncapsulationMode == "vxlan" {
			traffic = []string{portVXLAN}
		}
		if fi.ValueOf(networking.Calico.WireguardEnabled) {
			traffic = append(traffic, portCalicoWireGuard)
		}
		return traffic
	case networking.Flannel != nil && networking.Flannel.Backend == "vxlan":
		return []string{portLinuxVXLAN}
	case networking.Flannel != nil:
		return []string{portFlannel}
	case networking.KubeRouter != nil:
		// It learns its routes by BGP, and uses its tunnel only between subnets.
		return []string{"tcp:179", "ipip", "udp:53", "tcp:53"}
	}
	return []string{"udp:53", "tcp:53"}
}

// It makes no request: the catalog has the answers.
func (Driver) CheckReferences(_ context.Context, _ fi.Cloud, catalog provider.Catalog, _ *kops.Cluster, groups []cloud.References) error {
	seen, ok := catalog.(interface {
		Zones(machineType string) []string
		ImageFault(name string) string
	})
	if !ok {
		return fmt.Errorf("a %T is no catalog of GCE", catalog)
	}
	for _, g := range groups {
		for field, name := range g.Images {
			if fault := seen.ImageFault(name); fault != "" {
				g.Report.Error(field, fmt.Sprintf("the image %s %s", name, fault), "Name a current image that has the feature UEFI_COMPATIBLE")
			}
		}
		for name, field := range g.MachineTypes {
			sold, zones := seen.Zones(name), g.Group.Spec.Zones
			switch without := slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return slices.Contains(sold, zone) }); {
			case len(sold) == 0 || len(without) == 0:
			case len(without) == len(zones):
				g.Report.Error(field, fmt.Sprintf("none of the group's zones sells %s", name), "Choose another type, or other zones")
			default:
				g.Report.Warning(field, fmt.Sprintf("%s is not sold in %s, so no node of that type launches there", name, strings.Join(without, ", ")), "Add a type that is, or remove the zone")
			}
		}
	}
	return nil
}
