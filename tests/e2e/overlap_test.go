//go:build e2e && long

package e2e

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// leaseOutlasted is longer than a group's Lease and the cluster's lock hold without being renewed.
const leaseOutlasted = 42 * time.Second

// TestStalledRoll stops a roll in the middle of a step, lets another take the group, and wakes the first.
func TestStalledRoll(t *testing.T) {
	l := lab.New(t)
	l.StartAWS()
	g := bootIngress(t, l, 2, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")
	roll := rollCommand("--instance-group=ingress", "--force")
	c := g.beginChange()

	l.Kubelet.StopJoins()
	first := l.Start(roll...)
	first.WaitFor("has not joined the cluster")
	t.Log(l.Run(roll...).Exits(1).Says("another rolling update or deletion is working on NodePool ingress").Output())
	first.Signal(syscall.SIGSTOP)
	time.Sleep(leaseOutlasted)
	second := l.Start(roll...)
	second.WaitFor("has not joined the cluster")

	// With the second stopped too, any write is the first's.
	second.Signal(syscall.SIGSTOP)
	written := func() []string {
		state := []string{fmt.Sprint(l.Kube.NodePool("ingress").Generation), l.State(api.ManifestPath)}
		for _, claim := range l.Kube.NodeClaims("ingress") {
			state = append(state, fmt.Sprint(claim.Name, claim.DeletionTimestamp))
		}
		for _, node := range l.Kube.Nodes("ingress") {
			state = append(state, fmt.Sprint(node.Name, node.Spec.Taints))
		}
		return state
	}
	before := written()
	first.Signal(syscall.SIGCONT)
	t.Log(first.Wait().Exits(1).Says("another run has taken the group over").Output())
	lifecycleSame(t, "the pool, its claims and its nodes after the first run has woken", before, written())

	second.Signal(syscall.SIGCONT)
	l.Kubelet.ResumeJoins()
	second.Wait().OK()
	// The first run's replacement never joined.
	c.expectCost(2, 3)
	expectPoolsUnchanged()
}

// watchReadyPods returns a function that gives the fewest ready pods that the Deployment "edge" has been seen with.
func watchReadyPods(t *testing.T, l *lab.Lab) func() int {
	var fewest atomic.Int64
	fewest.Store(math.MaxInt32)
	go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
		var pods corev1.PodList
		if l.Kube.Client.List(ctx, &pods, client.MatchingLabels{"app": "edge"}) == nil {
			ready := slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || !podutils.IsPodReady(&p) })
			fewest.Store(min(fewest.Load(), int64(len(ready))))
		}
	}, 200*time.Millisecond)
	return func() int { return int(fewest.Load()) }
}
