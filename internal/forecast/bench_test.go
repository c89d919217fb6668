//go:build unix

package forecast_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// watchMemory samples what the process holds of the system's memory, until peak is called.
func watchMemory() (peak func() uint64) {
	result := make(chan uint64)
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for most := uint64(0); ; {
			metrics.Read(samples)
			most = max(most, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case result <- most:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() uint64 { return <-result }
}

// largeCluster has one group in a region of 800 types. Each node has 5 DaemonSets' pods and 15 others, which fill about 70% of it,
// in distinct workloads of 3 replicas. That share of the workloads spread over zones and keep off each other's hosts.
func largeCluster(b *testing.B, size int, g group, constrained float64) *cluster {
	c, random := newCluster(b), rand.New(rand.NewPCG(1, 2))
	for family := range 100 {
		for cpus := int32(1); cpus <= 128; cpus *= 2 {
			ratio := int64(2 << (family % 3))
			c.sell(fmt.Sprintf("x%d.%dcpu", family, cpus), cpus, int64(cpus)*ratio, 0, float64(cpus)*(0.035+0.004*float64(ratio)+0.0002*float64(family)))
		}
	}
	for i := range 4 {
		c.daemonSet(fmt.Sprint("agent", i), `{tolerations: [{operator: Exists}], containers: [{name: c, resources: {requests: {cpu: 50m, memory: 64Mi}}}]}`)
	}
	nodes := c.add(g, "c5.2xlarge", slices.Repeat([]string{zoneA, zoneB}, size/2)...)
	for w := range 5 * size {
		name, rules := fmt.Sprint("app", w), "{}"
		if random.Float64() < constrained {
			rules = strings.ReplaceAll(spec(overZones, oneAHost), "web", name)
		}
		c.run(name, fmt.Sprint(200+random.IntN(300), "m"), rules, nodes[3*w%size], nodes[(3*w+1)%size], nodes[(3*w+2)%size])
	}
	return c
}

// measure includes the taking of the snapshot, from a server in this process.
func (c *cluster) measure(b *testing.B, g group, work func(*forecast.Snapshot)) {
	server := c.serve(g.objects(b)[0])
	c.Snapshot = nil
	debug.FreeOSMemory()
	peak, start := watchMemory(), cpuTime(b)
	for b.Loop() {
		work(must(forecast.Gather(b.Context(), server.Fleet)))
	}
	b.ReportMetric((cpuTime(b)-start).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(peak()>>20), "peak-MiB")
	b.ReportMetric(float64(server.calls.Load())/float64(b.N), "calls/op")
}

// BenchmarkForecast replaces every node.
func BenchmarkForecast(b *testing.B) {
	for _, size := range []int{100, 1000} {
		capped := general.with(func(g *group) { g.types, g.maxNodes = []string{"c5.2xlarge"}, size })
		static := capped.with(func(g *group) { g.maxNodes, g.replicas = 0, size })
		halved := func(g *group) { g.types = []string{"c5.xlarge"} }
		for _, change := range []struct {
			name          string
			before, after group
			strands       bool
		}{
			{"image", general, general, false},
			{"image-static", static, static, false},
			{"halved", capped, capped.with(halved), true},
			{"halved-static", static, static.with(halved), true},
			{"halved-uncapped", general, general.with(halved), false},
			{"widened", general.with(func(g *group) { g.types = capped.types }), general, false},
			{"tainted", general, general.with(func(g *group) { g.taint = "new:NoSchedule" }), true},
		} {
			for _, constrained := range []float64{0, 1} {
				b.Run(fmt.Sprintf("nodes=%d/%s/constrained=%g", size, change.name, constrained), func(b *testing.B) {
					c := largeCluster(b, size, change.before, constrained)
					// The static nodes keep their zones.
					if change.before.replicas > 0 {
						c.splitByZone()
					}
					replace := forecast.Change{Cluster: c.spec, Groups: []forecast.GroupChange{c.replaceByZone(change.after)}}
					replace.Groups[0].Widens = change.before.types != nil && change.after.types == nil
					c.measure(b, change.before, func(s *forecast.Snapshot) {
						g := must(forecast.Run(b.Context(), s, c.driver, replace))["general"]
						if *g.Moved != 15*size || (len(g.Unschedulable) > 0) != change.strands || !change.strands && len(g.Unknown) > 0 {
							b.Fatalf("got %s", ops.Forecasts{"general": g})
						}
					})
				})
			}
		}
	}
}

// byZone returns a static group's pool for each zone.
func byZone(pool *karpv1.NodePool) []*karpv1.NodePool {
	return lo.Map([]string{zoneA, zoneB}, func(zone string, _ int) *karpv1.NodePool {
		own := pool.DeepCopy()
		own.Name, own.Labels, own.Spec.Replicas = zone, map[string]string{api.GroupLabel: pool.Name}, new(*pool.Spec.Replicas/2)
		own.Spec.Template.Spec.Requirements = append(own.Spec.Template.Spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: corev1.LabelTopologyZone, Operator: "In", Values: []string{zone}})
		return own
	})
}

func (c *cluster) splitByZone() {
	c.NodePools = byZone(c.NodePools[0])
	for _, node := range c.Nodes[1:] {
		node.Labels[karpv1.NodePoolLabelKey] = node.Labels[corev1.LabelTopologyZone]
	}
}

func (c *cluster) replaceByZone(g group) forecast.GroupChange {
	change := c.replace(g)
	if g.replicas > 0 {
		pools := byZone(must(api.As[karpv1.NodePool](change.Objects[1])))
		change.Objects = change.Objects[:1]
		for _, pool := range pools {
			change.Objects = append(change.Objects, decode(c.t, &unstructured.Unstructured{}, string(must(json.Marshal(pool)))))
		}
	}
	return change
}

// BenchmarkForecastExplain explains a pod, a node and a manifest of ten workloads.
func BenchmarkForecastExplain(b *testing.B) {
	manifest := strings.Join(lo.Times(10, func(i int) string { return workload("Deployment", fmt.Sprint("web", i), "1", "replicas: 3,", oneAHost) }), "")
	for _, size := range []int{300, 3000} {
		for _, subject := range []string{"pod", "node", "manifest"} {
			b.Run(fmt.Sprintf("nodes=%d/%s", size, subject), func(b *testing.B) {
				c := largeCluster(b, size, general, 1)
				pod := c.run("new", "1", "{}", nil)[0]
				c.measure(b, general, func(s *forecast.Snapshot) {
					switch subject {
					case "pod":
						must(forecast.ExplainPod(b.Context(), s, c.driver, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}))
					case "node":
						must(forecast.ExplainNode(b.Context(), s, c.driver, "general-1"))
					default:
						must(forecast.ExplainManifest(b.Context(), s, c.driver, must(forecast.ReadManifest(strings.NewReader(manifest))), nil))
					}
				})
			})
		}
	}
}
