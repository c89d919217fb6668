package live

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

const (
	pageSize       = 500
	requestTimeout = time.Minute
	reachTimeout   = 20 * time.Second

	// fieldManager is the name under which operations write.
	fieldManager = "kops-karpenter-fleet"
	// ChannelsManager is the field manager that applies the addon.
	ChannelsManager = "kops"
)

// The kinds that every cloud shares.
var (
	PoolKind  = schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: api.KindNodePool}
	ClaimKind = PoolKind.GroupVersion().WithKind("NodeClaim")
	CRDKind   = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
)

func (f *Fleet) connect(config *rest.Config) (err error) {
	f.REST = rest.CopyConfig(config)
	f.REST.Timeout = cmp.Or(f.REST.Timeout, requestTimeout)
	f.REST.WarningHandlerWithContext = rest.NoWarnings{}
	f.REST.Wrap(func(next http.RoundTripper) http.RoundTripper { return guarded{next} })
	if f.Kube, err = kubernetes.NewForConfig(f.REST); err != nil {
		return err
	}
	// kOps asks for protobuf, which custom resources lack. Left alone, the client chooses by kind.
	anyKind := rest.CopyConfig(f.REST)
	anyKind.ContentType, anyKind.AcceptContentTypes = "", ""
	f.API, err = client.New(anyKind, client.Options{Mapper: f.knownKinds(), FieldOwner: fieldManager})
	return err
}

// knownKinds spares the client discovery, which would also remember a CRD as missing.
func (f *Fleet) knownKinds() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	if f.Driver != nil {
		mapper.Add(f.Driver.NodeClassKind(), meta.RESTScopeRoot)
	}
	for _, kind := range []schema.GroupVersionKind{PoolKind, ClaimKind, CRDKind, corev1.SchemeGroupVersion.WithKind("Node")} {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Pod"), policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), coordinationv1.SchemeGroupVersion.WithKind("Lease"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"), appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
	} {
		mapper.Add(kind, meta.RESTScopeNamespace)
	}
	return mapper
}

// objects is what the API server holds.
type objects struct {
	pools   []*Pool
	classes []*unstructured.Unstructured
	claims  []*karpv1.NodeClaim
	nodes   []*corev1.Node
}

type lister interface {
	List(context.Context, client.ObjectList, ...client.ListOption) error
}

// List reads every page, or fails. A kind whose CRD is not installed has no objects.
func List[T client.Object](ctx context.Context, api lister, empty client.ObjectList, options ...client.ListOption) ([]T, error) {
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
			return nil, APIError{Err: err}
		}
		if next = page.GetContinue(); next == "" {
			return items, nil
		}
	}
}

// APIError is a failed read from the API server.
type APIError struct{ Err error }

func (e APIError) Error() string { return "reading from the API server: " + e.Err.Error() }

func (e APIError) Unwrap() error { return e.Err }

func newObject(kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(name)
	return object
}

func listKind(ctx context.Context, api client.Client, kind schema.GroupVersionKind, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	empty := &unstructured.UnstructuredList{}
	empty.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return List[*unstructured.Unstructured](ctx, api, empty, options...)
}

// GetObject returns nil for an object that does not exist.
func (f *Fleet) GetObject(ctx context.Context, kind schema.GroupVersionKind, name string) (*unstructured.Unstructured, error) {
	object := newObject(kind, name)
	if err := f.API.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return nil, APIError{Err: err}
	}
	return object, nil
}

// readObjects reads every NodePool and NodeClass.
func (f *Fleet) readObjects(ctx context.Context) (*objects, error) {
	pools, err := listKind(ctx, f.API, PoolKind)
	if err != nil {
		return nil, err
	}
	state := &objects{}
	if err := state.addPools(pools...); err != nil {
		return nil, err
	}
	state.classes, err = listKind(ctx, f.API, f.Driver.NodeClassKind())
	return state, err
}

// ObserveObjects reads the NodePools and the NodeClass of every Karpenter group, and none of the machines.
func (f *Fleet) ObserveObjects(ctx context.Context) (map[string]*Group, error) {
	state, err := f.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	return join(f.groups, state, nil, time.Now()).Groups, nil
}

