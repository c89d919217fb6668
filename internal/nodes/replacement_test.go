package nodes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

func fromYAML[T any](text string) *T {
	value := new(T)
	utilruntime.Must(yaml.Unmarshal([]byte(text), value))
	return value
}

func TestReplacementFitsTheOldNodesPods(t *testing.T) {
	pool := &live.Pool{NodePool: fromYAML[karpv1.NodePool](`
metadata: {name: web}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.gcp, kind: GCENodeClass, name: web}
      requirements:
      - {key: kubernetes.io/arch, operator: In, values: [arm64]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
      - {key: karpenter.k8s.gcp/instance-cpu, operator: Gte, values: ["2"]}
      - {key: team, operator: In, values: [a, b, c]}
`)}
	old := &live.Machine{Claim: fromYAML[karpv1.NodeClaim](`
metadata:
  name: web-1
  labels: {kubernetes.io/arch: amd64, topology.kubernetes.io/zone: z1, karpenter.sh/capacity-type: spot, team: b, dropped: x,
    karpenter.k8s.gcp/instance-family: n2, karpenter.k8s.gcp/instance-cpu: "4"}
`)}
	daemon := fromYAML[corev1.Pod](`{metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet}]}, spec: {containers: [{resources: {requests: {cpu: 100m}}}]}}`)
	app := fromYAML[corev1.Pod](`{spec: {nodeSelector: {team: b, dropped: x, karpenter.k8s.gcp/instance-family: n2}, containers: [{resources: {requests: {cpu: 2}}}]}}`)

	domains := []string{"k8s.gcp"}
	if claim := replacementFor(pool, old, []*corev1.Pod{daemon}, domains); claim != nil {
		t.Errorf("a node with only daemons got the replacement %v", claim)
	}
	claim := replacementFor(pool, old, []*corev1.Pod{daemon, app}, domains)
	var requirements []string
	for _, r := range claim.Spec.Requirements {
		requirements = append(requirements, fmt.Sprint(r.Key, " ", r.Operator, slices.Sorted(slices.Values(r.Values))))
	}
	slices.Sort(requirements)
	want := []string{
		"karpenter.k8s.gcp/gcenodeclass In[web]",
		"karpenter.k8s.gcp/instance-cpu Gte[2]",
		"karpenter.k8s.gcp/instance-family In[n2]",
		"karpenter.sh/capacity-type In[on-demand spot]",
		"karpenter.sh/nodepool In[web]",
		"kubernetes.io/arch In[arm64]",
		"team In[b]",
		"topology.kubernetes.io/zone In[z1]",
	}
	if diff := cmp.Diff(want, requirements); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]string{"karpenter.k8s.gcp/gcenodeclass": "web", "karpenter.sh/nodepool": "web", "team": "b"}, claim.Labels); diff != "" {
		t.Error(diff)
	}
	if requests := claim.Spec.Resources.Requests; requests.Cpu().MilliValue() != 2100 || requests.Pods().Value() != 2 {
		t.Errorf("it requests %v", requests)
	}
}

func TestRoomUnderAResourceLimit(t *testing.T) {
	pool := &live.Pool{NodePool: fromYAML[karpv1.NodePool](`{metadata: {name: web}, spec: {limits: {cpu: 18}}}`)}
	machine := &live.Machine{Claim: fromYAML[karpv1.NodeClaim](`{metadata: {labels: {karpenter.sh/nodepool: web}}, status: {capacity: {cpu: 4}}}`)}
	group := &live.Group{Machines: []*live.Machine{machine, machine, machine}}
	if room := room(group, pool, group.Machines); room != 1 {
		t.Errorf("12 of 18 CPUs leave room for %d nodes of 4", room)
	}
}
