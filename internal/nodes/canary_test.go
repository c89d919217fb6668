package nodes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// own makes the three pods those of one controller.
func (w *world) own(apiVersion, kind, name string) {
	w.edit(func() {
		for _, pod := range []string{"a", "b", "c"} {
			w.patch("pods", pod, fmt.Sprintf(`{"metadata":{"uid":%q,"labels":{"tier":"front","pod-template-hash":"5d"},
				"ownerReferences":[{"apiVersion":%q,"kind":%q,"name":%q,"uid":"owner","controller":true}]}}`, pod, apiVersion, kind, name))
		}
	})
	time.Sleep(time.Second)
}

// deploy makes the three pods those of the Deployment shop/front.
func (w *world) deploy() {
	w.edit(func() {
		w.apply("deployments", "{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: front}, spec: {replicas: 3, selector: {matchLabels: {tier: front}}}}")
	})
	w.own("apps/v1", "ReplicaSet", "front-5d")
}

// badImage puts every node out of date, and gives the pods whose names start so a fault on the new nodes.
func (w *world) badImage(prefix string, f fault) {
	w.drift()
	w.edit(func() {
		w.faultOf = func(pod *corev1.Pod) fault {
			if slices.Contains(w.first, strings.TrimPrefix(pod.Spec.NodeName, "node-")) || !strings.HasPrefix(pod.Name, prefix) {
				return healthy
			}
			return f
		}
	})
}

func TestBadImageCostsOneNode(t *testing.T) {
	for _, size := range []string{static, staticMax, dynamic} {
		inWorld(t, size, "maxSurge: 3, maxUnavailable: 3", func(w *world) {
			w.deploy()
			w.badImage("", crashes)
			w.expect(w.roll(), "Deployment shop/front ran on the old nodes, and fails on the new ones: pod ", " on node node-web-", "(CrashLoopBackOff)",
				"kops-karpenter rollback cluster --name shop.k8s.local --instance-group web --yes")
			w.expectAtRest(2)
			w.expect(w.roll(), "Deployment shop/front ran on the old nodes", "rollback cluster")
			w.expectAtRest(2)

			// After a rollback only the new node is out of date. Its pod's budget is spent, on that very pod.
			w.edit(func() {
				bad := "node-" + slices.DeleteFunc(w.claimNames(), func(name string) bool { return slices.Contains(w.first, name) })[0]
				w.faultOf = func(pod *corev1.Pod) fault {
					if pod.Spec.NodeName == bad {
						return crashes
					}
					return healthy
				}
				w.patch("nodepools", "web", `{"metadata":{"annotations":{"karpenter.sh/nodepool-hash":"1"}}}`)
				w.apply("poddisruptionbudgets", "{metadata: {namespace: shop, name: front}, spec: {selector: {matchLabels: {tier: front}}}, status: {currentHealthy: 2, desiredHealthy: 2}}")
				if slices.ContainsFunc(w.nodes(), func(n *corev1.Node) bool { return len(n.Spec.Taints) > 0 }) {
					w.t.Error("a node that stays has kept its taint")
				}
			})
			w.expect(w.roll())
			if w.expectAtRest(2); w.seen().launched != 2 {
				w.t.Errorf("got %+v, want the bad node and its replacement", w.seen())
			}
		})
	}
}

func TestBadImageCostsOneNodeWhereverTheRunIsKilled(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		for n, stopped := 1, true; stopped; n++ {
			inWorld(t, size, "", func(w *world) {
				w.deploy()
				w.badImage("", unready)
				stopped = w.stopAfter(n, true, func(ctx context.Context, f *live.Fleet) error {
					if err := roll(ctx, f, w.options()); !progress.IsTimeout(err) {
						return err
					}
					return nil
				})
				w.expect(w.roll(), "Deployment shop/front has 2 of 3 ready pods")
				w.expectAtRest(2)
			})
		}
	}
}

func TestRollSaysHowToFreeAPodThatIsNotReady(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() { w.faultOf = func(*corev1.Pod) fault { return crashes } })
		w.deploy()
		w.protect("a")
		w.drift()
		w.expect(w.roll(), "PodDisruptionBudget shop/keep-a though it is not ready", "AlwaysAllow")
	})
}

