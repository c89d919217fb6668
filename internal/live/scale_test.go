//go:build unix

package live

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	corev1 "k8s.io/api/core/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// bigCluster serves pages that were encoded beforehand, so that nearly all the CPU time is the client's.
// Its objects are about as large as real ones.
type bigCluster struct {
	pages    map[string][][]byte
	requests atomic.Int64
}

func (c *bigCluster) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	resource := path.Base(r.URL.Path)
	page, _ := strconv.Atoi(r.FormValue("continue") + r.FormValue("NextToken") + r.FormValue("pageToken"))
	header := http.Header{"Content-Type": {apiruntime.ContentTypeJSON}}
	if resource == "nodes" {
		header.Set("Content-Type", apiruntime.ContentTypeProtobuf)
	}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(bytes.NewReader(c.pages[resource][page]))}, nil
}

// repeated formats the pattern once for each number below n.
func repeated(n int, pattern, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(pattern, i)
	}
	return strings.Join(parts, separator)
}

func newBigCluster(tb testing.TB, id kops.CloudProviderID, nodes, groups int) (*Fleet, *bigCluster) {
	c := &bigCluster{pages: map[string][][]byte{}}
	// add serves n items, made from a template that may hold $N, $GROUP and $ID.
	add := func(resource string, n, perPage int, item string, wrap func(items []string, next string) []byte) {
		for first := 0; first < n; first += perPage {
			var items []string
			for i := first; i < min(first+perPage, n); i++ {
				providerID := map[kops.CloudProviderID]string{"aws": "aws:///r-a/i-", "gce": "gce://p/r-a/i-"}[id] + strconv.Itoa(i)
				items = append(items, strings.NewReplacer("$N", strconv.Itoa(i), "$GROUP", "g"+strconv.Itoa(i%groups), "$ID", providerID).Replace(item))
			}
			next := ""
			if first+perPage < n {
				next = strconv.Itoa(first/perPage + 1)
			}
			c.pages[resource] = append(c.pages[resource], wrap(items, next))
		}
	}
	listOf := func(apiVersion, kind string) func([]string, string) []byte {
		return func(items []string, next string) []byte {
			return fmt.Appendf(nil, `{"apiVersion":%q,"kind":"%sList","metadata":{"continue":%q},"items":[%s]}`, apiVersion, kind, next, strings.Join(items, ","))
		}
	}
	script := strings.Repeat("x", 5000)
	metadata := func(name, hash string) string {
		return `"metadata":{"name":"` + name + `","creationTimestamp":"2026-01-01T00:00:00Z",
			"annotations":{"karpenter.sh/nodepool-hash":"` + hash + `","karpenter.sh/nodepool-hash-version":"v3"},
			"labels":{"karpenter.sh/nodepool":"$GROUP",` + repeated(28, `"karpenter.k8s.aws/label-%d":"value"`, ",") + `},
			"managedFields":[{"manager":"karpenter","fieldsV1":{` + repeated(60, `"f:karpenter.k8s.aws/field-%d":{}`, ",") + `}}]}`
	}
	conditions := `"conditions":[` + repeated(5, `{"type":"Stage%d","status":"True","reason":"Done","message":"","lastTransitionTime":"2026-01-01T00:00:00Z"}`, ",") + `]`
	amounts := `{"cpu":"4","memory":"15Gi","pods":"110","ephemeral-storage":"128Gi"}`
	status := `"capacity":` + amounts + `,"allocatable":` + amounts + `,` + conditions

	add("nodepools", groups, pageSize, `{`+metadata("$GROUP", "0")+`,"spec":{"limits":{"nodes":100}}}`, listOf("karpenter.sh/v1", "NodePool"))
	driver := drivers.All()[slices.IndexFunc(drivers.All(), func(d cloud.Driver) bool { return d.ID() == id })]
	class := driver.NodeClassKind()
	add(strings.ToLower(class.Kind)+"es", groups, pageSize, `{`+metadata("$GROUP", "")+`,"spec":{"userData":"`+script+`"}}`, listOf(class.GroupVersion().String(), class.Kind))
	add("nodeclaims", nodes, pageSize, `{`+metadata("claim-$N", "$N")+`,"spec":{"requirements":[{"key":"type","operator":"In","values":[`+
		repeated(60, `"m%d.xlarge"`, ",")+`]}]},"status":{"providerID":"$ID",`+status+`}}`, listOf("karpenter.sh/v1", "NodeClaim"))
	add("nodes", nodes, pageSize, `{`+metadata("node-$N", "")+`,"spec":{"providerID":"$ID"},"status":{`+status+`,"images":[`+
		repeated(20, `{"names":["registry.example.com/image-%d@sha256:`+script[:64]+`"]}`, ",")+`]}}`, func(items []string, next string) []byte {
		var encoded bytes.Buffer
		nodes := &corev1.NodeList{}
		must(0, json.Unmarshal(listOf("v1", "Node")(items, next), nodes))
		return must(&encoded, protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(nodes, &encoded)).Bytes()
	})

	url, web := "http://127.0.0.1", &http.Client{Transport: c}
	f := &Fleet{Driver: driver, Cluster: &kops.Cluster{}}
	if id == kops.CloudProviderAWS {
		add("/", nodes, 1000, `<item><instancesSet><item><instanceId>i-$N</instanceId><instanceState><name>running</name></instanceState>
			<launchTime>2026-01-01T00:00:00Z</launchTime><placement><availabilityZone>r-a</availabilityZone></placement><groupSet>`+
			repeated(30, `<item><groupId>sg-%d</groupId><groupName>in place of other fields</groupName></item>`, "")+`</groupSet><tagSet>`+
			repeated(15, `<item><key>k8s.io/cluster-autoscaler/node-template/label/%d</key><value>value</value></item>`, "")+`</tagSet></item></instancesSet></item>`,
			func(items []string, next string) []byte {
				return fmt.Appendf(nil, "<Response><reservationSet>%s</reservationSet><nextToken>%s</nextToken></Response>", strings.Join(items, ""), next)
			})
		f.Cluster.Spec.CloudProvider.AWS = &kops.AWSSpec{}
		f.Launched = aws.NewInstances(ec2.New(ec2.Options{Region: "r", BaseEndpoint: &url, HTTPClient: web, Credentials: awssdk.AnonymousCredentials{}}), "c")
	} else {
		add("instances", nodes, 500, `{"name":"i-$N","status":"RUNNING","labels":{"karpenter-sh-nodepool":"$GROUP","karpenter-k8s-gcp-gcenodeclass":"$GROUP"},
			"disks":[`+repeated(20, `{"index":%d,"source":"`+script[:100]+`"}`, ",")+`],
			"metadata":{"items":[{"key":"cluster-name","value":"c"},{"key":"startup-script","value":"`+script+`"}]}}`,
			func(items []string, next string) []byte {
				return must(json.Marshal(json.RawMessage(fmt.Sprintf(`{"nextPageToken":%q,"items":{"zones/r-a":{"instances":[%s]}}}`, next, strings.Join(items, ",")))))
			})
		f.Cluster.Spec.CloudProvider.GCE = &kops.GCESpec{}
		f.Launched = gce.NewInstances(must(compute.NewService(tb.Context(), option.WithEndpoint(url), option.WithHTTPClient(web))), "p", "r", "c")
	}
	var specs []*kops.InstanceGroup
	for i := range groups {
		specs = append(specs, KarpenterGroup("g"+strconv.Itoa(i)))
	}
	f.setGroups(specs)
	f.API = must(Connect(&rest.Config{Host: url, Transport: c, QPS: -1}))
	return f, c
}

