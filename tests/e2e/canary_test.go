//go:build e2e && long

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// spreadWorkload has one pod on each node of the pool "ingress".
const spreadWorkload = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge, namespace: default}
spec:
  replicas: %d
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      nodeSelector: {karpenter.sh/nodepool: ingress}
      tolerations: [{key: tier, operator: Exists}]
      containers: [{name: edge, image: example.com/edge, resources: {requests: {cpu: 1}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: edge, namespace: default}
spec: {selector: {matchLabels: {app: edge}}, maxUnavailable: 1}`

// bootIngress starts a cluster whose static group "ingress" has that many nodes, each with a pod of one Deployment.
func bootIngress(l *lab.Lab, nodes int, rollout string) *lab.Spec {
	l.StartAWS()
	spec := l.Spec().Patch("ingress", fmt.Sprintf(`{metadata: {annotations: {kops-karpenter/settings: "rollout: %s"}}, spec: {minSize: %d}}`, rollout, nodes))
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	l.Kube.Apply(fmt.Sprintf(spreadWorkload, nodes))
	l.Settle()
	return spec
}

// publishChange stores and publishes a change to the group "ingress", and leaves it to the story to run channels.
func publishChange(l *lab.Lab, spec *lab.Spec, patch string) lab.Result {
	l.Run("replace", "-f", spec.Patch("ingress", patch).File()).OK()
	return l.Run("update", "cluster", "--yes").OK()
}

// expectNewImages waits until the group has that many instances, and that many of them on the newer image.
func expectNewImages(t *testing.T, l *lab.Lab, nodes, newer int) {
	t.Helper()
	l.Wait("the images of ingress", func() error {
		all := listInstances(t, l, "ingress")
		if n := len(slices.DeleteFunc(slices.Clone(all), func(i listedInstance) bool { return i.Image != lab.NewerAMI })); n != newer || len(all) != nodes {
			return fmt.Errorf("%d of %d are on the newer one, want %d of %d", n, len(all), newer, nodes)
		}
		return nil
	})
}

// TestCanaryPauseAndChannels gives a group an image on which pods crash, pauses it, and rolls and deletes it while channels applies the addon.
func TestCanaryPauseAndChannels(t *testing.T) {
	t.Parallel()
	const nodes = 3
	l := lab.New(t)
	spec := bootIngress(l, nodes, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")

	t.Log("a bad image costs one node")
	heal := l.Kubelet.Crash(lab.Pods{MachineImage: lab.NewerAMI}, 0)
	publishChange(l, spec, "spec: {image: "+lab.NewerAMI+"}")
	l.ApplyChannel()
	roll := rollCommand("--instance-group=ingress")
	t.Log(l.Run(append(roll, "--validation-timeout=30s")...).Exits(1).
		Says("Deployment default/edge has 2 of 3 ready pods", "rollback cluster --name "+lab.ClusterName+" --instance-group ingress --yes").Output())
	expectNewImages(t, l, nodes, 1)
	expectPoolsUnchanged()
	t.Log(l.Run("get", "instances", "--use-kubeconfig", "--instance-group=ingress", "-o", "short").OK().Says("NeedsUpdate", "UpToDate").Omits("control-plane").Output())

	t.Log("a rollback and a roll replace only that one")
	l.Run("rollback", "cluster", "--instance-group=ingress", "--yes").OK()
	l.ApplyChannel()
	t.Log(l.Run(roll...).OK().Says("ingress [1/1, ").Output())
	expectNewImages(t, l, nodes, 0)
	heal()

	t.Log("a pause lasts through an update, and holds Karpenter's drift")
	l.Run("pause", "cluster").OK().Says("Must specify --yes")
	t.Log(l.Run("pause", "cluster", "--instance-group=ingress", "--yes").OK().Says("cannot stop expiry").Output())
	t.Log(publishChange(l, spec, `metadata: {annotations: {kops-karpenter/settings: "rollout: drift"}}`).Says("of ingress were paused by").Output())
	l.ApplyChannel()
	before := runningIDs(l, "ingress")
	l.Run("validate", "cluster", "--use-kubeconfig", "--wait=3m", "--interval=1s").OK().Says("of ingress were paused by")
	l.Run(roll...).Exits(1).Says("ingress was paused by", "3 nodes still to replace")
	// Karpenter looks for nodes to disrupt every 10 seconds.
	time.Sleep(12 * time.Second)
	if now := runningIDs(l, "ingress"); !slices.Equal(now, before) {
		t.Fatalf("the paused group had %v and has %v", before, now)
	}
	publishChange(l, spec, `metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}`)
	l.ApplyChannel()
	l.Run("resume", "cluster", "--yes").OK()
	expectPoolsUnchanged()

	t.Log("a canary, while channels applies the addon at every loop")
	stop := l.RepeatChannel()
	t.Log(l.Run(append(roll, "--max-nodes=1", "--soak=3s")...).OK().Says("Remaining: 2 nodes of ingress").Omits("old node first").Output())
	stop()
	l.ApplyChannel()
	expectNewImages(t, l, nodes, 1)
	expectPoolsUnchanged()

	t.Log("a deletion under the same")
	l.Kube.Apply(fmt.Sprintf(spreadWorkload, 0))
	l.Settle()
	launched := everLaunched(t, l, "ingress")
	stop = l.RepeatChannel()
	l.Run("delete", "instancegroup", "ingress", "--use-kubeconfig", "--yes").OK()
	stop()
	l.ApplyChannel()
	expectRunning(t, l, "ingress", nil)
	if n := everLaunched(t, l, "ingress") - launched; n > 0 || slices.Contains(l.Kube.NodePoolNames(), "ingress") {
		t.Errorf("Karpenter launched %d times during the deletion, and the pools are %q", n, l.Kube.NodePoolNames())
	}

	t.Log("delete cluster says why it waits")
	defer l.AWS.Fail(hooks.Action("DescribeInstances"), hooks.Fault{Status: http.StatusServiceUnavailable, Code: "RequestLimitExceeded"})()
	t.Log(l.Run("delete", "cluster", "--yes", "--wait=3s").Exits(1).Says("--wait=3s", "RequestLimitExceeded").Output())
}
