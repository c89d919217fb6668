// Package live compares the NodeClasses and NodePools in a cluster with the published ones, and sets them back.
package live

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// FieldManager is that of channels. Under another name the two would share each field, and neither could remove one.
const FieldManager = "kops"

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
	return object, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(FieldManager), client.ForceOwnership)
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
	return object, c.Patch(ctx, object, client.RawPatch(types.JSONPatchType, patch), client.FieldOwner(FieldManager))
}
