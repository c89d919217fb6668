package gce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// kOps's names for the types of resources.
const (
	typeInstance        = "Instance"
	typeTemplate        = "InstanceTemplate"
	typeGroup           = "InstanceGroupManager"
	typeNetwork         = "Network"
	typeSubnet          = "Subnet"
	typeBackendService  = "BackendService"
	typeHealthCheck     = "HealthCheck"
	typeHTTPHealthCheck = "HTTP HealthCheck"
	typeForwardingRule  = "ForwardingRule"
	typeTargetPool      = "TargetPool"
	typeFirewallRule    = "FirewallRule"
	typeAddress         = "Address"
	typeRouter          = "Router"
	typeDNSRecord       = "DNSRecord"
)

const resourceNameLength = 63

type teardown struct {
	client  kopsgce.GCECloud
	cluster *kops.Cluster
}

func (*teardown) Resource(instance provider.Instance) *resources.Resource {
	return &resources.Resource{Type: typeInstance, ID: instance.Zone + "/" + instance.ID, Name: instance.ID}
}

func (t *teardown) CorrectListing(ctx context.Context, found cloud.Listing) ([]ops.Spared, error) {
	if err := errors.Join(t.addNetwork(found), t.addHealthChecks(ctx, found)); err != nil {
		return nil, err
	}
	templates, err := t.client.Compute().InstanceTemplates().List(ctx, t.client.Project())
	if err != nil {
		return nil, fmt.Errorf("listing instance templates: %w", err)
	}
	return spareNeighbours(found, t.cluster.Name, clustersOf(templates)), nil
}

// addNetwork finds by name the network and subnets that kOps made for the spec. kOps finds them only through instance templates,
// which a Karpenter group lacks and an earlier run may have deleted.
func (t *teardown) addNetwork(found cloud.Listing) error {
	api, project, region := t.client.Compute(), t.client.Project(), t.client.Region()
	networking := t.cluster.Spec.Networking
	network := kopsgce.SafeTruncatedClusterName(t.cluster.Name, resourceNameLength)
	for _, subnet := range networking.Subnets {
		if subnet.ID != "" {
			// kOps takes a subnet of the user's for its own if the name ends in the cluster's.
			delete(found, typeSubnet+":"+kopsgce.LastComponent(subnet.ID))
			continue
		}
		name := kopsgce.ClusterSuffixedName(subnet.Name, t.cluster.Name, resourceNameLength)
		_, err := api.Subnetworks().Get(project, region, name)
		r := t.resource(typeSubnet, name, func() (*compute.Operation, error) { return api.Subnetworks().Delete(project, region, name) })
		r.Blocks = []string{typeNetwork + ":" + network}
		if err := addIfFound(found, r, err); err != nil {
			return err
		}
	}
	if networking.NetworkID != "" {
		delete(found, typeNetwork+":"+network)
		return nil
	}
	_, err := api.Networks().Get(project, network)
	return addIfFound(found, t.resource(typeNetwork, network, func() (*compute.Operation, error) { return api.Networks().Delete(project, network) }), err)
}

// addHealthChecks finds by name the API's health checks. kOps finds them only through load balancers, which an earlier run may have deleted.
func (t *teardown) addHealthChecks(ctx context.Context, found cloud.Listing) error {
	api, project, region := t.client.Compute(), t.client.Project(), t.client.Region()
	checks, err := api.RegionHealthChecks().List(ctx, project, region)
	if err != nil {
		return fmt.Errorf("listing health checks: %w", err)
	}
	for _, check := range checks {
		for _, purpose := range []string{"api", "kops-controller", "etcd-main"} {
			if check.Name == kopsgce.ClusterSuffixedName(purpose, t.cluster.Name, resourceNameLength) {
				found.Add(t.resource(typeHealthCheck, check.Name, func() (*compute.Operation, error) {
					return api.RegionHealthChecks().Delete(project, region, check.Name)
				}))
			}
		}
	}
	httpChecks, err := api.HTTPHealthChecks().List(ctx, project)
	if err != nil {
		return fmt.Errorf("listing HTTP health checks: %w", err)
	}
	for _, check := range httpChecks {
		if check.Name == kopsgce.ClusterSuffixedName("api", t.cluster.Name, resourceNameLength) {
			found.AddNew(t.resource(typeHTTPHealthCheck, check.Name, func() (*compute.Operation, error) {
				return api.HTTPHealthChecks().Delete(project, check.Name)
			}))
		}
	}
	return nil
}

func addIfFound(found cloud.Listing, r *resources.Resource, lookupErr error) error {
	switch {
	case lookupErr == nil:
		found.Add(r)
	case !kopsgce.IsNotFound(lookupErr):
		return fmt.Errorf("looking up %s: %w", cloud.ResourceKey(r), lookupErr)
	}
	return nil
}

func (t *teardown) resource(resourceType, name string, remove func() (*compute.Operation, error)) *resources.Resource {
	return &resources.Resource{Type: resourceType, ID: name, Name: name, Deleter: func(fi.Cloud, *resources.Resource) error {
		return t.finish(remove())
	}}
}

// finish waits for an operation. A resource that has gone is no error.
func (t *teardown) finish(operation *compute.Operation, err error) error {
	if err == nil {
		err = t.client.WaitForOp(operation)
	}
	if kopsgce.IsNotFound(err) {
		return nil
	}
	return err
}

// StopGroups empties the managed instance groups. They stay for now: load balancers refer to them, and kOps finds those through them.
func (t *teardown) StopGroups(ctx context.Context, found cloud.Listing, _ func(cloud.Listing) []string) ([]string, error) {
	var left []string
	var errs []error
	for _, r := range found.OfType(typeGroup) {
		if group, ok := r.Obj.(*compute.InstanceGroupManager); ok {
			members, err := t.empty(ctx, group)
			left, errs = append(left, members...), append(errs, err)
		}
	}
	return left, errors.Join(errs...)
}

func (t *teardown) empty(ctx context.Context, listed *compute.InstanceGroupManager) ([]string, error) {
	groups, project, zone := t.client.Compute().InstanceGroupManagers(), t.client.Project(), kopsgce.LastComponent(listed.Zone)
	// Read afresh each time, since the cluster autoscaler may grow a group until the control plane has gone.
	group, err := groups.Get(project, zone, listed.Name)
	if err == nil && group.TargetSize > 0 {
		// The members tell when it is done, so all groups can shrink at once.
		_, err = groups.Resize(project, zone, listed.Name, 0)
	}
	var members []*compute.ManagedInstance
	if err == nil {
		members, err = groups.ListManagedInstances(ctx, project, zone, listed.Name)
	}
	if err != nil && !kopsgce.IsNotFound(err) {
		return []string{listed.Name}, fmt.Errorf("emptying %s: %w", listed.Name, err)
	}
	var names []string
	for _, member := range members {
		names = append(names, kopsgce.LastComponent(member.Instance))
	}
	return names, nil
}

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
