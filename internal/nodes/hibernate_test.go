package nodes

import (
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func TestHibernationLeavesNoInstanceWithoutAClaim(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() {
			w.instances = append(w.instances, provider.Instance{ID: "i-lost", ProviderID: "aws:///a/i-lost", NodePool: "web", State: provider.InstanceStopped, Launched: time.Now()})
		})
		w.expect(Hibernate(w.t.Context(), w.fleet(), nil, &ops.Hibernation{By: "ann"}))
		if left := must(w.List(w.t.Context())); len(left) > 0 {
			t.Errorf("these are left: %v", left)
		}
	})
}

func TestWakingDoesNotOvertakeAHibernation(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		done := make(chan error)
		go func() { done <- Hibernate(w.t.Context(), w.fleet(), nil, &ops.Hibernation{By: "ann"}) }()
		time.Sleep(time.Second)
		woken := Wake(w.t.Context(), w.fleet(), nil)
		w.expect(<-done)
		if left := must(w.List(w.t.Context())); len(left) != lo.Ternary(woken == nil, 3, 0) {
			t.Errorf("waking gave %v, and there are %d instances", woken, len(left))
		}
	})
}

func TestOnlyPodsOfAHibernatedPoolAwaitItsWaking(t *testing.T) {
	pool := &live.Pool{NodePool: &karpv1.NodePool{}, Object: &unstructured.Unstructured{Object: map[string]any{}}}
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{}
	pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}}
	running := &live.Inventory{Groups: map[string]*live.Group{"gpu": {Pools: []*live.Pool{pool}}}}
	tolerant := corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}
	if awaitsWaking(&corev1.Pod{Spec: tolerant}, running) {
		t.Error("a pod waits for a pool that is awake")
	}
	published.SetHibernation(pool.Object, &ops.Hibernation{})
	elsewhere := corev1.PodSpec{Tolerations: tolerant.Tolerations, NodeSelector: map[string]string{"tier": "edge"}}
	if !awaitsWaking(&corev1.Pod{Spec: tolerant}, running) || awaitsWaking(&corev1.Pod{}, running) || awaitsWaking(&corev1.Pod{Spec: elsewhere}, running) {
		t.Error("only the pod that the pool would take waits for it")
	}
	wantsOneOf := func(key string, values ...string) *corev1.Pod {
		terms := lo.Map(values, func(value string, _ int) corev1.NodeSelectorTerm {
			return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}}
		})
		affinity := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}
		return &corev1.Pod{Spec: corev1.PodSpec{Tolerations: tolerant.Tolerations, Affinity: &corev1.Affinity{NodeAffinity: affinity}}}
	}
	if awaitsWaking(wantsOneOf(corev1.LabelTopologyZone, "b"), running) {
		t.Error("a pod waits for a pool that is not in its zone")
	}
	pool.Spec.Template.Labels = map[string]string{"tier": "gpu"}
	if !awaitsWaking(wantsOneOf("tier", "edge", "gpu"), running) {
		t.Error("a pod does not wait for the pool that its second term selects")
	}
}
