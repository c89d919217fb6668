package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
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
}

// workload is the controller of some pods.
type workload struct {
	kind schema.GroupVersionKind
	key  client.ObjectKey
	// owner is set for a controller whose size cannot be read, such as a Job. Its pods are those that name it.
	owner types.UID
	// desired and ready are its numbers of pods before the step, and broken says that one was not ready.
	desired, ready int
	broken         bool
	// pods are those that it had then.
	pods sets.Set[types.UID]
}

func (w *workload) String() string { return w.kind.Kind + " " + w.key.String() }

// workloadState is a workload at one time.
type workloadState struct {
	desired        int
	ready, unready []*corev1.Pod
}

// watchWorkloads notes the workloads that have a pod on the machines.
func watchWorkloads(ctx context.Context, f *live.Fleet, old []*live.Machine) (*workloadWatch, error) {
	w := &workloadWatch{fleet: f, brokenDaemons: sets.New[types.UID]()}
	seen := sets.New[string]()
	for _, m := range old {
		pods, err := f.API.PodsOn(ctx, m.Node)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			owner := metav1.GetControllerOf(pod)
			switch {
			case owner == nil || podutil.IsOwnedByNode(pod):
			case podutil.IsOwnedByDaemonSet(pod):
				if !podutils.IsPodReady(pod) {
					w.brokenDaemons.Insert(owner.UID)
				}
			default:
				if found := workloadOf(pod, owner); !seen.Has(found.String()) {
					seen.Insert(found.String())
					w.workloads = append(w.workloads, found)
				}
			}
		}
	}
	for _, found := range w.workloads {
		before, err := w.read(ctx, found)
		if err != nil {
			return nil, err
		}
		found.desired, found.ready, found.broken, found.pods = before.desired, len(before.ready), len(before.unready) > 0, sets.New[types.UID]()
		for _, pod := range slices.Concat(before.ready, before.unready) {
			found.pods.Insert(pod.UID)
		}
	}
	return w, nil
}

func workloadOf(pod *corev1.Pod, owner *metav1.OwnerReference) *workload {
	w := &workload{kind: schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind), key: client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}}
	if w.kind.GroupVersion() != appsv1.SchemeGroupVersion {
		w.owner = owner.UID
	} else if name, found := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found && owner.Kind == "ReplicaSet" {
		// A Deployment may move to another ReplicaSet meanwhile.
		w.kind.Kind, w.key.Name = "Deployment", name
	}
	return w
}

// read counts pods, since a controller's status lags behind them. A workload that has gone wants none.
func (w *workloadWatch) read(ctx context.Context, of *workload) (s workloadState, err error) {
	selector := labels.Everything()
	if of.owner == "" {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(of.kind)
		if err := w.fleet.API.Get(ctx, of.key, object); err != nil || object.GetDeletionTimestamp() != nil {
			return s, client.IgnoreNotFound(err)
		}
		var spec struct {
			Replicas *int
			Selector *metav1.LabelSelector
		}
		if err := api.Decode(object.Object["spec"], &spec); err != nil {
			return s, fmt.Errorf("decoding %s: %w", of, err)
		}
		if selector, err = metav1.LabelSelectorAsSelector(spec.Selector); err != nil {
			return s, fmt.Errorf("reading the selector of %s: %w", of, err)
		}
		s.desired = ptr.Deref(spec.Replicas, 1)
	}
	pods, err := w.fleet.API.Pods(ctx, client.InNamespace(of.key.Namespace), client.MatchingLabelsSelector{Selector: selector})
	for _, pod := range predicates.Filter(pods, podutil.IsActive) {
		switch owner := metav1.GetControllerOf(pod); {
		case owner == nil || of.owner != "" && owner.UID != of.owner:
		case of.owner == "" && workloadOf(pod, owner).String() != of.String(): // selectors may overlap
		case podutils.IsPodReady(pod):
			s.ready = append(s.ready, pod)
		default:
			s.unready = append(s.unready, pod)
		}
	}
	if of.owner != "" {
		s.desired = len(s.ready) + len(s.unready)
	}
	return s, err
}

// wanted is how many ready pods a workload must have now: as many as before, less what it has been scaled down by.
func (w *workload) wanted(now workloadState) int {
	return min(w.ready, w.desired) - max(w.desired-now.desired, 0)
}

// workloadReport is the watched pods at one time.
type workloadReport struct {
	// Unready says what is less ready than before, workload by workload.
	Unready []string
	// pods are those whose restarts count, each with the name of its workload.
	pods map[*corev1.Pod]string
}

