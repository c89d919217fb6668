package nodes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// runChannels applies the published pool as channels does, more often than a node takes to join. It applies what it read
// a second before. While the addon is unhealthy it records no hash, and so applies every time.
func (w *world) runChannels(unhealthy bool) {
	ctx := w.t.Context()
	installed := ""
	record := func(hash string) {
		installed = hash
		w.apply("namespaces", fmt.Sprintf(`{metadata: {name: kube-system, annotations: {addons.k8s.io/karpenter.sh: '{"manifestHash":%q}'}}}`, hash))
	}
	if w.edit(func() { record(must(published.AnnouncedHash(ctx, w.base))) }); unhealthy {
		w.edit(func() { record("earlier") })
	}
	go func() {
		for progress.Sleep(ctx, bootTime-2700*time.Millisecond) == nil {
			hash, group := must(published.AnnouncedHash(ctx, w.base)), must(published.ReadManifest(ctx, w.base)).Groups["web"]
			if hash == installed || progress.Sleep(ctx, time.Second) != nil {
				continue
			}
			w.edit(func() {
				if w.applyPool(group); !unhealthy {
					record(hash)
				}
			})
		}
	}()
}

func (w *world) applyPool(group *published.Group) {
	if group == nil {
		delete(w.objects["nodepools"], "web")
		return
	}
	pool := group.NodePools[0]
	if stored := w.objects["nodepools"]["web"]; stored != nil {
		live := parse[unstructured.Unstructured](stored)
		annotations := labels.Merge(live.GetAnnotations(), nil)
		delete(annotations, api.RestoreAnnotation)
		delete(annotations, api.PausedAnnotation)
		live.SetAnnotations(labels.Merge(annotations, pool.GetAnnotations()))
		live.Object["spec"], pool = pool.Object["spec"], live
	}
	w.put("nodepools", pool)
}

// updateOther publishes the addon as an update of something else does: with the pools as their spec has them.
func (w *world) updateOther() {
	ctx := w.t.Context()
	lock := must(published.AcquireLock(ctx, w.base, w.cluster))
	defer lock.Release()
	manifest := must(published.ReadManifest(ctx, w.base))
	manifest.Controller[0].SetLabels(map[string]string{"updated": strconv.FormatInt(time.Now().Unix(), 10)})
	if group := manifest.Groups["web"]; group != nil {
		group.NodePools[0] = published.WithoutOverride(group.NodePools[0])
	}
	text := must(manifest.Bytes())
	w.write(api.ManifestPath, string(text))
	w.write(api.ChannelPath, string(must(published.WithManifest(must(w.base.Join(api.ChannelPath).ReadFile(ctx)), text))))
}

// underChannels runs a test with channels applying the addon at every loop, and with it applying an update that comes at each of several times.
func underChannels(t *testing.T, size string, test func(w *world)) {
	for _, updateAfter := range []time.Duration{0, 1, 4, 7, 10, 13, 16, 21} {
		inWorld(t, size, "", func(w *world) {
			w.runChannels(updateAfter == 0)
			var update sync.WaitGroup
			if updateAfter > 0 {
				update.Go(func() {
					time.Sleep(updateAfter*time.Second + 100*time.Millisecond)
					w.updateOther()
				})
			}
			fmt.Fprintf(&w.log, "--- an update after %d s\n", int(updateAfter))
			defer update.Wait()
			test(w)
		})
	}
}

func TestDeleteGroupWhileChannelsApplies(t *testing.T) {
	underChannels(t, static, func(w *world) {
		ctx, cancel := context.WithTimeout(w.t.Context(), 10*time.Minute)
		defer cancel()
		w.expect(DeleteGroup(ctx, w.fleet(), "web", quickDrain))
		w.expectDeleted(0)
	})
}

func TestRollWhileChannelsApplies(t *testing.T) {
	for _, size := range []string{staticSpare, dynamic} {
		underChannels(t, size, func(w *world) {
			w.drift()
			w.expect(w.roll())
			// An apply that began before the run published may cost a launch, and never a ready node.
			if got := w.seen(); got.fewestReady < 3 || got.launched > 5 {
				w.t.Errorf("got %+v", got)
			}
			w.edit(func() { w.scaledDown = 0 })
			w.expectAtRest(0)
		})
	}
}

