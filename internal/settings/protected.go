package settings

import (
	"reflect"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

var protectedEverywhere = []provider.Protection{
	{Path: "apiVersion", Reason: "it is the object's type", Remedy: provider.LeaveOut},
	{Path: "kind", Reason: "it is the object's type", Remedy: provider.LeaveOut},
	{Path: "metadata.name", Reason: "the object is named after its group", Remedy: provider.LeaveOut},
	provider.Ownership("metadata.labels[" + api.GroupLabel + "]"),
	{Path: "metadata.labels[addon.kops.k8s.io/name]", Reason: "kOps prunes by it", Remedy: provider.LeaveOut},
	{Path: "metadata.labels[app.kubernetes.io/managed-by]", Reason: "kOps prunes by it", Remedy: provider.LeaveOut},
	{Path: "metadata.labels[k8s-addon]", Reason: "kOps sets it", Remedy: provider.LeaveOut},
	{Path: "status", Reason: "Karpenter writes it", Remedy: provider.LeaveOut},
}

// guard reports each protected field that a patch changed.
func (d *decoder) guard(p patch, protections []provider.Protection, before, after map[string]any) {
	for _, protected := range slices.Concat(protectedEverywhere, protections) {
		path := fieldpath.Split(protected.Path)
		if protected.Suffix == "" {
			if !reflect.DeepEqual(fieldpath.Lookup(before, path), fieldpath.Lookup(after, path)) {
				d.fail(p.field(path...), "a patch may not change "+protected.Path+": "+protected.Reason, protected.Remedy)
			}
			continue
		}
		for _, entry := range fieldpath.List(before, protected.Path) {
			if text, _ := entry.(string); strings.HasSuffix(text, protected.Suffix) && !contains(fieldpath.List(after, protected.Path), entry) {
				d.fail(p.field(path...), "a patch may not remove the "+protected.Entry+" "+text+": "+protected.Reason, protected.Remedy)
			}
		}
	}
	metadata, _ := after["metadata"].(map[string]any)
	for _, key := range sortedKeys(metadata) {
		if key != "name" && key != "labels" && key != "annotations" && !reflect.DeepEqual(metadata[key], fieldpath.Lookup(before, []string{"metadata", key})) {
			d.fail(p.field("metadata", key), "of metadata, a patch may change only labels and annotations, and not "+key, provider.LeaveOut)
		}
	}
}
