package cloud

import (
	"context"
	"io"
	"net/http"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
)

// Simulator makes one cloud's simulation, for the commands that run with no credentials. It is no part of a Driver,
// so that a program that simulates nothing does not link the mocks.
type Simulator interface {
	ID() kops.CloudProviderID
	// Bucket returns the scheme of the cloud's own kind of state store, and the region of the cluster's buckets if they have one.
	Bucket(cluster *kops.Cluster) (scheme, region string)
	// CompleteNetwork fills in what kOps would learn of an existing network from the cloud, but for the subnets' ranges.
	CompleteNetwork(w World)
	// TypeArchitecture reads amd64 or arm64 from the name of a machine type.
	TypeArchitecture(machineType string) string
	// NewCloud returns a cloud that holds only what the spec says already exists.
	NewCloud(ctx context.Context, w World) (Simulated, error)
	// Forget makes kOps forget what it has learnt from a cloud of this kind, so that no made-up fact outlives the simulation.
	Forget()
}

// Simulated is a simulated cloud.
type Simulated interface {
	fi.Cloud
	// AssumeLoadBalancer makes the API's load balancer exist, with the addresses that an update would give it.
	AssumeLoadBalancer(ctx context.Context) error
}

// World is what all simulated clouds share.
type World interface {
	// Spec is the Cluster as it is now.
	Spec() *kops.Cluster
	// Groups are the InstanceGroups as they are now.
	Groups() []*kops.InstanceGroup
	// StandIn records a value that was made up.
	StandIn(format string, args ...any)
	// Refuse returns the error for a field of the Cluster that cannot be simulated.
	Refuse(field, cause string) error
	// ImageArchitecture tells amd64 or arm64 from an image's name, or else from the first of its names that the spec uses.
	ImageArchitecture(name string, otherNames ...string) string
	// APIAddress is the address of the API's load balancer in a range.
	APIAddress(cidr string) string
	// ParentDomain is the DNS zone above the cluster's name.
	ParentDomain() string
}

// Transport answers HTTP requests inside the process.
type Transport func(request *http.Request) (status int, body string)

func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	status, body := t(request)
	return &http.Response{
		StatusCode: status, Status: http.StatusText(status), Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: request,
	}, nil
}
