package admission

import (
	_ "embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/spelling"
)

// The limits of GCE and of its provider. The built-in CRD has no rules, so the provider's are stated here.
const (
	// maxGCEPoolName leaves room for "karpenter-" and a random suffix in a VM's name.
	maxGCEPoolName   = 47
	maxStartupScript = 128 << 10
	maxMetadataValue = 256 << 10
	maxMetadata      = 512 << 10
	maxGCELabels     = 20
	maxNetworkTags   = 20
	maxDisks         = 10
	maxImageTerms    = 30
	minDiskGiB       = 10
)

var (
	gceLabelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	gceLabelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
	metadataKey   = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)
	imageID       = regexp.MustCompile(`^projects/[^/]+/global/images/[^/]+$`)
	percentage    = regexp.MustCompile(`^(100|\d\d?(\.\d\d?)?)%$`)
	accountEmail  = regexp.MustCompile(`^[^@]+@(developer|[^@]+\.iam)\.gserviceaccount\.com$`)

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

//go:embed gcenodeclass.yaml
var gceSchema []byte

var knownGCENodeClass = sync.OnceValues(func() (*server, error) {
	var schema map[string]any
	if err := utilyaml.Unmarshal(gceSchema, &schema); err != nil {
		return nil, err
	}
	s, err := newServer(schema)
	if err == nil {
		s.judge = "the provider"
	}
	return s, err
})

func checkGCEPoolName(r *report, name string) {
	if len(name) > maxGCEPoolName || strings.Contains(name, ".") {
		r.add("metadata.name", fmt.Sprintf("the pool's name %q is part of each VM's, so it may have %d characters and no dot", name, maxGCEPoolName),
			"Give the group another name")
	}
}

func checkGCENodeClass(r *report, stored map[string]any) {
	spec := stored["spec"]
	if n := len(text(spec, "startupScript")); n > maxStartupScript {
		r.add("spec.startupScript", fmt.Sprintf("the startup script has %d bytes, and the provider allows %d", n, maxStartupScript),
			"Move large content to spec.fileAssets or spec.hooks, which nodeup fetches")
	}
	if text(spec, "networkConfig.subnetwork") == "" {
		r.add("spec.networkConfig.subnetwork", "the provider needs a subnetwork", "Set it")
	}
	if account, set := at(spec, "serviceAccount").(string); set && !accountEmail.MatchString(account) {
		r.add("spec.serviceAccount", fmt.Sprintf("the provider needs a service account's email, not %q", account), "Write it as NAME@PROJECT.iam.gserviceaccount.com")
	}
	checkGCEName(r, "spec.subnetRangeName", at(spec, "subnetRangeName"))
	for i, tag := range counted(r, spec, "networkTags", 0, maxNetworkTags) {
		checkGCEName(r, fmt.Sprintf("spec.networkTags[%d]", i), tag)
	}
	for i, term := range counted(r, spec, "imageSelectorTerms", 1, maxImageTerms) {
		if id := text(term, "id"); !imageID.MatchString(id) || at(term, "alias") != nil || at(term, "family") != nil {
			r.add(fmt.Sprintf("spec.imageSelectorTerms[%d]", i), fmt.Sprintf("with a startup script the provider takes only an image's id, not %q", id),
				"Write it as id: projects/PROJECT/global/images/NAME")
		}
	}
	checkDisks(r, counted(r, spec, "disks", 0, maxDisks))
	checkGCELabels(r, texts(spec, "labels"))
	checkGCEMetadata(r, texts(spec, "metadata"), len(text(spec, "startupScript")))
	checkGCEKubelet(r, at(spec, "kubeletConfiguration"))
}

// counted returns a list of the spec, and reports it if its length is out of range.
func counted(r *report, spec any, name string, least, most int) []any {
	entries := list(spec, name)
	if n := len(entries); n < least || n > most {
		r.add("spec."+name, fmt.Sprintf("it has %d entries, and the provider allows %d to %d", n, least, most), "Change their number")
	}
	return entries
}

func checkGCEName(r *report, path string, value any) {
	if name, ok := value.(string); ok && len(validation.IsDNS1035Label(name)) > 0 {
		r.add(path, fmt.Sprintf("GCE refuses the name %q", shorten(name)), "Use up to 63 lowercase letters, digits and dashes, starting with a letter")
	}
}

func checkDisks(r *report, disks []any) {
	boot := 0
	for i, disk := range disks {
		path := fmt.Sprintf("spec.disks[%d]", i)
		if at(disk, "boot") == true {
			boot++
		} else if at(disk, "boot") == nil {
			r.add(path+".boot", "the provider's rules need it on every disk", "Set it to true or false")
		}
		if size, ok := at(disk, "sizeGiB").(int64); ok && size < minDiskGiB {
			r.add(path+".sizeGiB", fmt.Sprintf("a disk has at least %d GiB, not %d", minDiskGiB, size), "Raise the size")
		}
		category := text(disk, "category")
		allowed, known := diskCategories[category]
		iops, throughput := at(disk, "provisionedIOPS") != nil, at(disk, "provisionedThroughput") != nil
		switch {
		case !known:
			r.add(path+".category", fmt.Sprintf("the provider has no disk type %q", category), spelling.Remedy(category, slices.Collect(maps.Keys(diskCategories))))
		case iops && !allowed.iops:
			r.add(path+".provisionedIOPS", category+" takes no IOPS", "Remove it, or choose another disk type")
		case throughput && !allowed.throughput:
			r.add(path+".provisionedThroughput", category+" takes no throughput", "Remove it, or choose another disk type")
		case allowed.iops && allowed.throughput && iops != throughput:
			r.add(path+".category", category+" takes both IOPS and throughput, or neither", "Set the other too")
		}
	}
	if boot != 1 {
		r.add("spec.disks", fmt.Sprintf("a VM needs one boot disk, and there are %d", boot), "Set boot: true on one disk")
	}
}

