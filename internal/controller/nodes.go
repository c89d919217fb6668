package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodelabels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/nodeidentity"
)

const (
	// label is the action of setting a node's identityLabels.
	label action = "label"
	// maxIdentifyPause spares the cloud's quota when nodes stay unidentified.
	maxIdentifyPause = 5 * time.Minute
)

// identityLabels are those that kops-controller sets or removes on the nodes of a cloud group.
var identityLabels = []string{kops.NodeLabelInstanceGroup, nodelabels.RoleLabelNode16, nodelabels.RoleLabelAPIServer16, nodelabels.RoleLabelControlPlane20}

// nodeReconciler keeps the identityLabels of the nodes that kops-controller cannot identify.
type nodeReconciler struct {
	client   client.Client
	recorder events.EventRecorder
	source   *source
	metrics  *metrics
	// identifier is built on first use, so that missing credentials do not stop the pools from being kept.
	identifier func() (nodeidentity.Identifier, error)
	// identities holds an identity by node name, so that a node costs one call to the cloud in its life.
	identities sync.Map
}

type identity struct {
	uid types.UID
	// labels is nil for a node that is left to kops-controller, and for one that was refused.
	labels  map[string]string
	refused bool
}

func addNodeReconciler(ctx context.Context, mgr manager.Manager, source *source, labeler cloud.NodeKeeper, cluster *kops.Cluster, metrics *metrics) error {
	r := &nodeReconciler{client: mgr.GetClient(), recorder: mgr.GetEventRecorder(name), source: source, metrics: metrics}
	r.identifier = untilSuccess(func() (nodeidentity.Identifier, error) {
		return labeler.NodeIdentifier(ctx, cluster, func(name string) bool { return source.last.Load().groups[name] != nil })
	})
	identityChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return before.UID != after.UID || before.Spec.ProviderID != after.Spec.ProviderID || !maps.Equal(before.Labels, after.Labels)
	}}
	return builder.ControllerManagedBy(mgr).Named("nodes").
		For(&corev1.Node{}, builder.WithPredicates(identityChanged)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, maxIdentifyPause),
		}).
		Complete(r)
}

// Reconcile labels one node.
func (r *nodeReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node := &corev1.Node{}
	err := r.client.Get(ctx, request.NamespacedName, node)
	switch {
	case apierrors.IsNotFound(err):
		r.identities.Delete(request.Name)
		return reconcile.Result{}, nil
	case err != nil || node.Spec.ProviderID == "":
		return reconcile.Result{}, err
	case r.source.last.Load() == nil:
		// The groups are not known yet.
		return reconcile.Result{RequeueAfter: retryPeriod}, nil
	}

	labels, err := r.identify(ctx, node)
	if err != nil {
		r.metrics.errors.WithLabelValues(stageIdentify).Inc()
		return reconcile.Result{}, err
	}
	if labels == nil || maps.Equal(labels, node.Labels) {
		return reconcile.Result{}, nil
	}
	// The cached node has only the identityLabels, so the patch touches no other. Its UID guards a successor of the same name.
	seen := node.DeepCopy()
	seen.UID, node.Labels = "", maps.Clone(labels)
	if err := r.client.Patch(ctx, node, client.MergeFrom(seen), client.FieldOwner(name)); err != nil {
		if err = client.IgnoreNotFound(err); err != nil {
			r.metrics.errors.WithLabelValues(stageWrite).Inc()
		}
		return reconcile.Result{}, err
	}
	r.metrics.writes.WithLabelValues(string(label)).Inc()
	record(ctx, r.recorder, node, corev1.EventTypeNormal, "Labelled", "Labelled as a Node of the group "+labels[kops.NodeLabelInstanceGroup])
	return reconcile.Result{}, nil
}

func (r *nodeReconciler) identify(ctx context.Context, node *corev1.Node) (map[string]string, error) {
	stored, _ := r.identities.Load(node.Name)
	known, _ := stored.(identity)
	if known.uid == node.UID && !known.refused {
		return known.labels, nil
	}
	identifier, err := r.identifier()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	info, err := identifier.IdentifyNode(ctx, node)
	if errors.Is(err, nodeidentity.ErrRefused) && known.uid != node.UID {
		r.identities.Store(node.Name, identity{uid: node.UID, refused: true})
		record(ctx, r.recorder, node, corev1.EventTypeWarning, "NotIdentified", fmt.Sprintf("Its labels are left alone, as it is %v", err))
	}
	if err != nil {
		return nil, err
	}
	r.identities.Store(node.Name, identity{uid: node.UID, labels: info.Labels})
	return info.Labels, nil
}

// untilSuccess is sync.OnceValues, but that a failure is tried again.
func untilSuccess[T any](build func() (T, error)) func() (T, error) {
	var (
		mutex sync.Mutex
		value T
		built bool
	)
	return func() (_ T, err error) {
		mutex.Lock()
		defer mutex.Unlock()
		if !built {
			value, err = build()
			built = err == nil
		}
		return value, err
	}
}
