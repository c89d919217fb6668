package migrate

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

// The CRDs that have come and gone. Those of classes depend on the cloud.
var (
	poolCRDs  = []string{"provisioners.karpenter.sh", "nodepools.karpenter.sh"}
	claimCRDs = []string{"machines.karpenter.sh", "nodeclaims.karpenter.sh"}
)

// kube reads and writes objects of kinds that may not exist, and for which there are no Go types.
type kube struct {
	dynamic dynamic.Interface
	crds    apiextensions.CustomResourceDefinitionInterface
	// classCRDs are those of the cloud's classes, old and new, and class is today's kind.
	classCRDs []string
	class     schema.GroupVersionKind
}

func connect(config *rest.Config, formats []draft.Format) (*kube, error) {
	config = rest.CopyConfig(config)
	config.WarningHandlerWithContext = rest.NoWarnings{}
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for the API server: %w", err)
	}
	extensions, err := apiextensions.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for the API server: %w", err)
	}
	k := &kube{dynamic: objects, crds: extensions.CustomResourceDefinitions(), class: formats[0].Class}
	for _, format := range formats {
		resource, _ := meta.UnsafeGuessKindToResource(format.Class)
		if name := resource.GroupResource().String(); !slices.Contains(k.classCRDs, name) {
			k.classCRDs = append(k.classCRDs, name)
		}
	}
	return k, nil
}

// kind is one of Karpenter's kinds, as the cluster serves it.
type kind struct {
	crd      string
	resource schema.GroupVersionResource
	// legacy says that only Karpenter v0.x reads it.
	legacy bool
}

// kinds returns those of the named CRDs that are installed.
func (k *kube) kinds(ctx context.Context, names ...[]string) ([]kind, error) {
	var kinds []kind
	for _, name := range slices.Concat(names...) {
		crd, err := k.crds.Get(ctx, name, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("reading the CRD %s: %w", name, err)
		}
		if err != nil {
			continue
		}
		at := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })
		version := crd.Spec.Versions[at].Name
		kinds = append(kinds, kind{
			crd:      name,
			resource: schema.GroupVersionResource{Group: crd.Spec.Group, Version: version, Resource: crd.Spec.Names.Plural},
			legacy:   version != "v1" && k.class != schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: crd.Spec.Names.Kind},
		})
	}
	return kinds, nil
}

// karpenterObjects returns every pool and class, and whether a CRD of v0.x is installed.
func (k *kube) karpenterObjects(ctx context.Context) (objects []*unstructured.Unstructured, legacy bool, err error) {
	kinds, err := k.kinds(ctx, poolCRDs, k.classCRDs, claimCRDs)
	if err != nil {
		return nil, false, err
	}
	for _, kind := range kinds {
		legacy = legacy || kind.legacy
		if slices.Contains(claimCRDs, kind.crd) {
			continue
		}
		items, err := k.list(ctx, kind.resource, metav1.ListOptions{})
		if err != nil {
			return nil, false, err
		}
		objects = append(objects, items...)
	}
	return objects, legacy, nil
}

// list reads all pages, in all namespaces. A kind that is gone has no objects.
func (k *kube) list(ctx context.Context, resource schema.GroupVersionResource, options metav1.ListOptions) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return k.dynamic.Resource(resource).List(ctx, options)
	})
	err := pages.EachListItemWithAlloc(ctx, options, func(item runtime.Object) error {
		objects = append(objects, item.(*unstructured.Unstructured))
		return nil
	})
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("listing %s: %w", resource.Resource, err)
	}
	return objects, nil
}

func (k *kube) patch(ctx context.Context, resource schema.GroupVersionResource, o *unstructured.Unstructured, merge string) error {
	_, err := k.dynamic.Resource(resource).Namespace(o.GetNamespace()).Patch(ctx, o.GetName(), types.MergePatchType, []byte(merge), metav1.PatchOptions{})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	return nil
}

// remove deletes an object, but not another that has taken its name.
func (k *kube) remove(ctx context.Context, resource schema.GroupVersionResource, o *unstructured.Unstructured) error {
	err := k.dynamic.Resource(resource).Namespace(o.GetNamespace()).Delete(ctx, o.GetName(), *metav1.NewPreconditionDeleteOptions(string(o.GetUID())))
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	return nil
}

// each calls do for every object that matches.
func (k *kube) each(ctx context.Context, resource schema.GroupVersionResource, options metav1.ListOptions, do func(*unstructured.Unstructured) error) error {
	objects, err := k.list(ctx, resource, options)
	for _, o := range objects {
		if err := do(o); err != nil {
			return err
		}
	}
	return err
}
