package nodes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func force(o *ops.RollOptions)   { o.Force = true }
func preview(o *ops.RollOptions) { o.Yes = false }

func TestRollKeepsToItsPace(t *testing.T) {
	for _, c := range []struct {
		name, size, settings    string
		fewestReady, mostClaims int
	}{
		{"static", static, "", 3, 4},
		{"static, surge of two", static, "maxSurge: 2", 3, 5},
		{"static, surge as a percentage", static, `maxSurge: "34%"`, 3, 5},
		{"static, no surge", static, "maxSurge: 0", 2, 4},
		{"static, surge and one unavailable", static, "maxSurge: 1, maxUnavailable: 1", 2, 4},
		{"static at its limit", staticMax, "", 2, 3},
		{"static at its limit, two unavailable", staticMax, "maxUnavailable: 2", 1, 3},
		{"dynamic", dynamic, "", 3, 4},
		{"dynamic, surge of two", dynamic, "maxSurge: 2", 3, 5},
		{"dynamic at its limit", "limits: {nodes: 3}", "", 2, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, c.size, c.settings, func(w *world) {
				w.drift()
				w.expect(w.roll())
				w.expectAtRest(0)
				w.expectSaid("web [3/3, ", "NodePoolDrifted")
				if got := w.seen(); got.launched != 3 || got.fewestReady != c.fewestReady || got.mostClaims != c.mostClaims || c.fewestReady == 3 && got.stranded > 0 {
					w.t.Errorf("got %+v, want 3 launches and from %d ready nodes to %d claims", got, c.fewestReady, c.mostClaims)
				}
			})
		})
	}
}

func TestRollUsesAReplacementThatKarpenterLeftOver(t *testing.T) {
	for _, size := range []string{static, staticSpare} {
		inWorld(t, size, "", func(w *world) {
			w.drift()
			w.edit(func() {
				w.slowToShrink = true
				w.patch("nodepools", "web", `{"spec":{"replicas":4}}`)
			})
			w.tick()
			w.edit(func() { w.patch("nodepools", "web", `{"spec":{"replicas":3}}`) })
			w.expect(w.roll())
			w.expectAtRest(0)
			if w.seen().launched != 3 || w.seen().fewestReady != 3 {
				w.t.Errorf("got %+v, want 3 launches and never fewer than 3 ready nodes", w.seen())
			}
			if strings.Contains(w.log.String(), "old node first") {
				w.t.Error("the pool was taken for one without room")
			}
		})
	}
}

func TestRollGetsPastAMiscountOfKarpenters(t *testing.T) {
	inWorld(t, staticSpare, "", func(w *world) {
		w.drift()
		w.edit(func() { w.phantoms = 1 })
		w.expect(w.roll(func(o *ops.RollOptions) { o.ValidationTimeout = 90 * time.Second }))
		w.expectAtRest(0)
		w.expectSaid("lifting the node limit")
		if got := w.seen(); got.fewestReady != 3 || got.mostClaims != 4 {
			w.t.Errorf("got %+v, want from 3 ready nodes to the limit of 4 claims", got)
		}
	})
}

// Karpenter may have read the budgets just before the run paused them, and act on them at any point of its first step.
func TestRollKeepsThePoolFullWhenKarpenterActsDespiteThePause(t *testing.T) {
	for _, size := range []string{staticSpare, static} {
		for n, begun := 1, true; begun; n++ {
			inWorld(t, size, "", func(w *world) {
				w.drift()
				begun = false
				left := n
				w.expect(roll(w.t.Context(), w.fleetVia(transportFunc(func(r *http.Request) (*http.Response, error) {
					w.edit(func() {
						if w.pools()[0].Annotations[api.RestoreAnnotation] != "" && w.launched == 0 {
							if left--; left == 0 {
								begun = w.disrupt(w.first[2])
							}
						}
					})
					return w.RoundTrip(r)
				})), w.options()))
				w.expectAtRest(0)
				if got := w.seen(); got.fewestReady != 3 || n == 1 && !begun {
					w.t.Errorf("%q, at request %d: got %+v, want never fewer than 3 ready nodes", size, n, got)
				}
			})
		}
	}
}

