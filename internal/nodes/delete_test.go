package nodes

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

var quickDrain = ops.DrainOptions{Timeout: 30 * time.Second}

func (w *world) deleteInstance(name string, surge bool, change ...func(*ops.RollOptions)) error {
	_, err := DeleteInstance(w.t.Context(), w.fleet(), ops.DeleteInstanceOptions{Name: name, Yes: true, NoSurge: !surge, StepOptions: w.options(change...).StepOptions})
	return err
}

func TestDeleteInstance(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		inWorld(t, size, "", func(w *world) {
			w.expect(w.deleteInstance("i-nowhere", true), "could not find instance i-nowhere")
			w.expect(w.deleteInstance("i-"+w.first[0], true))
			if w.expectAtRest(2); w.seen().fewestReady != 3 {
				w.t.Errorf("the replacement did not come first: %+v", w.seen())
			}
			w.edit(func() { w.instances[0].State = provider.InstanceStopped })
			w.expect(w.deleteInstance(w.first[1], false))
			w.expectAtRest(1)
			for _, pod := range []string{"a", "b", "c"} {
				w.protect(pod)
			}
			w.expect(w.deleteInstance("node-"+w.first[2], true), "PodDisruptionBudget shop/keep-")
			w.expectAtRest(1)
		})
	}
}

func TestDeleteInstanceStopsAfterAKilledUpdate(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		inWorld(t, size, "", func(w *world) {
			w.edit(func() { w.noJoins = true })
			w.write(api.ConfigPath("web"), "a newer config")
			start := time.Now()
			err := w.deleteInstance(w.first[0], true, func(o *ops.RollOptions) { o.ValidationTimeout = 15 * time.Minute })
			w.expect(err, "config hash is stale", "update cluster --yes")
			if took := time.Since(start); took < 2*time.Minute || took > 5*time.Minute {
				w.t.Errorf("it stopped after %s: an update needs time to finish, and a killed one never does", took)
			}
			w.expectAtRest(3)
		})
	}
}

func TestDeleteInstanceWaitsForTheRoomThatKarpenterIsUsing(t *testing.T) {
	for disrupted, kept := range []int{2, 1} {
		inWorld(t, staticSpare, "", func(w *world) {
			w.edit(func() { w.disrupt(w.first[disrupted]) })
			w.expect(w.deleteInstance(w.first[0], true))
			if w.expectAtRest(kept); w.seen().fewestReady != 3 {
				w.t.Errorf("the replacement did not come first: %+v", w.seen())
			}
		})
	}
}

func (w *world) expectDeleted(instancesLeft int) {
	w.t.Helper()
	time.Sleep(2 * bootTime)
	manifest := must(published.ReadManifest(w.t.Context(), w.base))
	_, configErr := w.base.Join(api.ConfigPath("web")).ReadFile(w.t.Context())
	_, groupErr := w.base.Join("instancegroup/web").ReadFile(w.t.Context())
	if len(manifest.Groups) > 0 || configErr == nil || groupErr == nil {
		w.t.Errorf("the state store still has some of the group: %v, %v, %v", manifest.Groups, configErr, groupErr)
	}
	w.edit(func() {
		if left := len(w.objects["nodepools"]) + len(w.objects["ec2nodeclasses"]) + len(w.claims()); left > 0 || len(w.instances) != instancesLeft {
			w.t.Errorf("%d objects are left, and the instances %v", left, w.instances)
		}
	})
}

func TestDeleteGroupDrainsInSteps(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		inWorld(t, size, "maxUnavailable: 2", func(w *world) {
			w.edit(func() {
				w.instances[0].State = provider.InstanceStopped
				w.instances = append(w.instances,
					provider.Instance{ID: "i-lost", ProviderID: "aws:///a/i-lost", NodePool: "web-burst", State: provider.InstanceRunning},
					provider.Instance{ID: "i-other", ProviderID: "aws:///a/i-other", NodePool: "by-hand", Group: "web", State: provider.InstanceRunning})
			})
			w.expect(DeleteGroup(w.t.Context(), w.fleet(), "web", quickDrain))
			if w.expectDeleted(1); w.seen().launched > 0 || w.seen().mostLeaving != 2 {
				w.t.Errorf("got %+v, want no launch and two nodes at a time", w.seen())
			}
		})
	}
}

func TestDeleteGroupFinishesAfterAKillAtAnyWrite(t *testing.T) {
	for n, stopped := 1, true; stopped; n++ {
		inWorld(t, static, "", func(w *world) {
			stopped = w.stopAfter(n, true, func(ctx context.Context, f *live.Fleet) error {
				return DeleteGroup(ctx, f, "web", quickDrain)
			})
			if f := w.fleet(); len(f.Groups()) > 0 {
				w.expect(DeleteGroup(w.t.Context(), f, "web", quickDrain))
			}
			if w.expectDeleted(0); w.seen().launched > 0 || w.seen().mostLeaving > 1 {
				w.t.Errorf("killed after write %d: %+v", n, w.seen())
			}
		})
	}
}

func TestDeleteGroupThatIsBlockedLeavesItWorking(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.protect("a")
		w.expect(DeleteGroup(w.t.Context(), w.fleet(), "web", quickDrain), "PodDisruptionBudget shop/keep-a")
		w.expectAtRest(1)
		w.expectUntainted()
		w.expectFailures()

		w.edit(func() {
			w.apply("nodepools", "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: own}, spec: {template: {spec: {nodeClassRef: {name: web}}}}}")
		})
		w.expect(DeleteGroup(w.t.Context(), w.fleet(), "web", quickDrain), "NodePool own is not part of the group")
	})
}

func TestDeleteGroupThatStockHasHalfDeleted(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.expect(w.base.Join("instancegroup/web").Remove(w.t.Context()))
		w.expect(DeleteGroup(w.t.Context(), w.fleet(), "web", quickDrain))
		w.expectDeleted(0)
		w.expect(DeleteGroup(w.t.Context(), w.fleet(), "web", quickDrain), `"web" not found`)
	})
}

func (w *world) expectUntainted() {
	w.t.Helper()
	w.edit(func() {
		if slices.ContainsFunc(w.nodes(), func(n *corev1.Node) bool { return slices.Contains(n.Spec.Taints, DrainTaint) }) {
			w.t.Error("a node was left unable to take pods")
		}
	})
}
