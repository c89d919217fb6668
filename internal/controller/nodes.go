package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodelabels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/nodeidentity"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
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

const (
	// sweep is the action of deleting a stopped instance.
	sweep action = "sweep"
	// intervalsPerSweep spares the cloud's quota: by default the instances are listed once a minute.
	intervalsPerSweep = 6
	sweepTimeout      = 5 * time.Minute
)

// sweeper deletes the stopped instances that Karpenter has given up. Their disks would be billed for good.
type sweeper struct {
	// cache holds the nodes and claims, and reader asks the API server.
	cache, reader client.Reader
	source        *source
	instances     func() (provider.Instances, error)
	metrics       *metrics
	// abandoned holds the provider IDs that the last pass found abandoned.
	abandoned sets.Set[string]
}

func addSweeper(mgr manager.Manager, source *source, instances func() (provider.Instances, error), interval time.Duration, metrics *metrics) error {
	s := &sweeper{cache: mgr.GetCache(), reader: mgr.GetAPIReader(), source: source, instances: instances, metrics: metrics}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
			defer cancel()
			if err := s.pass(ctx); err != nil && !errors.Is(err, context.Canceled) {
				metrics.errors.WithLabelValues(stageSweep).Inc()
				log.FromContext(ctx).Error(err, "Looking for stopped instances to delete")
			}
		}, intervalsPerSweep*interval)
		return nil
	}))
}

// pass deletes what the pass before found abandoned too, since an instance also counts as stopped while the cloud deletes it.
func (s *sweeper) pass(ctx context.Context) error {
	earlier := s.abandoned
	s.abandoned = sets.New[string]()
	instances, err := s.instances()
	if err != nil {
		return err
	}
	found, err := s.findAbandoned(ctx, instances)
	for _, instance := range found {
		s.abandoned.Insert(instance.ProviderID)
	}
	doomed := slices.DeleteFunc(found, func(instance provider.Instance) bool { return !earlier.Has(instance.ProviderID) })
	if err != nil || len(doomed) == 0 {
		return err
	}
	if err := s.source.confirmCluster(ctx, s.reader); err != nil {
		return err
	}
	for _, instance := range doomed {
		log.FromContext(ctx).Info("Deleting a stopped instance that has no NodeClaim and no Node", "instance", instance.ID, "group", instance.Group)
	}
	if err := instances.Delete(ctx, doomed); err != nil {
		return err
	}
	s.metrics.writes.WithLabelValues(string(sweep)).Add(float64(len(doomed)))
	return nil
}

// findAbandoned returns the stopped instances of the published groups that no NodeClaim and no Node stands for.
func (s *sweeper) findAbandoned(ctx context.Context, instances provider.Instances) ([]provider.Instance, error) {
	published := s.source.last.Load()
	if published == nil {
		return nil, nil
	}
	all, err := instances.List(ctx)
	if err != nil {
		return nil, err
	}
	claims, nodes := &karpv1.NodeClaimList{}, &corev1.NodeList{}
	if err := errors.Join(s.cache.List(ctx, claims, client.UnsafeDisableDeepCopy), s.cache.List(ctx, nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, fmt.Errorf("listing each NodeClaim and Node: %w", err)
	}
	known := sets.New[string]()
	for i := range claims.Items {
		known.Insert(claims.Items[i].Status.ProviderID)
	}
	for i := range nodes.Items {
		known.Insert(nodes.Items[i].Spec.ProviderID)
	}
	return slices.DeleteFunc(all, func(instance provider.Instance) bool {
		return instance.State != provider.InstanceStopped || published.groups[instance.Group] == nil || known.Has(instance.ProviderID)
	}), nil
}
