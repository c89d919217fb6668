package live

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// The kinds that every cloud shares.
var (
	PoolKind  = schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: api.KindNodePool}
	ClaimKind = PoolKind.GroupVersion().WithKind("NodeClaim")
	CRDKind   = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
)

// APIError is a failed read from the API server.
type APIError struct{ Err error }

func (e APIError) Error() string { return "reading from the API server: " + e.Err.Error() }

func (e APIError) Unwrap() error { return e.Err }

type guardKey struct{}

// WithGuard returns a context under which no write reaches the API server unless guard allows it at that moment.
// Cancelling the context is not enough: a process that was suspended may write before it notices that it has lost its lock.
func WithGuard(ctx context.Context, guard func() error) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// MayWrite asks the context's guard, if it has one. Writes to the cloud and the state store ask for themselves.
func MayWrite(ctx context.Context) error {
	if guard, ok := ctx.Value(guardKey{}).(func() error); ok {
		return guard()
	}
	return nil
}

type guarded struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go cancel a request that has timed out.
func (g guarded) WrappedRoundTripper() http.RoundTripper { return g.next }

func (g guarded) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		if err := MayWrite(r.Context()); err != nil {
			return nil, err
		}
	}
	return g.next.RoundTrip(r)
}

const (
	pageSize       = 500
	requestTimeout = time.Minute
	pingTimeout    = 10 * time.Second

	// fieldManager is the name under which operations write.
	fieldManager = "kops-karpenter-fleet"
	// ChannelsManager is the field manager that applies the addon. Whoever applies it too must use this name:
	// two managers would share each field, and neither could remove one.
	ChannelsManager = "kops"
)

// API is the connection to a cluster's API server.
type API struct {
	client.Client
	// Kube and Config are for the parts of kOps and kubectl that ask for them.
	Kube   kubernetes.Interface
	Config *rest.Config
}

// Connect makes the clients, and sends no request. For a nil config it returns nil.
func Connect(config *rest.Config) (*API, error) {
	if config == nil {
		return nil, nil
	}
	config = rest.CopyConfig(config)
	config.Timeout, config.WarningHandlerWithContext = cmp.Or(config.Timeout, requestTimeout), rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return guarded{next} })
	kube, kubeErr := kubernetes.NewForConfig(config)
	// kOps asks for protobuf, which custom resources lack. Left alone, the client chooses by kind.
	anyKind := rest.CopyConfig(config)
	anyKind.ContentType, anyKind.AcceptContentTypes = "", ""
	objects, err := client.New(anyKind, client.Options{Mapper: guessingMapper{}, FieldOwner: fieldManager})
	if err := cmp.Or(kubeErr, err); err != nil {
		return nil, fmt.Errorf("making a client for the API server: %w", err)
	}
	return &API{Client: objects, Kube: kube, Config: config}, nil
}

// guessingMapper spares the client discovery, which would also remember a CRD as missing.
type guessingMapper struct{ meta.RESTMapper }

func (guessingMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	mapping := &meta.RESTMapping{GroupVersionKind: kind.WithVersion(versions[0]), Scope: meta.RESTScopeRoot}
	mapping.Resource, _ = meta.UnsafeGuessKindToResource(mapping.GroupVersionKind)
	if kind.Group == appsv1.GroupName || slices.Contains([]string{
		"CapacityBuffer", "ConfigMap", "Lease", "LimitRange", "PersistentVolumeClaim", "Pod", "PodDisruptionBudget", "PodTemplate", "ReplicationController", "Role", "RoleBinding", "Secret", "Service", "ServiceAccount",
	}, kind.Kind) {
		mapping.Scope = meta.RESTScopeNamespace
	}
	return mapping, nil
}

