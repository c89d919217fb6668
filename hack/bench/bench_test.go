//go:build e2e && linux

// Package bench runs kops-karpenter and stock kOps in turn against moto, and prints the tables of docs/reference/performance.md.
// Run it with "make bench".
package bench

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

var (
	sizes    = flag.String("sizes", "1,10,100,300,1000", "the numbers of Karpenter groups")
	programs = flag.String("programs", "kops-karpenter,kops", "the programs to run")
)

const (
	// groupsPerSubnet keeps stock kOps, which tags a subnet for each group, below EC2's limit of 50 tags.
	groupsPerSubnet = 40
	// largestForStock is the last size at which stock runs. Beyond it all groups share one subnet.
	largestForStock = 300
	startUpRuns     = 31
)

// The work that is measured.
const (
	apply   = "first --yes"
	preview = "preview, no change"
	edit    = "--yes, one group edited"
	rolling = "rolling-update preview"
	render  = "render -f"
	version = "version"
	help    = "--help"
)

const noChanges = "No changes need to be applied"

var (
	updateArgs  = []string{"update", "cluster", "--create-kube-config=false"}
	rollingArgs = []string{"rolling-update", "cluster", "--cloudonly"}
)

func execute(l *lab.Lab, program lab.Program, args ...string) lab.Result {
	return l.Exec(lab.Command{Program: program, Args: args}).Wait().OK()
}

type run struct {
	program lab.Program
	groups  int
	work    string
}

type cost struct {
	cpu, peakMiB, wait float64
	// requests counts all, and cloudCalls those that are not for the state store.
	requests, cloudCalls, inFlight int
}

// BenchmarkAgainstStock does each piece of work once at each size.
func BenchmarkAgainstStock(b *testing.B) {
	install(b, lab.KopsKarpenter, lab.StockKops)
	r := &results{costs: map[run]cost{}}
	for size := range strings.SplitSeq(*sizes, ",") {
		groups, err := strconv.Atoi(size)
		if err != nil || groups < 1 {
			b.Fatalf("%q is not a number of groups", size)
		}
		for name := range strings.SplitSeq(*programs, ",") {
			if program := lab.Program(name); program != lab.StockKops || groups <= largestForStock {
				b.Run(fmt.Sprintf("%s/%d", program, groups), func(b *testing.B) { measureCluster(b, r, program, groups) })
			}
		}
	}
	b.Run("start-up", func(b *testing.B) { measureStartUp(b, r) })
	r.print(os.Stdout)
}

func measureCluster(b *testing.B, r *results, program lab.Program, groups int) {
	l := lab.New(b)
	l.StartAWS()
	inFlight := watchInFlight(b, l)
	measure := func(work string, args ...string) lab.Result {
		l.AWS.Reset()
		inFlight()
		result := execute(l, program, args...)
		c := costOf(result)
		c.requests, c.inFlight = l.AWS.Count(nil), inFlight()
		c.cloudCalls = l.AWS.Count(func(r hooks.Request) bool { return r.Service != "s3" })
		r.add(run{program, groups, work}, c)
		return result
	}

	spec := specOf(l, groups)
	execute(l, program, "create", "-f", spec.File())
	measure(apply, append(updateArgs, "--yes")...)
	measure(preview, updateArgs...).Says(noChanges)
	measure(rolling, rollingArgs...)

	spec.Patch(groupName(0), "spec: {nodeLabels: {edited: 'true'}}")
	execute(l, program, "replace", "-f", spec.File())
	measure(edit, append(updateArgs, "--yes")...)
	if !strings.Contains(l.State("igconfig/node/"+groupName(0)+"/nodeupconfig.yaml"), "edited") {
		b.Error("the edit was not published")
	}
	if program == lab.KopsKarpenter {
		measure(render, "render", "-f", spec.File())
	}
}

func groupName(i int) string { return fmt.Sprintf("group-%04d", i) }

// specOf gives both programs the same spec: groups with one image and one machine type, and a label of their own.
func specOf(l *lab.Lab, groups int) *lab.Spec {
	count := (groups + groupsPerSubnet - 1) / groupsPerSubnet
	if groups > largestForStock {
		count = 1
	}
	subnets := []string{"{name: a, zone: us-east-1a, type: Public, cidr: 10.20.0.0/20}"}
	for i := range count {
		subnets = append(subnets, fmt.Sprintf("{name: s%d, zone: us-east-1a, type: Public, cidr: 10.20.%d.0/20}", i, 16*(i+1)))
	}
	spec := l.Spec().Patch(lab.ClusterName, "spec: {subnets: ["+strings.Join(subnets, ", ")+"]}")
	for i := range groups {
		name := groupName(i)
		spec.Copy("general", name).Patch(name, fmt.Sprintf("spec: {machineType: m5.large, subnets: [s%d], nodeLabels: {team: %s}}", i%count, name))
	}
	return spec.Remove("general").Remove("ingress")
}

func measureStartUp(b *testing.B, r *results) {
	l := lab.New(b)
	for _, work := range []string{version, help} {
		r.alternate(startUpRuns, 0, work, []lab.Program{lab.KopsKarpenter, lab.StockKops}, func(program lab.Program) lab.Result {
			return execute(l, program, work)
		})
	}
}

func costOf(result lab.Result) cost {
	c := cost{cpu: (result.State.UserTime() + result.State.SystemTime()).Seconds()}
	if usage, ok := result.State.SysUsage().(*syscall.Rusage); ok {
		c.peakMiB = float64(usage.Maxrss) / 1024
	}
	return c
}

// watchInFlight sends commands through one more proxy. It returns a function that gives the most requests that were
// open at once since its last call.
func watchInFlight(b *testing.B, l *lab.Lab) func() int {
	target, err := url.Parse(l.Getenv("AWS_ENDPOINT_URL"))
	if err != nil {
		b.Fatal(err)
	}
	var mu sync.Mutex
	var open, most int
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		open += change
		most = max(most, open)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		count(1)
		defer count(-1)
		proxy.ServeHTTP(w, r)
	}))
	b.Cleanup(server.Close)
	l.Setenv("AWS_ENDPOINT_URL", server.URL)
	l.Setenv("S3_ENDPOINT", server.URL)
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		result := most
		most = 0
		return result
	}
}
