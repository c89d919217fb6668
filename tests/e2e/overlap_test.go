//go:build e2e && long

package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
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
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

var (
	raceSeed   = flag.Uint64("seed", 1, "the seed of TestPairsOfCommands and TestEachWorkloadIsProven")
	raceRounds = flag.Int("rounds", 10, "how many pairs TestPairsOfCommands runs")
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

// TestPairsOfCommands runs two commands at once, round after round, and kills or stalls the first.
func TestPairsOfCommands(t *testing.T) {
	const nodes = 2
	random := rand.New(rand.NewPCG(*raceSeed, 0))
	l := lab.New(t)
	l.StartAWS()
	g := bootIngress(t, l, nodes, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")
	fewestReady := watchReadyPods(t, l)
	roll := rollCommand("--instance-group=ingress", "--validation-timeout=3m")
	changes := 0
	newSysctl := func() string {
		changes++
		return fmt.Sprintf("spec: {sysctlParameters: [vm.swappiness=%d]}", changes)
	}

	commands := map[string]func() []string{
		"update": func() []string {
			l.Run("replace", "-f", g.spec.Patch("ingress", newSysctl()).File()).OK()
			return []string{"update", "cluster", "--yes"}
		},
		"roll": func() []string { return append(slices.Clone(roll), "--force") },
		"delete": func() []string {
			return []string{"delete", "instance", runningIDs(l, "ingress")[0], "--use-kubeconfig", "--yes", "--validate-count=1"}
		},
		"pause": func() []string { return []string{"pause", "cluster", "--yes"} },
		"rollback": func() []string {
			if l.State(api.EarlierPath("ingress")) == "" {
				g.publish(newSysctl())
			}
			return []string{"rollback", "cluster", "--yes"}
		},
	}
	// The second command starts when the first begins to write, and the fault comes while that goes on.
	writesFor := map[string]time.Duration{"update": 2 * time.Second, "roll": 15 * time.Second, "delete": 10 * time.Second, "pause": 300 * time.Millisecond, "rollback": 300 * time.Millisecond}
	takesLock := func(r hooks.Request) bool {
		return r.Action == http.MethodPut && strings.Contains(r.Path, api.LocksPath)
	}
	names := slices.Sorted(maps.Keys(commands))
	// In every five rounds each command comes first once, and second once. In 25, every pair has run.
	firsts, shifts := random.Perm(len(names)), random.Perm(len(names))
	for round := range *raceRounds {
		i := firsts[round%len(names)]
		a, b, fault := names[i], names[(i+shifts[round/len(names)%len(names)])%len(names)], []string{"kill", "stall", "kill", "none"}[round%4]
		overlap := time.Duration(random.Float64() * float64(writesFor[a])).Round(time.Millisecond)
		t.Logf("round %d: %s, then %s; fault after %s: %s", round, a, b, overlap, fault)
		stop := l.FollowChannel()
		firstArgs, secondArgs := commands[a](), commands[b]()
		l.AWS.Reset()
		first := l.Start(firstArgs...)
		for !first.Ended() && l.AWS.Count(takesLock) == 0 && !strings.Contains(first.Output(), "] replacing ") {
			time.Sleep(20 * time.Millisecond)
		}
		second := l.Start(secondArgs...)
		time.Sleep(overlap)
		switch {
		case first.Ended():
			t.Log("it ended before the fault")
		case fault == "kill":
			first.Kill()
		case fault == "stall":
			first.Signal(syscall.SIGSTOP)
			time.Sleep(leaseOutlasted)
			first.Signal(syscall.SIGCONT)
		}
		// Either may fail, and must end.
		t.Logf("%s\n%s", first.Wait().Output(), second.Wait().Output())

		l.Run("update", "cluster", "--yes", "--accept-rolled-back").OK()
		l.Run("resume", "cluster", "--yes").OK()
		l.Run(roll...).OK()
		stop()
		l.ApplyChannel()
		l.Settle()
		expectPoolsUnchanged()
		l.Wait("every instance to have a claim", func() error {
			if instances, claims := runningIDs(l, "ingress"), l.Kube.NodeClaims("ingress"); len(instances) != nodes || len(claims) != nodes {
				return fmt.Errorf("there are %d instances and %d claims", len(instances), len(claims))
			}
			return nil
		})
		if n := fewestReady(); n < nodes-1 {
			t.Fatalf("the workload fell to %d ready pods, below its budget", n)
		}
	}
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
