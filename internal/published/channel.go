package published

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	channels "k8s.io/kops/channels/pkg/api"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// HashOfManifest is the hash by which channels tells that the manifest has changed.
func HashOfManifest(manifest []byte) string {
	sum := sha256.Sum256(manifest)
	return hex.EncodeToString(sum[:])
}

// Entry returns the addon's entry for the bootstrap channel, less its hash.
// Only the cloud's own kind of NodeClass is pruned, as a kind that the cluster does not know aborts pruning.
func (m *Manifest) Entry(nodeClass schema.GroupKind) *channels.AddonSpec {
	const admission, rbac = "admissionregistration.k8s.io", "rbac.authorization.k8s.io"
	kinds := []schema.GroupKind{
		{Kind: "ConfigMap"}, {Kind: "Service"}, {Kind: "ServiceAccount"},
		{Group: admission, Kind: "MutatingWebhookConfiguration"}, {Group: admission, Kind: "ValidatingWebhookConfiguration"},
		{Group: "apps", Kind: "DaemonSet"}, {Group: "apps", Kind: "Deployment"}, {Group: "apps", Kind: "StatefulSet"},
		nodeClass, {Group: "karpenter.sh", Kind: api.KindNodePool},
		{Group: "policy", Kind: "PodDisruptionBudget"},
		{Group: rbac, Kind: "ClusterRole"}, {Group: rbac, Kind: "ClusterRoleBinding"}, {Group: rbac, Kind: "Role"}, {Group: rbac, Kind: "RoleBinding"},
	}
	// These are listed even if no group has headroom, since the last one's is pruned by a later apply.
	if slices.ContainsFunc(m.Controller, func(o *unstructured.Unstructured) bool { return o.GetName() == "capacitybuffers."+api.BufferGroup }) {
		kinds = append(kinds, schema.GroupKind{Kind: api.KindPodTemplate}, schema.GroupKind{Group: api.BufferGroup, Kind: api.KindBuffer})
	}
	prune := &channels.PruneSpec{}
	for _, kind := range kinds {
		namespaces := sets.New[string]()
		for _, object := range m.Controller {
			if object.GroupVersionKind().GroupKind() == kind && object.GetNamespace() != "" {
				namespaces.Insert(object.GetNamespace())
			}
		}
		prune.Kinds = append(prune.Kinds, channels.PruneKindSpec{
			Group: kind.Group, Kind: kind.Kind, Namespaces: sets.List(namespaces), LabelSelector: addon.PruneLabels().String(),
		})
	}
	return &channels.AddonSpec{
		Name: new(api.AddonName), Id: api.AddonID, Manifest: new(api.AddonName + "/" + api.AddonID + ".yaml"), Selector: addon.Selector(), Prune: prune,
	}
}

// WithEntry returns the bootstrap channel with the entry listed in it, under the hash of the manifest.
func WithEntry(channel []byte, entry *channels.AddonSpec, manifest []byte) ([]byte, error) {
	addons, i, err := parseChannel(channel)
	if err != nil {
		return nil, err
	}
	listed := *entry
	listed.ManifestHash = HashOfManifest(manifest)
	if i < 0 {
		addons.Spec.Addons = append(addons.Spec.Addons, &listed)
	} else {
		addons.Spec.Addons[i] = &listed
	}
	return yaml.Marshal(addons)
}

// WithManifest returns the bootstrap channel with the hash of the manifest in the addon's entry.
func WithManifest(channel, manifest []byte) ([]byte, error) {
	entry, err := EntryOf(channel)
	if err != nil {
		return nil, err
	}
	return WithEntry(channel, entry, manifest)
}

// EntryOf returns the addon's entry in the bootstrap channel.
func EntryOf(channel []byte) (*channels.AddonSpec, error) {
	addons, i, err := parseChannel(channel)
	if err != nil {
		return nil, err
	}
	if i < 0 {
		return nil, errors.New("the bootstrap channel does not list the addon " + api.AddonName)
	}
	return addons.Spec.Addons[i], nil
}

// parseChannel also returns the position of the addon's entry, or -1.
func parseChannel(channel []byte) (*channels.Addons, int, error) {
	addons := &channels.Addons{}
	if err := yaml.Unmarshal(channel, addons); err != nil {
		return nil, 0, fmt.Errorf("parsing the bootstrap channel: %w", err)
	}
	return addons, slices.IndexFunc(addons.Spec.Addons, func(a *channels.AddonSpec) bool {
		return a != nil && a.Name != nil && *a.Name == api.AddonName
	}), nil
}
