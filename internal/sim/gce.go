package sim

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	gcemock "k8s.io/kops/cloudmock/gce"
	"k8s.io/kops/dnsprovider/pkg/dnsprovider"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce"
)

// gceCloud is kOps's mock, with addresses that get an IP, and with the images and machine types that it lacks.
type gceCloud struct {
	gce.GCECloud
	world   *World
	service *compute.Service
}

func (w *World) newGCE(ctx context.Context) (fi.Cloud, error) {
	project, region := w.Cluster.Spec.CloudProvider.GCE.Project, ""
	for _, subnet := range w.Cluster.Spec.Networking.Subnets {
		if subnet.Region != "" {
			region = subnet.Region
		}
	}
	if project == "" {
		return nil, w.refuse("spec.project", "is required on GCE")
	}
	if region == "" {
		return nil, w.refuse("spec.subnets", "no subnet names a region")
	}
	mock := gcemock.InstallMockGCECloud(region, project)
	// A later call for the real cloud must not be given the mock.
	gce.CacheGCECloudInstance(region, project, nil)
	label := gce.LabelForCluster(w.Cluster.Name)
	service, err := compute.NewService(ctx, option.WithHTTPClient(&http.Client{Transport: transport(w.answerCompute)}))
	if err != nil {
		return nil, fmt.Errorf("building the simulated Compute client: %w", err)
	}
	c := gceCloud{GCECloud: mock.WithLabels(map[string]string{label.Key: label.Value}), world: w, service: service}
	if err := c.seedNetwork(); err != nil {
		return nil, w.refuse("spec.networkID", err.Error())
	}
	return c, nil
}

func (c gceCloud) seedNetwork() error {
	networking := &c.world.Cluster.Spec.Networking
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

func (w *World) answerCompute(request *http.Request) (int, string) {
	architectures := map[string]string{amd64: "X86_64", arm64: "ARM64"}
	if match := imagePath.FindStringSubmatch(request.URL.Path); match != nil {
		name := match[1] + "/" + match[2]
		if _, guessed := w.architectures[match[2]]; guessed {
			name = match[2]
		}
		return http.StatusOK, fmt.Sprintf(`{"architecture": %q}`, architectures[w.imageArchitecture(name)])
	}
	if !strings.HasSuffix(request.URL.Path, "/aggregated/machineTypes") {
		return http.StatusNotImplemented, `{"error": {"message": "the simulated cloud does not serve this call"}}`
	}
	match := machineTypeFilter.FindStringSubmatch(request.URL.Query().Get("filter"))
	if match == nil {
		return http.StatusOK, "{}"
	}
	w.standIn("the figures of machine types, read from their names")
	accelerators := map[bool]string{true: "[{}]", false: "[]"}[gpuType.MatchString(match[1])]
	return http.StatusOK, fmt.Sprintf(`{"items": {"zones/any": {"machineTypes": [{"name": %q, "architecture": %q, "accelerators": %s}]}}}`,
		match[1], architectures[typeArchitecture(match[1])], accelerators)
}

// DNS is nil, which keeps kOps from looking up the zone's NS records.
func (gceCloud) DNS() (dnsprovider.Interface, error) { return nil, nil }

func (c gceCloud) Compute() gce.ComputeClient { return computeClient{c.GCECloud.Compute(), c.world} }

func (c gceCloud) assumeLoadBalancer(context.Context) error {
	cluster := c.world.Cluster
	var err error
	for _, subnet := range cluster.Spec.Networking.Subnets {
		_, failure := c.GCECloud.Compute().Addresses().Insert(c.Project(), c.Region(),
			&compute.Address{Name: gce.ClusterSuffixedName("api-"+subnet.Name, cluster.Name, 63), Address: c.world.apiAddress(subnet.CIDR)})
		err = errors.Join(err, failure)
	}
	_, failure := c.Compute().Addresses().Insert(c.Project(), c.Region(), &compute.Address{Name: gce.ClusterSuffixedName("api", cluster.Name, 63)})
	return errors.Join(err, failure)
}
