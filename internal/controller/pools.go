package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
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

// parallelWrites bounds the requests in flight.
const parallelWrites = 8

// errOvertaken is for an object that changed after it was looked at.
var errOvertaken = errors.New("changed meanwhile")

// execute takes the steps and reports on each. The error holds the failures that are worth a prompt retry.
// overtaken calls for another look: the change may be one of status, which prompts none.
func (r *poolReconciler) execute(ctx context.Context, p *publication, steps []step) (overtaken bool, _ error) {
	results, errs := make([]*unstructured.Unstructured, len(steps)), make([]error, len(steps))
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for i, s := range steps {
		writes.Go(func() error {
			results[i], errs[i] = r.writer.take(ctx, s, p.specs[keyOf(s.object())])
			return nil
		})
	}
	failures := []error{writes.Wait()}

	for i, s := range steps {
		switch result, err := results[i], errs[i]; {
		case errors.Is(err, errOvertaken) || apierrors.IsConflict(err) || (s.live != nil && apierrors.IsNotFound(err)):
			overtaken = true
		case apierrors.IsInvalid(err):
			r.metrics.errors.WithLabelValues(stageWrite).Inc()
			r.notices.blocked(ctx, s.object(), "Refused", "The API server refuses what was published: "+err.Error())
		case err != nil:
			r.metrics.errors.WithLabelValues(stageWrite).Inc()
			failures = append(failures, fmt.Errorf("failed to %s %s: %w", s.action, keyOf(s.object()), err))
		case s.action == prune:
			r.wrote(ctx, s, s.live, "Pruned", "Deleted, as it is no longer published")
		default:
			r.outcomes[keyOf(result)] = outcomeOf(p, result)
			if s.action == create {
				r.wrote(ctx, s, result, "Created", "Created as published")
			} else if result.GetResourceVersion() != s.live.GetResourceVersion() {
				r.wrote(ctx, s, result, "Restored", "Set to what was published: "+strings.Join(s.fields, ", "))
			}
		}
	}
	return overtaken, errors.Join(failures...)
}

func (r *poolReconciler) wrote(ctx context.Context, s step, object *unstructured.Unstructured, reason, message string) {
	r.metrics.writes.WithLabelValues(string(s.action)).Inc()
	r.notices.done(ctx, object, reason, message)
}

// writer changes NodeClasses and NodePools.
type writer struct {
	client client.Client
	// reader goes past the cache.
	reader client.Reader
}

// take returns the object as the step left it. spec is the wanted spec with its defaults.
func (w writer) take(ctx context.Context, s step, spec any) (*unstructured.Unstructured, error) {
	switch s.action {
	case prune:
		return nil, w.client.Delete(ctx, s.live.DeepCopy(), client.Preconditions{UID: new(s.live.GetUID()), ResourceVersion: new(s.live.GetResourceVersion())})
	case create:
		// An apply cannot be told to create only, and the cache may not have seen a newcomer yet.
		err := w.reader.Get(ctx, client.ObjectKeyFromObject(s.want), s.want.DeepCopy())
		if err == nil {
			return nil, errOvertaken
		}
		if !apierrors.IsNotFound(err) {
			return nil, err
		}
		return live.Restore(ctx, w.client, s.want, nil, spec)
	}

	return live.Restore(ctx, w.client, s.want, s.live, spec)
}

// holds tracks the groups that the operator keeps off: those whose Lease a run holds, and those with a pool that has the hold annotation.
// The annotation outlives its pool, so that the pool can be deleted.
type holds struct {
	mutex sync.Mutex
	pools map[string]annotation
}

type annotation struct {
	group string
	until time.Time
}

// deleted remembers the hold that a pool carried when it went.
func (h *holds) deleted(pool *unstructured.Unstructured) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.observe(pool)
}

// groups returns the groups that are held at a time, and how long it is until the first of those holds expires.
func (h *holds) groups(objects map[key]*unstructured.Unstructured, leases map[string]time.Time, now time.Time) (skipped sets.Set[string], next time.Duration) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, object := range objects {
		h.observe(object)
	}
	maps.DeleteFunc(h.pools, func(_ string, a annotation) bool { return !a.until.After(now) })
	skipped, next = sets.New[string](), math.MaxInt64
	add := func(group string, until time.Time) {
		if until.After(now) {
			skipped.Insert(group)
			next = min(next, until.Sub(now))
		}
	}
	for _, a := range h.pools {
		add(a.group, a.until)
	}
	for group, until := range leases {
		add(group, until)
	}
	return skipped, next
}

func (h *holds) observe(object *unstructured.Unstructured) {
	if h.pools == nil {
		h.pools = map[string]annotation{}
	}
	if object.GetKind() == api.KindNodePool {
		h.pools[object.GetName()] = annotation{published.OwnerOf(object), live.AnnotatedUntil(object)}
	}
}

// maxNote is the longest message that the API server takes in an Event.
const maxNote = 1024

// record logs a message about an object, and makes an Event of it.
func record(ctx context.Context, recorder events.EventRecorder, object client.Object, eventType, reason, message string) {
	log.FromContext(ctx).Info(message, "reason", reason, "object", object.GetObjectKind().GroupVersionKind().Kind+"/"+object.GetName())
	recorder.Eventf(object, nil, eventType, reason, "Sync", "%s", strings.ToValidUTF8(message[:min(len(message), maxNote)], ""))
}

// notices makes the Events of the passes. A problem gets one when it appears, and none while it lasts.
type notices struct {
	recorder events.EventRecorder
	// before and now hold the reasons for which objects were blocked in the last whole pass and in this one.
	before, now map[key]string
	isPaused    bool
}

func newNotices(mgr manager.Manager) *notices {
	return &notices{recorder: mgr.GetEventRecorder(name), now: map[key]string{}}
}

func (n *notices) done(ctx context.Context, object *unstructured.Unstructured, reason, message string) {
	record(ctx, n.recorder, object, corev1.EventTypeNormal, reason, message)
}

// blocked reports an object that cannot be made as published until someone acts.
func (n *notices) blocked(ctx context.Context, object *unstructured.Unstructured, reason, message string) {
	k := keyOf(object)
	if n.before[k] != reason && n.now[k] != reason {
		record(ctx, n.recorder, object, corev1.EventTypeWarning, reason, message)
	}
	n.now[k] = reason
}

// paused reports a pass that could not tell what is published. The Event goes to the namespace that records the addon.
func (n *notices) paused(ctx context.Context, err error) {
	if !n.isPaused {
		namespace := &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
		record(ctx, n.recorder, namespace, corev1.EventTypeWarning, "SyncPaused", "No NodePool or NodeClass is changed until this is over: "+err.Error())
	}
	n.isPaused = true
}

// endPass returns the number of objects that were blocked in the pass.
func (n *notices) endPass() int {
	n.before, n.now, n.isPaused = n.now, map[key]string{}, false
	return len(n.before)
}
