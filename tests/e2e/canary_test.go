//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

func withRollout(rollout string, size int) string {
	return fmt.Sprintf(`{metadata: {annotations: {kops-karpenter/settings: "rollout: %s"}}, spec: {minSize: %d}}`, rollout, size)
}

// bootIngress starts a cluster on the lab's cloud.
func bootIngress(t testing.TB, l *lab.Lab, size int, rollout string) ingressGroup {
	g := ingressGroup{Lab: l, t: t, spec: l.Spec().Patch("ingress", withRollout(rollout, size)), size: size}
	l.Run("create", "-f", g.spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.Boot()
	g.deployEdge(size, "1")
	l.Settle()
	return g
}

// TestBadImageCostsOneNodeOfTen kills each command before it lets it finish.
func TestBadImageCostsOneNodeOfTen(t *testing.T) {
	l := lab.New(t)
	l.StartAWS()
	g := bootIngress(t, l, 10, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")

	t.Log("the roll stops with one bad node, however often it is run")
	c, _ := g.publishBadImage()
	l.ApplyChannel()
	roll := rollCommand("--instance-group=ingress")
	killed := l.Start(append(roll, everyWait)...)
	killed.WaitFor(" to go: ")
	killed.Kill()
	expireLease(t, l, "ingress")
	t.Log(g.expectRollToStop().Output())
	c.expectCost(1, 1)

	t.Log("a rollback and a roll replace only that one")
	rollback := []string{"rollback", "cluster", "--instance-group=ingress", "--yes"}
	t.Log(l.Run(rollback[:3]...).OK().Says("1 of 10").Omits("would replace the nodes").Output())
	for _, file := range []string{"instancegroup/ingress", api.ManifestPath, api.ChannelPath} {
		killAt(l, http.MethodPut, file, rollback...)
	}
	killAt(l, http.MethodDelete, api.EarlierPath("ingress"), rollback...)
	t.Log(l.Run(rollback...).OK().Output())
	l.ApplyChannel()
	l.Run(roll...).OK().Says("ingress [1/1, ")
	c.expectCost(1, 2)
	c.expectUndone()
	expectPoolsUnchanged()
	l.Settle()
	t.Log(l.Run(rollback...).Exits(1).Says("no earlier version").Output())
}

// TestPauseHaltsDrift halts Karpenter's own drift of a group of 10 midway, and rolls back only the nodes that had changed.
func TestPauseHaltsDrift(t *testing.T) {
	l := lab.New(t)
	l.StartAWS()
	g := bootIngress(t, l, 10, "drift")
	// With a tighter budget on the workload, drift would stall by itself once one pod crashes.
	g.deployEdge(g.size, "100%")
	c, update := g.publishBadImage()
	t.Log(update.Says("rollout: drift").Output())
	stop := l.FollowChannel()
	l.Wait("drift to replace two nodes", func() error {
		if n := len(g.kept(c.first)); n > g.size-2 {
			return fmt.Errorf("%d are left", n)
		}
		return nil
	})
	pause, resume := []string{"pause", "cluster", "--yes"}, []string{"resume", "cluster", "--yes"}
	killAt(l, http.MethodPut, api.ChannelPath, pause...)
	t.Log(l.Run(pause...).OK().Output())
	// Drift takes a node about every 20 seconds. One replacement may have begun, and no other may.
	launched, bad := g.launches()-c.launched, g.launchesOf(lab.NewerAMI)
	time.Sleep(45 * time.Second)
	// Karpenter sometimes drops a static node's replacement and launches another, so there may be more launches than changed nodes.
	changed := g.size - len(g.kept(c.first))
	if changed == g.size || changed > launched {
		t.Fatalf("%d nodes have gone after %d launches", changed, launched)
	}
	c.expectCost(changed, launched)
	t.Log(l.Run("status", "--use-kubeconfig").OK().Says("paused by").Output())

	t.Log("a resume waits until channels has applied the rollback")
	stop()
	t.Log(l.Run("rollback", "cluster", "--yes").OK().Says("were paused by", fmt.Sprintf("%d of 10", changed), "resume cluster --name").Output())
	channel := l.AWS.Hold(hooks.Object(http.MethodPut, api.ChannelPath))
	early := l.Start(resume...)
	early.WaitFor("EC2NodeClass ingress differs from the published one")
	l.ApplyChannel()
	l.Await("the resume to publish", channel.Arrived())
	early.Kill()
	t.Log(early.Output())
	l.Run(resume...).OK()
	l.Settle()
	l.Wait("drift to replace the bad nodes", func() error {
		return lo.Ternary(slices.ContainsFunc(l.AWS.Instances("karpenter.sh/nodepool=ingress"), func(i ec2types.Instance) bool { return *i.ImageId == lab.NewerAMI }), errors.New("one is left"), nil)
	})
	if c.expectCost(changed, g.launches()-c.launched); g.launchesOf(lab.NewerAMI) != bad {
		t.Errorf("the bad image was launched %d more times", g.launchesOf(lab.NewerAMI)-bad)
	}
	c.expectUndone()

	t.Log("stock kOps deletes a cluster that is paused and has an earlier version")
	l.Run(pause...).OK()
	g.publish("spec: {sysctlParameters: [vm.swappiness=1]}")
	if l.State(api.SpecsPath) == "" || l.State(api.EarlierPath("ingress")) == "" || !strings.Contains(l.State(api.ManifestPath), api.PausedAnnotation) {
		t.Fatalf("the state store holds only %q", l.StateKeys())
	}
	l.Kops("delete", "cluster", "--unregister", "--yes").OK()
	lifecycleSame(t, "the state store after the deletion", nil, l.StateKeys())
}

// pauseAndCanary pauses a group that has "rollout: manual", changes it, and then replaces one of its nodes.
func (g ingressGroup) pauseAndCanary() {
	g.t.Log("a pause lasts through an update, and holds Karpenter's drift")
	g.Run("pause", "cluster").OK().Says("Must specify --yes")
	g.Run("pause", "cluster", "--instance-group=ingress", "--yes").OK().Says("cannot stop expiry")
	c := g.beginChange()
	g.spec.Patch("ingress", withRollout("drift", g.size))
	g.t.Log(g.publish("spec: {sysctlParameters: [vm.swappiness=1]}").Says("of ingress were paused by").Output())
	g.ApplyChannel()
	g.Run("validate", "cluster", "--use-kubeconfig", "--wait=3m", "--interval=1s").OK().Says("of ingress were paused by")
	g.Run(rollCommand("--instance-group=ingress")...).Exits(1).Says("ingress was paused by", fmt.Sprintf("%d nodes still to replace", g.size))
	// Karpenter looks for nodes to disrupt every 10 seconds.
	time.Sleep(12 * time.Second)
	c.expectCost(0, 0)
	g.publish(withRollout("manual", g.size))
	g.ApplyChannel()
	g.Run("resume", "cluster", "--yes").OK()

	g.t.Log("a canary, while channels applies the addon at every loop")
	stop := g.RepeatChannel()
	g.t.Log(g.Run(rollCommand("--instance-group=ingress", "--max-nodes=1", "--soak=3s")...).OK().
		Says(fmt.Sprintf("Remaining: %d node", g.size-1)).Omits("old node first").Output())
	stop()
	g.ApplyChannel()
	g.Settle()
	if kept := g.kept(c.first); len(kept) != g.size-1 {
		g.t.Errorf("the canary left %v of %v", kept, c.first)
	}
}

func TestCanaryOnGCE(t *testing.T) {
	l := lab.New(t)
	l.StartGCE()
	g := bootIngress(t, l, 3, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")
	g.rollBackABadImage()
	g.pauseAndCanary()
	expectPoolsUnchanged()
}

// TestCanaryPauseAndChannels pauses a group, and rolls and deletes it while channels applies the addon.
func TestCanaryPauseAndChannels(t *testing.T) {
	l := lab.New(t)
	l.StartAWS()
	g := bootIngress(t, l, 3, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")
	fewestReady := watchReadyPods(t, l)
	g.pauseAndCanary()
	expectPoolsUnchanged()
	if n := fewestReady(); n < g.size-1 {
		t.Errorf("the workload fell to %d ready pods", n)
	}

	t.Log("a dynamic group goes to a machine type that holds only some of a node's pods")
	resize := func(machineType string) {
		g.spec.Patch("general", `{metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}, spec: {machineType: `+machineType+`}}`)
		l.Run("replace", "-f", g.spec.File()).OK()
		l.Run("update", "cluster", "--yes").OK()
		l.ApplyChannel()
	}
	resize("c5.xlarge")
	deployCPU(l, "web", "general", "1", 3)
	l.Settle()
	large := runningIDs(l, "general")
	resize("c5.large")
	t.Log(l.Run(rollCommand("--instance-group=general")...).OK().Says("so its pods get two nodes").Omits("old node first").Output())
	l.Settle()
	if small := runningIDs(l, "general"); len(small) != 3 || slices.Contains(small, large[0]) {
		t.Errorf("the roll turned %v into %v", large, small)
	}

	t.Log("a deletion while channels applies the addon")
	g.deployEdge(0, "1")
	l.Settle()
	launched := g.launches()
	stop := l.RepeatChannel()
	l.Run("delete", "instancegroup", "ingress", "--use-kubeconfig", "--yes").OK()
	stop()
	l.ApplyChannel()
	expectRunning(t, l, "ingress", nil)
	if n := g.launches() - launched; n > 0 || slices.Contains(l.Kube.NodePoolNames(), "ingress") {
		t.Errorf("Karpenter launched %d times during the deletion, and the pools are %q", n, l.Kube.NodePoolNames())
	}

	t.Log("delete cluster says why it waits")
	defer l.AWS.Fail(hooks.Action("DescribeInstances"), hooks.Fault{Status: http.StatusServiceUnavailable, Code: "RequestLimitExceeded"})()
	t.Log(l.Run("delete", "cluster", "--yes", "--wait=3s").Exits(1).Says("--wait=3s", "RequestLimitExceeded").Output())
}
