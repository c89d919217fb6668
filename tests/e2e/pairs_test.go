//go:build e2e && long

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

var (
	raceSeed   = flag.Uint64("seed", 1, "the seed of TestPairsOfCommands and TestEachWorkloadIsProven")
	raceRounds = flag.Int("rounds", 10, "how many pairs TestPairsOfCommands runs")
)

// rival is one of the commands that overlap.
type rival struct {
	name string
	// prepare returns the command line.
	prepare func() []string
	// As the first of a pair, it is joined by the second once it says from, or else begins to write. The fault comes within the time.
	from   string
	within time.Duration
}

// rivals runs them on a cluster whose group "ingress" has a workload. The group "spare" is there to be migrated and deleted.
type rivals struct {
	ingressGroup
	changes int
	// heal ends the crash of a bad image.
	heal func()
}

var (
	rivalUpdate = []string{"update", "cluster", "--yes", "--soak=3s", "--accept-rolled-back"}
	rivalRoll   = rollCommand("--instance-group=ingress", "--validation-timeout=3m", "--soak=1s")
)

func (r *rivals) change() []string {
	r.changes++
	r.Run("replace", "-f", r.spec.Patch("ingress", fmt.Sprintf("spec: {sysctlParameters: [vm.swappiness=%d]}", r.changes)).File()).OK()
	return rivalUpdate
}

func (r *rivals) withSpare(args ...string) func() []string {
	return func() []string {
		if r.State("instancegroup/spare") == "" {
			r.Run("create", "-f", r.Spec().Copy("ingress", "spare").Patch("spare", "spec: {minSize: 1, nodeLabels: null}").Only("spare").File()).OK()
			r.Run("update", "cluster", "--yes", "--instance-group=spare").OK()
		}
		return args
	}
}

// all returns the commands, of which the first seven also come second.
func (r *rivals) all() []rival {
	return []rival{
		{"update", r.change, "", 2 * time.Second},
		{"roll", func() []string { return append(slices.Clone(rivalRoll), "--force") }, "] replacing ", 15 * time.Second},
		{"delete instance", func() []string {
			return []string{"delete", "instance", runningIDs(r.Lab, "ingress")[0], "--yes", "--validate-count=1"}
		}, "] replacing ", 10 * time.Second},
		{"pause", func() []string { return []string{"pause", "cluster", "--yes"} }, "", 300 * time.Millisecond},
		{"rollback", func() []string {
			if r.State(api.EarlierPath("ingress")) == "" {
				r.Run(r.change()...).OK()
			}
			return []string{"rollback", "cluster", "--instance-group=ingress", "--yes"}
		}, "", 300 * time.Millisecond},
		{"migrate", r.withSpare(migrateArgs("--instance-group=spare", "--new-name=moved", "--yes")...), "", 25 * time.Second},
		{"delete instancegroup", r.withSpare("delete", "instancegroup", "spare", "--yes"), "", 3 * time.Second},
		{"update, as it proves", r.change, "] replacing ", 12 * time.Second},
		{"update, as it watches", r.change, "watching the workloads", 3 * time.Second},
		{"update, as it goes back", func() []string {
			r.heal = r.Kubelet.Crash(lab.Pods{MachineImage: lab.NewerAMI, Namespace: "default"}, 0)
			r.spec.Patch("ingress", "spec: {image: "+lab.NewerAMI+"}")
			defer r.spec.Patch("ingress", "spec: {image: "+lab.AMI+"}")
			return r.change()
		}, "is being rolled back", 20 * time.Second},
	}
}

// finish does what the commands' errors advise, and removes the groups that the round has added.
func (r *rivals) finish() {
	if r.heal != nil {
		r.heal()
		r.heal = nil
		r.Run("replace", "-f", r.spec.File()).OK()
	}
	r.Run(rivalUpdate...).OK()
	r.Run("resume", "cluster", "--yes").OK()
	r.Run(rivalUpdate...).OK()
	if strings.Contains(r.State("instancegroup/moved"), api.MigrationAnnotation) {
		r.Run(migrateArgs("--yes")...).OK()
	}
	for _, name := range []string{"spare", "moved"} {
		if r.State("instancegroup/"+name) != "" {
			r.Run("delete", "instancegroup", name, "--yes").OK()
		}
	}
	r.Run(rivalRoll...).OK()
}

// expectAgreement checks that the stored specs, the published ones, the pools and the instances all agree.
func (r *rivals) expectAgreement() {
	r.t.Helper()
	r.Run("update", "cluster", "--detailed-exitcode").OK()
	if pools := r.Kube.NodePoolNames(); !slices.Equal(pools, []string{"general", "ingress"}) {
		r.t.Fatalf("the pools are %v", pools)
	}
	r.Wait("every instance to have a claim", func() error {
		instances, claims := r.AWS.Instances("karpenter.sh/nodepool=ingress"), r.Kube.NodeClaims("ingress")
		if left := slices.Concat(runningIDs(r.Lab, "spare"), runningIDs(r.Lab, "moved")); len(instances) != r.size || len(claims) != r.size || len(left) > 0 {
			return fmt.Errorf("there are %d instances and %d claims, and %v of groups that are gone", len(instances), len(claims), left)
		}
		return nil
	})
}

// TestPairsOfCommands runs two commands at once, round after round, and kills or stalls the first.
func TestPairsOfCommands(t *testing.T) {
	random := rand.New(rand.NewPCG(*raceSeed, 0))
	l := lab.New(t)
	l.StartAWS()
	r := &rivals{ingressGroup: bootIngress(t, l, 2, "canary")}
	expectPoolsUnchanged := rememberPools(t, l, "ingress")
	fewestReady := watchReadyPods(t, l)
	takesLock := func(r hooks.Request) bool {
		return r.Action == http.MethodPut && strings.Contains(r.Path, api.LocksPath)
	}

	// In every ten rounds each command comes first once.
	all := r.all()
	firsts, seconds := random.Perm(len(all)), random.Perm(7)
	for round := range *raceRounds {
		a, b, fault := all[firsts[round%len(firsts)]], all[seconds[round%len(seconds)]], []string{"kill", "stall", "kill", "none"}[round%4]
		overlap := time.Duration(random.Float64() * float64(a.within)).Round(time.Millisecond)
		t.Logf("round %d: %s, then %s; fault after %s: %s", round, a.name, b.name, overlap, fault)
		stop := l.FollowChannel()
		// A second update brings a change of its own, which it stores while the first command runs.
		var secondArgs []string
		if b.name != "update" {
			secondArgs = b.prepare()
		}
		firstArgs := a.prepare()
		l.AWS.Reset()
		first := l.Start(firstArgs...)
		for !first.Ended() && (a.from == "" && l.AWS.Count(takesLock) == 0 || !strings.Contains(first.Output(), a.from)) {
			time.Sleep(20 * time.Millisecond)
		}
		if secondArgs == nil {
			secondArgs = b.prepare()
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

		r.finish()
		stop()
		l.ApplyChannel()
		l.Settle()
		expectPoolsUnchanged()
		r.expectAgreement()
		if n := fewestReady(); n < r.size-1 {
			t.Fatalf("the workload fell to %d ready pods, below its budget", n)
		}
	}
}
