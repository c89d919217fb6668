package live

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const (
	// crashesTolerated is how often a pod may crash as it starts, as when it waits for a sidecar, beyond what is usual for its workload.
	crashesTolerated = 2
	// crashMemory is how long a crash counts. After that time the kubelet forgets it too.
	crashMemory = 10 * time.Minute
	// fewNodes is the most nodes whose pods are listed node by node. For more, one list of all pods costs less.
	fewNodes = 12
)

// cannotStart holds the kubelet's reasons for a container that waits because of an error.
var cannotStart = []string{
	"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "RunContainerError",
}

// ControllerOf returns the kind and the name of what keeps a pod running. For a ReplicaSet's pod that is its Deployment, if it has one.
// It returns nil for a bare or a static pod.
func ControllerOf(pod *corev1.Pod) *metav1.OwnerReference {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || podutil.IsOwnedByNode(pod) {
		return nil
	}
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed && owner.Kind == "ReplicaSet" {
		owner.Kind, owner.Name = "Deployment", name
	}
	return owner
}

// WorkloadOf names a pod's controller, as in "Deployment shop/web". It is empty if there is none.
func WorkloadOf(pod *corev1.Pod) string {
	if owner := ControllerOf(pod); owner != nil {
		return owner.Kind + " " + pod.Namespace + "/" + owner.Name
	}
	return ""
}

// IsJob reports whether a pod is meant to end.
func IsJob(pod *corev1.Pod) bool {
	policy := pod.Spec.RestartPolicy
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure || fi.ValueOf(ControllerOf(pod)).Kind == "Job"
}

// PodsOfAll returns the pods that run on the machines' nodes, less those that are being deleted.
func (a *API) PodsOfAll(ctx context.Context, machines []*Machine) ([]*corev1.Pod, error) {
	return a.PodsOfNodes(ctx, NodeNames(machines))
}

// PodsOfNodes is PodsOfAll for the names of nodes.
func (a *API) PodsOfNodes(ctx context.Context, nodes sets.Set[string]) (pods []*corev1.Pod, _ error) {
	keep := func(pod *corev1.Pod) error {
		if nodes.Has(pod.Spec.NodeName) && podutil.IsActive(pod) {
			pods = append(pods, pod)
		}
		return nil
	}
	if len(nodes) > fewNodes {
		err := Each(ctx, a, &corev1.PodList{}, keep)
		return pods, err
	}
	for _, name := range sets.List(nodes) {
		if err := Each(ctx, a, &corev1.PodList{}, keep, client.MatchingFields{"spec.nodeName": name}); err != nil {
			return nil, err
		}
	}
	return pods, nil
}

// NodeNames returns the names of the machines' Nodes.
func NodeNames(machines []*Machine) sets.Set[string] {
	return sets.New(lo.FilterMap(machines, func(m *Machine, _ int) (string, bool) { return fi.ValueOf(m.Node).Name, m.Node != nil })...)
}

// Health is what a pod's containers tell.
type Health struct {
	// Restarts and Crashes are those of the worst container. A container that is down has crashed once more than it has restarted.
	Restarts, Crashes int32
	// Restless says that one has crashed lately.
	Restless bool
	// Waiting is the kubelet's reason for one that does not run, and Stuck says that this is an error other than a crash.
	Waiting string
	Stuck   bool
}

// HealthOf reads a pod's status.
func HealthOf(pod *corev1.Pod, now time.Time) (h Health) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		last, reason := c.LastTerminationState.Terminated, fi.ValueOf(c.State.Waiting).Reason
		down := fi.ValueOf(c.State.Terminated).ExitCode != 0 || c.State.Waiting != nil && last != nil
		h.Restarts, h.Crashes = max(h.Restarts, c.RestartCount), max(h.Crashes, c.RestartCount+lo.Ternary[int32](down, 1, 0))
		h.Restless = h.Restless || down || last != nil && now.Sub(last.FinishedAt.Time) < crashMemory
		h.Waiting, h.Stuck = cmp.Or(h.Waiting, reason), h.Stuck || slices.Contains(cannotStart, reason)
	}
	return h
}

// Troubled reports whether the pod has crashed lately, or cannot start.
func (h Health) Troubled() bool { return h.Restless || h.Stuck }

// Baseline holds the workloads that ran well on old nodes, each with the restarts that are usual for it.
// A workload counts by its revision, so that the fault of a new one is not put down to the nodes.
type Baseline map[published.Workload]int32

// NewBaseline reads what List returned.
func NewBaseline(stored []published.Workload) Baseline {
	return lo.SliceToMap(stored, func(w published.Workload) (published.Workload, int32) {
		return published.Workload{Name: w.Name, Revision: w.Revision}, w.Restarts
	})
}

