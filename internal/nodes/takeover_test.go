package nodes

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// withOldGroup adds the ordinary group "old", whose nodes x and y have a pod each.
func withOldGroup(w *world) {
	w.addGroup("old", "minSize: 2")
	w.edit(func() {
		for _, name := range []string{"x", "y"} {
			w.addNode(name, "aws:///a/"+name, map[string]string{"group": "old"})
			w.apply("pods", fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {nodeName: %q}, metadata: {namespace: shop, name: on-%[1]s, labels: {app: on-%[1]s},
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: %[1]q, uid: %[1]q, controller: true}]}}`, name))
		}
	})
}

func (w *world) expectUncordoned() {
	w.t.Helper()
	w.expectUntainted()
	w.edit(func() {
		for _, node := range all[corev1.Node](w.apiServer, "nodes") {
			if node.Spec.Unschedulable || node.Labels[corev1.LabelNodeExcludeBalancers] != "" {
				w.t.Errorf("node %s is still out", node.Name)
			}
		}
	})
}

func TestEvacuationStopsAtABudgetAndCarriesOn(t *testing.T) {
	inWorld(t, dynamic, "", func(w *world) {
		withOldGroup(w)
		w.protect("on-y")
		o := ops.DrainOptions{Timeout: 10 * time.Minute}
		w.expect(EvacuateGroup(w.t.Context(), w.fleet(), "old", o), "pod shop/on-y on node y is protected")
		w.expectUncordoned()

		w.edit(func() { w.remove("poddisruptionbudgets", "keep-on-y") })
		w.expect(EvacuateGroup(w.t.Context(), w.fleet(), "old", o))
		w.edit(func() {
			for _, pod := range all[corev1.Pod](w.apiServer, "pods") {
				if len(pod.Spec.NodeName) < len("node-web-") {
					w.t.Errorf("pod %s is on node %q", pod.Name, pod.Spec.NodeName)
				}
			}
		})
	})
}

func TestEvacuationStopsWhenAPodFindsNoNode(t *testing.T) {
	inWorld(t, staticMax, "", func(w *world) {
		withOldGroup(w)
		w.expect(EvacuateLabelled(w.t.Context(), w.fleet(), "group", ops.DrainOptions{Timeout: time.Minute}), "a node for the evicted pods: pod shop/on-x")
		w.expectUncordoned()
		w.edit(func() {
			for _, pod := range all[corev1.Pod](w.apiServer, "pods") {
				if pod.Name == "on-y" && pod.Spec.NodeName != "y" {
					w.t.Error("the second node was drained, though the first one's pod has no place")
				}
			}
		})
	})
}

func TestProveJoinsCountsAnOrdinaryGroupsNodes(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		withOldGroup(w)
		w.expect(ProveJoins(w.t.Context(), w.fleet(), "old", time.Minute))
		w.addGroup("old", "minSize: 3")
		w.expect(ProveJoins(w.t.Context(), w.fleet(), "old", time.Minute), "2 of 3 are ready")
	})
}

func TestFailedEvacuationKeepsTheUsersLabel(t *testing.T) {
	inWorld(t, staticMax, "", func(w *world) {
		withOldGroup(w)
		w.edit(func() {
			w.patch("nodes", "x", `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":"mine"}}}`)
		})
		w.expect(EvacuateGroup(w.t.Context(), w.fleet(), "old", ops.DrainOptions{Timeout: time.Minute}), "a node for the evicted pods")
		w.edit(func() {
			node := parse[corev1.Node](w.objects["nodes"]["x"])
			if node.Labels[corev1.LabelNodeExcludeBalancers] != "mine" || node.Spec.Unschedulable || len(node.Annotations) > 0 {
				w.t.Errorf("the node was left as %+v", node)
			}
		})
	})
}
