package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"

	"github.com/samber/lo"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	gcemock "k8s.io/kops/cloudmock/gce"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

type Simulator struct{}

func (Simulator) ID() kops.CloudProviderID { return kops.CloudProviderGCE }

func (Simulator) Bucket(*kops.Cluster) (scheme, region string) { return "gs", "" }

// A network on GCE has no range, and a subnet no zone.
func (Simulator) CompleteNetwork(cloud.World) {}

// kOps remembers nothing of a GCE cloud.
func (Simulator) Forget() {}

var (
	armType = regexp.MustCompile(`^(t2a|c4a|n4a|a4x)-`)
	gpuType = regexp.MustCompile(`^(a2|a3|a4|a4x|g2|g4)-`)
)

func (Simulator) TypeArchitecture(machineType string) string {
	if armType.MatchString(machineType) {
		return "arm64"
	}
	return "amd64"
}

// gceCloud is kOps's mock, with addresses that get an IP, and with the images and machine types that it lacks.
type gceCloud struct {
	gce.GCECloud
	world   cloud.World
	service *compute.Service
}

func (Simulator) NewCloud(ctx context.Context, w cloud.World) (cloud.Simulated, error) {
	project, region := w.Spec().Spec.CloudProvider.GCE.Project, ""
	for _, subnet := range w.Spec().Spec.Networking.Subnets {
		if subnet.Region != "" {
			region = subnet.Region
		}
	}
	if project == "" {
		return nil, w.Refuse("spec.project", "is required on GCE")
	}
	if region == "" {
		return nil, w.Refuse("spec.subnets", "no subnet names a region")
	}
	mock := gcemock.InstallMockGCECloud(region, project)
	// A later call for the real cloud must not be given the mock.
	gce.CacheGCECloudInstance(region, project, nil)
	label := gce.LabelForCluster(w.Spec().Name)
	service, err := compute.NewService(ctx, option.WithHTTPClient(&http.Client{Transport: cloud.Transport(gceCloud{world: w}.answerCompute)}))
	if err != nil {
		return nil, fmt.Errorf("building the simulated Compute client: %w", err)
	}
	c := gceCloud{GCECloud: mock.WithLabels(map[string]string{label.Key: label.Value}), world: w, service: service}
	if err := c.seedNetwork(); err != nil {
		return nil, w.Refuse("spec.networkID", err.Error())
	}
	return c, nil
}

func (c gceCloud) seedNetwork() error {
	networking := &c.world.Spec().Spec.Networking
	name, project, err := gce.ParseNameAndProjectFromNetworkID(networking.NetworkID)
	if err != nil || name == "" {
		return err
	}
	if project == "" {
		project = c.Project()
	}
	network := &compute.Network{Name: name}
	_, err = c.Compute().Networks().Insert(project, network)
	for _, subnet := range networking.Subnets {
		if subnet.ID != "" {
			_, failure := c.Compute().Subnetworks().Insert(project, c.Region(),
				&compute.Subnetwork{Name: subnet.ID, Network: network.SelfLink, Region: c.Region(), IpCidrRange: subnet.CIDR, StackType: "IPV4_ONLY"})
			err = errors.Join(err, failure)
		}
	}
	return err
}

// ComputeService returns a client for the calls that kOps's own lacks.
func (c gceCloud) ComputeService() *compute.Service { return c.service }

var (
	imagePath         = regexp.MustCompile(`/projects/([^/]+)/global/images/([^/]+)$`)
	machineTypeFilter = regexp.MustCompile(`^name = "([a-z][a-z0-9]*-[a-z0-9-]+)"$`)
)

func (c gceCloud) answerCompute(request *http.Request) (int, string) {
	w := c.world
	architectures := map[string]string{"amd64": "X86_64", "arm64": "ARM64"}
	if match := imagePath.FindStringSubmatch(request.URL.Path); match != nil {
		return http.StatusOK, fmt.Sprintf(`{"architecture": %q, "guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}]}`, architectures[w.ImageArchitecture(match[1]+"/"+match[2], match[2])])
	}
	if path.Base(path.Dir(request.URL.Path)) == "regions" {
		zones := lo.Uniq(append(lo.FlatMap(w.Groups(), func(ig *kops.InstanceGroup, _ int) []string { return ig.Spec.Zones }), "any"))
		return http.StatusOK, words.JSON(compute.Region{Zones: zones})
	}
	if !strings.HasSuffix(request.URL.Path, "/machineTypes") {
		return http.StatusNotImplemented, `{"error": {"message": "the simulated cloud does not serve this call"}}`
	}
	match := machineTypeFilter.FindStringSubmatch(request.URL.Query().Get("filter"))
	if match == nil {
		return http.StatusOK, "{}"
	}
	w.StandIn("the figures of machine types, read from their names")
	accelerators := map[bool]string{true: "[{}]", false: "[]"}[gpuType.MatchString(match[1])]
	// Every zone sells every type.
	return http.StatusOK, fmt.Sprintf(`{"items": [{"name": %q, "architecture": %q, "accelerators": %s}]}`, match[1], architectures[Simulator{}.TypeArchitecture(match[1])], accelerators)
}

// DNS is nil, which keeps kOps from looking up the zone's NS records.
func (gceCloud) DNS() (dnsprovider.Interface, error) { return nil, nil }

func (c gceCloud) Compute() gce.ComputeClient { return computeClient{c.GCECloud.Compute(), c.world} }

func (c gceCloud) AssumeLoadBalancer(context.Context) error {
	cluster := c.world.Spec()
	var err error
	for _, subnet := range cluster.Spec.Networking.Subnets {
		_, failure := c.GCECloud.Compute().Addresses().Insert(c.Project(), c.Region(),
			&compute.Address{Name: gce.ClusterSuffixedName("api-"+subnet.Name, cluster.Name, 63), Address: c.world.APIAddress(subnet.CIDR)})
		err = errors.Join(err, failure)
	}
	_, failure := c.Compute().Addresses().Insert(c.Project(), c.Region(), &compute.Address{Name: gce.ClusterSuffixedName("api", cluster.Name, 63)})
	return errors.Join(err, failure)
}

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
