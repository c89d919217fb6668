package gce

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

const imageTermsField = "imageSelectorTerms"

func (Driver) Drift() cloud.Drift {
	return cloud.Drift{
		Hash:      hashNodeClass,
		Selectors: []cloud.Selector{{Field: imageTermsField, Of: cloud.SelectsImages}},
		ImpliedLabel: func(class map[string]any, key string) string {
			category, ok := strings.CutPrefix(key, "disk-type.gke.io/")
			if ok && slices.ContainsFunc(fieldpath.List(class, "spec.disks"), func(disk any) bool { return fieldpath.Get(disk, "category") == category }) {
				return "true"
			}
			return ""
		},
	}
}

// hashNodeClass stands for the provider's hash, whose module cannot be imported. That covers all but the image,
// and ignores order and zero values.
func hashNodeClass(class *unstructured.Unstructured, _ string) (string, error) {
	spec, _ := class.Object["spec"].(map[string]any)
	spec = maps.Clone(spec)
	delete(spec, imageTermsField)
	if spec["gpuDriverVersion"] == "default" {
		delete(spec, "gpuDriverVersion")
	}
	data, err := json.Marshal(asHashed("", spec))
	return string(data), err
}

// asHashed sorts lists and drops zero values. A false or a 0 stays where the provider's type has a pointer,
// and so does an empty entry of a map. An empty list or map stays too: to the provider, only a missing one is zero.
func asHashed(field string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for name, entry := range value {
			if field != "labels" && field != "metadata" {
				entry = asHashed(name, entry)
			}
			if entry != nil {
				kept[name] = entry
			}
		}
		return kept
	case []any:
		entries := []string{}
		for _, entry := range value {
			data, _ := json.Marshal(asHashed(field, entry)) // An object holds only what JSON can.
			entries = append(entries, string(data))
		}
		slices.Sort(entries)
		return entries
	}
	if value == "" || value == false && (field == "boot" || field == "autoGPUTaint") {
		return nil
	}
	return value
}
