package live

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const (
	editsTimeout  = 10 * time.Second
	editsPageSize = 500
)

// Edit is a published object that someone has changed in the cluster.
type Edit struct {
	Published *unstructured.Unstructured
	// Live is nil if the object was deleted.
	Live   *unstructured.Unstructured
	Fields []string
}

// SpecOf returns an object's spec as the API server would store it.
type SpecOf func(*unstructured.Unstructured) any

// Connect returns a client that gives up soon, since an update does not depend on the cluster.
func Connect(config *rest.Config) (client.Client, error) {
	config = rest.CopyConfig(config)
	// kOps asks for protobuf, which custom resources lack. Left alone, the client chooses by kind.
	config.Timeout, config.ContentType, config.AcceptContentTypes = editsTimeout, "", ""
	return client.New(config, client.Options{})
}

// Edits returns the groups' objects that differ from the manifest, less those that are held.
// It returns none while channels has yet to apply that manifest, as it will then set them itself.
func Edits(ctx context.Context, c client.Reader, manifest *published.Manifest, specOf SpecOf) ([]Edit, error) {
	var system corev1.Namespace
	err := c.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system)
	if err != nil || !strings.Contains(system.Annotations["addons.k8s.io/"+api.AddonName], published.HashOfManifest(manifest.Raw)) {
		return nil, err
	}
	var edits []Edit
	listed := map[schema.GroupVersionKind]map[string]*unstructured.Unstructured{}
	for _, want := range manifest.GroupObjects() {
		kind := want.GroupVersionKind()
		if listed[kind] == nil {
			if listed[kind], err = list(ctx, c, kind); err != nil {
				return nil, err
			}
		}
		have := listed[kind][want.GetName()]
		if have == nil {
			edits = append(edits, Edit{Published: want})
		} else if fields := fieldpath.Differences("spec", specOf(want), have.Object["spec"]); len(fields) > 0 && !leftAlone(want, have) {
			edits = append(edits, Edit{Published: want, Live: have, Fields: fields})
		}
	}
	return edits, nil
}

// leftAlone reports whether a user holds the object, or a run has changed it for a while.
func leftAlone(want, have *unstructured.Unstructured) bool {
	until, _ := time.Parse(time.RFC3339, have.GetAnnotations()[api.HoldAnnotation])
	return until.After(time.Now()) || published.Overridden(want) || published.Overridden(have)
}

func list(ctx context.Context, c client.Reader, kind schema.GroupVersionKind) (map[string]*unstructured.Unstructured, error) {
	objects := map[string]*unstructured.Unstructured{}
	for next := ""; ; {
		page := &unstructured.UnstructuredList{}
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := c.List(ctx, page, client.Limit(editsPageSize), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("listing each %s: %w", kind.Kind, err)
		}
		for i := range page.Items {
			objects[page.Items[i].GetName()] = &page.Items[i]
		}
		if next = page.GetContinue(); next == "" {
			return objects, nil
		}
	}
}

// WithEdits returns a copy of the manifest in which each edited object has its live spec.
func WithEdits(manifest *published.Manifest, edits []Edit) *published.Manifest {
	edited := &published.Manifest{Controller: manifest.Controller, Groups: maps.Clone(manifest.Groups), Raw: manifest.Raw}
	for _, edit := range edits {
		if edit.Live == nil {
			continue
		}
		object := edit.Published.DeepCopy()
		object.Object["spec"] = edit.Live.Object["spec"]
		group := *edited.Groups[published.OwnerOf(object)]
		group.NodePools = slices.Clone(group.NodePools)
		if i := slices.Index(group.NodePools, edit.Published); i >= 0 {
			group.NodePools[i] = object
		} else {
			group.NodeClass = object
		}
		edited.Groups[group.Name] = &group
	}
	return edited
}
