package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// publishHeld does what an update does to a group under a canary, before it changes the nodes.
func (w *world) publishHeld() {
	f, now := w.fleet(), time.Now().UTC().Truncate(time.Second)
	ran := live.Baseline{}
	ran.Note(must(f.API.Pods(w.t.Context())), now)
	w.write(api.EarlierPath("web"), string(mustJSON(published.Earlier{Version: 1, Update: 1, Replaced: now, Ran: ran.List()})))
	w.expect(editPools(w.t.Context(), f, func(pool *unstructured.Unstructured) {
		published.SetHold(pool, &published.Hold{Update: 1, Since: now, Canary: true})
	}, func(h *published.History) {
		h.Add(ops.HistoryEntry{Groups: []ops.Rollout{{Group: "web", Outcome: ops.Held}}})
	}))
}

// allowDrift gives the group a budget, in place of that of rollout: manual.
func (w *world) allowDrift(budget string) {
	w.expect(editPools(w.t.Context(), w.fleet(), func(pool *unstructured.Unstructured) {
		must(0, unstructured.SetNestedSlice(pool.Object, []any{*parse[map[string]any](must(yaml.YAMLToJSON([]byte(budget))))}, "spec", "disruption", "budgets"))
	}, nil))
	w.edit(func() { w.pool = w.poolState() })
}

func rollOut(ctx context.Context, f *live.Fleet) ([]ops.Rollout, error) {
	return RollOut(ctx, f, RolloutOptions{Groups: []string{"web"}})
}

// expectRollout carries on with the group, and checks how that ends, and what the history and the hold then say.
func (w *world) expectRollout(outcome ops.Outcome, untested ...string) {
	w.t.Helper()
	ends, err := rollOut(w.t.Context(), w.fleet())
	w.expect(err)
	noted := must(published.ReadHistory(w.t.Context(), w.base)).Of(1, "web")
	if noted.Outcome != outcome || !slices.Equal(noted.Untested, untested) || w.isHeld() != (outcome == ops.Held) {
		w.t.Errorf("it ended as %v, the history has %v, and held is %t; want %s with %v untested", ends, noted, w.isHeld(), outcome, untested)
	}
}

func (w *world) isHeld() bool {
	return must(published.ReadManifest(w.t.Context(), w.base)).Groups["web"].Hold() != nil
}

func (w *world) expectGoingBack(texts ...string) {
	w.t.Helper()
	_, err := rollOut(w.t.Context(), w.fleet())
	w.expect(err, texts...)
	if bad, is := errors.AsType[*BadNodesError](err); !is || bad.Update != 1 || !w.isHeld() {
		w.t.Errorf("the group is not held, or is not to go back: %v", err)
	}
}

func TestACanaryStopsOnceEveryWorkloadHasRunOnANewNode(t *testing.T) {
	inWorld(t, dynamic, "", func(w *world) {
		w.allowDrift(`nodes: "1"`)
		w.deployAlone("", "c")
		w.publishHeld()
		w.drift()
		start := time.Now()
		w.expectRollout(ops.Released)
		if took := time.Since(start); took < canarySoak || took > 2*canarySoak {
			t.Errorf("one step and its soak took %s", took)
		}
		w.expectSaid("starting a second pod of Deployment shop/c")
		w.expectAtRest(2)
		w.expectNoGap()
	})
}

func TestACanaryNamesWhatItCannotTry(t *testing.T) {
	inWorld(t, dynamic, "", func(w *world) {
		w.allowDrift(`nodes: "1"`)
		w.own("batch/v1", "Job", "report")
		w.deployAlone("", "a", "b")
		w.protect("b")
		w.publishHeld()
		w.drift()
		w.expectRollout(ops.Released, "Deployment shop/b", "Job shop/report")
		w.expectAtRest(2)
	})
}

func TestACanaryWaitsForTheBudgetsHours(t *testing.T) {
	inWorld(t, dynamic, "", func(w *world) {
		// The fake clock starts at midnight.
		w.allowDrift(`{nodes: "0", schedule: "0 0 * * *", duration: 1h}`)
		w.deployAlone("", "a")
		w.publishHeld()
		w.drift()
		w.expectRollout(ops.Held)
		if w.seen().launched > 0 {
			t.Error("a node was launched outside the budget's hours")
		}
		time.Sleep(time.Hour)
		w.expectRollout(ops.Released)
	})
}

func TestAStaticPoolWithALimitIsRolledToTheEnd(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.allowDrift(`nodes: "1"`)
		w.deployAlone("", "a")
		w.publishHeld()
		w.drift()
		w.expectRollout(ops.Finished)
		w.expectAtRest(0)
	})
}

func TestACanaryEndsTheSameWhereverItIsKilled(t *testing.T) {
	for _, f := range []fault{healthy, crashes, restarts} {
		for n, stopped := 1, true; stopped; n++ {
			inWorld(t, dynamic, "", func(w *world) {
				w.allowDrift(`nodes: "1"`)
				w.deployAlone("", "b")
				w.publishHeld()
				w.badImage("b", f)
				stopped = w.stopAfter(n, true, func(ctx context.Context, fleet *live.Fleet) error {
					_, err := RollOut(ctx, fleet, RolloutOptions{Groups: []string{"web"}, Soak: 21 * time.Second})
					return unlessBadNodes(err)
				})
				if f == healthy {
					w.expectRollout(ops.Released)
				} else {
					w.expectGoingBack("Deployment shop/b ", "pod b-", "on node node-web-")
				}
				time.Sleep(time.Second)
				w.expectNoGap()
			})
		}
	}
}

