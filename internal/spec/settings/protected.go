package settings

import (
	"reflect"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
)

// protection is a field that no patch may change.
type protection struct{ path, reason, remedy string }

const (
	ownership = "it says which cluster and group own the nodes"
	leaveOut  = "Leave it out of the patch, and do not replace what holds it"
)

var protectedEverywhere = []protection{
	{"apiVersion", "it is the object's type", leaveOut},
	{"kind", "it is the object's type", leaveOut},
	{"metadata.name", "the object is named after its group", leaveOut},
	{"metadata.labels[" + api.GroupLabel + "]", ownership, leaveOut},
	{"metadata.labels[addon.kops.k8s.io/name]", "kOps prunes by it", leaveOut},
	{"metadata.labels[app.kubernetes.io/managed-by]", "kOps prunes by it", leaveOut},
	{"metadata.labels[k8s-addon]", "kOps sets it", leaveOut},
	{"status", "Karpenter writes it", leaveOut},
}

var protectedByKind = map[string][]protection{
	api.KindNodePool: {
		{"spec.replicas", "it is the group's size", "Set spec.minSize"},
		{"spec.template.spec.nodeClassRef", "the group's own class holds its bootstrap script", "Patch the class with the annotation " + api.NodeClassAnnotation},
		{"spec.template.metadata.labels[kops.k8s.io/instancegroup]", ownership, leaveOut},
	},
	api.KindEC2NodeClass: {
		{"spec.userData", "it is the bootstrap script", "Use spec.additionalUserData or spec.hooks"},
		{"spec.amiFamily", "any family but Custom rewrites the bootstrap script for EKS", "Set spec.image"},
		{"spec.tags.KubernetesCluster", ownership, leaveOut},
		{"spec.tags[kops.k8s.io/instancegroup]", ownership, leaveOut},
		{"spec.tags[k8s.io/role/node]", ownership, leaveOut},
	},
	api.KindGCENodeClass: {
		{"spec.startupScript", "it is the bootstrap script", "Use spec.additionalUserData or spec.hooks"},
		{"spec.labels.k8s-io-cluster-name", ownership, leaveOut},
		{"spec.labels.k8s-io-instance-group", ownership, leaveOut},
		{"spec.labels.k8s-io-role-node", ownership, leaveOut},
		{"spec.metadata.kops-k8s-io-instance-group-name", ownership, leaveOut},
	},
}

// guard reports each protected field that a patch changed.
func (d *decoder) guard(p patch, kind string, before, after map[string]any) {
	for _, protected := range slices.Concat(protectedEverywhere, protectedByKind[kind]) {
		if path := fieldpath.Split(protected.path); !reflect.DeepEqual(fieldpath.Lookup(before, path), fieldpath.Lookup(after, path)) {
			d.fail(p.field(path...), "a patch may not change "+protected.path+": "+protected.reason, protected.remedy)
		}
	}
	metadata, _ := after["metadata"].(map[string]any)
	for _, key := range sortedKeys(metadata) {
		if key != "name" && key != "labels" && key != "annotations" && !reflect.DeepEqual(metadata[key], fieldpath.Lookup(before, []string{"metadata", key})) {
			d.fail(p.field("metadata", key), "of metadata, a patch may change only labels and annotations, and not "+key, leaveOut)
		}
	}

	path := []string{"spec", "networkTags"}
	oldTags, _ := fieldpath.Lookup(before, path).([]any)
	newTags, _ := fieldpath.Lookup(after, path).([]any)
	for _, tag := range oldTags {
		if text, _ := tag.(string); strings.HasSuffix(text, "-k8s-io-role-node") && !contains(newTags, tag) {
			d.fail(p.field(path...), "a patch may not remove the network tag "+text+": the cluster's firewall rules match it",
				"Keep it in the list, or add to the list with {op: add, path: /spec/networkTags/-, value: ...}")
		}
	}
}