// Ping fails unless the API server answers in time and knows the user. It reports whether that user may do everything.
func (a *API) Ping(ctx context.Context) (admin bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	review, err := a.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"}},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// List decodes a page of NodeClaims in one pass, where the usual codec takes two. They are the bulk of what an inventory reads.
func (a *API) List(ctx context.Context, page client.ObjectList, options ...client.ListOption) error {
	if _, claims := page.(*karpv1.NodeClaimList); !claims {
		return a.Client.List(ctx, page, options...)
	}
	result := a.Kube.CoreV1().RESTClient().Get().AbsPath("/apis", ClaimKind.Group, ClaimKind.Version, "nodeclaims").
		VersionedParams((&client.ListOptions{}).ApplyOptions(options).AsListOptions(), scheme.ParameterCodec).
		SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	data, _ := result.Raw()
	return json.Unmarshal(data, page)
}

// Each visits the objects of a list page by page, so that they need not be in memory together. A kind whose CRD is not installed has none.
func Each[T client.Object](ctx context.Context, reader client.Reader, empty client.ObjectList, visit func(T) error, options ...client.ListOption) error {
	pages := pager.New(func(ctx context.Context, next metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		err := reader.List(ctx, page, append(options, client.Limit(next.Limit), client.Continue(next.Continue))...)
		if err != nil && (!apierrors.IsNotFound(err) || next.Continue != "") {
			kind, _ := apiutil.GVKForObject(empty, scheme.Scheme)
			resource, _ := meta.UnsafeGuessKindToResource(kind.GroupVersion().WithKind(strings.TrimSuffix(kind.Kind, "List")))
			return nil, APIError{Err: fmt.Errorf("listing %s: %w", resource.Resource, err)}
		}
		return page, nil
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 1
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error { return visit(object.(T)) })
}

// List reads every page, or fails.
func List[T client.Object](ctx context.Context, reader client.Reader, empty client.ObjectList, options ...client.ListOption) (items []T, _ error) {
	err := Each(ctx, reader, empty, func(item T) error {
		items = append(items, item)
		return nil
	}, options...)
	if err != nil {
		return nil, err
	}
	return items, nil
}

// ListOf returns an empty list of a kind that has no Go type.
func ListOf(kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	return list
}

// Objects lists the objects of a kind, in all namespaces.
func (a *API) Objects(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	return List[*unstructured.Unstructured](ctx, a, ListOf(kind), options...)
}

// Object returns nil for an object that does not exist.
func (a *API) Object(ctx context.Context, kind schema.GroupVersionKind, name string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	switch err := a.Get(ctx, client.ObjectKey{Name: name}, object); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, APIError{Err: err}
	}
	return object, nil
}

// Claims lists NodeClaims.
func (a *API) Claims(ctx context.Context, options ...client.ListOption) ([]*karpv1.NodeClaim, error) {
	return List[*karpv1.NodeClaim](ctx, a, &karpv1.NodeClaimList{}, options...)
}

// Nodes lists Nodes.
func (a *API) Nodes(ctx context.Context, options ...client.ListOption) ([]*corev1.Node, error) {
	return List[*corev1.Node](ctx, a, &corev1.NodeList{}, options...)
}

// Pods lists pods.
func (a *API) Pods(ctx context.Context, options ...client.ListOption) ([]*corev1.Pod, error) {
	return List[*corev1.Pod](ctx, a, &corev1.PodList{}, options...)
}

// PodsOn returns the pods that run on a node, which may be nil.
func (a *API) PodsOn(ctx context.Context, node *corev1.Node) ([]*corev1.Pod, error) {
	if node == nil {
		return nil, nil
	}
	pods, err := a.Pods(ctx, client.MatchingFields{"spec.nodeName": node.Name})
	return slices.DeleteFunc(pods, podutil.IsTerminal), err
}

// ControlPlaneVersion returns the oldest Kubernetes version among the spec's and the control-plane nodes'.
func (a *API) ControlPlaneVersion(ctx context.Context, cluster *kops.Cluster) (string, error) {
	nodes, err := a.Nodes(ctx, client.HasLabels{nodelabels.RoleLabelControlPlane20})
	if err != nil || len(nodes) == 0 {
		return "", cmp.Or(err, errors.New("the cluster has no control-plane node"))
	}
	name := cluster.Spec.KubernetesVersion
	oldest, err := util.ParseKubernetesVersion(name)
	if err != nil {
		return "", err
	}
	for _, node := range nodes {
		running, err := util.ParseKubernetesVersion(node.Status.NodeInfo.KubeletVersion)
		if err != nil {
			return "", err
		}
		if running.LT(*oldest) {
			name, oldest = node.Status.NodeInfo.KubeletVersion, running
		}
	}
	return name, nil
}

// CRDName names the CRD of a kind.
func CRDName(kind schema.GroupVersionKind) string {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return resource.GroupResource().String()
}

// Serves fails unless the API server has the kind's CRD. An empty list does not tell.
func (a *API) Serves(ctx context.Context, kind schema.GroupVersionKind) error {
	switch err := a.List(ctx, ListOf(kind), client.Limit(1)); {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the cluster has no %s CRD yet", kind.Kind)
	case err != nil:
		return APIError{Err: err}
	}
	return nil
}
