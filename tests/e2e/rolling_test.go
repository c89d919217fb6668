//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestChangePlanRollValidate follows one change to the nodes past a budget, nodes that never join, an interrupt and a kill.
// It then rolls back another.
func TestChangePlanRollValidate(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	spec := l.Spec().Patch(lab.ClusterName, `metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}`).
		Patch("general", `metadata: {annotations: {kops-karpenter/nodepool: "spec: {disruption: {consolidateAfter: Never}}"}}`)
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	l.Kube.Deploy("web", "general", 1)
	edge := ingressGroup{Lab: l, t: t, spec: spec, size: 2}
	edge.deployEdge(edge.size, "1")
	l.Settle()
	validate := []string{"validate", "cluster", "--use-kubeconfig"}
	l.Run(append(validate, "--wait=3m", "--interval=1s")...).OK()
	general, ingress := runningIDs(l, "general"), runningIDs(l, "ingress")
	zone := listInstances(t, l, "general")[0].Zone

	t.Log("change and plan")
	l.Run("replace", "-f", spec.Patch(lab.ClusterName, `spec: {sysctlParameters: ["vm.swappiness=10"]}`).File()).OK()
	l.Run("update", "cluster", "--yes", "--instance-group=general,ingress").OK().Says("sysctlParameters")
	l.Run("rolling-update", "cluster", "--use-kubeconfig").OK().Says("Pending").Omits("No rolling-update required")
	l.Run(validate...).Exits(2).Says("EC2NodeClass ingress differs from the published one in spec.userData")
	l.ApplyChannel()
	l.Wait("the nodes to need updating", func() error {
		for _, i := range slices.Concat(listInstances(t, l, "general"), listInstances(t, l, "ingress")) {
			if i.Status != "NeedsUpdate" || i.Reason != "NodeClassDrift" || i.NodeClaim == "" || i.NodeName == "" || i.CapacityType != "on-demand" {
				return fmt.Errorf("got %+v", i)
			}
		}
		return nil
	})
	expectPoolsUnchanged := rememberPools(t, l, "general", "ingress")

	t.Log("a pause")
	l.Run("pause", "cluster", "--instance-group=general", "--yes").OK().Says("cannot stop expiry")
	l.ApplyChannel()
	l.Run("update", "cluster", "--instance-group=general").OK().Says("of general were paused by").Omits("budgets")
	l.Run(rollCommand("--instance-group=general")...).Exits(1).Says("general was paused by")
	l.Run("resume", "cluster", "--yes").OK()
	l.ApplyChannel()
	expectPoolsUnchanged()

	t.Log("a budget blocks the drain")
	const budget = "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: keep-web, namespace: default}\nspec: {selector: {matchLabels: {app: web}}, maxUnavailable: %d}"
	l.Kube.Apply(fmt.Sprintf(budget, 0))
	l.Run(rollCommand("--instance-group=general", "--drain-timeout=2s")...).Exits(1).
		Says("pod default/web-", "is protected by PodDisruptionBudget default/keep-web")
	expectRunning(t, l, "general", general)
	expectPoolsUnchanged()
	l.Kube.Apply(fmt.Sprintf(budget, 1))

	t.Log("nodes never join")
	l.Kubelet.StopJoins()
	l.Run(rollCommand("--instance-group=general", "--fail-on-validate-error=false", "--validation-timeout=6s")...).Exits(1).Says("new nodes fail to join")
	expectPoolsUnchanged()

	t.Log("an interrupt")
	roll := l.Start(rollCommand("--instance-group=ingress")...)
	roll.WaitFor("has not joined the cluster")
	roll.Signal(os.Interrupt)
	roll.Wait().Exits(1)
	expectPoolsUnchanged()
	expectRunning(t, l, "general", general)
	expectRunning(t, l, "ingress", ingress)

	t.Log("a kill")
	roll = l.Start(rollCommand("--instance-group=ingress")...)
	roll.WaitFor("has not joined the cluster")
	roll.Kill()
	expireLease(t, l, "ingress")
	l.Run(validate...).Exits(2).Says("NodePool ingress was left changed", "has not joined the cluster")

	t.Log("the rerun")
	l.Kubelet.ResumeJoins()
	l.Run(rollCommand("--instance-group-roles=node", "--max-nodes=1")...).OK().Says("general [1/1, ", "Remaining: 1 node of ingress").Omits("old node first")
	l.Run(rollCommand("--instance-group-roles=node", "--soak=1s")...).OK().Says("ingress [1/1, ", "watching the workloads").Omits("old node first")
	expectPoolsUnchanged()
	expectReplaced(t, l, "general", general)
	expectReplaced(t, l, "ingress", ingress)
	if now := listInstances(t, l, "general")[0]; now.Status != "UpToDate" || now.Zone != zone {
		t.Errorf("a node in %s was replaced by %+v", zone, now)
	}
	l.Run(append(validate, "--wait=3m", "--interval=1s")...).OK().Says("Your cluster shop.example.com is ready")
	l.Run("rolling-update", "cluster", "--use-kubeconfig").OK().Says("No rolling-update required")

	t.Log("an edit in the cluster")
	l.ApplyChannel()
	l.Kube.Apply("{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: general}, spec: {weight: 7, template: {metadata: {labels: {by: hand}}}}}")
	update := []string{"update", "cluster", "--instance-group=general"}
	t.Log(l.Run(append(update, "--detailed-exitcode")...).Exits(2).Says("NodePool/general was changed in the cluster", "spec.weight", "labels.by").Output())
	l.Run(append(update, "--yes")...).OK()
	expectPoolsUnchanged()
	l.Run(append(update, "--detailed-exitcode")...).OK().Omits("changed in the cluster")

	edge.rollBackABadImage()
}

