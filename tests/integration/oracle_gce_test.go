package integration

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"

	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
)

func TestInstanceTemplateOracle(t *testing.T) {
	groupOf := func(template *gcetasks.InstanceTemplate) string { return template.Labels["k8s-io-instance-group"] }
	for seed, variant := range []*strings.Replacer{
		strings.NewReplacer(),
		strings.NewReplacer("networking: {cilium: {}}", "networking: {kindnet: {}}\n  cloudLabels: {team: cluster, owner: platform}",
			"type: Public, cidr", "type: Private, cidr"),
		strings.NewReplacer("  channel: none\n", "  channel: none\n  networkID: host-project/net\n", "type: Public, cidr: 10.0.16.0/20", "type: Public, cidr: 10.0.16.0/20, id: shared"),
	} {
		t.Run([]string{"public", "private with alias ranges", "shared VPC"}[seed], func(t *testing.T) {
			runOracle(t, randomspec.GCE, uint64(seed), variant, groupOf, judgeInstanceTemplate)
		})
	}
}

func judgeInstanceTemplate(it *gcetasks.InstanceTemplate, k twin) map[string]bool {
	project, image, _ := strings.Cut(*it.BootDiskImage, "/")
	subnetwork := fmt.Sprintf("projects/%s/regions/us-central1/subnetworks/%s", cmp.Or(fi.ValueOf(it.Network.Project), "shop-project"), *it.Subnet.Name)
	return map[string]bool{
		"ID": true, "Name": true, "NamePrefix": true, "Lifecycle": true,

		"BootDiskImage":      k.has("imageSelectorTerms[0].id", "projects/"+project+"/global/images/"+image),
		"BootDiskIOPS":       k.has("disks[0].provisionedIOPS", it.BootDiskIOPS),
		"BootDiskSizeGB":     k.has("disks[0].sizeGiB", it.BootDiskSizeGB) && k.spec("disks[0].boot") == true,
		"BootDiskThroughput": k.has("disks[0].provisionedThroughput", it.BootDiskThroughput),
		// A group that names neither type gets the disk that the most families take, where a MIG has one default machine type.
		"BootDiskType": k.has("disks[0].category", it.BootDiskType) ||
			k.group.Spec.MachineType == "" && fi.ValueOf(k.group.Spec.RootVolume).Type == nil && k.spec("disks[0].category") == "pd-balanced",

		"AliasIPRanges": k.has("subnetRangeName", strings.Join(slices.Collect(maps.Keys(it.AliasIPRanges)), "")),
		// Only pods' addresses need forwarding, and the example's Cilium sends those through a tunnel.
		"CanIPForward":  *it.CanIPForward == (len(it.AliasIPRanges) == 0),
		"HasExternalIP": k.spec("networkConfig.enablePrivateNodes") == !*it.HasExternalIP,
		"Network":       k.has("networkConfig.subnetwork", subnetwork),
		"StackType":     *it.StackType == "IPV4_ONLY",
		"Subnet":        k.has("networkConfig.subnetwork", subnetwork),
		"Tags":          k.has("networkTags", it.Tags),

		"GCPProvisioningModel": k.buysOnly("spot") == (fi.ValueOf(it.GCPProvisioningModel) == "SPOT"),
		"GuestAccelerators":    len(it.GuestAccelerators) == 0,
		"Labels":               keepsLabels(it.Labels, k),
		"MachineType":          k.launches(*it.MachineType),
		"Metadata":             keepsMetadata(it.Metadata, k),
		"Preemptible":          k.buysOnly("on-demand") != *it.Preemptible,
		// The provider always gives cloud-platform, which holds every other scope.
		"Scopes":          slices.Contains(it.Scopes, "cloud-platform"),
		"ServiceAccounts": len(it.ServiceAccounts) == 1 && k.has("serviceAccount", it.ServiceAccounts[0].Email),
	}
}

func keepsLabels(labels map[string]string, k twin) bool {
	for key, value := range labels {
		// GCE refuses the autoscaler's hints, which kOps adds for taints.
		if got := k.spec("labels[" + key + "]"); got != value && !strings.HasPrefix(key, "k8s.io/cluster-autoscaler/") {
			return false
		}
	}
	return true
}

func keepsMetadata(metadata map[string]fi.Resource, k twin) bool {
	for key, resource := range metadata {
		switch key {
		case "cluster-name", "kube-env":
			// The provider sets the first, and the second is for the cluster autoscaler.
		case "user-data":
			if !k.runs() {
				return false
			}
		default:
			if value, err := fi.ResourceAsString(resource); err != nil || !k.has("metadata["+key+"]", value) {
				return false
			}
		}
	}
	return true
}
