package gce

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	"k8s.io/kops/pkg/resources"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// clustersOf names the clusters that have instance templates in a project, as every kOps cluster does.
func clustersOf(templates []*compute.InstanceTemplate) []string {
	var names []string
	for _, template := range templates {
		if template.Properties == nil || template.Properties.Metadata == nil {
			continue
		}
		for _, item := range template.Properties.Metadata.Items {
			if item.Key == "cluster-name" && item.Value != nil {
				names = append(names, strings.TrimSpace(*item.Value))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// spareNeighbours removes from a GCE listing what may be another cluster's. Most GCE resources cannot say whose they are,
// so kOps goes by their names, in which dots have become dashes and which it compares by one end only.
func spareNeighbours(found cloud.Listing, cluster string, clusters []string) []ops.Spared {
	owners := map[string]string{}
	ours := kopsgce.SafeClusterName(cluster)
	for _, other := range clusters {
		theirs := kopsgce.SafeClusterName(other)
		for key, r := range found {
			switch {
			case other == cluster:
			case theirs == ours && !namesItsCluster(r), len(theirs) > len(ours) && namedAfter(r, theirs):
				owners[key] = other
			case len(theirs) > len(ours) && targets(r, theirs):
				for _, part := range serviceLoadBalancer(found, r) {
					owners[part] = other
				}
			}
		}
	}
	var spared []ops.Spared
	for _, key := range slices.Sorted(maps.Keys(owners)) {
		r := found[key]
		// A forwarding rule in front of the cluster's own backends is the cluster's, whatever its name.
		if r.Type == typeForwardingRule && slices.ContainsFunc(r.Blocks, func(other string) bool { return found[other] != nil && namesItsCluster(found[other]) }) {
			continue
		}
		spared = append(spared, ops.Spared{Type: r.Type, Name: r.Name, Cluster: owners[key]})
		delete(found, key)
	}
	return spared
}

// namesItsCluster reports whether kOps finds the resource through the cluster's exact name.
func namesItsCluster(r *resources.Resource) bool {
	return slices.Contains([]string{typeInstance, typeTemplate, typeGroup, typeBackendService, typeDNSRecord}, r.Type)
}

// namedAfter reports whether kOps finds the resource by the end of its name, and that end is the cluster's name.
func namedAfter(r *resources.Resource, safeClusterName string) bool {
	return strings.HasSuffix(r.Name, "-"+safeClusterName) &&
		slices.Contains([]string{typeForwardingRule, typeTargetPool, typeHTTPHealthCheck, typeAddress, typeRouter, typeFirewallRule}, r.Type)
}

// targets reports whether the resource is a firewall rule for the cluster's machines. kOps compares only the start of their tags.
func targets(r *resources.Resource, safeClusterName string) bool {
	rule, ok := r.Obj.(*compute.Firewall)
	return ok && slices.ContainsFunc(rule.TargetTags, func(tag string) bool {
		return strings.HasPrefix(tag, safeClusterName+"-"+kopsgce.GceLabelNameRolePrefix)
	})
}

// serviceLoadBalancer returns the keys of a firewall rule and of the load balancer, if any, that kOps found through it.
func serviceLoadBalancer(found cloud.Listing, rule *resources.Resource) []string {
	keys := []string{cloud.ResourceKey(rule)}
	forwarding := found[typeForwardingRule+":"+strings.TrimPrefix(rule.Name, "k8s-fw-")]
	if forwarding == nil {
		return keys
	}
	keys = append(keys, cloud.ResourceKey(forwarding))
	for key, r := range found {
		for _, pool := range forwarding.Blocks {
			if key == pool || slices.Contains(r.Blocked, pool) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
