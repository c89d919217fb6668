package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	runtimesource "sigs.k8s.io/controller-runtime/pkg/source"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// settleTime gathers a burst of events into one pass, and bounds the pace of a fight with another writer.
const settleTime = 500 * time.Millisecond

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// poolReconciler converges all groups in one pass, since they are published in one file.
type poolReconciler struct {
	cache    client.Reader
	writer   writer
	source   *source
	kinds    []schema.GroupVersionKind
	interval time.Duration
	metrics  *metrics
	notices  *notices
	holds    holds
	outcomes map[key]outcome
}

func addPoolReconciler(mgr manager.Manager, source *source, kinds []schema.GroupVersionKind, interval time.Duration, metrics *metrics) error {
	r := &poolReconciler{
		cache: mgr.GetCache(), writer: writer{mgr.GetClient(), mgr.GetAPIReader()}, source: source, kinds: kinds, interval: interval,
		metrics: metrics, notices: newNotices(mgr), outcomes: map[key]outcome{},
	}
	b := builder.ControllerManagedBy(mgr).Named("pools").
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](settleTime, retryPeriod)}).
		// Claims are cached to be counted, and prompt nothing.
		Watches(&karpv1.NodeClaim{}, handler.Funcs{}).
		// The first pass has to run in a cluster that holds no pool at all.
		WatchesRawSource(runtimesource.Func(func(_ context.Context, q queue) error {
			q.Add(reconcile.Request{})
			return nil
		}))
	for _, kind := range kinds {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(kind)
		b = b.Watches(object, r.handler())
	}
	return b.Complete(r)
}

// handler asks for a pass on every change but one of status.
func (r *poolReconciler) handler() handler.Funcs {
	changed := func(q queue) { q.AddAfter(reconcile.Request{}, settleTime) }
	return handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { changed(q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) {
			r.holds.deleted(e.Object.(*unstructured.Unstructured))
			changed(q)
		},
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			before, after := e.ObjectOld, e.ObjectNew
			if before.GetUID() != after.GetUID() || before.GetGeneration() != after.GetGeneration() ||
				!maps.Equal(before.GetLabels(), after.GetLabels()) || !maps.Equal(before.GetAnnotations(), after.GetAnnotations()) {
				changed(q)
			}
		},
	}
}

// Reconcile makes one pass. It looks at the cluster first and at the state store second, and writes only to the
// versions that it saw. So whatever channels has applied, the operator never replaces it with something older.
func (r *poolReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	objects, err := r.listLive(ctx)
	if err == nil {
		err = r.metrics.countDrifted(ctx, r.cache, objects)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	// A run takes its Lease before it changes a pool, so the Leases are read second, and past the cache.
	leases, err := live.Leases(ctx, r.writer.reader)
	if err != nil {
		return reconcile.Result{}, err
	}
	skipped, nextExpiry := r.holds.groups(objects, leases, time.Now())
	r.metrics.heldGroups.Set(float64(skipped.Len()))

	p, err := r.source.current(ctx)
	if err != nil {
		return reconcile.Result{}, r.readFailed(ctx, err)
	}
	r.metrics.groups.Set(float64(len(p.groups)))
	steps, err := r.screen(ctx, p, plan(p, objects, skipped, r.outcomes))
	if err == nil && len(steps) > 0 {
		err = r.confirm(ctx, p)
	}
	if err != nil {
		return reconcile.Result{}, r.readFailed(ctx, err)
	}

	overtaken, err := r.execute(ctx, p, steps)
	blocked := r.notices.endPass()
	r.metrics.blockedObjects.Set(float64(blocked))
	if err != nil {
		return reconcile.Result{}, err
	}
	if overtaken {
		return reconcile.Result{RequeueAfter: settleTime}, nil
	}
	r.metrics.lastSync.SetToCurrentTime()
	return reconcile.Result{RequeueAfter: min(r.interval, nextExpiry)}, nil
}

func (r *poolReconciler) listLive(ctx context.Context) (map[key]*unstructured.Unstructured, error) {
	objects := map[key]*unstructured.Unstructured{}
	for _, kind := range r.kinds {
		list := live.ListOf(kind)
		if err := r.cache.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing each %s: %w", kind.Kind, err)
		}
		for i := range list.Items {
			objects[keyOf(&list.Items[i])] = &list.Items[i]
		}
	}
	maps.DeleteFunc(r.outcomes, func(k key, _ outcome) bool { return objects[k] == nil })
	return objects, nil
}

// screen reports the steps that must not be taken, and returns the others.
func (r *poolReconciler) screen(ctx context.Context, p *publication, steps []step) ([]step, error) {
	var allowed []step
	for _, s := range steps {
		var err error
		if (s.action == create || s.action == restore) && s.want.GetKind() != api.KindNodePool {
			err = r.source.checkConfig(ctx, p.groups[published.OwnerOf(s.want)])
		}
		switch {
		case errors.Is(err, errStale):
			r.notices.blocked(ctx, s.object(), "HeldBack", fmt.Sprintf("Not applied, as %v. Run update cluster --yes", err))
		case err != nil:
			return nil, err
		case s.action == foreign:
			r.notices.blocked(ctx, s.live, "NotOurs", "Left alone: it has the name of a published object, but kOps did not create it. Rename one of the two")
		case s.action == terminating:
			r.notices.blocked(ctx, s.live, "Terminating", "Still published, and will be created again once its finalizers let it go. Karpenter keeps a NodeClass until its nodes are gone")
		default:
			allowed = append(allowed, s)
		}
	}
	return allowed, nil
}

// confirm makes the checks that are worth their cost only before a write.
func (r *poolReconciler) confirm(ctx context.Context, p *publication) error {
	if err := r.source.confirmCluster(ctx, r.writer.reader); err != nil {
		return err
	}
	// channels applies the manifest without checking its hash, so it may already have a newer one than the channel lists.
	_, err := r.source.readManifest(ctx, p.hash)
	return err
}

// confirmCluster fails if the API server is that of a cluster with another state store.
func (s *source) confirmCluster(ctx context.Context, reader client.Reader) error {
	installed, err := live.InstalledAddon(ctx, reader)
	if err != nil {
		return fmt.Errorf("reading where the addon was installed from: %w", err)
	}
	if installed.Channel != nil && !s.owns(*installed.Channel) {
		return fmt.Errorf("this is not cluster %q: its addons come from %s. Check --name and the kubeconfig", s.cluster, *installed.Channel)
	}
	return nil
}

func (r *poolReconciler) readFailed(ctx context.Context, err error) error {
	r.metrics.errors.WithLabelValues(stageRead).Inc()
	r.notices.paused(ctx, err)
	return err
}
