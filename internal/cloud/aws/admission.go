package aws

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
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

func (Driver) CheckNodeClass(stored map[string]any, r cloud.Review) {
	if n := len(fieldpath.Text(stored, "spec.userData")); n > maxUserDataBytes {
		r.Refuse("spec.userData", fmt.Sprintf("the user data has %d bytes with the bootstrap script, and EC2 allows %d", n, maxUserDataBytes),
			"Move large content to spec.fileAssets or spec.hooks, which nodeup fetches")
	}
	checkTagLimits(r, fieldpath.Texts(stored, "spec.tags"))
	var class awsv1.EC2NodeClass
	if r.Decode(&class) {
		checkDecodedClass(r, &class)
	}
	checkClassGates(r, stored)
}

func checkDecodedClass(r cloud.Review, class *awsv1.EC2NodeClass) {
	for _, err := range awsv1.ValidateKubeletConfig(class.Spec.Kubelet) {
		path, message, _ := strings.Cut(err.Error(), ": ")
		if name, ok := strings.CutPrefix(message, "unknown field "); ok {
			path += "." + strings.Trim(name, `"`)
		}
		r.Refuse(path, "Karpenter would leave the class not ready: "+input.Shorten(message), "Correct the value")
	}
	devices := map[string]bool{}
	for i, mapping := range class.Spec.BlockDeviceMappings {
		path := fmt.Sprintf("spec.blockDeviceMappings[%d]", i)
		switch {
		case mapping == nil || mapping.EBS == nil:
			r.Refuse(path, "a mapping without ebs crashes Karpenter", "Set ebs")
		case mapping.DeviceName == nil || *mapping.DeviceName == "":
			r.Refuse(path, "EC2 refuses a mapping without a device name", "Set deviceName")
		case devices[*mapping.DeviceName]:
			r.Refuse(path+".deviceName", fmt.Sprintf("EC2 refuses two volumes on the device %s", *mapping.DeviceName), "Choose another device")
		default:
			devices[*mapping.DeviceName] = true
		}
	}
}

func checkTagLimits(r cloud.Review, tags map[string]string) {
	n := len(tags) + karpenterTags
	if _, named := tags[awsv1.NameTagKey]; !named {
		n++
	}
	if n > maxTags {
		r.Refuse("spec.tags", fmt.Sprintf("an instance would have %d tags, and EC2 allows %d", n, maxTags),
			fmt.Sprintf("Remove %d. Each cloud label, node label and taint takes one, and kOps and Karpenter add their own", n-maxTags))
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		path := "spec.tags[" + key + "]"
		if n := utf8.RuneCountInString(key); n > maxTagKey {
			r.Refuse(path, fmt.Sprintf("the tag key %q has %d characters, and EC2 allows %d", input.Shorten(key), n, maxTagKey), "Shorten the key")
		}
		if n := utf8.RuneCountInString(tags[key]); n > maxTagValue {
			r.Refuse(path, fmt.Sprintf("the tag's value has %d characters, and EC2 allows %d", n, maxTagValue), "Shorten the value")
		}
		if strings.HasPrefix(strings.ToLower(key), "aws:") {
			r.Refuse(path, `EC2 keeps the tag prefix "aws:" for itself`, "Choose another key")
		}
	}
}

// checkClassGates finds fields that Karpenter accepts, and then does not act on.
func checkClassGates(r cloud.Review, stored map[string]any) {
	if len(fieldpath.List(stored, "spec.capacityReservationSelectorTerms")) > 0 && r.GateIsOff("FEATURE_GATES", "ReservedCapacity", true) {
		r.Refuse("spec.capacityReservationSelectorTerms", "reservations are not used while the feature gate ReservedCapacity is off", cloud.TurnGateOn)
	}
	if !r.GateIsOff("AWS_FEATURE_GATES", "NodeClassCEL", false) {
		return
	}
	expression := func(path, value string) {
		r.Refuse(path, "Karpenter takes "+strconv.Quote(input.Shorten(value))+" for an expression, and leaves the class not ready while its gate NodeClassCEL is off",
			"Write a number or a quantity, or set AWS_FEATURE_GATES: NodeClassCEL=true in controller.env")
	}
	if value, ok := fieldpath.Get(stored, "spec.kubelet.maxPods").(string); ok {
		expression("spec.kubelet.maxPods", value)
	}
	for _, path := range []string{"spec.kubelet.kubeReserved", "spec.kubelet.systemReserved"} {
		for key, value := range fieldpath.Texts(stored, path) {
			if !cloud.IsQuantity(value) && !strings.HasPrefix(value, "-") {
				expression(path+"["+key+"]", value)
			}
		}
	}
}