func TestRollThatMeetsNoApplyLeavesTheStateStoreAlone(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.runChannels(false)
		w.drift()
		before := must(published.AnnouncedHash(w.t.Context(), w.base))
		w.expect(roll(w.t.Context(), w.fleetVia(transportFunc(func(r *http.Request) (*http.Response, error) {
			if must(published.AnnouncedHash(w.t.Context(), w.base)) != before {
				w.t.Error("the run has published")
			}
			return w.RoundTrip(r)
		})), w.options()))
		w.expectAtRest(0)
	})
}

func TestStalledRollStopsBeforeItWrites(t *testing.T) {
	for _, stall := range []time.Duration{45 * time.Second, 5 * time.Minute} {
		for start := time.Second; start < 24*time.Second; start += 2 * time.Second {
			inWorld(t, static, "", func(w *world) {
				w.drift()
				from := time.Now().Add(start)
				var late atomic.Int32
				// The process stops between two requests, and every one of its goroutines with it.
				stalling := w.fleetVia(transportFunc(func(r *http.Request) (*http.Response, error) {
					if r.Method != http.MethodGet && !strings.Contains(r.URL.Path, "/leases") && time.Since(from) >= stall {
						late.Add(1)
					}
					response, err := w.RoundTrip(r)
					if time.Now().After(from) {
						time.Sleep(time.Until(from.Add(stall)))
					}
					return response, err
				}))
				done := make(chan error, 1)
				go func() { done <- roll(w.t.Context(), stalling, w.options()) }()
				time.Sleep(start + 11*time.Second)
				second := w.roll()
				if first := <-done; !errors.Is(first, ErrLost) || late.Load() > 0 {
					w.t.Errorf("stalled at %s for %s: the first run made %d more writes, and ended with %v", start, stall, late.Load(), first)
				}
				w.expect(second)
				w.expectAtRest(0)
			})
		}
	}
}

func TestRollKeepsAUsersHoldAnnotation(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.drift()
		w.edit(func() {
			w.patch("nodepools", "web", `{"metadata":{"annotations":{"kops-karpenter/hold":"2030-01-01T00:00:00Z"}}}`)
		})
		w.expect(w.roll())
		w.expectAtRest(0)
		w.edit(func() {
			if w.pools()[0].Annotations[api.HoldAnnotation] == "" {
				w.t.Error("the annotation is gone")
			}
		})
	})
}

func (w *world) setPause(p *ops.Pause) error {
	f := w.fleet()
	return SetPause(w.t.Context(), f, nil, p)
}

func (w *world) expectPaused() {
	w.t.Helper()
	w.edit(func() {
		pool := w.pools()[0]
		if budgets := pool.Spec.Disruption.Budgets; len(budgets) != 3 || budgets[0].Nodes != "0" || len(budgets[0].Reasons) != 3 || pool.Annotations[api.RestoreAnnotation] != "" {
			w.t.Errorf("the pool is not paused, or not only: %v, %v", budgets, pool.Annotations)
		}
	})
}

func TestPauseStopsARollAfterItsStepAndLasts(t *testing.T) {
	for _, unhealthy := range []bool{false, true} {
		inWorld(t, static, "", func(w *world) {
			w.runChannels(unhealthy)
			w.drift()
			done := make(chan error, 1)
			go func() { done <- w.roll() }()
			time.Sleep(3 * time.Second)
			w.expect(w.setPause(&ops.Pause{By: "ann", At: time.Now()}))
			w.expect(<-done, "web was paused by ann at 2000-01-01T", "2 nodes still to replace")

			w.updateOther()
			w.expect(w.setPause(&ops.Pause{By: "bob", At: time.Now()}))
			time.Sleep(time.Minute)
			w.expectPaused()
			w.expectFailures()
			w.expect(w.roll(), "paused by ann")
			w.expectSaid(`Drift, consolidation and rolling updates of web were paused by ann`)

			w.expect(w.setPause(nil))
			w.edit(func() { w.scaledDown = 0 })
			w.expectAtRest(2)
			w.expect(w.roll())
		})
	}
}

