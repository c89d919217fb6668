package lab

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NeverReadyLabel keeps a pod that carries it pending.
const NeverReadyLabel = "lab/never-ready"

// karpenterPod is a running controller.
type karpenterPod struct {
	*Process
	uid      types.UID
	readyURL string
}

func (k *Kubelet) syncPods(ctx context.Context, machines map[string]machine) error {
	pods, err := k.pods.List(labels.Everything())
	if err != nil {
		return err
	}
	kube := k.lab.Kube.Client
	errs := []error{k.syncKarpenter(ctx, pods, machines)}
	for _, pod := range pods {
		m, exists := machines[pod.Spec.NodeName]
		_, neverReady := pod.Labels[NeverReadyLabel]
		switch {
		case k.booted[pod.Spec.NodeName] == "", exists && (!m.running || k.guests[m.name]):
		case !exists, pod.DeletionTimestamp != nil:
			errs = append(errs, ignoreRace(kube.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})))
		case neverReady, podReady(pod):
		case k.karpenter != nil && k.karpenter.uid == pod.UID && probe(ctx, http.DefaultClient, k.karpenter.readyURL) != nil:
		default:
			errs = append(errs, ignoreRace(kube.Status().Update(ctx, asReady(pod))))
		}
	}
	return errors.Join(errs...)
}

// syncKarpenter runs one controller while a pod of Karpenter's is on a running machine, and restarts it if it ends.
func (k *Kubelet) syncKarpenter(ctx context.Context, pods []*corev1.Pod, machines map[string]machine) error {
	var candidates []*corev1.Pod
	for _, pod := range pods {
		if pod.Labels["app.kubernetes.io/name"] == "karpenter" && pod.DeletionTimestamp == nil && machines[pod.Spec.NodeName].running {
			candidates = append(candidates, pod)
		}
	}
	if running := k.karpenter; running != nil {
		if !running.Ended() && slices.ContainsFunc(candidates, func(p *corev1.Pod) bool { return p.UID == running.uid }) {
			return nil
		}
		running.Kill()
		k.karpenter = nil
	}
	if len(candidates) == 0 {
		return nil
	}
	pod := candidates[0]
	env := map[string]string{"SYSTEM_NAMESPACE": pod.Namespace}
	for _, variable := range pod.Spec.Containers[0].Env {
		// No token is projected for the pod's IAM role.
		if variable.ValueFrom == nil && variable.Name != "AWS_ROLE_ARN" && !strings.HasPrefix(variable.Name, "AWS_WEB_IDENTITY") {
			env[variable.Name] = variable.Value
		}
	}
	maps.Copy(env, k.lab.cloud.clusterEnv())
	env["METRICS_PORT"], env["HEALTH_PROBE_PORT"] = FreePort(), FreePort()
	// On a loaded machine the lease would be lost.
	env["DISABLE_LEADER_ELECTION"] = "true"
	var err error
	if env["KUBECONFIG"], err = k.lab.Kube.kubeconfigFor(ctx, pod.Namespace, pod.Spec.ServiceAccountName); err != nil {
		return err
	}
	started, err := k.lab.spawn(Command{Program: k.lab.cloud.karpenter(), Env: env})
	if err != nil {
		return err
	}
	k.karpenter = &karpenterPod{Process: started, uid: pod.UID, readyURL: "http://127.0.0.1:" + env["HEALTH_PROBE_PORT"] + "/readyz"}
	return nil
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func asReady(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	pod.Status.Conditions, pod.Status.ContainerStatuses = nil, nil
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	return pod
}

// mirrorPod is one of the static pods that kOps's validation expects on a control-plane node.
func mirrorPod(app string, node *corev1.Node) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: app + "-" + node.Name,
			Labels:          map[string]string{"k8s-app": app},
			Annotations:     map[string]string{corev1.MirrorPodAnnotationKey: "lab"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{
			NodeName:   node.Name,
			Containers: []corev1.Container{{Name: app, Image: "example.com/" + app + ":" + node.Status.NodeInfo.KubeletVersion}},
		},
	}
}

// ignoreRace drops the errors of a write that was based on an old view. The next pass sees the new one.
func ignoreRace(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
