package gce

import (
	"path"

	"google.golang.org/api/compute/v1"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// computeClient fills in what GCE would and the mock does not, without which no update would be the last.
type computeClient struct {
	gce.ComputeClient
	world cloud.World
}

func (c computeClient) Addresses() gce.AddressClient {
	return addresses{c.ComputeClient.Addresses(), c.world}
}

type addresses struct {
	gce.AddressClient
	world cloud.World
}

func (a addresses) Insert(project, region string, address *compute.Address) (*compute.Operation, error) {
	cluster, cidr := a.world.Spec(), ""
	for _, subnet := range cluster.Spec.Networking.Subnets {
		if name := path.Base(address.Subnetwork); name == subnet.ID || name == gce.ClusterSuffixedName(subnet.Name, cluster.Name, 63) {
			cidr = subnet.CIDR
		}
	}
	address.Address = a.world.APIAddress(cidr)
	return a.AddressClient.Insert(project, region, address)
}

func (c computeClient) TargetPools() gce.TargetPoolClient {
	return targetPools{c.ComputeClient.TargetPools()}
}

// targetPools keep their health checks, which the mock's forget.
type targetPools struct{ gce.TargetPoolClient }

func (t targetPools) AddHealthCheck(project, region, name string, request *compute.TargetPoolsAddHealthCheckRequest) (*compute.Operation, error) {
	pool, err := t.Get(project, region, name)
	if err != nil {
		return nil, err
	}
	for _, check := range request.HealthChecks {
		pool.HealthChecks = append(pool.HealthChecks, check.HealthCheck)
	}
	return t.TargetPoolClient.AddHealthCheck(project, region, name, request)
}

func (c computeClient) HTTPHealthChecks() gce.HttpHealthChecksClient {
	return healthChecks{c.ComputeClient.HTTPHealthChecks()}
}

// healthChecks name what they made in the operation, where kOps reads it.
type healthChecks struct{ gce.HttpHealthChecksClient }

func (h healthChecks) Insert(project string, check *compute.HttpHealthCheck) (*compute.Operation, error) {
	operation, err := h.HttpHealthChecksClient.Insert(project, check)
	if err == nil {
		operation.TargetLink = check.SelfLink
	}
	return operation, err
}

func (c computeClient) Routers() gce.RouterClient { return routers{c.ComputeClient.Routers()} }

type routers struct{ gce.RouterClient }

func (r routers) Insert(project, region string, router *compute.Router) (*compute.Operation, error) {
	router.Region = region
	return r.RouterClient.Insert(project, region, router)
}