func TestRollCarriesOnAfterAStopAtAnyWrite(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		for _, kill := range []bool{false, true} {
			t.Run(fmt.Sprintf("%.8s kill=%t", size, kill), func(t *testing.T) {
				t.Parallel()
				for n, stopped := 1, true; stopped; n++ {
					inWorld(t, size, "maxSurge: 2", func(w *world) {
						o := w.options()
						o.Force = true
						stopped = w.stopAfter(n, kill, func(ctx context.Context, f *live.Fleet) error { return roll(ctx, f, o) })
						fmt.Fprintf(&w.log, "--- stopped after write %d\n", n)
						w.edit(func() {
							if state := w.poolState(); !kill && (state != w.pool || len(w.objects["leases"]) > 0) {
								w.t.Errorf("an interrupt left its Lease, or the pool %s", state)
							}
							// Once the last old node has gone, --force is a new request.
							o.Force = sets.New(w.claimNames()...).HasAny(w.first...)
						})
						w.expect(roll(w.t.Context(), w.fleet(), o))
						w.expectAtRest(0)
						if w.seen().fewestReady < 3 || w.seen().launched > 5 {
							w.t.Errorf("got %+v", w.seen())
						}
					})
				}
			})
		}
	}
}

func TestRollStopsWhenNewNodesFailToJoin(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		inWorld(t, size, "maxSurge: 3", func(w *world) {
			w.drift()
			w.edit(func() { w.noJoins = true })
			w.expect(w.roll(func(o *ops.RollOptions) { o.FailOnValidate = false }), "new nodes fail to join", "has not joined the cluster")
			w.expectAtRest(3)
			if w.seen().launched != 1 {
				w.t.Errorf("launched %d nodes of an unproven spec", w.seen().launched)
			}
		})
	}
	inWorld(t, staticMax, "maxUnavailable: 3", func(w *world) {
		w.drift()
		w.edit(func() { w.noJoins = true })
		w.expect(w.roll(func(o *ops.RollOptions) { o.FailOnValidate = false }), "new nodes fail to join")
		w.expectAtRest(2)

		// The spec is corrected, which puts the stuck claim out of date too.
		w.edit(func() {
			w.patch("nodepools", "web", `{"metadata":{"annotations":{"karpenter.sh/nodepool-hash":"1"}}}`)
			time.AfterFunc(time.Second, func() { w.edit(func() { w.noJoins = false }) })
		})
		w.expect(w.roll())
		w.expectAtRest(2)
	})
}

func TestRollSpreadsANodesPodsOverSmallerNodes(t *testing.T) {
	crowd := func(w *world) {
		w.edit(func() {
			for i := range 3 {
				w.apply("pods", fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: more-%d}, spec: {nodeName: node-%s}, status: {phase: Running}}", i, w.first[0]))
			}
			w.mostPods = 1
		})
		w.drift()
	}
	one := func(o *ops.RollOptions) { o.MaxNodes = 1 }
	inWorld(t, "limits: {nodes: 7}", "", func(w *world) {
		crowd(w)
		w.expect(w.roll(one))
		if seen := w.seen(); seen.launched != 4 {
			t.Errorf("got %+v, want a node for each of four pods", seen)
		}
	})
	inWorld(t, "limits: {nodes: 4}", "", func(w *world) {
		crowd(w)
		w.expect(w.roll(one), "new nodes fail to launch", "maxSurge: 0")
		w.expectAtRest(3)
	})
}

func TestRollStopsWhenReplacementsHaveDrifted(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() { w.drifting = true })
		w.expect(w.roll(force), "was launched during this run and already needs updating (Drifted)")
		w.expectAtRest(2)
	})
}

func TestRollNamesWhatProtectsANode(t *testing.T) {
	const protected = `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"true"}}}`
	for want, protect := range map[string]func(w *world){
		"is protected by PodDisruptionBudget shop/keep-a": func(w *world) { w.protect("a") },
		"pod shop/a on node node-web-":                    func(w *world) { w.edit(func() { w.patch("pods", "a", protected) }) },
		"has karpenter.sh/do-not-disrupt":                 func(w *world) { w.edit(func() { w.patch("nodes", "node-"+w.first[0], protected) }) },
	} {
		inWorld(t, static, "", func(w *world) {
			w.drift()
			protect(w)
			w.expect(w.roll(), "gave up after 30s", want)
			w.expectSaid("web [2/3, ", want)
			w.expectAtRest(1)
		})
	}
}

func TestRollOverrulesABudgetOnlyAfterTheTimeout(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.drift()
		w.protect("a")
		w.expect(w.roll(func(o *ops.RollOptions) { o.FailOnDrainError = false }))
		w.expectSaid("gave up after 30s", "PodDisruptionBudget shop/keep-a; deleting the pods all the same")
		w.expectAtRest(0)
	})
}

