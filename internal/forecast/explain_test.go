package forecast_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

// shop has a tainted static group, a dynamic one with a limit, and an ordinary one.
func shop(t *testing.T) (c *cluster, static, dynamic []*corev1.Node) {
	c = newCluster(t)
	static = c.add(edge.with(func(g *group) { g.taint, g.maxNodes = "edge:NoSchedule", 2 }), "c5.large", zoneA, zoneB)
	dynamic = c.add(general.with(func(g *group) { g.maxNodes, g.types = 3, []string{"c5.large", "c5.xlarge"} }), "c5.xlarge", zoneA, zoneB)
	c.run("legacy", "1800m", "{}", c.ordinary("nodes", "m5.large", zoneA))
	c.run("web", "3", "{}", dynamic...)
	return c, static, dynamic
}

func TestExplainPod(t *testing.T) {
	c, _, _ := shop(t)
	var text strings.Builder
	for _, pod := range []*corev1.Pod{
		c.run("small", "500m", "{}", nil)[0],
		c.run("medium", "2", "{}", nil)[0],
		c.run("huge", "6", "{}", nil)[0],
		c.run("proxy", "1", spec(onEdge), nil)[0],
		c.run("arm", "1", `nodeSelector: {kubernetes.io/arch: arm64}`, nil)[0],
		c.run("db", "1", `volumes: [{name: data, persistentVolumeClaim: {claimName: lost}}]`, nil)[0],
		c.run("device", "1", `resourceClaims: [{name: gpu}]`, nil)[0],
		c.Pods[len(c.Pods)-8],
	} {
		fmt.Fprintln(&text, must(forecast.ExplainPod(t.Context(), c.stored(), c.driver, types.NamespacedName{Namespace: "shop", Name: pod.Name})))
	}
	const manifests = `
{kind: Service, metadata: {name: api}}
---
# Only a comment.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: shop}
spec: {replicas: 3, template: {spec: {containers: [{name: c, resources: {limits: {cpu: 1500m}}}]}}}
---
kind: List
items:
- kind: CronJob
  apiVersion: batch/v1
  metadata: {name: report}
  spec: {jobTemplate: {spec: {parallelism: 2, template: {spec: {containers: [{name: c, resources: {requests: {cpu: 800m}}}]}}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec: {replicas: 3, template: {spec: {containers: [{name: c, resources: {requests: {cpu: 3}}}]}}}
`
	saved := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(manifests, "\n", "\r\n")))
	for _, e := range must(forecast.ExplainManifest(t.Context(), c.stored(), c.driver, must(forecast.ReadManifest(strings.NewReader(saved))), nil)) {
		fmt.Fprintln(&text, e)
	}
	expectGolden(t, "pods.txt", text.String())
}

func TestExplainNode(t *testing.T) {
	var text strings.Builder
	explain := func(title string, c *cluster, name string) {
		fmt.Fprintf(&text, "# %s\n%s\n", title, must(forecast.ExplainNode(t.Context(), c.stored(), c.driver, name)))
	}
	c, static, dynamic := shop(t)
	explain("static, by its instance", c, "i-"+static[0].Name)
	explain("nothing cheaper, by its claim", c, "claim-"+dynamic[0].Name)
	explain("ordinary", c, "nodes-5")

	c.run("batch", "100m", "{}", dynamic[0])[0].Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	c.mount(c.run("db", "100m", "{}", dynamic[0])[0], corev1.LabelHostname, dynamic[0].Name)
	c.budget("web", "web", 1, 1)
	c.budget("db", "db", 1, 1)
	dynamic[0].Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	decode(t, &c.NodePools[1].Spec.Disruption, `budgets: [{nodes: "0", reasons: [Drifted]}, {nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h}, {nodes: "0", schedule: "0 0 * * *", duration: 1h}]`)
	c.NodeClaims[2].Status.LastPodEventTime = metav1.NewTime(now.Add(-20 * time.Second))
	c.NodeClaims[2].Status.Conditions = []status.Condition{{Type: "Drifted", Status: "True", Reason: "NodeClassDrift", LastTransitionTime: metav1.NewTime(now.Add(-time.Hour))}}
	explain("everything at once", c, dynamic[0].Name)

	c = newCluster(t)
	c.run("web", "1", "{}", c.add(general, "c5.xlarge", zoneA)...)
	explain("a cheaper type would do", c, "general-1")
	c.NodePools[0].Annotations = map[string]string{api.PausedAnnotation: `{"by": "ci@runner", "at": "2026-10-05T10:00:00Z"}`}
	c.NodePools[0].Spec.Disruption.Budgets[0].Nodes = "0"
	explain("paused", c, "general-1")
	c = newCluster(t)
	c.run("web", "1", "{}", c.add(general.with(func(g *group) { g.spot = true }), "c5.xlarge", zoneA)...)
	explain("spot", c, "general-1")
	expectGolden(t, "nodes.txt", text.String())

	if _, err := forecast.ExplainNode(t.Context(), c.Snapshot, c.driver, "nowhere"); err == nil {
		t.Error("a node that does not exist was explained")
	}
}

