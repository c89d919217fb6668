package nodes

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func (w *world) pod(name string) *corev1.Pod { return parse[corev1.Pod](w.objects["pods"][name]) }

// protectUntilCordoned gives a pod a budget that its operator lifts once the pod's node is cordoned, and also meets the condition.
func (w *world) protectUntilCordoned(pod string, also func(node string) bool) {
	w.protect(pod)
	w.edit(func() {
		w.operator = func() {
			cordoned := slices.ContainsFunc(w.nodes(), func(n *corev1.Node) bool { return n.Name == w.pod(pod).Spec.NodeName && n.Spec.Unschedulable })
			if cordoned && (also == nil || also(w.pod(pod).Spec.NodeName)) {
				delete(w.objects["poddisruptionbudgets"], "keep-"+pod)
			}
		}
	})
}

func patiently(o *ops.RollOptions) { o.DrainTimeout = 15 * time.Minute }

func TestEveryDrainGetsPastABudgetThatACordonLifts(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		inWorld(t, size, "", func(w *world) {
			w.protectUntilCordoned("a", nil)
			w.drift()
			w.expect(w.roll())
			if w.expectAtRest(0); w.seen().fewestReady != 3 {
				t.Errorf("the replacement did not come first: %+v", w.seen())
			}
		})
		inWorld(t, size, "", func(w *world) {
			w.protectUntilCordoned("a", nil)
			w.expect(w.deleteInstance(w.first[0], true))
			w.expectAtRest(2)
		})
		inWorld(t, size, "", func(w *world) {
			w.protectUntilCordoned("a", nil)
			w.expect(DeleteGroup(w.t.Context(), w.fleet(), "web", ops.DrainOptions{Timeout: time.Minute}))
			w.expectDeleted(0)
		})
	}
}

func TestANodeThatStaysProtectedIsUncordonedAndAnotherTried(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.protect("a")
		w.protectUntilCordoned("b", nil)
		w.drift()
		start := time.Now()
		w.expect(w.roll(patiently), "PodDisruptionBudget shop/keep-a")
		if took := time.Since(start); took > 35*time.Minute {
			t.Errorf("it gave up after %s", took)
		}
		w.expectAtRest(1)
		w.expectNoGap()
	})
}

func TestPodsWithVolumesLeaveACordonedNodeFirst(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.deploy()
		w.edit(func() {
			w.apply("pods", "{metadata: {namespace: shop, name: engine, labels: {app: engine}}, spec: {nodeName: "+w.pod("a").Spec.NodeName+"}, status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}}")
			w.patch("pods", "a", `{"spec":{"volumes":[{"name":"data","persistentVolumeClaim":{"claimName":"data"}}]}}`)
		})
		w.protectUntilCordoned("engine", func(node string) bool { return w.pod("a").Spec.NodeName != node })
		w.expect(w.deleteInstance(w.first[0], true, patiently))
		w.expectSaid("evicting pod shop/a")
	})
}

func TestAProtectedLonePodWithoutRoomFailsNoChange(t *testing.T) {
	inWorld(t, staticMax, "maxUnavailable: 1", func(w *world) {
		w.deployAlone("", "a")
		w.edit(func() {
			w.apply("poddisruptionbudgets", "{metadata: {namespace: shop, name: a}, spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}, status: {expectedPods: 1}}")
		})
		w.drift()
		err := w.roll(func(o *ops.RollOptions) { o.ValidationTimeout = time.Hour })
		if w.expect(err, "PodDisruptionBudget shop/a"); unlessBadNodes(err) == nil {
			t.Errorf("it is put down to the new nodes: %v", err)
		}
		w.expectAtRest(1)
		w.expectNoGap()
	})
}
