package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Pods selects the pods that match each field that is set. It spares kube-system unless Namespace names that.
type Pods struct {
	Nodes []string
	// MachineImage is the image of the pod's node, as a group's spec names it.
	MachineImage                          string
	ContainerImage, Namespace, NamePrefix string
}

func (s Pods) selects(pod *corev1.Pod, machineImage string) bool {
	return (len(s.Nodes) == 0 || slices.Contains(s.Nodes, pod.Spec.NodeName)) &&
		(s.MachineImage == "" || path.Base(s.MachineImage) == path.Base(machineImage)) &&
		(s.ContainerImage == "" || slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == s.ContainerImage })) &&
		(s.Namespace == pod.Namespace || s.Namespace == "" && pod.Namespace != metav1.NamespaceSystem) &&
		strings.HasPrefix(pod.Name, s.NamePrefix)
}

// podFault is how pods fail. Those that do not crash run without turning ready.
type podFault struct {
	pods  Pods
	crash bool
	after time.Duration
}

// Crash ends the pods' containers whenever they have run for so long, until heal is called. They are ready while they run,
// unless that time is 0. Each restart is counted, and follows a back-off that doubles from 2 to 32 seconds.
func (k *Kubelet) Crash(pods Pods, after time.Duration) (heal func()) {
	return k.addFault(&podFault{pods: pods, crash: true, after: after})
}

// NeverReady makes the pods run without being ready, as with a failing readiness probe, until heal is called.
func (k *Kubelet) NeverReady(pods Pods) (heal func()) {
	return k.addFault(&podFault{pods: pods})
}

func (k *Kubelet) addFault(fault *podFault) (heal func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.faults = append(k.faults, fault)
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.faults = slices.DeleteFunc(k.faults, func(f *podFault) bool { return f == fault })
	}
}

func (k *Kubelet) faultOf(pod *corev1.Pod, h *host) *podFault {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, fault := range k.faults {
		if fault.pods.selects(pod, h.image) {
			return fault
		}
	}
	return nil
}

// syncPods handles the pods of one machine, which runs or has gone.
func (k *Kubelet) syncPods(ctx context.Context, h *host, pods []*corev1.Pod, exists bool) error {
	kube := k.lab.Kube.Client
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var errs []error
	for _, pod := range pods {
		var next *corev1.Pod
		switch {
		case !exists, pod.DeletionTimestamp != nil:
			errs = append(errs, ignoreRace(kube.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})))
		case podEnded(pod):
		default:
			if lacking := h.admit(pod, pods); lacking != "" {
				next = pod.DeepCopy()
				next.Status.Phase, next.Status.Reason = corev1.PodFailed, "OutOf"+string(lacking)
				next.Status.Message = fmt.Sprintf("Pod was rejected: the node has too little %s", lacking)
			} else if k.canRun(ctx, h, pod) {
				next = advance(pod, k.faultOf(pod, h), metav1.Now())
			}
		}
		if next != nil {
			errs = append(errs, ignoreRace(kube.Status().Update(ctx, next)))
		}
	}
	return errors.Join(errs...)
}

// admit returns the resource for lack of which a pod is refused, or "". The host has counted its static pods already.
func (h *host) admit(pod *corev1.Pod, bound []*corev1.Pod) corev1.ResourceName {
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static || h.admitted[pod.UID] {
		return ""
	}
	running := slices.DeleteFunc(slices.Clone(bound), func(p *corev1.Pod) bool { return !h.admitted[p.UID] || podEnded(p) })
	lacking := h.Lacks(pod, running)
	h.admitted[pod.UID] = lacking == ""
	return lacking
}

// canRun holds a new pod back until it has a network. Karpenter's also waits for the controller's own probe.
func (k *Kubelet) canRun(ctx context.Context, h *host, pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodRunning {
		return true
	}
	if k.karpenter != nil && k.karpenter.uid == pod.UID && probe(ctx, http.DefaultClient, k.karpenter.readyURL) != nil {
		return false
	}
	return h.networked || pod.Spec.HostNetwork
}

// advance returns a pod with the next state of its containers, which all fare alike. It is nil if nothing changes.
func advance(pod *corev1.Pod, fault *podFault, now metav1.Time) *corev1.Pod {
	var state corev1.ContainerStatus
	if len(pod.Status.ContainerStatuses) > 0 {
		state = pod.Status.ContainerStatuses[0]
	}
	ready, crashes := fault == nil || fault.after > 0, fault != nil && fault.crash
	switch running, last := state.State.Running, state.LastTerminationState.Terminated; {
	case running != nil && crashes && now.Sub(running.StartedAt.Time) >= fault.after:
		ready = false
		state.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
		state.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", StartedAt: running.StartedAt, FinishedAt: now}
	case running != nil:
		if ready == podReady(pod) {
			return nil
		}
	case last != nil && crashes && now.Sub(last.FinishedAt.Time) < 2*time.Second<<min(state.RestartCount, 4):
		return nil
	default:
		if last != nil {
			state.RestartCount++
		}
		state.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
	}

	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.ContainerStatuses = corev1.PodRunning, nil
	if pod.Status.StartTime == nil {
		pod.Status.StartTime = &now
	}
	for _, container := range pod.Spec.Containers {
		state.Name, state.Image, state.Ready, state.Started = container.Name, container.Image, ready, new(state.State.Running != nil)
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, state)
	}
	setCondition(pod, corev1.PodScheduled, true, now)
	setCondition(pod, corev1.PodInitialized, true, now)
	setCondition(pod, corev1.ContainersReady, ready, now)
	setCondition(pod, corev1.PodReady, ready, now)
	return pod
}

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, holds bool, now metav1.Time) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: now}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		pod.Status.Conditions = append(pod.Status.Conditions, condition)
	} else if pod.Status.Conditions[i].Status != condition.Status {
		pod.Status.Conditions[i] = condition
	}
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func podEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// ignoreRace drops the errors of a write that was based on an old view. The next pass sees the new one.
func ignoreRace(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
