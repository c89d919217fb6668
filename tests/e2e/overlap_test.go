//go:build e2e && long

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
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

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var (
	raceSeed   = flag.Uint64("seed", 1, "the seed of TestPairsOfCommands")
	raceRounds = flag.Int("rounds", 12, "how many pairs TestPairsOfCommands runs")
	rollNodes  = flag.Int("nodes", 30, "the size of the group in BenchmarkRoll")
)

// TestPauseHaltsDrift halts Karpenter's own drift of a group of 10 midway, and rolls back only the nodes that had changed.
func TestPauseHaltsDrift(t *testing.T) {
	const nodes = 10
	l := lab.New(t)
	spec := bootIngress(l, nodes, "drift")
	first := runningIDs(l, "ingress")
	kept := func() []string {
		return slices.DeleteFunc(runningIDs(l, "ingress"), func(id string) bool { return !slices.Contains(first, id) })
	}
	// With a budget on the workload, drift would stall by itself once one pod crashes.
	l.Kube.Apply(strings.Replace(fmt.Sprintf(spreadWorkload, nodes), "maxUnavailable: 1", "maxUnavailable: 100%", 1))
	l.Kubelet.Crash(lab.Pods{MachineImage: lab.NewerAMI}, 0)
	t.Log(publishChange(l, spec, "spec: {image: "+lab.NewerAMI+"}").Output())
	defer l.FollowChannel()()
	l.Wait("drift to replace two nodes", func() error {
		if n := len(kept()); n > nodes-2 {
			return fmt.Errorf("%d are left", n)
		}
		return nil
	})
	t.Log(l.Run("pause", "cluster", "--yes").OK().Output())
	atPause := len(kept())
	// Drift takes a node about every 20 seconds, and one replacement may have begun.
	time.Sleep(time.Minute)
	good := kept()
	if len(good) < atPause-1 {
		t.Fatalf("%d old nodes were left at the pause, and %d a minute later", atPause, len(good))
	}

	t.Log(l.Run("rollback", "cluster", "--yes").OK().Says("were paused by").Output())
	l.ApplyChannel()
	l.Run("resume", "cluster", "--yes").OK()
	expectNewImages(t, l, nodes, 0)
	if now := kept(); !slices.Equal(now, good) {
		t.Errorf("of the nodes that had not changed, %v, only %v are left", good, now)
	}
}

// TestPairsOfCommands runs two commands at once, round after round, and kills or stalls the first.
func TestPairsOfCommands(t *testing.T) {
	const nodes = 3
	random := rand.New(rand.NewPCG(*raceSeed, 0))
	l := lab.New(t)
	spec := bootIngress(l, nodes, "manual")
	expectPoolsUnchanged := rememberPools(t, l, "ingress")
	fewestReady := watchReadyPods(t, l)
	roll := rollCommand("--instance-group=ingress", "--validation-timeout=3m")

	commands := map[string]func() []string{
		"update": func() []string {
			l.Run("replace", "-f", spec.Patch("ingress", fmt.Sprintf("spec: {sysctlParameters: [vm.swappiness=%d]}", random.IntN(100))).File()).OK()
			return []string{"update", "cluster", "--yes"}
		},
		"roll": func() []string { return append(slices.Clone(roll), "--force") },
		"delete": func() []string {
			return []string{"delete", "instance", runningIDs(l, "ingress")[0], "--use-kubeconfig", "--yes", "--validate-count=1"}
		},
		"pause":    func() []string { return []string{"pause", "cluster", "--yes"} },
		"rollback": func() []string { return []string{"rollback", "cluster", "--yes"} },
	}
	names := slices.Sorted(maps.Keys(commands))
	for round := range *raceRounds {
		a, b, fault := names[random.IntN(len(names))], names[random.IntN(len(names))], []string{"none", "kill", "stall"}[random.IntN(3)]
		delay, overlap := time.Duration(random.IntN(8000))*time.Millisecond, time.Duration(random.IntN(4000))*time.Millisecond
		t.Logf("round %d: %s, then %s after %s; fault: %s", round, a, b, delay, fault)
		stop := l.FollowChannel()
		firstArgs, secondArgs := commands[a](), commands[b]()
		first := l.Start(firstArgs...)
		time.Sleep(delay)
		second := l.Start(secondArgs...)
		time.Sleep(overlap)
		switch {
		case first.Ended():
		case fault == "kill":
			first.Kill()
		case fault == "stall":
			// It outlasts the Lease and the cluster's lock.
			first.Signal(syscall.SIGSTOP)
			time.Sleep(45 * time.Second)
			first.Signal(syscall.SIGCONT)
		}
		// Either may fail, and must end.
		t.Logf("%s\n%s", first.Wait().Output(), second.Wait().Output())

		l.Run("update", "cluster", "--yes").OK()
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

// BenchmarkRoll replaces a static group once by Karpenter's drift and once by a rolling update, both three nodes at a time.
// Each is timed from the apply of the change until the last old instance has gone.
func BenchmarkRoll(b *testing.B) {
	l := lab.New(b)
	spec := bootIngress(l, *rollNodes, "drift")
	l.Kube.Apply(strings.Replace(fmt.Sprintf(spreadWorkload, *rollNodes), "maxUnavailable: 1", "maxUnavailable: 3", 1))
	changes := 0
	replace := func(rollout string, run func()) time.Duration {
		changes++
		old := runningIDs(l, "ingress")
		publishChange(l, spec, fmt.Sprintf(`{metadata: {annotations: {kops-karpenter/settings: "rollout: %s"}}, spec: {rollingUpdate: {maxSurge: 3}, sysctlParameters: [vm.swappiness=%d]}}`, rollout, changes))
		l.ApplyChannel()
		start := time.Now()
		run()
		l.Wait("the old instances to go", func() error {
			if slices.ContainsFunc(runningIDs(l, "ingress"), func(id string) bool { return slices.Contains(old, id) }) {
				return errors.New("some are left")
			}
			return nil
		})
		took := time.Since(start)
		l.Settle()
		return took
	}
	for b.Loop() {
		drift := replace("drift", func() {})
		roll := replace("manual", func() { l.Run(rollCommand("--instance-group=ingress")...).OK() })
		b.ReportMetric(drift.Seconds(), "drift-s")
		b.ReportMetric(roll.Seconds(), "roll-s")
		b.ReportMetric(roll.Seconds()/drift.Seconds(), "roll/drift")
	}
}
