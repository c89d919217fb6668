package sim

import (
	"bytes"
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/util/subnet"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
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

const (
	amd64 = "amd64"
	arm64 = "arm64"
)

var (
	armImage = regexp.MustCompile(`arm64|aarch64`)
	x86Image = regexp.MustCompile(`amd64|x86[_-]64`)
)

// guessArchitectures gives each image the architecture of its first use, ordinary groups first, as those are the surest.
// A first guess stands, as an image's architecture does not change when the spec does.
func (w *World) guessArchitectures() {
	guess := func(image, architecture string) {
		w.architectures[image] = cmp.Or(w.architectures[image], architecture)
	}
	groups := slices.Clone(w.InstanceGroups)
	slices.SortStableFunc(groups, func(a, b *kops.InstanceGroup) int { return cmp.Compare(a.Spec.Manager, b.Spec.Manager) })
	// The renderer reports what is wrong with the settings.
	cluster, _ := settings.ForCluster(w.Cluster)
	for _, ig := range groups {
		options, _ := cluster.ForGroup(ig)
		for _, architecture := range []string{amd64, arm64} {
			if image := options.Images[architecture]; image != "" {
				guess(image, architecture)
			}
		}
		listed := strings.Join(append([]string{ig.Spec.MachineType}, fi.ValueOf(ig.Spec.MixedInstancesPolicy).Instances...), ",")
		types := strings.FieldsFunc(listed, func(r rune) bool { return r == ',' || r == ' ' })
		// A type for which the settings name an image says nothing of spec.image, unless it is the only kind.
		slices.SortStableFunc(types, func(a, b string) int {
			return cmp.Compare(options.Images[w.simulator.TypeArchitecture(a)], options.Images[w.simulator.TypeArchitecture(b)])
		})
		if len(types) > 0 {
			guess(ig.Spec.Image, w.simulator.TypeArchitecture(types[0]))
		} else if architecture := w.patchedArchitecture(options); architecture != "" && options.Images[architecture] == "" {
			guess(ig.Spec.Image, architecture)
		}
	}
}

func (w *World) ImageArchitecture(name string, otherNames ...string) string {
	if i := slices.IndexFunc(otherNames, func(other string) bool { return w.architectures[other] != "" }); i >= 0 {
		name = otherNames[i]
	}
	switch {
	case armImage.MatchString(name):
		return arm64
	case x86Image.MatchString(name):
		return amd64
	}
	architecture := cmp.Or(w.architectures[name], amd64)
	w.StandIn("the architecture of %s, %s", name, architecture)
	return architecture
}

// patchedArchitecture returns the one architecture that a group's patches choose, by name or through types or families, or "".
func (w *World) patchedArchitecture(options settings.Group) string {
	var chosen string
	for _, requirement := range options.PatchedRequirements() {
		key, architectures := fieldpath.Text(requirement, "key"), map[string]bool{}
		for _, entry := range fieldpath.List(requirement, "values") {
			switch value, _ := entry.(string); {
			case fieldpath.Text(requirement, "operator") != string(corev1.NodeSelectorOpIn):
			case key == corev1.LabelArchStable && (value == amd64 || value == arm64):
				architectures[value] = true
			case strings.HasSuffix(key, "/instance-type"):
				architectures[w.simulator.TypeArchitecture(value)] = true
			case strings.HasSuffix(key, "/instance-family"):
				// A type's name goes on with a dot or with a dash.
				architectures[max(w.simulator.TypeArchitecture(value+"."), w.simulator.TypeArchitecture(value+"-"))] = true
			}
		}
		for architecture := range architectures {
			if len(architectures) == 1 {
				chosen = architecture
			}
		}
	}
	return chosen
}
