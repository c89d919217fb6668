// Package fields says, for every field that can shape a node, what becomes of it in a Karpenter group on each cloud.
// The same table reports the fields that Karpenter cannot honour, and generates docs/fields.md.
package fields

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

type fate string

const (
	fateMapped      fate = "mapped"
	fateNodeup      fate = "nodeup"
	fateMeaningless fate = "no meaning"
	fateWarning     fate = "warning"
	fateError       fate = "error"
)

// handling is what becomes of a field on one cloud.
type handling struct {
	fate fate
	// text says where a mapped field goes, or why a reported one cannot be honoured.
	text, remedy string
	// harmless is a value that asks for nothing that Karpenter does not do anyway.
	harmless any
}

// row covers a field, as v1alpha2 spells it, and all the fields below it.
type row struct {
	path     string
	aws, gce handling
}

func (r row) on(cloud kops.CloudProviderID) handling {
	if cloud == kops.CloudProviderGCE {
		return r.gce
	}
	return r.aws
}

func mapped(text string) handling { return handling{fate: fateMapped, text: text} }

func warns(cause, remedy string) handling {
	return handling{fate: fateWarning, text: cause, remedy: remedy}
}

func refused(cause, remedy string) handling {
	return handling{fate: fateError, text: cause, remedy: remedy}
}

func (h handling) unless(value any) handling {
	h.harmless = value
	return h
}

// Report adds a finding for each field that the group sets and that has no effect on the cloud.
// The fields that are mapped report for themselves whatever part of them is lost.
func Report(cloud kops.CloudProviderID, ig *kops.InstanceGroup, report finding.Reporter) {
	var versioned v1alpha2.InstanceGroupSpec
	err := v1alpha2.Convert_kops_InstanceGroupSpec_To_v1alpha2_InstanceGroupSpec(&ig.Spec, &versioned, nil)
	var spec map[string]any
	if err == nil {
		spec, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&versioned)
	}
	if err != nil {
		report.Error("spec", "cannot be read: "+err.Error(), "")
		return
	}
	for _, r := range groupRows() {
		h := r.on(cloud)
		value, set, _ := unstructured.NestedFieldNoCopy(spec, strings.Split(r.path, ".")...)
		if !set || h.harmless != nil && value == h.harmless || r.path == "warmPool" && !ig.Spec.WarmPool.IsEnabled() {
			continue
		}
		switch h.fate {
		case fateError:
			report.Error("spec."+r.path, h.text, h.remedy)
		case fateWarning:
			report.Warning("spec."+r.path, h.text, h.remedy)
		case fateMeaningless:
			report.Note("spec."+r.path, "has no meaning on "+strings.ToUpper(string(cloud))+", in an ordinary group either", "Remove it")
		}
	}
}
