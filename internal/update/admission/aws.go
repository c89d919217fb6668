package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
)

// EC2's limits.
const (
	maxUserDataBytes = 16384
	maxTags          = 50
	maxTagKey        = 128
	maxTagValue      = 256
	// karpenterTags are the cluster's two tags, and the pool's, the class's and the claim's. Karpenter also sets Name, if absent.
	karpenterTags = 5
)

func checkEC2NodeClass(r *report, stored map[string]any, wellTyped bool) {
	if n := len(text(stored, "spec.userData")); n > maxUserDataBytes {
		r.add("spec.userData", fmt.Sprintf("the user data has %d bytes with the bootstrap script, and EC2 allows %d", n, maxUserDataBytes),
			"Move large content to spec.fileAssets or spec.hooks, which nodeup fetches")
	}
	checkTags(r, texts(stored, "spec.tags"))

	var class awsv1.EC2NodeClass
	if !wellTyped || !decode(r, stored, &class) {
		return
	}
	for _, err := range awsv1.ValidateKubeletConfig(class.Spec.Kubelet) {
		path, message, _ := strings.Cut(err.Error(), ": ")
		if name, ok := strings.CutPrefix(message, "unknown field "); ok {
			path += "." + strings.Trim(name, `"`)
		}
		r.add(path, "Karpenter would leave the class not ready: "+shorten(message), "Correct the value")
	}
	devices := map[string]bool{}
	for i, mapping := range class.Spec.BlockDeviceMappings {
		path := fmt.Sprintf("spec.blockDeviceMappings[%d]", i)
		switch {
		case mapping == nil || mapping.EBS == nil:
			r.add(path, "a mapping without ebs crashes Karpenter", "Set ebs")
		case mapping.DeviceName == nil || *mapping.DeviceName == "":
			r.add(path, "EC2 refuses a mapping without a device name", "Set deviceName")
		case devices[*mapping.DeviceName]:
			r.add(path+".deviceName", fmt.Sprintf("EC2 refuses two volumes on the device %s", *mapping.DeviceName), "Choose another device")
		default:
			devices[*mapping.DeviceName] = true
		}
	}
}

func checkTags(r *report, tags map[string]string) {
	n := len(tags) + karpenterTags
	if _, named := tags[awsv1.NameTagKey]; !named {
		n++
	}
	if n > maxTags {
		r.add("spec.tags", fmt.Sprintf("an instance would have %d tags, and EC2 allows %d", n, maxTags),
			fmt.Sprintf("Remove %d. Each cloud label, node label and taint takes one, and kOps and Karpenter add their own", n-maxTags))
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		path := "spec.tags[" + key + "]"
		if n := utf8.RuneCountInString(key); n > maxTagKey {
			r.add(path, fmt.Sprintf("the tag key %q has %d characters, and EC2 allows %d", shorten(key), n, maxTagKey), "Shorten the key")
		}
		if n := utf8.RuneCountInString(tags[key]); n > maxTagValue {
			r.add(path, fmt.Sprintf("the tag's value has %d characters, and EC2 allows %d", n, maxTagValue), "Shorten the value")
		}
		if strings.HasPrefix(strings.ToLower(key), "aws:") {
			r.add(path, `EC2 keeps the tag prefix "aws:" for itself`, "Choose another key")
		}
	}
}
