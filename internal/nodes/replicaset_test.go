package nodes

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// soloOwner makes a pod one of the Deployment of that name.
func soloOwner(name string) string {
	return fmt.Sprintf(`[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"%s-5d","uid":%[1]q,"controller":true}]`, name)
}

// deployAlone makes each of the pods the only one of a Deployment of its name.
func (w *world) deployAlone(strategy string, names ...string) {
	w.edit(func() {
		for _, name := range names {
			w.apply("deployments", fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: %s}, spec: {replicas: 1, strategy: {%s}, selector: {matchLabels: {app: %[1]s}}}}", name, strategy))
			w.patch("pods", name, fmt.Sprintf(`{"metadata":{"uid":%q,"labels":{"pod-template-hash":"5d"},"ownerReferences":%s}}`, name, soloOwner(name)))
		}
		w.alone = append(w.alone, names...)
	})
	time.Sleep(time.Second)
}

// runReplicaSets does for each Deployment of one pod what its ReplicaSet would, and notes those that have no ready pod.
func (m *model) runReplicaSets() {
	for _, name := range m.alone {
		pods := predicates.Filter(m.workloadPods(), func(pod *corev1.Pod) bool { return pod.Labels["app"] == name })
		if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && podutils.IsPodReady(pod) }) {
			m.gaps = append(lo.Without(m.gaps, name), name)
		}
		own, released := lo.FilterReject(pods, func(pod *corev1.Pod, _ int) bool { return pod.Labels[templateHash] != "" })
		for _, pod := range pods {
			if isOwn := !slices.Contains(released, pod); isOwn != (len(pod.OwnerReferences) > 0) {
				m.patch("pods", pod.Name, `{"metadata":{"ownerReferences":`+lo.Ternary(isOwn, soloOwner(name), "null")+`}}`)
			}
		}
		switch {
		case len(own) == 0:
			m.put("pods", json.RawMessage(fmt.Sprintf(`{"metadata":{"namespace":"shop","name":"%s-%04d","uid":"%[2]d","labels":{"app":%[1]q,"pod-template-hash":"5d"},"ownerReferences":%[3]s}}`,
				name, m.version, soloOwner(name))))
		case len(own) > 1:
			// It deletes a pod that is not ready, then one of a low cost, and then that of the busier node, which may be the old one.
			rank := func(pod *corev1.Pod) int {
				return lo.Ternary(podutils.IsPodReady(pod), 2, 0) + lo.Ternary(pod.Annotations[corev1.PodDeletionCost] == "", 1, 0)
			}
			m.remove("pods", slices.MinFunc(own, func(a, b *corev1.Pod) int { return rank(a) - rank(b) }).Name)
		}
	}
}

// expectNoGap checks that no Deployment of one pod has been without a ready one, and that each has just its own pod.
func (w *world) expectNoGap() {
	w.t.Helper()
	w.edit(func() {
		w.t.Helper()
		pods := w.workloadPods()
		orphan := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[api.TemplateHashLabel] != "" })
		if cordoned := slices.ContainsFunc(w.nodes(), func(n *corev1.Node) bool { return n.Spec.Unschedulable }); len(w.gaps) > 0 || len(pods) != 3 || orphan || cordoned {
			w.t.Errorf("%v have had a gap; there are %d pods; one has no owner: %t; a node is cordoned: %t", w.gaps, len(pods), orphan, cordoned)
		}
	})
}
