//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var (
	schedulerSeed  = flag.Uint64("scheduler-seed", 1, "the seed of TestForecastAgreesWithScheduler")
	schedulerCases = flag.Int("scheduler-cases", 25, "how many cases it draws")
	schedulerFrom  = flag.Int("scheduler-from", 0, "the number of its first case")
)

// trial is what was forecast for a case, and what kube-scheduler did.
type trial struct {
	kind, forecast         string
	unschedulable, unknown int
	// stranded counts the pods that have no node, and had one or are new.
	stranded int
}

// TestForecastAgreesWithScheduler draws nodes, workloads and a change, forecasts it, and then lets the real kube-scheduler place the same pods.
func TestForecastAgreesWithScheduler(t *testing.T) {
	t.Parallel()
	r := startSchedulerRig(t)
	verdicts, features := map[string]int{}, map[string]int{}
	for i := *schedulerFrom; i < *schedulerFrom+*schedulerCases; i++ {
		d := &drawing{Rand: rand.New(rand.NewPCG(*schedulerSeed, uint64(i))), name: fmt.Sprint("case", i), features: sets.New[string]()}
		got, snapshot := r.try(d)
		verdict := "fits"
		if got.unschedulable > 0 {
			verdict = "no node"
		} else if got.unknown > 0 {
			verdict = "unknown"
		}
		verdicts[verdict]++
		for feature := range d.features.Insert(got.kind) {
			features[feature]++
		}
		t.Logf("%s, %s: %s: %d unschedulable and %d unknown, and %d stranded", d.name, got.kind, verdict, got.unschedulable, got.unknown, got.stranded)
		if verdict == "unknown" {
			t.Logf("%sThe snapshot: %s", got.forecast, lo.Must(json.Marshal(snapshot)))
		}
		if verdict == "fits" && got.stranded > 0 || verdict == "no node" && got.stranded == 0 {
			t.Errorf("%s has a false %q:\n%s%sThe snapshot: %s", d.name, verdict, got.forecast, describePods(r.pods()), lo.Must(json.Marshal(snapshot)))
		}
		r.clear()
	}
	t.Logf("verdicts: %v\ncases by feature: %v", verdicts, features)
	// A small sample may be unlucky.
	if verdicts["unknown"] > max(*schedulerCases/20, 3) {
		t.Errorf("%d of %d cases are unknown", verdicts["unknown"], *schedulerCases)
	}
}

func (r *schedulerRig) try(d *drawing) (trial, *forecast.Snapshot) {
	d.zones = 1 + d.IntN(3)
	old, others := d.group("old", 1+d.IntN(4)), d.group("other", d.IntN(4))
	controlPlane := d.group("control-plane", 1)
	controlPlane[0].Spec.Taints = []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
	r.addNodes(slices.Concat(old, others, controlPlane)...)
	workloads := lo.Times(2+d.IntN(5), d.workload)
	for _, w := range workloads {
		r.deploy(w)
	}
	// The cluster is healthy to begin with.
	for before := r.settle(); len(r.pods()) > lo.Sum(lo.Values(before)); before = r.settle() {
		for _, w := range workloads {
			r.must(r.Kube.Client.Patch(r.t.Context(), w.DeepCopy(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, before[w.Name]))))
		}
	}

	change, kind := forecast.GroupChange{Name: "old", Deleted: true}, among(d, "deletion", "migration", "migration", "replacement", "replacement", "manifest")
	var successors []fixedNode
	switch kind {
	case "manifest":
		return r.tryManifest(d.workload(len(workloads)))
	case "migration":
		r.addNodes(d.group("new", 1+d.IntN(4))...)
	case "replacement":
		change = forecast.GroupChange{Name: "old", AllNodes: true}
		change.Ordinary, successors = d.successors(old)
	}
	before, snapshot := len(r.rest()), r.snapshot()
	forecasts := lo.Must(forecast.Run(r.t.Context(), snapshot, r.fleet.Driver, forecast.Change{Cluster: r.fleet.Cluster, Groups: []forecast.GroupChange{change}}))
	count := func(pods []ops.Pods) int { return lo.SumBy(pods, func(p ops.Pods) int { return p.Pods }) }
	got := trial{kind: kind, forecast: forecasts.String(), unschedulable: count(forecasts["old"].Unschedulable), unknown: count(forecasts["old"].Unknown)}

	// A group that goes takes no more pods. One that is replaced gets each new node before the old one goes.
	for _, n := range old[len(successors):] {
		r.cordon(n)
	}
	for _, i := range d.Perm(len(old)) {
		if successors != nil {
			r.addNodes(successors[i])
		}
		r.remove(old[i])
	}
	got.stranded = before - lo.Sum(lo.Values(r.settle()))
	return got, snapshot
}