func checkBigStatus(tb testing.TB, f *Fleet, nodes int) {
	rows := must(f.Instances(tb.Context()))
	joined := predicates.Filter(rows, func(i Instance) bool { return i.NodeName != "" && i.Zone == "r-a" && i.InstanceGroup != "" })
	current := slices.DeleteFunc(rows, func(i Instance) bool { return i.Reason == ReasonPoolHash })
	if len(joined) != nodes || len(current) != 1 {
		tb.Fatalf("%d of %d nodes were matched, and %d are up to date", len(joined), nodes, len(current))
	}
}

func TestStatusCallsGrowOnlyWithPages(t *testing.T) {
	// Three pages each of claims and nodes, one each of pools and classes, and the cloud's.
	for id, want := range map[kops.CloudProviderID]int64{kops.CloudProviderAWS: 8 + 2, kops.CloudProviderGCE: 8 + 3} {
		f, server := newBigCluster(t, id, 1001, 300)
		if checkBigStatus(t, f, 1001); server.requests.Load() != want {
			t.Errorf("%s took %d requests, want %d", id, server.requests.Load(), want)
		}
	}
}

// BenchmarkStatus is "get instances" for 5,000 nodes in 300 groups, through the real clients.
// Its memory is all that the process has taken from the system, the server's pages included.
func BenchmarkStatus(b *testing.B) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, id := range []kops.CloudProviderID{kops.CloudProviderAWS, kops.CloudProviderGCE} {
		b.Run(string(id), func(b *testing.B) {
			f, server := newBigCluster(b, id, 5000, 300)
			runtime.GC()
			start := cpu()
			for b.Loop() {
				checkBigStatus(b, f, 5000)
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric((cpu()-start).Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(memory.Sys)/(1<<20), "MiB")
			b.ReportMetric(float64(server.requests.Load())/float64(b.N), "requests/op")
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