// TestUpgradeFromStock takes over a running cluster of stock kOps's making, and replaces its nodes.
func TestUpgradeFromStock(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	// Stock leaves this pool no room for a replacement, so its own drift would never finish.
	spec := l.Spec().Remove("general").Patch("ingress", "spec: {maxSize: 2, taints: null}")
	l.Kops("create", "-f", spec.File()).OK()
	l.Kops("update", "cluster", "--yes").OK()
	l.Boot()
	l.Kube.Deploy("edge", "ingress", 2)
	l.Settle()
	before := runningIDs(l, "ingress")
	l.Run("rolling-update", "cluster", "--use-kubeconfig").OK().Says("No rolling-update required")

	l.Run("update", "cluster", "--yes").Exits(1).Says("compatibility: kops-1.37")
	roll := l.Start("update", "cluster", "--yes", "--accept-replacement", "--soak=1s")
	roll.WaitFor("waiting for the cluster to hold what was published")
	l.ApplyChannel()
	roll.Wait().OK().Omits("old node first")
	expectReplaced(t, l, "ingress", before)
	l.Run("validate", "cluster", "--use-kubeconfig", "--wait=3m", "--interval=1s").OK()

	t.Log("delete an instance")
	before = runningIDs(l, "ingress")
	l.Run("delete", "instance", before[0], "--use-kubeconfig").OK().Says("Must specify --yes")
	l.Run("delete", "instance", before[0], "--use-kubeconfig", "--yes", "--validate-count=1").OK().Says("new node first")
	if after := runningIDs(l, "ingress"); len(after) != 2 || slices.Contains(after, before[0]) || !slices.Contains(after, before[1]) {
		t.Errorf("deleting %s of %v left %v", before[0], before, after)
	}

	t.Log("roll without the API server")
	before = runningIDs(l, "ingress")
	l.Run(rollCommand("--instance-group=ingress", "--cloudonly")...).OK().Says("No rolling-update required")
	l.Run(rollCommand("--instance-group=ingress", "--cloudonly", "--force")...).OK()
	l.Wait("Karpenter to launch the replacements", func() error {
		if after := runningIDs(l, "ingress"); len(after) != len(before) {
			return fmt.Errorf("the group has %v", after)
		}
		return nil
	})
	l.Settle()
	expectReplaced(t, l, "ingress", before)
}
