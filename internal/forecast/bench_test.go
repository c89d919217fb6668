//go:build unix

package forecast_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// largeCluster has five groups of equal size, in a region of 800 types. Each node has 5 DaemonSets' pods and 25 others, which fill
// about 70% of it. Four groups are open to any pod. A quarter of the workloads spread over zones, and a tenth keep off each other's hosts.
func largeCluster(b *testing.B, size int, target group) (*cluster, []*unstructured.Unstructured) {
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
	var classes []*unstructured.Unstructured
	for i, g := range []group{target, {name: "b"}, {name: "c"}, {name: "d"}, {name: "e", label: "e", taint: "e:NoSchedule"}} {
		nodes := c.add(g, "c5.2xlarge", strings.Fields(strings.Repeat(zoneA+" "+zoneB+" ", size/10))...)
		classes = append(classes, g.objects(b)[0])
		for w := range size / 4 {
			name, parts := fmt.Sprint("app", i, "-", w), []string{"tolerations: [{key: " + g.name + ", operator: Exists}]"}
			if g.label != "" {
				parts = append(parts, "nodeSelector: {tier: "+g.label+"}")
			}
			if w%4 == 0 {
				parts = append(parts, strings.Replace(overZones, "web", name, 1))
			} else if w%10 == 1 {
				parts = append(parts, strings.Replace(oneAHost, "web", name, 1))
			}
			hosts := make([]*corev1.Node, 20)
			for j := range hosts {
				hosts[j] = nodes[(20*w+j)%len(nodes)]
			}
			c.run(name, fmt.Sprint(100+random.IntN(220), "m"), spec(parts...), hosts...)
		}
	}
	return c, classes
}

// BenchmarkForecast takes a snapshot from a server in this process, and replaces a fifth of the nodes.
func BenchmarkForecast(b *testing.B) {
	for _, size := range []int{100, 1000} {
		own := group{name: "a", label: "a"}
		static := own.with(func(g *group) { g.types, g.replicas = []string{"c5.2xlarge"}, size/5 })
		for _, change := range []struct {
			name          string
			before, after group
			strands       bool
		}{
			{"open", group{name: "a"}, group{name: "a"}, false},
			{"dynamic", own, own, false},
			{"static", static, static, false},
			{"smaller", own, own.with(func(g *group) { g.types = small }), false},
			{"limited", own, own.with(func(g *group) { g.types, g.maxNodes = small, size/5 }), true},
			{"static-smaller", static, static.with(func(g *group) { g.types = small }), true},
			{"tainted", own, own.with(func(g *group) { g.taint = "new:NoSchedule" }), true},
		} {
			b.Run(fmt.Sprintf("nodes=%d/%s", size, change.name), func(b *testing.B) {
				c, classes := largeCluster(b, size, change.before)
				server, pods := c.serve(classes...), len(c.Pods)
				replace := forecast.Change{Cluster: c.spec, Groups: []forecast.GroupChange{c.replace(change.after)}}
				c.Snapshot = nil
				debug.FreeOSMemory()
				peak, start := watchMemory(), cpuTime(b)
				for b.Loop() {
					g := forecast.OfCluster(b.Context(), server.Fleet, replace, "a")["a"]
					if g.Moved == nil || *g.Moved != 5*size || (len(g.Unschedulable) > 0) != change.strands {
						b.Fatalf("got %s", ops.Forecasts{"a": g})
					}
				}
				b.ReportMetric((cpuTime(b)-start).Seconds()/float64(b.N), "cpu-s/op")
				b.ReportMetric(float64(peak()>>20), "peak-MiB")
				b.ReportMetric(float64(server.calls.Load())/float64(b.N), "calls/op")
				b.ReportMetric(float64(pods), "pods")
			})
			runtime.GC()
		}
	}
}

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