func TestRollRefusals(t *testing.T) {
	inWorld(t, staticMax, "maxSurge: 1, maxUnavailable: 0", func(w *world) {
		w.expect(w.roll(force), "at its limits and maxUnavailable is 0")
		w.expect(w.roll(func(o *ops.RollOptions) { o.Groups = []string{"wbe"} }), `"wbe" not found`)
		w.expectAtRest(3)
	})
	inWorld(t, static, "drainAndTerminate: false", func(w *world) {
		w.drift()
		w.expect(w.roll(force))
		w.expectSaid("not replacing 3 nodes")
		w.expectAtRest(3)
	})
	inWorld(t, static, "", func(w *world) {
		w.drift()
		w.edit(func() { w.listError = errors.New("throttled") })
		w.expect(w.roll(), "throttled")
		w.edit(func() { w.listError = nil })
		down := transportFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("no route") })
		w.expect(roll(w.t.Context(), w.fleetVia(down), w.options()), "no route", "--cloudonly")
		w.edit(func() { w.patch("deployments", "karpenter", `{"status":{"availableReplicas":0}}`) })
		w.expect(w.roll(), "the controller kube-system/karpenter is not running")
		w.expectAtRest(3)
	})
}

func TestRollLeavesAnotherRunAlone(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.drift()
		first, o := w.fleet(), w.options()
		first.Progress = &logBuffer{}
		done := make(chan error)
		go func() { done <- roll(w.t.Context(), first, o) }()
		time.Sleep(3 * time.Second)
		w.expect(w.roll(), "another rolling update or deletion is working on NodePool web")
		w.expect(<-done)
		w.expectAtRest(0)
	})
}

func TestRollWaitsForThePublishedObjects(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		script := string(must(must(published.ReadManifest(w.t.Context(), w.base)).Groups["web"].NodeClass.MarshalJSON()))
		w.edit(func() { w.patch("ec2nodeclasses", "web", `{"spec":{"userData":"older"}}`) })
		w.expect(w.roll(preview))
		w.expectSaid("Pending", "differs from the published one in spec.userData", "Must specify --yes")
		w.expect(w.roll(), "waiting for the cluster to hold what was published")

		time.AfterFunc(20*time.Second, func() {
			w.drift()
			w.edit(func() { w.patch("ec2nodeclasses", "web", script) })
		})
		w.expect(w.roll())
		w.expectAtRest(0)
	})
}

func TestRollReplacesOnlyWhatNeedsIt(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.expect(w.roll())
		w.expectSaid("No rolling-update required.")
		w.edit(func() {
			w.patch("nodes", "node-"+w.first[1], `{"metadata":{"annotations":{"kops.k8s.io/needs-update":""}}}`)
			w.instances = append(w.instances, provider.Instance{ID: "i-lost", ProviderID: "aws:///a/i-lost", NodePool: "web", State: provider.InstanceStopped})
		})
		w.expect(w.roll(preview))
		w.expectAtRestBut(1)
		w.expect(w.roll())
		w.expectSaid("removing i-lost", "replacing node-"+w.first[1]+" (NeedsUpdateAnnotation")
		w.expectAtRest(2)
	})
}

// expectAtRestBut checks that nothing was launched or deleted, with that many instances beside the group's three.
func (w *world) expectAtRestBut(extra int) {
	w.t.Helper()
	if instances := must(w.List(w.t.Context())); len(instances) != 3+extra || w.seen().launched > 0 {
		w.t.Errorf("the instances are %v", instances)
	}
}

func TestInteractiveRollAsksAfterEachNode(t *testing.T) {
	inWorld(t, static, "maxSurge: 3", func(w *world) {
		var asked []string
		w.expect(w.roll(force, func(o *ops.RollOptions) {
			o.Confirm = func(replaced string) (bool, error) {
				if asked = append(asked, replaced); len(asked) == 2 {
					return false, errors.New("declined")
				}
				return true, nil
			}
		}), "declined")
		if fmt.Sprint(asked) != "[1 of 3 nodes of web 2 of 3 nodes of web]" {
			w.t.Errorf("asked after %q", asked)
		}
		w.expectAtRest(1)
	})
}

func TestCloudOnlyRollGoesByTheBootScript(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		script := must(published.ReadManifest(w.t.Context(), w.base)).Groups["web"].Script()
		w.scripts = map[string]string{"i-" + w.first[0]: script, "i-" + w.first[1]: "older", "i-" + w.first[2]: script + "\n"}
		w.expect(roll(w.t.Context(), w.fleetVia(nil), w.options()))
		w.expectSaid("deleted i-" + w.first[1] + " without a drain")
		w.expectAtRestBut(-1)
		o := w.options()
		o.Force = true
		w.expect(roll(w.t.Context(), w.fleetVia(nil), o))
		w.expectAtRestBut(-3)
	})
}
