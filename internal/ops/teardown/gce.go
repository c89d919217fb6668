package teardown

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/api/compute/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// kOps's names for the types of resources.
const (
	gceInstance        = "Instance"
	gceTemplate        = "InstanceTemplate"
	gceGroup           = "InstanceGroupManager"
	gceNetwork         = "Network"
	gceSubnet          = "Subnet"
	gceBackendService  = "BackendService"
	gceHealthCheck     = "HealthCheck"
	gceHTTPHealthCheck = "HTTP HealthCheck"
	gceForwardingRule  = "ForwardingRule"
	gceTargetPool      = "TargetPool"
	gceFirewallRule    = "FirewallRule"
	gceAddress         = "Address"
	gceRouter          = "Router"
	gceDNSRecord       = "DNSRecord"
)

const gceNameLength = 63

type gceExtras struct {
	cloud   gce.GCECloud
	cluster *kops.Cluster
}

func (*gceExtras) row(instance provider.Instance) *resources.Resource {
	return &resources.Resource{Type: gceInstance, ID: instance.Zone + "/" + instance.ID, Name: instance.ID}
}

func (g *gceExtras) mend(ctx context.Context, found listing) ([]Spared, error) {
	if err := errors.Join(g.addNetwork(found), g.addHealthChecks(ctx, found)); err != nil {
		return nil, err
	}
	templates, err := g.cloud.Compute().InstanceTemplates().List(ctx, g.cloud.Project())
	if err != nil {
		return nil, fmt.Errorf("listing instance templates: %w", err)
	}
	return spareNeighbours(found, g.cluster.Name, clustersOf(templates)), nil
}

// addNetwork finds by name the network and subnets that kOps made for the spec. kOps finds them only through instance templates,
// which a Karpenter group lacks and an earlier run may have deleted.
func (g *gceExtras) addNetwork(found listing) error {
	api, project, region := g.cloud.Compute(), g.cloud.Project(), g.cloud.Region()
	networking := g.cluster.Spec.Networking
	network := gce.SafeTruncatedClusterName(g.cluster.Name, gceNameLength)
	for _, subnet := range networking.Subnets {
		if subnet.ID != "" {
			// kOps takes a subnet of the user's for its own if the name ends in the cluster's.
			delete(found, gceSubnet+":"+gce.LastComponent(subnet.ID))
			continue
		}
		name := gce.ClusterSuffixedName(subnet.Name, g.cluster.Name, gceNameLength)
		_, err := api.Subnetworks().Get(project, region, name)
		r := g.resource(gceSubnet, name, func() (*compute.Operation, error) { return api.Subnetworks().Delete(project, region, name) })
		r.Blocks = []string{gceNetwork + ":" + network}
		if err := addIfFound(found, r, err); err != nil {
			return err
		}
	}
	if networking.NetworkID != "" {
		delete(found, gceNetwork+":"+network)
		return nil
	}
	_, err := api.Networks().Get(project, network)
	return addIfFound(found, g.resource(gceNetwork, network, func() (*compute.Operation, error) { return api.Networks().Delete(project, network) }), err)
}

// addHealthChecks finds by name the API's health checks. kOps finds them only through load balancers, which an earlier run may have deleted.
func (g *gceExtras) addHealthChecks(ctx context.Context, found listing) error {
	api, project, region := g.cloud.Compute(), g.cloud.Project(), g.cloud.Region()
	checks, err := api.RegionHealthChecks().List(ctx, project, region)
	if err != nil {
		return fmt.Errorf("listing health checks: %w", err)
	}
	for _, check := range checks {
		for _, purpose := range []string{"api", "kops-controller", "etcd-main"} {
			if check.Name == gce.ClusterSuffixedName(purpose, g.cluster.Name, gceNameLength) {
				found.add(g.resource(gceHealthCheck, check.Name, func() (*compute.Operation, error) {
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
		if check.Name == gce.ClusterSuffixedName("api", g.cluster.Name, gceNameLength) {
			found.addNew(g.resource(gceHTTPHealthCheck, check.Name, func() (*compute.Operation, error) {
				return api.HTTPHealthChecks().Delete(project, check.Name)
			}))
		}
	}
	return nil
}

func addIfFound(found listing, r *resources.Resource, lookupErr error) error {
	switch {
	case lookupErr == nil:
		found.add(r)
	case !gce.IsNotFound(lookupErr):
		return fmt.Errorf("looking up %s: %w", keyOf(r), lookupErr)
	}
	return nil
}

func (g *gceExtras) resource(resourceType, name string, remove func() (*compute.Operation, error)) *resources.Resource {
	return &resources.Resource{Type: resourceType, ID: name, Name: name, Deleter: func(fi.Cloud, *resources.Resource) error {
		return g.finish(remove())
	}}
}

// finish waits for an operation. A resource that has gone is no error.
func (g *gceExtras) finish(operation *compute.Operation, err error) error {
	if err == nil {
		err = g.cloud.WaitForOp(operation)
	}
	if gce.IsNotFound(err) {
		return nil
	}
	return err
}

// stopGroups empties the managed instance groups. They stay for now: load balancers refer to them, and kOps finds those through them.
func (g *gceExtras) stopGroups(ctx context.Context, found listing, _ *ledger) ([]string, error) {
	var left []string
	var errs []error
	for _, r := range found.ofType(gceGroup) {
		if group, ok := r.Obj.(*compute.InstanceGroupManager); ok {
			members, err := g.empty(ctx, group)
			left, errs = append(left, members...), append(errs, err)
		}
	}
	return left, errors.Join(errs...)
}

func (g *gceExtras) empty(ctx context.Context, listed *compute.InstanceGroupManager) ([]string, error) {
	groups, project, zone := g.cloud.Compute().InstanceGroupManagers(), g.cloud.Project(), gce.LastComponent(listed.Zone)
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
	if err != nil && !gce.IsNotFound(err) {
		return []string{listed.Name}, fmt.Errorf("emptying %s: %w", listed.Name, err)
	}
	var names []string
	for _, member := range members {
		names = append(names, gce.LastComponent(member.Instance))
	}
	return names, nil
}