// RevisionOf tells apart the pods of a workload's templates. It is empty if the controller does not say.
func RevisionOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey], pod.Labels[appsv1.ControllerRevisionHashLabelKey])
}

func revisionOf(pod *corev1.Pod) published.Workload {
	return published.Workload{Name: WorkloadOf(pod), Revision: RevisionOf(pod)}
}

// Note adds the workloads that these pods on old nodes show to run well, and removes those of which most pods are in trouble there too.
func (b Baseline) Note(pods []*corev1.Pod, now time.Time) {
	for key, own := range lo.GroupBy(pods, revisionOf) {
		ready := predicates.Filter(own, podutils.IsPodReady)
		// One crash that a pod has got over is no trouble.
		troubled := lo.CountBy(own, func(pod *corev1.Pod) bool {
			h := HealthOf(pod, now)
			return h.Troubled() && (h.Crashes > 1 || !podutils.IsPodReady(pod))
		})
		switch {
		case key.Name == "" || IsJob(own[0]):
		case 2*troubled > len(own):
			delete(b, key)
		case len(ready) > 0:
			// More restarts than a start can explain have come over the months.
			b[key] = min(lo.Min(lo.Map(ready, func(pod *corev1.Pod, _ int) int32 { return HealthOf(pod, now).Restarts })), crashesTolerated)
		}
	}
}

// List returns the baseline for the state store.
func (b Baseline) List() []published.Workload {
	list := lo.MapToSlice(b, func(w published.Workload, restarts int32) published.Workload { w.Restarts = restarts; return w })
	slices.SortFunc(list, func(a, b published.Workload) int { return cmp.Compare(a.Name+a.Revision, b.Name+b.Revision) })
	return list
}

// Has reports whether the pod's workload ran well.
func (b Baseline) Has(pod *corev1.Pod) bool { return lo.HasKey(b, revisionOf(pod)) }

// Crashes reports whether a pod of a workload that ran well crashes again and again.
func (b Baseline) Crashes(pod *corev1.Pod, now time.Time) bool {
	h := HealthOf(pod, now)
	return b.Has(pod) && h.Restless && h.Crashes > b[revisionOf(pod)]+crashesTolerated
}

// Failure says how a pod of a workload that ran well fails. It is empty if the pod does not.
func (b Baseline) Failure(pod *corev1.Pod, now time.Time) string {
	switch h := HealthOf(pod, now); {
	case b.Crashes(pod, now):
		return fmt.Sprintf("pod %s on node %s has crashed %d times%s", pod.Name, pod.Spec.NodeName, h.Crashes, lo.Ternary(h.Waiting == "", "", " ("+h.Waiting+")"))
	case b.Has(pod) && h.Stuck:
		return fmt.Sprintf("pod %s on node %s cannot start (%s)", pod.Name, pod.Spec.NodeName, h.Waiting)
	}
	return ""
}

// WhyGap says why a workload's last ready pod must go before its successor starts. It is empty if the successor can start first.
// deployment is the pod's, if it has one, and claims holds the claims of its volumes.
func WhyGap(pod *corev1.Pod, deployment *appsv1.Deployment, claims []*corev1.PersistentVolumeClaim) string {
	strategy := fi.ValueOf(deployment).Spec.Strategy
	surge, err := intstr.GetScaledValueFromIntOrPercent(fi.ValueOf(strategy.RollingUpdate).MaxSurge, 100, true)
	switch {
	case fi.ValueOf(ControllerOf(pod)).Kind != "Deployment":
		return "only a Deployment can start a pod before the last one goes"
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its strategy is Recreate"
	case err == nil && surge == 0:
		return "its maxSurge is 0"
	}
	for _, claim := range claims {
		if modes := claim.Spec.AccessModes; !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
			return "only one node can mount its claim " + claim.Name
		}
	}
	return ""
}

// FreedBySuccessor reports whether a budget that needs its one pod lets that go once a second is ready.
// One that is written as a percentage or as maxUnavailable: 0 is meant to keep the pod where it is.
func FreedBySuccessor(budget *policyv1.PodDisruptionBudget) bool {
	return fi.ValueOf(budget.Spec.MinAvailable) == intstr.FromInt32(1) && budget.Status.ExpectedPods == 1
}

// ClaimsOf names the PersistentVolumeClaims that a pod shares with its successor.
func ClaimsOf(pod *corev1.Pod) []string {
	return lo.FilterMap(pod.Spec.Volumes, func(v corev1.Volume, _ int) (string, bool) {
		return fi.ValueOf(v.PersistentVolumeClaim).ClaimName, v.PersistentVolumeClaim != nil
	})
}
