//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/kops/pkg/apis/kops/registry"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// TestRunbooks does the same on AWS.
func TestReconcileUpgradesTheControlPlaneFirst(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	spec := l.Spec().Remove("general").Patch("ingress", "spec: {minSize: 1, taints: null}")
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes", "--create-kube-config=false").OK()
	l.Boot()
	l.FollowChannel()
	wantKubelets := func(controlPlane, workers string) {
		t.Helper()
		for _, node := range l.Kube.Nodes("") {
			want := workers
			if _, ok := node.Labels["node-role.kubernetes.io/control-plane"]; ok {
				want = controlPlane
			}
			if got := node.Status.NodeInfo.KubeletVersion; got != want {
				t.Errorf("%s runs %s, want %s", node.Name, got, want)
			}
		}
	}

	reconcile := []string{"reconcile", "cluster", "--yes", "--use-kubeconfig", "--control-plane-interval=1s", "--node-interval=0", "--validate-count=1", "--soak=1s"}

	t.Log("an edit of the Cluster stops a run, and is kept")
	l.Run("replace", "-f", spec.Patch(lab.ClusterName, "spec: {kubernetesVersion: 1.34.4, sysctlParameters: [vm.swappiness=1]}").File()).OK()
	nodesConfig := l.State(api.ConfigPath("ingress"))
	completed := l.GCE.Hold(hooks.Object(http.MethodPut, registry.PathClusterCompleted))
	overtaken := l.Start(reconcile...)
	l.Await("the update of the control plane", completed.Arrived())
	l.Run("replace", "-f", spec.Patch(lab.ClusterName, "spec: {sysctlParameters: null}").File()).OK()
	completed.Release()
	overtaken.Wait().Exits(1).Says("the stored spec has changed since this run read it").Omits("Updating the nodes")
	if l.State(api.ConfigPath("ingress")) != nodesConfig || strings.Contains(l.State(registry.PathCluster), "swappiness") {
		t.Error("the run went on with the Cluster that it had read")
	}

	t.Log("the upgrade, from files")
	reconcile = append(reconcile, "-f", spec.Patch(lab.ClusterName, "spec: {kubernetesVersion: 1.34.5}").File())
	config := l.GCE.Hold(hooks.Object(http.MethodPut, api.ConfigPath("ingress")))
	run := l.Start(reconcile...)
	run.WaitFor("Updating the nodes")
	l.Await("the nodes' new config", config.Arrived())
	wantKubelets("v1.34.5", "v1.34.3")
	config.Release()
	if result := run.Wait().OK().Says("up to date"); !strings.Contains(result.Stdout, "kubernetesVersion changed") {
		t.Errorf("the plan is missing:\n%s", result.Stdout)
	}
	l.Settle()
	wantKubelets("v1.34.5", "v1.34.5")
}
