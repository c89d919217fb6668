package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

const (
	pageSize       = 500
	requestTimeout = time.Minute
	reachTimeout   = 20 * time.Second
)

var (
	poolKind  = schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: api.KindNodePool}
	claimKind = poolKind.GroupVersion().WithKind("NodeClaim")
	crdKind   = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}

	classKinds = map[kops.CloudProviderID]schema.GroupVersionKind{
		kops.CloudProviderAWS: {Group: "karpenter.k8s.aws", Version: "v1", Kind: api.KindEC2NodeClass},
		kops.CloudProviderGCE: {Group: "karpenter.k8s.gcp", Version: "v1alpha1", Kind: api.KindGCENodeClass},
	}
)

func (f *Fleet) connect(config *rest.Config) (err error) {
	f.rest = rest.CopyConfig(config)
	f.rest.Timeout = cmp.Or(f.rest.Timeout, requestTimeout)
	f.rest.WarningHandlerWithContext = rest.NoWarnings{}
	if f.kube, err = kubernetes.NewForConfig(f.rest); err != nil {
		return err
	}
	// kOps asks for protobuf, which custom resources lack. Left alone, the client chooses by kind.
	anyKind := rest.CopyConfig(f.rest)
	anyKind.ContentType, anyKind.AcceptContentTypes = "", ""
	f.api, err = client.New(anyKind, client.Options{Mapper: knownKinds(), FieldOwner: fieldManager})
	return err
}

// knownKinds spares the client discovery, which would also remember a CRD as missing.
func knownKinds() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range classKinds {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	for _, kind := range []schema.GroupVersionKind{poolKind, claimKind, crdKind, corev1.SchemeGroupVersion.WithKind("Node")} {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(appsv1.SchemeGroupVersion.WithKind("Deployment"), meta.RESTScopeNamespace)
	mapper.Add(policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), meta.RESTScopeNamespace)
	return mapper
}

// live is what the API server holds.
type live struct {
	pools   []*Pool
	classes []*unstructured.Unstructured
	claims  []*karpv1.NodeClaim
	nodes   []*corev1.Node
}

type lister interface {
	List(context.Context, client.ObjectList, ...client.ListOption) error
}

// list reads every page, or fails. A kind whose CRD is not installed has no objects.
func list[T client.Object](ctx context.Context, api lister, empty client.ObjectList, options ...client.ListOption) ([]T, error) {
	var items []T
	for next := ""; ; {
		page := empty.DeepCopyObject().(client.ObjectList)
		err := api.List(ctx, page, append(options, client.Limit(pageSize), client.Continue(next))...)
		if apierrors.IsNotFound(err) && next == "" {
			return nil, nil
		}
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error {
				items = append(items, item.(T))
				return nil
			})
		}
		if err != nil {
			return nil, apiError{err}
		}
		if next = page.GetContinue(); next == "" {
			return items, nil
		}
	}
}

// apiError is a failed read from the API server.
type apiError struct{ err error }

func (e apiError) Error() string { return "reading from the API server: " + e.err.Error() }
func (e apiError) Unwrap() error { return e.err }

func newObject(kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(name)
	return object
}

func listKind(ctx context.Context, api client.Client, kind schema.GroupVersionKind) ([]*unstructured.Unstructured, error) {
	empty := &unstructured.UnstructuredList{}
	empty.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list[*unstructured.Unstructured](ctx, api, empty)
}

// getObject returns nil for an object that does not exist.
func (f *Fleet) getObject(ctx context.Context, kind schema.GroupVersionKind, name string) (*unstructured.Unstructured, error) {
	object := newObject(kind, name)
	if err := f.api.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return nil, apiError{err}
	}
	return object, nil
}

// readObjects reads every NodePool and NodeClass.
func (f *Fleet) readObjects(ctx context.Context) (*live, error) {
	classKind, ok := classKinds[f.cluster.GetCloudProvider()]
	if !ok {
		return &live{}, nil
	}
	pools, err := listKind(ctx, f.api, poolKind)
	if err != nil {
		return nil, err
	}
	state := &live{}
	if err := state.addPools(pools...); err != nil {
		return nil, err
	}
	state.classes, err = listKind(ctx, f.api, classKind)
	return state, err
}

func (l *live) addPools(objects ...*unstructured.Unstructured) error {
	for _, object := range objects {
		pool := &Pool{NodePool: &karpv1.NodePool{}, Object: object}
		if err := decode(object.Object, pool.NodePool); err != nil {
			return fmt.Errorf("decoding NodePool %s: %w", object.GetName(), err)
		}
		l.pools = append(l.pools, pool)
	}
	return nil
}

// decode goes through JSON, since the reflective converter mishandles Karpenter's durations.
func decode(from, into any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func (f *Fleet) readClaims(ctx context.Context, options ...client.ListOption) ([]*karpv1.NodeClaim, error) {
	return list[*karpv1.NodeClaim](ctx, claimLister{f.kube.CoreV1().RESTClient()}, &karpv1.NodeClaimList{}, options...)
}

// claimLister decodes a page in one pass, where the usual codec takes two. Claims are the bulk of what a status reads.
type claimLister struct{ client rest.Interface }

func (l claimLister) List(ctx context.Context, page client.ObjectList, options ...client.ListOption) error {
	result := l.client.Get().AbsPath("/apis", claimKind.Group, claimKind.Version, "nodeclaims").
		VersionedParams((&client.ListOptions{}).ApplyOptions(options).AsListOptions(), scheme.ParameterCodec).
		SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	data, _ := result.Raw()
	return json.Unmarshal(data, page)
}

func (f *Fleet) readNodes(ctx context.Context, options ...client.ListOption) ([]*corev1.Node, error) {
	return list[*corev1.Node](ctx, f.api, &corev1.NodeList{}, options...)
}

// observe reads one group from the API server alone, which is cheap enough to poll. Its members have no Instance.
func (f *Fleet) observe(ctx context.Context, spec *kops.InstanceGroup) (*Group, error) {
	names := []string{spec.Name, spec.Name + api.BurstSuffix}
	state := &live{}
	for _, name := range names {
		pool, err := f.getObject(ctx, poolKind, name)
		if err == nil && pool != nil {
			err = state.addPools(pool)
		}
		if err != nil {
			return nil, err
		}
	}
	class, err := f.getObject(ctx, classKinds[f.cluster.GetCloudProvider()], spec.Name)
	if err != nil {
		return nil, err
	}
	if class != nil {
		state.classes = append(state.classes, class)
	}

	// The longest group names leave no room for a burst pool's.
	inPools, err := labels.NewRequirement(karpv1.NodePoolLabelKey, selection.In, names)
	if err != nil {
		if inPools, err = labels.NewRequirement(karpv1.NodePoolLabelKey, selection.In, names[:1]); err != nil {
			return nil, permanent{fmt.Errorf("%q cannot name a NodePool: %w", spec.Name, err)}
		}
	}
	selector := client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*inPools)}
	if state.claims, err = f.readClaims(ctx, selector); err != nil {
		return nil, err
	}
	if state.nodes, err = f.readNodes(ctx, selector); err != nil {
		return nil, err
	}
	// Another group may bear the burst pool's name.
	specs := append(filter(f.groups, func(g *kops.InstanceGroup) bool { return g.Name == names[1] }), spec)
	return join(specs, state, nil, time.Now()).Groups[spec.Name], nil
}
