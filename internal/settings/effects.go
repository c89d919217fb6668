package settings

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	capacityTypeKey = "karpenter.sh/capacity-type"
	architectureKey = "kubernetes.io/arch"
)

var requirementsPath = []string{"spec", "template", "spec", "requirements"}

// allows reports whether a pool's In and NotIn requirements let a label have a value.
func allows(pool map[string]any, key, value string) bool {
	requirements, _ := fieldpath.Lookup(pool, requirementsPath).([]any)
	return !slices.ContainsFunc(requirements, func(entry any) bool {
		requirement, _ := entry.(map[string]any)
		values, _ := requirement["values"].([]any)
		listed := contains(values, value)
		return requirement["key"] == key && (requirement["operator"] == "In" && !listed || requirement["operator"] == "NotIn" && listed)
	})
}

// checkRequirements reports what one patch of a pool's requirements undoes elsewhere in the group.
func (d *decoder) checkRequirements(g Group, imagePath string, p patch, before, after map[string]any) {
	at := p.field(requirementsPath...)
	if allows(before, capacityTypeKey, "reserved") && !allows(after, capacityTypeKey, "reserved") {
		d.report(finding.Warning, at, "the capacity types leave out reserved, so the class's capacity reservations are not used", "Add reserved to the values")
	}
	patchesImages := slices.ContainsFunc(g.classPatches, func(p patch) bool {
		path, class := fieldpath.Split(imagePath), map[string]any{}
		if len(path) == 0 || unstructured.SetNestedField(class, true, path...) != nil {
			return false
		}
		_, wrote := p.wrote(class, path)
		return wrote
	})
	for _, architecture := range []string{"amd64", "arm64"} {
		if !allows(before, architectureKey, architecture) && allows(after, architectureKey, architecture) && !patchesImages && g.Images[architecture] == "" {
			d.report(finding.Warning, at, "the pool may choose "+architecture+" types, which the group's image cannot boot",
				fmt.Sprintf("Add an image with the setting images: {%s: ...}, which also sets the requirement", architecture))
		}
	}
}

// keepFloorOnDemand gives the static pool of onDemandBase its capacity types back. A patch's are for the burst pool.
func (d *decoder) keepFloorOnDemand(at place, rendered map[string]any, pool *unstructured.Unstructured) {
	if allows(rendered, capacityTypeKey, "spot") || !allows(pool.Object, capacityTypeKey, "spot") {
		return
	}
	isCapacityType := func(entry any) bool { return fieldpath.Lookup(entry, []string{"key"}) == capacityTypeKey }
	before, _ := fieldpath.Lookup(rendered, requirementsPath).([]any)
	after, _ := fieldpath.Lookup(pool.Object, requirementsPath).([]any)
	after = slices.DeleteFunc(slices.Clone(after), isCapacityType)
	after = append(after, before[slices.IndexFunc(before, isCapacityType)])
	if err := unstructured.SetNestedSlice(pool.Object, after, requirementsPath...); err != nil {
		d.fail(at, "it removes the requirements: "+err.Error(), "Leave spec.template.spec a mapping")
		return
	}
	d.report(finding.Note, at, fmt.Sprintf("NodePool/%s stays on-demand, as onDemandBase asks; spot is for the burst pool", pool.GetName()), "Accept this field")
}

// checkKubelet reports kubelet figures in a class, which under a custom image reach only Karpenter's scheduler.
func (d *decoder) checkKubelet(path string, p patch, before, after map[string]any) {
	if !reflect.DeepEqual(fieldpath.Get(before, path), fieldpath.Get(after, path)) {
		d.report(finding.Warning, p.field(fieldpath.Split(path)...), "this changes only what Karpenter plans for, and never reaches the node's kubelet",
			"Set it in the group's spec.kubelet, which does both")
	}
}