// Daemons reports on the DaemonSets' pods on the fresh machines.
func (w *workloadWatch) Daemons(ctx context.Context, fresh []*live.Machine) (*workloadReport, error) {
	r := &workloadReport{pods: map[*corev1.Pod]string{}}
	for _, m := range fresh {
		pods, err := w.fleet.API.PodsOn(ctx, m.Node)
		if err != nil {
			return nil, err
		}
		for _, pod := range predicates.Filter(pods, podutil.IsActive) {
			owner := metav1.GetControllerOf(pod)
			if owner == nil || !podutil.IsOwnedByDaemonSet(pod) || w.brokenDaemons.Has(owner.UID) {
				continue
			}
			r.pods[pod] = "DaemonSet " + pod.Namespace + "/" + owner.Name
			if !podutils.IsPodReady(pod) {
				r.Unready = append(r.Unready, r.pods[pod]+": "+whyNotReady(pod))
			}
		}
	}
	return r, nil
}

// All reports on the workloads that were moved, and on the daemons.
func (w *workloadWatch) All(ctx context.Context, fresh []*live.Machine) (*workloadReport, error) {
	r, err := w.Daemons(ctx, fresh)
	if err != nil {
		return nil, err
	}
	for _, moved := range w.workloads {
		now, err := w.read(ctx, moved)
		if err != nil {
			return nil, err
		}
		isNew := func(pod *corev1.Pod) bool { return !moved.pods.Has(pod.UID) }
		// A workload that was broken before may restart for reasons of its own.
		if !moved.broken {
			for _, pod := range predicates.Filter(slices.Concat(now.ready, now.unready), isNew) {
				r.pods[pod] = moved.String()
			}
		}
		if want := moved.wanted(now); len(now.ready) < want {
			cause := "its controller has yet to create a pod"
			if suspects := slices.Concat(predicates.Filter(now.unready, isNew), now.unready); len(suspects) > 0 {
				cause = whyNotReady(suspects[0])
			}
			r.Unready = append(r.Unready, fmt.Sprintf("%s has %d of %d ready pods: %s", moved, len(now.ready), want, cause))
		}
	}
	return r, nil
}

// Restarts says which pods have restarted since an earlier report.
func (r *workloadReport) Restarts(earlier *workloadReport) []string {
	before := map[types.UID]int32{}
	for pod := range earlier.pods {
		before[pod.UID] = restartCount(pod)
	}
	var found []string
	for pod, name := range r.pods {
		if restartCount(pod) > before[pod.UID] {
			found = append(found, fmt.Sprintf("%s: pod %s on node %s has restarted", name, pod.Name, pod.Spec.NodeName))
		}
	}
	slices.Sort(found)
	return found
}

func restartCount(pod *corev1.Pod) (n int32) {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		n += container.RestartCount
	}
	return n
}

func whyNotReady(pod *corev1.Pod) string {
	if pod.Spec.NodeName == "" {
		return "pod " + pod.Name + " has no node" + WhyUnscheduled(pod)
	}
	text := fmt.Sprintf("pod %s on node %s is not ready", pod.Name, pod.Spec.NodeName)
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return text + " (" + waiting.Reason + ")"
		}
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

// watchRecord is a Watch as a later run needs it.
//
//promise:json annotation kops-karpenter/unchecked
type watchRecord struct {
	Workloads     []workloadRecord `json:"workloads,omitempty"`
	BrokenDaemons []types.UID      `json:"brokenDaemons,omitempty"`
}

type workloadRecord struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
	Desired    int       `json:"desired"`
	Ready      int       `json:"ready"`
	Broken     bool      `json:"broken,omitempty"`
}

// Record returns what Resume needs.
func (w *workloadWatch) Record() (string, error) {
	r := watchRecord{BrokenDaemons: sets.List(w.brokenDaemons)}
	for _, of := range w.workloads {
		r.Workloads = append(r.Workloads, workloadRecord{
			APIVersion: of.kind.GroupVersion().String(), Kind: of.kind.Kind, Namespace: of.key.Namespace, Name: of.key.Name,
			UID: of.owner, Desired: of.desired, Ready: of.ready, Broken: of.broken,
		})
	}
	data, err := json.Marshal(r)
	return string(data), err
}

// resumeWatch carries on with the Watch of an earlier run. It takes every pod of the workloads for one that was moved.
func resumeWatch(f *live.Fleet, text string) (*workloadWatch, error) {
	var r watchRecord
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, err
	}
	w := &workloadWatch{fleet: f, brokenDaemons: sets.New(r.BrokenDaemons...)}
	for _, of := range r.Workloads {
		w.workloads = append(w.workloads, &workload{
			kind: schema.FromAPIVersionAndKind(of.APIVersion, of.Kind), key: client.ObjectKey{Namespace: of.Namespace, Name: of.Name},
			owner: of.UID, desired: of.Desired, ready: of.Ready, broken: of.Broken,
		})
	}
	return w, nil
}