func TestStatus(t *testing.T) {
	c, static, _ := shop(t)
	static[0].Status.Conditions = nil
	c.run("huge", "6", "{}", nil, nil)
	c.run("small", "100m", "{}", nil)
	long := strings.Repeat("a-long-name-", 5) + "x"
	c.add(group{name: long, spot: true, maxNodes: 1, taint: "long:NoSchedule"}, "c5.2xlarge", zoneB)
	inventory := []forecast.Inventory{
		{Name: "control-plane", Desired: 1}, {Name: "edge", Desired: 2, Stale: 2}, {Name: "empty"},
		{Name: "general", Desired: 2, Paused: "paused by ci@runner at 2026-10-05T10:00:00Z"}, {Name: long, Desired: 1},
	}
	text := must(forecast.StatusOf(t.Context(), c.stored(), c.driver, inventory, true)).String()
	for i := range c.Catalog.Types {
		c.Catalog.Types[i].OnDemand, c.Catalog.Types[i].Spot = 0, nil
	}
	c.Catalog.Prices.Missing, c.Pods = []string{"There are no prices."}, c.Pods[:len(c.Pods)-4]
	text += "\n# one group, without prices\n" + must(forecast.StatusOf(t.Context(), c.stored(), c.driver, inventory[:1], false)).String()
	for line := range strings.Lines(text) {
		if len(line) > 101 {
			t.Errorf("this is wider than the screen: %s", line)
		}
	}
	expectGolden(t, "status.txt", text)
}

func TestStatusNamesAHibernationThatWasCutShort(t *testing.T) {
	c, _, _ := shop(t)
	c.NodePools[0].Annotations = map[string]string{api.HibernatedAnnotation: `{"by": "ci@runner"}`}
	if s := must(forecast.StatusOf(t.Context(), c.stored(), c.driver, nil, true)); !strings.Contains(strings.Join(s.Attention, " "), "is hibernated, but still has 2 nodes") {
		t.Errorf("the status is:\n%s", s)
	}
}

func TestNearestGroupHasTheLeastAmiss(t *testing.T) {
	c := newCluster(t)
	c.add(group{name: "a", label: "edge", taint: "a:NoSchedule"}, "")
	c.add(group{name: "b"}, "")
	pod := c.run("web", "1", `nodeSelector: {tier: edge, kops.k8s.io/instancegroup: b}`, nil)[0]
	e := must(forecast.ExplainPod(t.Context(), c.stored(), c.driver, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}))
	if !strings.Contains(e.Reason, "the nearest is b, where the pod selects tier=edge") {
		t.Errorf("got %s", e)
	}
}

func TestStatusKeepsToOneScreen(t *testing.T) {
	c, _, _ := shop(t)
	for i := range 25 {
		c.run(fmt.Sprint("huge", i), "6", "{}", nil)
	}
	s := must(forecast.StatusOf(t.Context(), c.stored(), c.driver, nil, true))
	if len(s.Attention) != 25 || !strings.Contains(s.String(), "And 15 more") {
		t.Errorf("%d things need attention in:\n%s", len(s.Attention), s)
	}
}

func (c *cluster) expectExplained(pod *corev1.Pod, want string) {
	c.t.Helper()
	if e := must(forecast.ExplainPod(c.t.Context(), c.stored(), c.driver, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})); !strings.Contains(e.String(), want) {
		c.t.Errorf("want %q in:\n%s", want, e)
	}
}

func TestTheReasonIsTheTrueOne(t *testing.T) {
	c := newCluster(t)
	nodes := c.add(edge, "c5.large", zoneA, zoneB)
	c.run("web", "1800m", "{}", nodes...)
	daemon := c.run("logs", "300m", pinnedTo(nodes[0].Name), nil)[0]
	daemon.OwnerReferences[0].Kind = "DaemonSet"
	c.expectExplained(daemon, "node edge-1 does not have 0.3 CPU left")
	c.expectExplained(c.run("urgent", "1", "priority: 9", nil)[0], "can run")

	// More nodes would not help, since new ones have the taint.
	c.NodePools[0].Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	c.expectExplained(c.run("api", "1", "{}", nil)[0], "the nearest is edge, where the pod does not tolerate the taint team:NoSchedule")
}

func TestABufferKeepsANode(t *testing.T) {
	c := newCluster(t)
	node := c.add(general, "c5.large", zoneA)[0]
	c.buffer("1", 1)
	if e := must(forecast.ExplainNode(t.Context(), c.stored(), c.driver, node.Name)); len(e.Blockers) != 1 || e.Blockers[0].Kind != "CapacityBuffer" || e.Blockers[0].Name != "spare" {
		t.Errorf("got %s", e)
	}
}