// snapshot has been through its file.
func (r *schedulerRig) snapshot() *forecast.Snapshot {
	r.Wait("the new volumes to be available", func() error {
		volumes, err := live.List[*corev1.PersistentVolume](r.t.Context(), r.fleet.API, &corev1.PersistentVolumeList{})
		return lo.Ternary(slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return v.Status.Phase == corev1.VolumePending }), errors.New("one is pending"), err)
	})
	s := lo.Must(forecast.Gather(r.t.Context(), r.fleet))
	s.Cluster = lab.ClusterName
	var file bytes.Buffer
	r.must(s.Write(&file))
	return lo.Must(forecast.ReadSnapshot(&file))
}

// successors draws a change to a group's spec, and returns the nodes that replace its own.
func (d *drawing) successors(old []fixedNode) (*kops.InstanceGroup, []fixedNode) {
	ig := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}
	disk, taints, capacity := old[0].Labels["disk"], old[0].Spec.Taints, old[0].Status.Capacity.DeepCopy()
	switch d.IntN(5) {
	case 0:
		disk = "hdd"
	case 1:
		taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	case 2:
		ig.Spec.Kubelet, capacity["pods"] = &kops.KubeletConfigSpec{MaxPods: new(int32(4))}, resource.MustParse("4")
	}
	ig.Spec.NodeLabels, ig.Spec.Taints = map[string]string{"disk": disk}, lo.Map(taints, func(t corev1.Taint, _ int) string { return t.ToString() })
	return ig, lo.Map(old, func(n fixedNode, _ int) fixedNode {
		next := n.DeepCopy()
		next.Name += "-next"
		next.Labels[hostKey], next.Labels["disk"], next.Spec.Taints, next.Status.Capacity, next.Status.Allocatable = next.Name, disk, taints, capacity, capacity
		// A forecast takes a new node to attach as few volumes as any of its type, and to have no local disk.
		return fixedNode{Node: next, attachLimit: n.attachLimit}
	})
}

// tryManifest explains a new workload, both from the snapshot alone and with a dry run, and then creates it.
func (r *schedulerRig) tryManifest(w drawnWorkload) (trial, *forecast.Snapshot) {
	text := lo.Must(json.Marshal(w.ReplicaSet))
	if w.claim != nil {
		text = append(text, lo.Must(json.Marshal(w.claim))...)
	}
	snapshot, manifest := r.snapshot(), lo.Must(forecast.ReadManifest(bytes.NewReader(text)))
	e := lo.Must(forecast.ExplainManifest(r.t.Context(), snapshot, r.fleet.Driver, manifest, nil))[0]
	dry := lo.Must(forecast.ExplainManifest(r.t.Context(), snapshot, r.fleet.Driver, manifest, forecast.DryRun(r.fleet.API)))[0]
	if !reflect.DeepEqual(e.Schedulable, dry.Schedulable) || !slices.Equal(e.Places, dry.Places) || strings.Contains(dry.String(), "dry run") {
		r.t.Errorf("the snapshot alone gives\n%s\nand a dry run\n%s", e, dry)
	}
	got := trial{kind: "manifest", forecast: e.String() + string(text) + "\n"}
	if e.Schedulable == nil {
		got.unknown = 1
	} else if !*e.Schedulable {
		got.unschedulable = 1
	}
	r.deploy(w)
	got.stranded = int(*w.Spec.Replicas) - r.settle()[w.Name]
	return got, snapshot
}
