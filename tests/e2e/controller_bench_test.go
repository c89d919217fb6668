//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

// BenchmarkController measures the controller in a large cluster on GCE, where it also watches the nodes.
func BenchmarkController(b *testing.B) {
	const groups, nodes, idle = 300, 5000, time.Minute
	l := lab.New(b)
	cloud := l.StartGCE()
	cloud.SetPageSize(500)
	spec := l.Spec().Remove("ingress")
	names := []string{"general"}
	for i := 1; i < groups; i++ {
		names = append(names, fmt.Sprintf("group-%d", i))
		spec.Copy("general", names[i])
	}
	r := controllerOnGCE(b, l, spec)

	var pools []*karpv1.NodePool
	for _, name := range names {
		pools = append(pools, l.Kube.NodePool(name))
	}
	var adding errgroup.Group
	adding.SetLimit(8)
	for i := range nodes {
		name, pool := fmt.Sprintf("node-%d", i), pools[i%groups]
		cloud.AddInstance(controllerZone, fakegce.KarpenterVM(lab.ClusterName, pool.Name, name))
		adding.Go(func() error {
			return l.Kube.Client.Create(b.Context(), controllerBusyNode(name, pool.Spec.Template.Labels))
		})
		adding.Go(func() error { return r.addClaim(pool, name, i%10 == 0) })
	}
	r.must(adding.Wait())

	process := r.startPod("10s")
	process.awaitMetric("kops_karpenter_last_successful_sync_timestamp_seconds", 1)
	process.awaitMetric(`controller_runtime_reconcile_total{controller="nodes",result="success"}`, nodes)
	gauge := func(name string) float64 { return process.awaitMetric(name, 0) }
	b.Logf("resident after the first pass: %.0f MiB", gauge("process_resident_memory_bytes")/(1<<20))

	cloud.Reset()
	cpu, resident := gauge("process_cpu_seconds_total"), 0.0
	for end := time.Now().Add(idle); time.Now().Before(end); time.Sleep(10 * time.Second) {
		resident = max(resident, gauge("process_resident_memory_bytes"))
	}
	b.ReportMetric(resident/(1<<20), "idle-MiB")
	b.ReportMetric((gauge("process_cpu_seconds_total")-cpu)/idle.Seconds()*1000, "idle-millicores")
	b.ReportMetric(float64(cloud.Count(nil))/idle.Minutes(), "cloud-calls/min")
	b.ReportMetric(float64(len(r.Requests(controllerWrite))), "writes")

	pool := r.read(r.ref(api.KindNodePool, "general"))
	for unit, spoil := range map[string]func(*unstructured.Unstructured){
		"s/edit":   func(pool *unstructured.Unstructured) { r.edit(pool, `{"spec": {"weight": 5}}`) },
		"s/delete": func(pool *unstructured.Unstructured) { r.remove(pool) },
	} {
		start := time.Now()
		spoil(pool)
		r.awaitSpecs(pool)
		b.ReportMetric(time.Since(start).Seconds(), unit)
	}
	b.ReportMetric(0, "ns/op")
}

// controllerBusyNode has the bulk of a real node, most of which is the 50 images that a kubelet reports.
func controllerBusyNode(name string, labels map[string]string) *corev1.Node {
	node := controllerNode(fakegce.Project, name, labels)
	for i := range 50 {
		image := fmt.Sprintf("registry.example.com/team/service-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{image + "@sha256:" + strings.Repeat("0", 64), image + ":v1"}})
	}
	return node
}
