package nodes

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/validation"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// expectFailures checks that validation fails once for each text, and for nothing else.
func (w *world) expectFailures(texts ...string) {
	w.t.Helper()
	result := must(Validate(w.t.Context(), w.fleet(), ops.ValidateOptions{}))
	got := validity(result)
	for _, text := range texts {
		if !strings.Contains(got, text) {
			w.t.Errorf("the failures lack %q: %s", text, got)
		}
	}
	if len(result.Failures) != len(texts) {
		w.t.Errorf("want %d failures: %s", len(texts), got)
	}
}

func TestValidateNamesTheCause(t *testing.T) {
	patch := func(resource, name, patch string) func(*world) {
		return func(w *world) { w.patch(resource, name, patch) }
	}
	for want, fault := range map[string]func(*world){
		"karpenter is not running: none of its pods":   patch("deployments", "karpenter", `{"status":null}`),
		"its Deployment is scaled to 0":                patch("deployments", "karpenter", `{"spec":{"replicas":0}}`),
		"the cluster does not have its Deployment":     func(w *world) { w.remove("deployments", "karpenter") },
		"published one, whose image is karpenter:1":    patch("deployments", "karpenter", `{"spec":{"template":{"spec":{"containers":[]}}}}`),
		"NodePool web is not Ready: Karpenter has not": patch("nodepools", "web", `{"status":null}`),
		"has not looked at its last change": patch("nodepools", "web",
			`{"metadata":{"generation":2},"status":{"conditions":[{"type":"Ready","status":"True","observedGeneration":1}]}}`),
		"EC2NodeClass web is not Ready (SubnetsNotFound: none match)": patch("ec2nodeclasses", "web", `{"status":{"conditions":[
			{"type":"Ready","status":"False","reason":"UnhealthyDependents","message":"SubnetsReady=False"},
			{"type":"SubnetsReady","status":"False","reason":"SubnetsNotFound","message":"none match"}]}}`),
		"NodePool web differs from the published one in spec.limits.cpu, spec.limits.nodes": patch("nodepools", "web", `{"spec":{"limits":{"cpu":8,"nodes":null}}}`),
		"EC2NodeClass web is published, but the cluster does not have it":                   func(w *world) { w.remove("ec2nodeclasses", "web") },
		"NodePool web was left changed in spec.limits.nodes by a run that was killed": patch("nodepools", "web",
			`{"metadata":{"annotations":{"kops-karpenter/restore":"{\"spec.limits\":{\"was\":{\"nodes\":6},\"set\":{\"nodes\":0}}}"}},"spec":{"limits":{"nodes":0}}}`),
		"config hash is stale":      func(w *world) { w.write(api.ConfigPath("web"), "a newer config") },
		`"later" is not published`:  func(w *world) { w.addGroup("later", "manager: Karpenter") },
		"has a stopped instance, i": func(w *world) { w.instances[0].State = provider.InstanceStopped },
		"i-lost (Running, 60m old) has no NodeClaim": func(w *world) {
			w.instances = append(w.instances, provider.Instance{
				ID: "i-lost", ProviderID: "aws:///a/i-lost", NodePool: "web", State: provider.InstanceRunning, Launched: time.Now().Add(-time.Hour),
			})
		},
	} {
		inWorld(t, static, "", func(w *world) {
			w.expectFailures()
			w.edit(func() { fault(w) })
			w.expectFailures(want)
		})
	}
}

func TestValidateAPoolThatIsShort(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() {
			w.noJoins = true
			w.remove("nodeclaims", w.first[0])
		})
		time.Sleep(time.Minute)
		w.expectFailures("NodePool web is short: 2 of its 3 nodes are ready", "has not joined the cluster after ")
		if result := must(Validate(w.t.Context(), w.fleet(), ops.ValidateOptions{MaxUnreadyNodes: 1})); len(result.Failures) > 0 {
			w.t.Errorf("one unready node was not tolerated: %s", validity(result))
		}

		start := time.Now()
		time.AfterFunc(15*time.Second, func() { w.edit(func() { w.noJoins = false }) })
		result := must(Validate(w.t.Context(), w.fleet(), ops.ValidateOptions{Wait: time.Minute, Count: 3, Interval: 10 * time.Second}))
		if took := time.Since(start); len(result.Failures) > 0 || took != 40*time.Second {
			w.t.Errorf("after %s: %s", took, validity(result))
		}
	})
}

func TestValidateIgnoresANodeThatIsLeaving(t *testing.T) {
	inWorld(t, dynamic, "", func(w *world) {
		for _, pod := range []string{"a", "b", "c"} {
			w.protect(pod)
		}
		w.edit(func() {
			w.remove("nodeclaims", w.first[0])
			w.patch("nodes", "node-"+w.first[0], `{"status":null}`)
		})
		w.expectFailures()
	})
}

func TestCloudGroupsHaveTrueSizes(t *testing.T) {
	inWorld(t, static, "", func(w *world) {
		w.edit(func() {
			w.patch("ec2nodeclasses", "web", `{"metadata":{"annotations":{"karpenter.k8s.aws/ec2nodeclass-hash":"2","karpenter.k8s.aws/ec2nodeclass-hash-version":"v6"}}}`)
			for i, version := range []string{"v6", "v5"} {
				w.patch("nodeclaims", w.first[i], `{"metadata":{"annotations":{"karpenter.k8s.aws/ec2nodeclass-hash":"1","karpenter.k8s.aws/ec2nodeclass-hash-version":"`+version+`"}}}`)
			}
		})
		f := w.fleet()
		groups := f.Cloud(w.t.Context())
		g := must(groups.GetCloudGroups(w.cluster, f.Groups(), false, nil))["web"]
		if g.MinSize != 3 || g.TargetSize != 3 || g.MaxSize != 3 || len(g.Ready) != 2 || len(g.NeedUpdate) != 1 || g.NeedUpdate[0].ID != "i-"+w.first[0] {
			w.t.Fatalf("got %+v", g)
		}
		if row := must(f.FindInstance(w.t.Context(), w.first[0])); row.Status != "NeedsUpdate" || row.Reason != live.ReasonClassHash {
			w.t.Errorf("got %+v", row)
		}
		if row := must(w.fleetVia(nil).FindInstance(w.t.Context(), "i-"+w.first[0])); row.Status != ops.StatusUnknown {
			w.t.Errorf("the cloud alone gave %+v", row)
		}
		w.expect(groups.DeleteInstance(g.NeedUpdate[0]))
		w.expectAtRest(2)
	})
}

func validity(result *validation.ValidationCluster) string {
	var messages []string
	for _, failure := range result.Failures {
		messages = append(messages, failure.Message)
	}
	return strings.Join(messages, "; ")
}

func TestACrashLoopIsSeenBetweenItsCrashes(t *testing.T) {
	now := metav1.Now()
	pod := &corev1.Pod{Status: corev1.PodStatus{
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: now}},
		ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}}},
	}}
	if got := longUnready(pod, now.Time); got != "" {
		t.Errorf("a pod that is starting for the first time fails: %s", got)
	}
	container := &pod.Status.ContainerStatuses[0]
	container.RestartCount, container.LastTerminationState.Terminated = 1, &corev1.ContainerStateTerminated{ExitCode: 1, FinishedAt: now}
	if longUnready(pod, now.Time) == "" {
		t.Error("a pod that is starting again after a crash does not fail")
	}
}