func TestPauseActsWhileAnUpdateHoldsTheLock(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		lock := must(published.AcquireLock(w.t.Context(), w.base, w.cluster))
		done := make(chan error, 1)
		go func() { done <- w.setPause(&ops.Pause{By: "ann"}) }()
		time.Sleep(time.Second)
		w.expectPaused()
		time.Sleep(3 * time.Minute)
		lock.Release()
		if w.expect(<-done); must(Pauses(w.t.Context(), w.fleet(), []string{"web"})).Groups["web"] == nil {
			w.t.Error("the pause was not published")
		}
	})
}

func TestPauseOrResumeWinsOverTheOtherThatWasKilled(t *testing.T) {
	ann := &ops.Pause{By: "ann"}
	for _, c := range []struct{ wanted, killed *ops.Pause }{{ann, nil}, {nil, ann}} {
		inWorld(t, static, "", func(w *world) {
			read := func(path string) []byte { return must(w.base.Join(path).ReadFile(w.t.Context())) }
			w.expect(w.setPause(c.wanted))
			channel, journal := read(api.ChannelPath), must(json.Marshal(published.Files{api.ManifestPath: read(api.ManifestPath)}))
			// It got as far as the manifest.
			w.expect(w.setPause(c.killed))
			w.write(api.ChannelPath, string(channel))
			w.write(api.JournalPath, string(journal))

			w.expect(w.setPause(c.wanted))
			if got := must(Pauses(w.t.Context(), w.fleet(), nil)).Groups["web"]; (got == nil) != (c.wanted == nil) {
				t.Errorf("the published pause is %v, want %v", got, c.wanted)
			}
			if must(published.AnnouncedHash(w.t.Context(), w.base)) != published.HashOfManifest(read(api.ManifestPath)) {
				t.Error("the channel does not match the manifest")
			}
		})
	}
}

func TestResumeWaitsForARollbackToBeApplied(t *testing.T) {
	for _, applied := range []bool{true, false} {
		inWorld(t, static, "", func(w *world) {
			w.expect(w.setPause(&ops.Pause{By: "ann"}))
			good := must(published.ReadManifest(w.t.Context(), w.base)).Groups["web"].NodeClass.Object["spec"]
			w.edit(func() { w.patch("ec2nodeclasses", "web", `{"spec":{"userData":"bad"}}`) })
			done := make(chan error, 1)
			go func() { done <- w.setPause(nil) }()
			time.Sleep(time.Minute)
			w.expectPaused()
			if applied {
				w.edit(func() { w.patch("ec2nodeclasses", "web", fmt.Sprintf(`{"spec":%s}`, must(json.Marshal(good)))) })
				w.expect(<-done)
				w.expectAtRest(3)
				return
			}
			w.expect(<-done, "the end of the pause is published", "EC2NodeClass web differs")
			if w.expectPaused(); must(Pauses(w.t.Context(), w.fleet(), nil)).Groups["web"] != nil {
				t.Error("the published pools are still paused")
			}
		})
	}
}

func TestRollNamesAPauseThatWasNotPublished(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.drift()
		must(w.fleet().EditPool(w.t.Context(), "web", func(pool *unstructured.Unstructured) { published.SetPause(pool, &ops.Pause{By: "ann"}) }))
		w.expect(w.roll(), "web was paused by ann")
		f := w.fleet()
		w.expect(AwaitValid(w.t.Context(), f.Begin(must(f.Group("web"))), time.Second, 1, nil))
		w.expectFailures("in the cluster, but not in the state store")
		w.expect(w.setPause(nil))
		w.expect(w.roll())
		w.expectAtRest(0)
	})
}

func TestPauseRefusesOtherGroups(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.addGroup("old", "minSize: 1")
		w.addGroup("later", "manager: Karpenter")
		for name, want := range map[string]string{"wbe": "not found", "old": "not managed by Karpenter", "later": "not published yet"} {
			_, err := Pauses(w.t.Context(), w.fleet(), []string{"web", name})
			w.expect(err, want)
		}
	})
}
