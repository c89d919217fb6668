package gce

import (
	_ "embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// The limits of GCE and of its provider. The built-in CRD has no rules, so the provider's are stated here.
const (
	maxStartupScript = 128 << 10
	maxMetadataValue = 256 << 10
	maxMetadata      = 512 << 10
	maxLabels        = 20
	maxNetworkTags   = 20
	maxDisks         = 10
	maxImageTerms    = 30
	minDiskGiB       = 10
)

var (
	validLabelKey    = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	validLabelValue  = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
	validMetadataKey = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)
	validImageID     = regexp.MustCompile(`^projects/[^/]+/global/images/[^/]+$`)
	percentage       = regexp.MustCompile(`^(100|\d\d?(\.\d\d?)?)%$`)
	accountEmail     = regexp.MustCompile(`^[^@]+@(developer|[^@]+\.iam)\.gserviceaccount\.com$`)

	// ownershipLabels start the labels by which the provider claims, and collects, a VM.
	ownershipLabels = []string{"karpenter-sh-", "karpenter-k8s-gcp-", "goog-k8s-cluster-"}

	reservedMetadata = strings.Fields(`cluster-location cluster-name cluster-uid common-psm1 configure-sh containerd-configure-sh
		disable-address-manager enable-os-login gci-ensure-gke-docker gci-metrics-enabled gci-update-strategy install-ssh-psm1
		instance-template k8s-node-setup-psm1 kube-env kube-labels kubeconfig kubelet-config startup-script user-data
		user-profile-psm1 windows-startup-script-ps1`)

	// diskCategories says which figures each category can be given.
	diskCategories = map[string]struct{ iops, throughput bool }{
		"pd-standard": {}, "pd-balanced": {}, "pd-ssd": {}, "local-ssd": {},
		"pd-extreme": {iops: true}, "hyperdisk-extreme": {iops: true},
		"hyperdisk-throughput": {throughput: true}, "hyperdisk-ml": {throughput: true},
		"hyperdisk-balanced": {true, true}, "hyperdisk-balanced-high-availability": {true, true},
	}
)

//go:embed nodeclass.schema.yaml
var nodeClassSchema []byte

func (Driver) CheckNodeClass(stored map[string]any, r cloud.Review) {
	spec := stored["spec"]
	if n := len(fieldpath.Text(spec, "startupScript")); n > maxStartupScript {
		r.Refuse("spec.startupScript", fmt.Sprintf("the startup script has %d bytes, and the provider allows %d", n, maxStartupScript),
			"Move large content to spec.fileAssets or spec.hooks, which nodeup fetches")
	}
	if fieldpath.Text(spec, "networkConfig.subnetwork") == "" {
		r.Refuse("spec.networkConfig.subnetwork", "the provider needs a subnetwork", "Set it")
	}
	if account, set := fieldpath.Get(spec, "serviceAccount").(string); set && !accountEmail.MatchString(account) {
		r.Refuse("spec.serviceAccount", fmt.Sprintf("the provider needs a service account's email, not %q", account), "Write it as NAME@PROJECT.iam.gserviceaccount.com")
	}
	checkResourceName(r, "spec.subnetRangeName", fieldpath.Get(spec, "subnetRangeName"))
	for i, tag := range counted(r, spec, "networkTags", 0, maxNetworkTags) {
		checkResourceName(r, fmt.Sprintf("spec.networkTags[%d]", i), tag)
	}
	for i, term := range counted(r, spec, "imageSelectorTerms", 1, maxImageTerms) {
		if id := fieldpath.Text(term, "id"); !validImageID.MatchString(id) || fieldpath.Get(term, "alias") != nil || fieldpath.Get(term, "family") != nil {
			r.Refuse(fmt.Sprintf("spec.imageSelectorTerms[%d]", i), fmt.Sprintf("with a startup script the provider takes only an image's id, not %q", id),
				"Write it as id: projects/PROJECT/global/images/NAME")
		}
	}
	checkClassDisks(r, counted(r, spec, "disks", 0, maxDisks))
	checkClassLabels(r, fieldpath.Texts(spec, "labels"))
	checkClassMetadata(r, fieldpath.Texts(spec, "metadata"), len(fieldpath.Text(spec, "startupScript")))
	checkClassKubelet(r, fieldpath.Get(spec, "kubeletConfiguration"))
}

// counted returns a list of the spec, and reports it if its length is out of range.
func counted(r cloud.Review, spec any, name string, least, most int) []any {
	entries := fieldpath.List(spec, name)
	if n := len(entries); n < least || n > most {
		r.Refuse("spec."+name, fmt.Sprintf("it has %d entries, and the provider allows %d to %d", n, least, most), "Change their number")
	}
	return entries
}

func checkResourceName(r cloud.Review, path string, value any) {
	if name, ok := value.(string); ok && len(validation.IsDNS1035Label(name)) > 0 {
		r.Refuse(path, fmt.Sprintf("GCE refuses the name %q", input.Shorten(name)), "Use up to 63 lowercase letters, digits and dashes, starting with a letter")
	}
}

