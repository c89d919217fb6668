package nodes

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func (w *world) hibernate() error {
	return Hibernate(w.t.Context(), w.fleet(), nil, &ops.Hibernation{By: "ann"})
}

func (w *world) wake() error {
	return Wake(w.t.Context(), w.fleet(), nil, func(err error) error { return err })
}

// changeAsleep leaves in the state store what an update does that changes the hibernated group's nodes.
func (w *world) changeAsleep() {
	lock := must(published.AcquireLock(w.t.Context(), w.base, w.cluster))
	defer lock.Release()
	w.expect(lock.EditHistory(w.t.Context(), func(h *published.History) {
		sleep := published.Sleep{Ran: h.Slept["web"].Ran, Untried: h.NextID()}
		w.write(api.EarlierPath("web"), string(mustJSON(published.Earlier{Version: 1, Update: sleep.Untried, Replaced: time.Now(), Ran: sleep.Ran})))
		h.Slept["web"] = sleep
		h.Add(ops.HistoryEntry{Groups: []ops.Rollout{{Group: "web", Outcome: ops.Applied}}})
	}))
}

func TestWakingTriesAChangeFromTheNight(t *testing.T) {
	for f, want := range map[fault]string{
		healthy: "", crashes: "Deployment shop/b ran on the old nodes, and fails on the new ones", unready: "Deployment shop/b (pod b",
	} {
		inWorld(t, static, "", func(w *world) {
			w.deployAlone("", "a", "b", "c")
			w.expect(w.hibernate())
			w.changeAsleep()
			w.badImage("b", f)
			start := time.Now()
			err := w.wake()
			if want != "" {
				w.expect(err, want)
				if bad, is := errors.AsType[*BadNodesError](err); !is || bad.Update != 2 {
					w.t.Errorf("the group is not to go back: %v", err)
				}
				return
			}
			if w.expect(err); time.Since(start) < canarySoak || must(published.ReadHistory(w.t.Context(), w.base)).Of(2, "web").Outcome != ops.Finished {
				w.t.Errorf("it took %s, or the history does not say that the change has passed", time.Since(start))
			}
			// What fails later is not put down to that change.
			w.badImage("b", crashes)
			time.Sleep(5 * time.Minute)
			w.expect(w.wake())
		})
	}
}

func TestHibernationForcesNoChangeThrough(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.drift()
		time.Sleep(time.Second)
		w.expect(w.hibernate(), "web keeps a change from 3 nodes", "rolling-update cluster")
		w.expect(SetPause(w.t.Context(), w.fleet(), nil, &ops.Pause{By: "ann"}))
		w.expect(w.hibernate(), "web keeps a change from 3 nodes", "resume cluster")
		if left := must(w.List(w.t.Context())); len(left) != 3 {
			w.t.Errorf("these are left: %v", left)
		}
	})
}

func TestHibernationSeesAHoldThatComesAsItWaitsForTheLock(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		lock := must(published.AcquireLock(w.t.Context(), w.base, w.cluster))
		done := make(chan error)
		go func() { done <- w.hibernate() }()
		time.Sleep(10 * time.Second)
		w.expect(lock.EditPools(w.t.Context(), func(pool *unstructured.Unstructured) {
			published.SetHold(pool, &published.Hold{Update: 1, Canary: true})
		}, nil))
		lock.Release()
		w.expect(<-done, "would wake on nodes that no workload has tried")
		if left := must(w.List(w.t.Context())); len(left) != 3 {
			w.t.Errorf("these are left: %v", left)
		}
	})
}

func TestAnEditInTheClusterDoesNotKeepAGroupAsleep(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.expect(w.hibernate())
		w.edit(func() { w.patch("ec2nodeclasses", "web", `{"spec":{"role":"edited"}}`) })
		done := make(chan error)
		go func() { done <- w.wake() }()
		time.Sleep(channelsTime + time.Minute)
		stored := must(published.ReadManifest(w.t.Context(), w.base)).Groups["web"]
		if stored.Hibernation() != nil {
			w.t.Fatalf("the waking is not published: %v", <-done)
		}
		// This is what channels does.
		must(w.fleet().EditPool(w.t.Context(), "web", func(pool *unstructured.Unstructured) { published.SetHibernation(pool, nil) }))
		w.expect(<-done)
	})
}

func TestWakingDoesNotWaitForARunOnAGroupThatIsAwake(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.expect(withLeases(w.t.Context(), w.fleet(), []string{"web"}, func(context.Context) error { return w.wake() }))
	})
}

func TestStatusSaysThatHeadroomIsMissing(t *testing.T) {
	buffer := &unstructured.Unstructured{}
	buffer.SetNamespace("kube-system")
	buffer.SetName("headroom-web")
	checked := validated{ValidationCluster: &validation.ValidationCluster{}, manifest: &published.Manifest{Groups: map[string]*published.Group{"web": {Headroom: []*unstructured.Unstructured{buffer}}}}}
	for row, want := range map[ops.GroupStatus]int{{Name: "web"}: 1, {Name: "web", Headroom: &ops.Headroom{}}: 0, {Name: "web", Hibernation: &ops.Hibernation{}}: 0, {Name: "other"}: 0} {
		status := &ops.Status{Groups: []ops.GroupStatus{row}}
		if err := addChecks(t.Context(), nil, status, checked); err != nil || len(status.Attention) != want {
			t.Errorf("for %+v: %v, %v", row, status.Attention, err)
		}
	}
}

func TestHibernationLeavesNoInstanceWithoutAClaim(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() {
			w.instances = append(w.instances, provider.Instance{ID: "i-lost", ProviderID: "aws:///a/i-lost", NodePool: "web", State: provider.InstanceStopped, Launched: time.Now()})
		})
		w.expect(w.hibernate())
		if left := must(w.List(w.t.Context())); len(left) > 0 {
			t.Errorf("these are left: %v", left)
		}
	})
}

func TestWakingDoesNotOvertakeAHibernation(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		done := make(chan error)
		go func() { done <- w.hibernate() }()
		time.Sleep(time.Second)
		woken := w.wake()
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
	running := map[string]*live.Group{"gpu": {Pools: []*live.Pool{pool}}}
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
	daemon := &corev1.Pod{Spec: tolerant}
	daemon.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet"}}
	if awaitsWaking(daemon, running) {
		t.Error("a DaemonSet's pod waits for a pool")
	}
	running["general"] = &live.Group{Pools: []*live.Pool{{NodePool: pool.DeepCopy(), Object: &unstructured.Unstructured{}}}}
	if awaitsWaking(&corev1.Pod{Spec: tolerant}, running) {
		t.Error("a pod is excused that a pool which is awake should have launched a node for")
	}
}
