package gce

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/gcemodel"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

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
