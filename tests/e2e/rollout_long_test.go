//go:build e2e && long

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var rolloutNodes = flag.Int("nodes", 30, "the size of the group in BenchmarkRollout")

// vary makes a version that no earlier round has rolled back.
func (s *shop) vary(round int) {
	s.spec.Patch("ingress", fmt.Sprintf("spec: {sysctlParameters: [vm.swappiness=%d]}", round))
}

// TestEachWorkloadIsProven merges, for each workload in turn, an image on which only that one crashes.
func TestEachWorkloadIsProven(t *testing.T) {
	t.Parallel()
	s := openShopOnAWS(t, 10, 12, "spec: {rollingUpdate: {maxSurge: 3}}")
	random := rand.New(rand.NewPCG(*raceSeed, 0))
	for round, i := range random.Perm(len(s.replicas)) {
		victim, after := fmt.Sprintf("app%02d", i), time.Duration(random.IntN(2))*30*time.Second
		t.Logf("round %d: %s, with %d pods, crashes after %s", round, victim, s.replicas[victim], after)
		s.vary(round)
		heal := s.breakOnNewImage(victim, after)
		s.expectRolledBack(s.update(), victim, after)
		heal()
	}
}

// killAt kills an update once it has said the text, and checks that no further node goes while it is left alone.
func (s *shop) killAt(text string) {
	s.t.Helper()
	run := s.Start(append(s.updateCommand(), everyWait)...)
	run.WaitFor(text)
	run.Kill()
	staying := func() []string {
		return lo.FilterMap(s.Kube.NodeClaims("ingress"), func(c karpv1.NodeClaim, _ int) (string, bool) { return c.Name, c.DeletionTimestamp == nil })
	}
	before := staying()
	// Karpenter looks for nodes to disrupt every 10 seconds.
	time.Sleep(25 * time.Second)
	if gone := lo.Without(before, staying()...); len(gone) > 0 {
		s.t.Errorf("after a kill at %q, %v have gone", text, gone)
	}
	s.expireLeases()
}

// TestRolloutKilledAtEachPhase kills each run one phase later than the last.
func TestRolloutKilledAtEachPhase(t *testing.T) {
	t.Parallel()
	s := openShopOnAWS(t, 10, 12, "spec: {rollingUpdate: {maxSurge: 3}}")
	proving := []string{"waiting for the cluster to hold", "waiting for the replacement", "starting a second pod", " to go: ", "watching the workloads"}

	t.Log("a bad image")
	victim := s.lastLonePod()
	heal := s.breakOnNewImage(victim, 0)
	for _, phase := range append(proving, "stopping: ", "is being rolled back", "] removed ") {
		s.killAt(phase)
	}
	s.expectRolledBack(s.update(), victim, 0)

	t.Log("a good image")
	heal()
	s.vary(1)
	for _, phase := range proving {
		s.killAt(phase)
	}
	t.Log("\n" + s.update().OK().Output())
	s.expectNoGap()
	s.awaitNewImage()
	s.expectAtRest()
}

// lastLonePod names a workload of one pod that the first steps leave out, as its node has the fewest workloads.
func (s *shop) lastLonePod() string {
	lone := s.lonePods()
	return lone[len(lone)-1]
}

func TestRolloutOfOtherShapes(t *testing.T) {
	t.Parallel()
	t.Run("a dynamic group", func(t *testing.T) {
		s := openShopOnAWS(t, 0, 8, `{metadata: {annotations: {kops-karpenter/nodepool: "spec: {disruption: {consolidateAfter: Never}}"}}, spec: {minSize: null, maxSize: 20}}`)
		heal := s.breakOnNewImage("app03", 30*time.Second)
		s.expectRolledBack(s.update(), "app03", 30*time.Second)
		heal()
		s.vary(1)
		t.Log("\n" + s.update("--wait").OK().Says("ingress: every node is up to date").Output())
		if old, _ := s.images(); old > 0 {
			t.Errorf("--wait has left %d old nodes", old)
		}
		s.expectNoGap()
		s.expectAtRest()
	})
	t.Run("a move between zones", func(t *testing.T) {
		s := openShopOnAWS(t, 4, 4, "{}")
		for _, move := range []struct {
			patch string
			want  map[string]int
		}{
			{"spec: {subnets: [a, b]}", map[string]int{"us-east-1a": 2, "us-east-1b": 2}},
			{"spec: {subnets: [b]}", map[string]int{"us-east-1b": 4}},
		} {
			s.spec.Patch("ingress", move.patch)
			t.Log("\n" + s.update("--soak=2s", "--wait").OK().Output())
			s.ApplyChannel()
			s.Settle()
			if got := lo.CountValuesBy(listInstances(t, s.Lab, "ingress"), func(i listedInstance) string { return i.Zone }); !maps.Equal(got, move.want) {
				t.Errorf("after %s the instances are in %v", move.patch, got)
			}
			s.expectNoGap()
			s.expectAtRest()
			s.Run("update", "cluster", "-f", s.spec.File(), "--detailed-exitcode").OK()
		}
	})
}