func checkClassDisks(r cloud.Review, disks []any) {
	boot := 0
	for i, disk := range disks {
		path := fmt.Sprintf("spec.disks[%d]", i)
		if fieldpath.Get(disk, "boot") == true {
			boot++
		} else if fieldpath.Get(disk, "boot") == nil {
			r.Refuse(path+".boot", "the provider's rules need it on every disk", "Set it to true or false")
		}
		if size, ok := fieldpath.Get(disk, "sizeGiB").(int64); ok && size < minDiskGiB {
			r.Refuse(path+".sizeGiB", fmt.Sprintf("a disk has at least %d GiB, not %d", minDiskGiB, size), "Raise the size")
		}
		category := fieldpath.Text(disk, "category")
		allowed, known := diskCategories[category]
		iops, throughput := fieldpath.Get(disk, "provisionedIOPS") != nil, fieldpath.Get(disk, "provisionedThroughput") != nil
		switch {
		case !known:
			r.Refuse(path+".category", fmt.Sprintf("the provider has no disk type %q", category), input.SpellingRemedy(category, slices.Collect(maps.Keys(diskCategories))))
		case iops && !allowed.iops:
			r.Refuse(path+".provisionedIOPS", category+" takes no IOPS", "Remove it, or choose another disk type")
		case throughput && !allowed.throughput:
			r.Refuse(path+".provisionedThroughput", category+" takes no throughput", "Remove it, or choose another disk type")
		case allowed.iops && allowed.throughput && iops != throughput:
			r.Refuse(path+".category", category+" takes both IOPS and throughput, or neither", "Set the other too")
		}
	}
	if boot != 1 {
		r.Refuse("spec.disks", fmt.Sprintf("a VM needs one boot disk, and there are %d", boot), "Set boot: true on one disk")
	}
}

func checkClassLabels(r cloud.Review, labels map[string]string) {
	if n := len(labels); n > maxLabels {
		r.Refuse("spec.labels", fmt.Sprintf("a VM would have %d labels, kOps's own included, and the provider allows %d", n, maxLabels),
			fmt.Sprintf("Remove %d", n-maxLabels))
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		path, value := "spec.labels["+key+"]", labels[key]
		switch {
		case slices.ContainsFunc(ownershipLabels, func(prefix string) bool { return strings.HasPrefix(key, prefix) }):
			r.Refuse(path, fmt.Sprintf("Karpenter claims and deletes VMs by labels such as %q", input.Shorten(key)), "Choose another key")
		case !validLabelKey.MatchString(key) || !validLabelValue.MatchString(value) || max(len([]rune(key)), len([]rune(value))) > 63:
			r.Refuse(path, "GCE refuses the label "+input.Shorten(fmt.Sprintf("%q: %q", key, value)),
				"Use up to 63 lowercase letters, digits, dashes and underscores, and start the key with a letter")
		}
	}
}

func checkClassMetadata(r cloud.Review, metadata map[string]string, total int) {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		path, size := "spec.metadata["+key+"]", len(metadata[key])
		total += len(key) + size
		switch {
		case slices.Contains(reservedMetadata, key):
			r.Refuse(path, fmt.Sprintf("the provider keeps the metadata key %q for itself", key), "Remove it")
		case !validMetadataKey.MatchString(key) || len(key) > 127:
			r.Refuse(path, fmt.Sprintf("GCE refuses the metadata key %q", input.Shorten(key)), "Use up to 127 letters, digits, dashes and underscores")
		case size > maxMetadataValue:
			r.Refuse(path, fmt.Sprintf("the value has %d bytes, and GCE allows %d", size, maxMetadataValue), "Shorten it")
		}
	}
	if total > maxMetadata {
		r.Refuse("spec.metadata", fmt.Sprintf("the metadata has %d bytes, and GCE allows %d", total, maxMetadata), "Remove some")
	}
}

func checkClassKubelet(r cloud.Review, kubelet any) {
	const path = "spec.kubeletConfiguration."
	if pods, _ := fieldpath.Get(kubelet, "maxPods").(int64); pods < 1 {
		r.Refuse(path+"maxPods", "the provider needs maxPods of 1 or more", "Set it")
	}
	high, hasHigh := fieldpath.Get(kubelet, "imageGCHighThresholdPercent").(int64)
	if low, hasLow := fieldpath.Get(kubelet, "imageGCLowThresholdPercent").(int64); hasHigh && hasLow && high <= low {
		r.Refuse(path+"imageGCHighThresholdPercent", "it must be above imageGCLowThresholdPercent", "Raise it")
	}
	soft, grace := fieldpath.Texts(kubelet, "evictionSoft"), fieldpath.Texts(kubelet, "evictionSoftGracePeriod")
	if !slices.Equal(slices.Sorted(maps.Keys(soft)), slices.Sorted(maps.Keys(grace))) {
		r.Refuse(path+"evictionSoft", "each soft threshold needs a grace period, and each grace period a threshold", "Give evictionSoft and evictionSoftGracePeriod the same keys")
	}
	signals, resources := karpv1.SupportedEvictionSignals.List(), karpv1.SupportedReservedResources.List()
	check := func(name string, keys []string, valid func(string) bool, want string) {
		entries := fieldpath.Texts(kubelet, name)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !slices.Contains(keys, key) {
				r.Refuse(path+name+"["+key+"]", fmt.Sprintf("the provider does not know %q", input.Shorten(key)), input.SpellingRemedy(key, keys))
			} else if !valid(entries[key]) {
				r.Refuse(path+name+"["+key+"]", fmt.Sprintf("the provider would refuse %q", input.Shorten(entries[key])), "Write "+want)
			}
		}
	}
	const quantity = "a quantity of 0 or more, such as 100Mi"
	check("kubeReserved", resources, cloud.IsQuantity, quantity)
	check("systemReserved", resources, cloud.IsQuantity, quantity)
	isThreshold := func(value string) bool { return percentage.MatchString(value) || cloud.IsQuantity(value) }
	check("evictionHard", signals, isThreshold, "a percentage or "+quantity)
	check("evictionSoft", signals, isThreshold, "a percentage or "+quantity)
	check("evictionSoftGracePeriod", signals, isDuration, "a duration, such as 90s")
}

func isDuration(value string) bool {
	_, err := time.ParseDuration(value)
	return err == nil
}
