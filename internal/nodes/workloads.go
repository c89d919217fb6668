package nodes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kubectl/pkg/util/podutils"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// workloadWatch remembers how the workloads of some nodes were before those were drained.
type workloadWatch struct {
	fleet     *live.Fleet
	workloads []*workload
	// brokenDaemons are the DaemonSets whose pod on an old node was not ready.
	brokenDaemons sets.Set[types.UID]
	// soak is how long they are to be watched once they are ready again.
	soak time.Duration
}

// workload is the controller of some pods.
type workload struct {
	kind schema.GroupVersionKind
	key  client.ObjectKey
	// owner is set for a controller whose size cannot be read, such as an operator's. Its pods are those that name it.
	owner types.UID
	// desired and ready are its numbers of pods before the step.
	desired, ready int
	// revisions are those that its pods had then. With another, its pods may be failing for a reason of their own.
	revisions []string
}

func (w *workload) String() string { return w.kind.Kind + " " + w.key.String() }

// workloadState is a workload at one time.
type workloadState struct {
	desired        int
	ready, unready []*corev1.Pod
	// object is the controller, if it is one of Kubernetes's own.
	object *unstructured.Unstructured
}

// watchWorkloads notes the workloads that have a pod on the machines, but for Jobs and those that the forecast expects to find no node.
func watchWorkloads(ctx context.Context, f *live.Fleet, old []*live.Machine) (*workloadWatch, error) {
	w := &workloadWatch{fleet: f, brokenDaemons: sets.New[types.UID]()}
	pods, err := f.API.PodsOfAll(ctx, old)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		if podutil.IsOwnedByDaemonSet(pod) && !podutils.IsPodReady(pod) {
			w.brokenDaemons.Insert(metav1.GetControllerOf(pod).UID)
		}
	}
	reader := newWorkloadReader(f.API)
	for _, pod := range lo.UniqBy(predicates.Filter(pods, moves), live.WorkloadOf) {
		if f.Stranded.Has(live.WorkloadOf(pod)) {
			continue
		}
		found := workloadOf(pod)
		before, err := reader.read(ctx, found)
		if err != nil {
			return nil, err
		}
		found.desired, found.ready, found.revisions = before.desired, len(before.ready), before.revisions()
		w.workloads = append(w.workloads, found)
	}
	return w, nil
}

// moves reports whether a pod comes back on another node when its own goes, and is meant to keep running.
func moves(pod *corev1.Pod) bool {
	return live.ControllerOf(pod) != nil && !podutil.IsOwnedByDaemonSet(pod) && !live.IsJob(pod)
}

func workloadOf(pod *corev1.Pod) *workload {
	owner := live.ControllerOf(pod)
	w := &workload{kind: schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind), key: client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}}
	if w.kind.GroupVersion() != appsv1.SchemeGroupVersion {
		w.owner = owner.UID
	}
	return w
}

// workloadReader reads workloads as they are at one time. It lists a whole namespace at most once.
type workloadReader struct {
	api        *live.API
	namespaces map[string][]*corev1.Pod
}

func newWorkloadReader(server *live.API) *workloadReader {
	return &workloadReader{server, map[string][]*corev1.Pod{}}
}

// read counts pods, since a controller's status lags behind them. A workload that has gone wants none.
func (r *workloadReader) read(ctx context.Context, of *workload) (s workloadState, err error) {
	pods, listed := r.namespaces[of.key.Namespace]
	if of.owner == "" {
		s.object = &unstructured.Unstructured{}
		s.object.SetGroupVersionKind(of.kind)
		if err := r.api.Get(ctx, of.key, s.object); err != nil || s.object.GetDeletionTimestamp() != nil {
			return workloadState{}, client.IgnoreNotFound(err)
		}
		var spec struct {
			Replicas *int
			Selector *metav1.LabelSelector
		}
		if err := api.Decode(s.object.Object["spec"], &spec); err != nil {
			return s, fmt.Errorf("decoding %s: %w", of, err)
		}
		selector, err := metav1.LabelSelectorAsSelector(spec.Selector)
		if err != nil {
			return s, fmt.Errorf("reading the selector of %s: %w", of, err)
		}
		if pods, err = r.api.Pods(ctx, client.InNamespace(of.key.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
			return s, err
		}
		s.desired = ptr.Deref(spec.Replicas, 1)
	} else if !listed {
		if pods, err = r.api.Pods(ctx, client.InNamespace(of.key.Namespace)); err != nil {
			return s, err
		}
		r.namespaces[of.key.Namespace] = pods
	}
	// Selectors may overlap.
	own := predicates.Filter(pods, func(pod *corev1.Pod) bool { return podutil.IsActive(pod) && live.WorkloadOf(pod) == of.String() })
	if s.ready, s.unready = lo.FilterReject(own, func(pod *corev1.Pod, _ int) bool { return podutils.IsPodReady(pod) }); of.owner != "" {
		s.desired = len(own)
	}
	return s, nil
}

// daemons names the DaemonSets whose pod on one of the fresh machines is not ready.
func (w *workloadWatch) daemons(ctx context.Context, fresh []*live.Machine) (unready []string, _ error) {
	pods, err := w.fleet.API.PodsOfAll(ctx, fresh)
	for _, pod := range predicates.Filter(pods, podutil.IsOwnedByDaemonSet) {
		if !podutils.IsPodReady(pod) && !w.brokenDaemons.Has(metav1.GetControllerOf(pod).UID) {
			unready = append(unready, live.WorkloadOf(pod)+": "+whyNotReady(pod))
		}
	}
	return unready, err
}

// unreadyWorkloads says which of the workloads are less ready than before.
func unreadyWorkloads(ctx context.Context, server *live.API, workloads []*workload) (unready []string, _ error) {
	reader := newWorkloadReader(server)
	for _, w := range workloads {
		now, err := reader.read(ctx, w)
		if err != nil {
			return nil, err
		}
		if want := w.wanted(now); len(now.ready) < want && (len(w.revisions) == 0 || lo.Every(w.revisions, now.revisions())) {
			unready = append(unready, fmt.Sprintf("%s has %d of %d ready pods: %s", w, len(now.ready), want, now.whyShort()))
		}
	}
	return unready, nil
}

func (s workloadState) revisions() []string {
	return lo.Compact(lo.Uniq(lo.Map(slices.Concat(s.ready, s.unready), func(pod *corev1.Pod, _ int) string { return live.RevisionOf(pod) })))
}

// whyShort blames the newest pod that is not ready.
func (s workloadState) whyShort() string {
	if len(s.unready) == 0 {
		return "its controller has yet to create a pod"
	}
	return whyNotReady(slices.MaxFunc(s.unready, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }))
}

// wanted is how many ready pods a workload must have now: as many as before, less what it has been scaled down by.
func (w *workload) wanted(now workloadState) int {
	return min(w.ready, w.desired) - max(w.desired-now.desired, 0)
}

func whyNotReady(pod *corev1.Pod) string {
	if pod.Spec.NodeName == "" {
		return "pod " + pod.Name + " has no node" + WhyUnscheduled(pod)
	}
	text := fmt.Sprintf("pod %s on node %s is not ready", pod.Name, pod.Spec.NodeName)
	if reason := live.HealthOf(pod, time.Now()).Waiting; reason != "" {
		return text + " (" + reason + ")"
	}
	return text
}

// WhyUnscheduled gives the scheduler's message in brackets, or nothing if there is none.
func WhyUnscheduled(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return " (" + condition.Message + ")"
		}
	}
	return ""
}