func TestARollPicksNodesByTheirWorkloads(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.deployAlone("", "c")
		w.badImage("c", crashes)
		start := time.Now()
		w.expect(w.roll(func(o *ops.RollOptions) { o.MaxNodes, o.ValidationTimeout = 1, time.Hour }), "Deployment shop/c ")
		if took := time.Since(start); took > time.Minute {
			t.Errorf("a crash was reported after %s", took)
		}
	})
	inWorld(t, static, "", func(w *world) {
		w.deployAlone("", "b", "c")
		w.drift()
		w.expect(w.roll(func(o *ops.RollOptions) { o.MaxNodes = 1 }))
		w.expectSaid("not tried on a new node: Deployment shop/c")
	})
}

func TestACanaryThatHasTriedNothingKeepsTheHold(t *testing.T) {
	inWorld(t, dynamic, "", func(w *world) {
		w.allowDrift(`nodes: "1"`)
		w.deploy()
		for _, pod := range []string{"a", "b", "c"} {
			w.protect(pod)
		}
		w.publishHeld()
		w.drift()
		_, err := rollOut(w.t.Context(), w.fleet())
		if w.expect(err, "PodDisruptionBudget shop/keep-"); unlessBadNodes(err) == nil || !w.isHeld() {
			t.Errorf("the group is released, or is to go back: %v", err)
		}
	})
}

func TestGoingBackSaysIfABadNodeIsLeft(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.expect(editPools(w.t.Context(), w.fleet(), func(pool *unstructured.Unstructured) {
			published.SetHold(pool, &published.Hold{Update: 1, Failure: "a crash"})
		}, nil))
		w.edit(func() { w.patch("pods", "a", `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`) })
		w.drift()
		_, err := rollOut(w.t.Context(), w.fleet())
		if w.expect(err, "pod shop/a ", "do-not-disrupt"); !w.isHeld() {
			t.Error("the group is released")
		}
	})
}

func TestWhatIsPutDownToAChange(t *testing.T) {
	// once acts at the first tick at which a pod runs on a new node.
	once := func(w *world, act func(pod *corev1.Pod)) {
		w.edit(func() {
			w.operator = func() {
				for _, pod := range w.workloadPods() {
					if w.operator != nil && pod.Spec.NodeName != "" && !slices.Contains(w.first, strings.TrimPrefix(pod.Spec.NodeName, "node-")) {
						w.operator = nil
						act(pod)
					}
				}
			}
		})
	}
	for name, c := range map[string]struct {
		arrange func(w *world)
		want    string
	}{
		"an old node that fails meanwhile": {func(w *world) {
			once(w, func(*corev1.Pod) {
				w.patch("nodes", "node-"+w.first[2], `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
			})
		}, "held"},
		"a bad release of the workload meanwhile": {func(w *world) {
			once(w, func(pod *corev1.Pod) {
				w.faultOf = func(other *corev1.Pod) fault { return lo.Ternary(other.Name == pod.Name, crashes, healthy) }
				w.patch("pods", pod.Name, `{"metadata":{"labels":{"pod-template-hash":"6e"},"ownerReferences":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"front-6e","controller":true}]}}`)
			})
		}, "released"},
		"a node for pending pods that does not join": {func(w *world) {
			w.edit(func() { w.noJoins = true; w.create(w.pools()[0]) })
		}, "back"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, dynamic, "", func(w *world) {
				w.allowDrift(`nodes: "1"`)
				w.deploy()
				w.publishHeld()
				w.drift()
				c.arrange(w)
				_, err := rollOut(w.t.Context(), w.fleet())
				if got := lo.If(err == nil, "released").ElseIf(unlessBadNodes(err) == nil, "back").Else("held"); got != c.want {
					t.Errorf("the group is %s, want %s: %v", got, c.want, err)
				}
			})
		})
	}
}

func TestNodesAboveALowerLimitAreRemoved(t *testing.T) {
	inWorld(t, "limits: {nodes: 3}", "", func(w *world) {
		w.expect(editPools(w.t.Context(), w.fleet(), func(pool *unstructured.Unstructured) {
			must(0, unstructured.SetNestedField(pool.Object, "1", "spec", "limits", "nodes"))
			published.SetHold(pool, &published.Hold{Update: 1, Shrinks: true})
		}, nil))
		ends, err := rollOut(w.t.Context(), w.fleet())
		w.expect(err)
		time.Sleep(2 * bootTime)
		w.edit(func() {
			if len(w.instances) != 1 || w.launched > 0 || fmt.Sprint(ends) != "[web: 2 nodes removed.]" {
				t.Errorf("%d instances are left after %d launches: %v", len(w.instances), w.launched, ends)
			}
		})
	})
}