// BenchmarkRollout makes a good change once under Karpenter's drift and once by default, both three nodes at a time.
// Each is timed from the start of the command until the last old instance has gone. It also times the report of a crash.
func BenchmarkRollout(b *testing.B) {
	s := openShopOnAWS(b, *rolloutNodes, 6, "spec: {rollingUpdate: {maxSurge: 3}}")
	// Drift alone never gets past a lone pod with a budget, so that workload gets a second pod.
	s.deploy("app00", 2, true)
	s.Settle()
	round := 0
	change := func(settings string) time.Duration {
		round++
		s.vary(round)
		s.spec.Patch("ingress", "metadata: {annotations: {kops-karpenter/settings: "+settings+"}}")
		old, start := runningIDs(s.Lab, "ingress"), time.Now()
		s.update().OK()
		s.Wait("the old instances to go", func() error {
			if left := lo.Intersect(old, runningIDs(s.Lab, "ingress")); len(left) > 0 {
				return fmt.Errorf("%d are left", len(left))
			}
			return nil
		})
		defer s.Settle()
		return time.Since(start)
	}
	for b.Loop() {
		drift, canary := change(`"rollout: drift"`), change("null")
		b.ReportMetric(drift.Seconds(), "drift-s")
		b.ReportMetric(canary.Seconds(), "canary-s")
		b.ReportMetric((canary-2*time.Minute).Seconds()/drift.Seconds(), "less-soaks/drift")

		heal := s.breakOnNewImage("app01", 0)
		run := s.Start(s.updateCommand()...)
		s.Wait("a pod to crash", func() error {
			var pods corev1.PodList
			err := s.Kube.Client.List(b.Context(), &pods, client.MatchingLabels{"app": "app01"})
			if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return live.HealthOf(&pod, time.Now()).Crashes > 0 }) {
				return errors.Join(errors.New("none has"), err)
			}
			return nil
		})
		crashed := time.Now()
		run.WaitFor("stopping: Deployment default/app01")
		b.ReportMetric(time.Since(crashed).Seconds(), "report-s")
		run.Wait().Exits(1)
		heal()
		s.spec.Patch("ingress", "spec: {image: "+s.oldImage+"}")
	}
}

func TestHeadroomAndHibernationOnGCE(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	s := openShop(t, l, 2, 2, "spec: {}")
	s.keepsHeadroom("e2-standard-2")
	s.hibernates()
}

// TestAChangeDuringAHibernation merges a bad image at night, and then a good one, for a static group and for a dynamic one.
func TestAChangeDuringAHibernation(t *testing.T) {
	t.Parallel()
	for nodes, patch := range map[int]string{2: "{}", 0: "spec: {minSize: null, maxSize: 5}"} {
		t.Run(lo.Ternary(nodes > 0, "static", "dynamic"), func(t *testing.T) {
			t.Parallel()
			s := openShopOnAWS(t, nodes, 3, patch)
			s.Run("hibernate", "cluster", "--yes").OK()
			heal := s.breakOnNewImage("app01", 0)
			t.Log(s.update().OK().Says(`The change to ingress is tried by "wake cluster"`).Output())
			t.Log(s.Run("wake", "cluster", "--yes").Exits(1).Says("Deployment default/app01 ran on the old nodes", "has been rolled back, and no node of it is left").Output())
			s.Settle()
			if old, fresh := s.images(); old == 0 || fresh > 0 {
				t.Errorf("%d instances have the old image, and %d the bad one", old, fresh)
			}
			s.expectAtRest()
			s.update().Exits(1).Says("this version was rolled back")

			s.Run("hibernate", "cluster", "--yes").OK()
			heal()
			s.vary(1)
			s.update().OK()
			t.Log(s.Run("wake", "cluster", "--yes").OK().Says("has changed while it was hibernated").Output())
			if old, fresh := s.images(); old > 0 || fresh == 0 {
				t.Errorf("%d instances have the old image, and %d the new one", old, fresh)
			}
			t.Log(s.Run("get", "history").OK().Output())
		})
	}
}
