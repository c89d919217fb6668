package live

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/channels/pkg/channels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// Restore makes a live object what is wanted, and fails if it is no longer the version that was seen. seen is nil for
// an object that does not exist, and spec is the wanted spec with its defaults. It returns the object as it is then.
func Restore(ctx context.Context, c client.Client, want, seen *unstructured.Unstructured, spec any) (*unstructured.Unstructured, error) {
	// An apply leaves in place the fields that others have added, and is refused if they clash with ours.
	result, err := apply(ctx, c, want, seen)
	if seen != nil && apierrors.IsInvalid(err) {
		return replaceSpec(ctx, c, want, seen)
	}
	if err == nil && len(fieldpath.Differences("spec", spec, result.Object["spec"])) > 0 {
		return replaceSpec(ctx, c, want, result)
	}
	return result, err
}

// apply makes a server-side apply, which fails if the object is no longer the version that was seen.
func apply(ctx context.Context, c client.Client, want, seen *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	object := want.DeepCopy()
	if seen != nil {
		object.SetUID(seen.GetUID())
		object.SetResourceVersion(seen.GetResourceVersion())
	}
	return object, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(ChannelsManager), client.ForceOwnership)
}

func replaceSpec(ctx context.Context, c client.Client, want, seen *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch, err := json.Marshal([]operation{
		{"replace", "/metadata/resourceVersion", seen.GetResourceVersion()},
		{"add", "/spec", want.Object["spec"]},
	})
	if err != nil {
		return nil, err
	}
	object := seen.DeepCopy()
	return object, c.Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch), client.FieldOwner(ChannelsManager))
}

// Comparison is a published object beside the cluster's of that name. Either is nil if only the other exists.
type Comparison struct {
	Published, Live *unstructured.Unstructured
	// Fields are the paths at which their specs differ.
	Fields []string
}

// Compare returns the published objects in their order, and then those that only the cluster has.
// specOf gives a published spec as the API server would store it.
func Compare(wanted, have []*unstructured.Unstructured, specOf func(*unstructured.Unstructured) any) (all []Comparison) {
	unmatched := lo.KeyBy(have, published.Key)
	for _, want := range wanted {
		c := Comparison{Published: want, Live: unmatched[published.Key(want)]}
		if delete(unmatched, published.Key(want)); c.Live != nil {
			c.Fields = fieldpath.Differences("spec", specOf(want), c.Live.Object["spec"])
		}
		all = append(all, c)
	}
	for _, key := range slices.Sorted(maps.Keys(unmatched)) {
		all = append(all, Comparison{Live: unmatched[key]})
	}
	return all
}

// InstalledAddon returns what channels has recorded of the addon that it last applied, which is empty if there is none.
func InstalledAddon(ctx context.Context, reader client.Reader) (channels.ChannelVersion, error) {
	system := &corev1.Namespace{}
	if err := reader.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, system); err != nil {
		return channels.ChannelVersion{}, APIError{Err: err}
	}
	return lo.FromPtr(channels.FindChannelVersions(system)[api.AddonName]), nil
}

// AnnotatedUntil returns the time in a NodePool's hold annotation, which a user writes, or the zero time.
func AnnotatedUntil(pool metav1.Object) time.Time {
	until, _ := time.Parse(time.RFC3339, pool.GetAnnotations()[api.HoldAnnotation])
	return until
}

// Leases returns, for each group that a run has locked, even if it has died since, when its Lease expires.
func Leases(ctx context.Context, reader client.Reader) (map[string]time.Time, error) {
	leases, err := List[*coordinationv1.Lease](ctx, reader, &coordinationv1.LeaseList{}, client.InNamespace(metav1.NamespaceSystem), client.HasLabels{api.GroupLabel})
	expiries := map[string]time.Time{}
	for _, lease := range leases {
		expiries[lease.Labels[api.GroupLabel]] = LeaseExpiry(lease)
	}
	return expiries, err
}

func LeaseExpiry(lease *coordinationv1.Lease) time.Time {
	return ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second)
}
