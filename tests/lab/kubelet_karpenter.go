package lab

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// karpenterPod is a running controller.
type karpenterPod struct {
	*Process
	uid      types.UID
	readyURL string
}

// AwaitKarpenterStopped waits until no Karpenter controller runs.
func (k *Kubelet) AwaitKarpenterStopped() {
	k.lab.t.Helper()
	k.lab.Wait("Karpenter to stop", func() error {
		if slices.ContainsFunc(k.karpenterRuns(), func(p *Process) bool { return !p.Ended() }) {
			return errors.New("it still runs")
		}
		return nil
	})
}

// KarpenterLog returns what every run of Karpenter's controller has printed.
func (k *Kubelet) KarpenterLog() string {
	var log strings.Builder
	for _, p := range k.karpenterRuns() {
		log.WriteString(p.Output())
	}
	return log.String()
}

// KarpenterMetrics returns the controller's metrics in Prometheus's text format.
func (k *Kubelet) KarpenterMetrics(ctx context.Context) (string, error) {
	url, _ := k.metricsURL.Load().(string)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

func (k *Kubelet) karpenterRuns() []*Process {
	k.lab.mu.Lock()
	defer k.lab.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.lab.processes), func(p *Process) bool { return p.name != string(k.lab.cloud.karpenter()) })
}

// syncKarpenter runs one controller while a pod of Karpenter's is on a running machine, and restarts it if it ends.
func (k *Kubelet) syncKarpenter(ctx context.Context, pods []*corev1.Pod, machines map[string]machine) error {
	var candidates []*corev1.Pod
	for _, pod := range pods {
		if pod.Labels["app.kubernetes.io/name"] == "karpenter" && pod.DeletionTimestamp == nil && !podEnded(pod) && machines[pod.Spec.NodeName].running {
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
	if k.lab.AWS != nil {
		maps.Copy(env, podCredentials(labKey, &pod.Spec))
	}
	env["METRICS_PORT"], env["HEALTH_PROBE_PORT"] = FreePort(), FreePort()
	k.metricsURL.Store("http://127.0.0.1:" + env["METRICS_PORT"] + "/metrics")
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