func TestRerunGoesOnOnceTheWorkloadsAreReady(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.deploy()
		w.badImage("", unready)
		w.expect(w.roll(), "gave up after 30s", "has 2 of 3 ready pods")
		w.expect(w.roll(), "has 2 of 3 ready pods", "An earlier run made that step")
		w.edit(func() { w.faultOf = func(*corev1.Pod) fault { return healthy } })
		w.expect(w.roll())
		w.expectAtRest(0)
		w.edit(func() {
			for _, claim := range w.claims() {
				if claim.Annotations[api.UncheckedAnnotation] != "" {
					t.Errorf("NodeClaim %s is still marked", claim.Name)
				}
			}
		})
	})
}

func TestRollGoesOnRegardlessIfTold(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.deploy()
		w.badImage("", crashes)
		w.expect(w.roll(func(o *ops.RollOptions) { o.FailOnValidate = false }))
		w.expectSaid("Going on, as --fail-on-validate-error is false")
		w.expectAtRest(0)
	})
}

func TestRollKeepsTheOldNodeIfADaemonFailsOnTheNew(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() { w.daemons = true })
		w.badImage("agent-", unready)
		w.expect(w.roll(), "DaemonSet shop/agent: pod agent-node-web-", "rollback cluster")
		w.expectAtRest(3)
	})
}

func TestWhatDoesNotStopARoll(t *testing.T) {
	// later changes the world once the first pod has moved.
	later := func(w *world, change func(pod string)) {
		w.badImage("", unready)
		time.AfterFunc(20*time.Second, func() {
			w.edit(func() {
				for _, pod := range w.workloadPods() {
					if w.faultOf(pod) == unready {
						change(pod.Name)
					}
				}
				w.faultOf = func(*corev1.Pod) fault { return healthy }
			})
		})
	}
	for name, arrange := range map[string]func(w *world){
		"a workload that was broken": func(w *world) {
			w.edit(func() { w.faultOf = func(*corev1.Pod) fault { return crashes } })
			w.deploy()
			w.drift()
		},
		"a daemon that was broken": func(w *world) {
			w.edit(func() {
				w.daemons, w.faultOf = true, func(*corev1.Pod) fault { return crashes }
				for _, name := range w.first {
					w.addDaemon("node-" + name)
				}
			})
			w.drift()
		},
		"a workload that is scaled down": func(w *world) {
			w.deploy()
			later(w, func(pod string) {
				w.remove("pods", pod)
				w.patch("deployments", "front", `{"spec":{"replicas":2}}`)
			})
		},
		"a Job that finishes": func(w *world) {
			w.own("batch/v1", "Job", "report")
			later(w, func(pod string) { w.remove("pods", pod) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, static, "", func(w *world) {
				arrange(w)
				w.expect(w.roll(func(o *ops.RollOptions) { o.Soak = time.Minute }))
				w.expectAtRest(0)
			})
		})
	}
}

func TestRollStopsForAPodThatIsNotCreatedAgain(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.deploy()
		w.badImage("", unready)
		time.AfterFunc(20*time.Second, func() { w.edit(func() { w.remove("pods", "a") }) })
		w.expect(w.roll(), "Deployment shop/front has 2 of 3 ready pods: its controller has yet to create a pod")
	})
}

func TestRestartsCountOnlyInASoak(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.deploy()
		w.badImage("", restarts)
		w.expect(w.roll(func(o *ops.RollOptions) { o.Soak = time.Minute }), "Deployment shop/front ", "has restarted", "rollback cluster")
		w.expectAtRest(2)
		// The step has not passed, so a rerun without the flag does not pass it either.
		w.expect(w.roll(), "has restarted", "An earlier run made that step")
		w.expectAtRest(2)
	})
	inWorld(t, static, "", func(w *world) {
		w.deploy()
		w.badImage("", restarts)
		w.expect(w.roll())
		w.expectAtRest(0)
	})
}

func TestMaxNodes(t *testing.T) {
	inWorld(t, static, "maxSurge: 3", func(w *world) {
		w.drift()
		w.expect(w.roll(func(o *ops.RollOptions) { o.MaxNodes = -1 }), "must not be negative")
		w.expect(w.roll(func(o *ops.RollOptions) { o.MaxNodes = 2 }))
		w.expectSaid("Stopped at --max-nodes=2. Remaining: 1 node of web.")
		w.expectAtRest(1)
		w.expect(w.roll(func(o *ops.RollOptions) { o.MaxNodes = 1 }))
		w.expectSaid("Rolling update completed")
		w.expectAtRest(0)
	})
}
