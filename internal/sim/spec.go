package sim

import (
	"bytes"
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/util/subnet"
	"k8s.io/kops/upup/pkg/fi"
)

// moveStores moves the stores that kOps would contact while it builds the graph.
// The state store keeps its address, so that the files name it as they would, and the clientset takes the writes elsewhere.
func (w *World) moveStores() {
	spec := &w.Cluster.Spec
	ownScheme, _ := w.simulator.Bucket(w.Cluster)
	scheme, rest, _ := strings.Cut(spec.ConfigStore.Base, "://")
	switch {
	case spec.ConfigStore.Base == "":
		spec.ConfigStore.Base = ownScheme + "://stand-in/" + w.Cluster.Name
		w.StandIn("the state store, %s", spec.ConfigStore.Base)
	case slices.Contains([]string{"do", "linode", "hos", "scw"}, scheme):
		// These need S3_ENDPOINT even to be named.
		spec.ConfigStore.Base = "s3://" + rest
		w.StandIn("the state store, %s", spec.ConfigStore.Base)
	}
	if discovery := spec.ServiceAccountIssuerDiscovery; discovery != nil {
		w.moveDiscoveryStore(discovery)
	}
	if assets := spec.Assets; assets != nil && isBucket(fi.ValueOf(assets.FileRepository)) {
		_, path, _ := strings.Cut(*assets.FileRepository, "://")
		assets.FileRepository = new("https://stand-in.invalid/" + path)
		w.StandIn("the file repository, %s", *assets.FileRepository)
	}
	if isBucket(spec.Channel) {
		spec.Channel = kops.DefaultChannel
	}
}

// inMemory returns the simulated place of a store outside the cluster's folder.
func inMemory(location string) string {
	if strings.HasPrefix(location, "memfs://") {
		return location
	}
	return "memfs://elsewhere/" + strings.Replace(location, "://", "/", 1)
}

func isBucket(location string) bool {
	scheme, _, found := strings.Cut(location, "://")
	return found && !slices.Contains([]string{"http", "https", "file", "memfs"}, scheme)
}

func (w *World) moveDiscoveryStore(discovery *kops.ServiceAccountIssuerDiscoveryConfig) {
	store, err := url.Parse(discovery.DiscoveryStore)
	// What kOps would refuse stays as it is.
	if err != nil || store.Scheme != "gs" && (store.Scheme != "s3" || strings.Contains(store.Host, ".")) {
		return
	}
	issuer := "https://storage.googleapis.com/" + store.Host + store.Path
	if store.Scheme == "s3" {
		_, region := w.simulator.Bucket(w.Cluster)
		issuer = "https://" + store.Host + ".s3." + cmp.Or(region, "us-east-1") + ".amazonaws.com" + store.Path
	}
	server := fi.ValueOf(w.Cluster.Spec.KubeAPIServer)
	server.ServiceAccountIssuer = cmp.Or(server.ServiceAccountIssuer, &issuer)
	w.Cluster.Spec.KubeAPIServer = &server
	moved := inMemory(discovery.DiscoveryStore)
	w.renamed[moved], discovery.DiscoveryStore = discovery.DiscoveryStore, moved
}

// RestoreStores puts the user's addresses back into the one file that names a moved store.
func (w *World) RestoreStores(files map[string][]byte) {
	for moved, original := range w.renamed {
		if completed, ok := files[registry.PathClusterCompleted]; ok {
			files[registry.PathClusterCompleted] = bytes.ReplaceAll(completed, []byte(moved), []byte(original))
		}
	}
}

// fillNetwork supplies what kOps would learn of existing networks and zones from the cloud.
func (w *World) fillNetwork() {
	spec := &w.Cluster.Spec
	if spec.DNSZone == "" && w.Cluster.PublishesDNSRecords() {
		spec.DNSZone = w.ParentDomain()
		w.StandIn("the DNS zone, %s", spec.DNSZone)
	}
	w.simulator.CompleteNetwork(w)
	networking, used := &spec.Networking, &subnet.CIDRMap{}
	for _, s := range networking.Subnets {
		_ = used.MarkInUse(s.CIDR) // A subnet may have no range, and the update reports one that is malformed.
	}
	for i := range networking.Subnets {
		s := &networking.Subnets[i]
		if s.ID == "" || s.CIDR != "" || s.IPv6CIDR != "" {
			continue
		}
		if cidr, err := used.Allocate(cmp.Or(networking.NetworkCIDR, "10.0.0.0/8"), net.CIDRMask(26, 32)); err == nil {
			s.CIDR = cidr.String()
			w.StandIn("the range of %s, %s", s.ID, s.CIDR)
		}
	}
}

func (w *World) ParentDomain() string {
	_, parent, _ := strings.Cut(w.Cluster.Name, ".")
	return cmp.Or(parent, w.Cluster.Name)
}

// APIAddress is the address of the load balancer in a range: the tenth, which no cloud reserves.
func (w *World) APIAddress(cidr string) string {
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		prefix = netip.MustParsePrefix("192.0.2.0/24")
	}
	address := prefix.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	w.StandIn("the addresses of the API's load balancer")
	return address.String()
}