func (l *objects) addPools(objects ...*unstructured.Unstructured) error {
	for _, object := range objects {
		pool := &Pool{NodePool: &karpv1.NodePool{}, Object: object}
		if err := Decode(object.Object, pool.NodePool); err != nil {
			return fmt.Errorf("decoding NodePool %s: %w", object.GetName(), err)
		}
		l.pools = append(l.pools, pool)
	}
	return nil
}

// Decode goes through JSON, since the reflective converter mishandles Karpenter's durations.
func Decode(from, into any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func (f *Fleet) readClaims(ctx context.Context, options ...client.ListOption) ([]*karpv1.NodeClaim, error) {
	return List[*karpv1.NodeClaim](ctx, claimLister{f.Kube.CoreV1().RESTClient()}, &karpv1.NodeClaimList{}, options...)
}

// claimLister decodes a page in one pass, where the usual codec takes two. Claims are the bulk of what a status reads.
type claimLister struct{ client rest.Interface }

func (l claimLister) List(ctx context.Context, page client.ObjectList, options ...client.ListOption) error {
	result := l.client.Get().AbsPath("/apis", ClaimKind.Group, ClaimKind.Version, "nodeclaims").
		VersionedParams((&client.ListOptions{}).ApplyOptions(options).AsListOptions(), scheme.ParameterCodec).
		SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	data, _ := result.Raw()
	return json.Unmarshal(data, page)
}

// ReadNodes lists Nodes.
func (f *Fleet) ReadNodes(ctx context.Context, options ...client.ListOption) ([]*corev1.Node, error) {
	return List[*corev1.Node](ctx, f.API, &corev1.NodeList{}, options...)
}

// Observe reads one group from the API server alone, which is cheap enough to poll. Its machines have no Instance.
func (f *Fleet) Observe(ctx context.Context, spec *kops.InstanceGroup) (*Group, error) {
	// Stock kOps labels no pool, and one that has gone may have left claims.
	names := sets.New(spec.Name)
	if burst := spec.Name + api.BurstSuffix; len(validation.IsValidLabelValue(burst)) == 0 {
		names.Insert(burst)
	}
	pools, err := listKind(ctx, f.API, PoolKind, client.MatchingLabels{api.GroupLabel: spec.Name})
	if err == nil && len(pools) == 0 {
		var pool *unstructured.Unstructured
		if pool, err = f.GetObject(ctx, PoolKind, spec.Name); pool != nil {
			pools = append(pools, pool)
		}
	}
	state := &objects{}
	if err := cmp.Or(err, state.addPools(pools...)); err != nil {
		return nil, err
	}
	for _, pool := range pools {
		names.Insert(pool.GetName())
	}
	class, err := f.GetObject(ctx, f.Driver.NodeClassKind(), spec.Name)
	if err != nil {
		return nil, err
	}
	if class != nil {
		state.classes = append(state.classes, class)
	}

	inPools, err := labels.NewRequirement(karpv1.NodePoolLabelKey, selection.In, sets.List(names))
	if err != nil {
		return nil, progress.Permanent(fmt.Errorf("%q cannot name a NodePool: %w", spec.Name, err))
	}
	selector := client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*inPools)}
	if state.claims, err = f.readClaims(ctx, selector); err != nil {
		return nil, err
	}
	if state.nodes, err = f.ReadNodes(ctx, selector); err != nil {
		return nil, err
	}
	// Another group may bear the burst pool's name.
	specs := append(predicates.Filter(f.groups, func(g *kops.InstanceGroup) bool { return g.Name == spec.Name+api.BurstSuffix }), spec)
	return join(specs, state, nil, time.Now()).Groups[spec.Name], nil
}

// PodsOn returns the pods that run on a node, which may be nil.
func (f *Fleet) PodsOn(ctx context.Context, node *corev1.Node) ([]*corev1.Pod, error) {
	if node == nil {
		return nil, nil
	}
	pods, err := List[*corev1.Pod](ctx, f.API, &corev1.PodList{}, client.MatchingFields{"spec.nodeName": node.Name})
	return slices.DeleteFunc(pods, podutil.IsTerminal), err
}