func checkGCELabels(r *report, labels map[string]string) {
	if n := len(labels); n > maxGCELabels {
		r.add("spec.labels", fmt.Sprintf("a VM would have %d labels, kOps's own included, and the provider allows %d", n, maxGCELabels),
			fmt.Sprintf("Remove %d", n-maxGCELabels))
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		path, value := "spec.labels["+key+"]", labels[key]
		switch {
		case slices.ContainsFunc(ownershipLabels, func(prefix string) bool { return strings.HasPrefix(key, prefix) }):
			r.add(path, fmt.Sprintf("Karpenter claims and deletes VMs by labels such as %q", shorten(key)), "Choose another key")
		case !gceLabelKey.MatchString(key) || !gceLabelValue.MatchString(value) || max(len([]rune(key)), len([]rune(value))) > 63:
			r.add(path, "GCE refuses the label "+shorten(fmt.Sprintf("%q: %q", key, value)),
				"Use up to 63 lowercase letters, digits, dashes and underscores, and start the key with a letter")
		}
	}
}

func checkGCEMetadata(r *report, metadata map[string]string, total int) {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		path, size := "spec.metadata["+key+"]", len(metadata[key])
		total += len(key) + size
		switch {
		case slices.Contains(reservedMetadata, key):
			r.add(path, fmt.Sprintf("the provider keeps the metadata key %q for itself", key), "Remove it")
		case !metadataKey.MatchString(key) || len(key) > 127:
			r.add(path, fmt.Sprintf("GCE refuses the metadata key %q", shorten(key)), "Use up to 127 letters, digits, dashes and underscores")
		case size > maxMetadataValue:
			r.add(path, fmt.Sprintf("the value has %d bytes, and GCE allows %d", size, maxMetadataValue), "Shorten it")
		}
	}
	if total > maxMetadata {
		r.add("spec.metadata", fmt.Sprintf("the metadata has %d bytes, and GCE allows %d", total, maxMetadata), "Remove some")
	}
}

func checkGCEKubelet(r *report, kubelet any) {
	const path = "spec.kubeletConfiguration."
	if pods, _ := at(kubelet, "maxPods").(int64); pods < 1 {
		r.add(path+"maxPods", "the provider needs maxPods of 1 or more", "Set it")
	}
	high, hasHigh := at(kubelet, "imageGCHighThresholdPercent").(int64)
	if low, hasLow := at(kubelet, "imageGCLowThresholdPercent").(int64); hasHigh && hasLow && high <= low {
		r.add(path+"imageGCHighThresholdPercent", "it must be above imageGCLowThresholdPercent", "Raise it")
	}
	soft, grace := texts(kubelet, "evictionSoft"), texts(kubelet, "evictionSoftGracePeriod")
	if !slices.Equal(slices.Sorted(maps.Keys(soft)), slices.Sorted(maps.Keys(grace))) {
		r.add(path+"evictionSoft", "each soft threshold needs a grace period, and each grace period a threshold", "Give evictionSoft and evictionSoftGracePeriod the same keys")
	}
	signals, resources := karpv1.SupportedEvictionSignals.List(), karpv1.SupportedReservedResources.List()
	check := func(name string, keys []string, valid func(string) bool, want string) {
		entries := texts(kubelet, name)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !slices.Contains(keys, key) {
				r.add(path+name+"["+key+"]", fmt.Sprintf("the provider does not know %q", shorten(key)), spelling.Remedy(key, keys))
			} else if !valid(entries[key]) {
				r.add(path+name+"["+key+"]", fmt.Sprintf("the provider would refuse %q", shorten(entries[key])), "Write "+want)
			}
		}
	}
	const quantity = "a quantity of 0 or more, such as 100Mi"
	check("kubeReserved", resources, isQuantity, quantity)
	check("systemReserved", resources, isQuantity, quantity)
	isThreshold := func(value string) bool { return percentage.MatchString(value) || isQuantity(value) }
	check("evictionHard", signals, isThreshold, "a percentage or "+quantity)
	check("evictionSoft", signals, isThreshold, "a percentage or "+quantity)
	check("evictionSoftGracePeriod", signals, isDuration, "a duration, such as 90s")
}

func isQuantity(value string) bool {
	quantity, err := resource.ParseQuantity(value)
	return err == nil && quantity.Sign() >= 0 && strings.IndexAny(value, "+.0123456789") == 0
}

func isDuration(value string) bool {
	_, err := time.ParseDuration(value)
	return err == nil
}
