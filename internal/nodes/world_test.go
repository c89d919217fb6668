package nodes

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	// The sizes of the group "web": what its NodePool adds to its spec.
	static      = "replicas: 3\n  limits: {nodes: 6}"
	staticSpare = "replicas: 3\n  limits: {nodes: 4}"
	staticMax   = "replicas: 3\n  limits: {nodes: 3}"
	dynamic     = "limits: {nodes: 6}"

	nodeupConfig = "the nodeup config"
	addonText    = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter, namespace: kube-system}
spec: {template: {spec: {containers: [{name: controller, image: "karpenter:1"}]}}}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: web}
spec: {userData: "NodeupConfigHash: %s"}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: web}
spec:
  disruption: {budgets: [{nodes: "0", reasons: [Drifted]}, {nodes: "10%%"}]}
  template: {spec: {nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: web}}}
  %s
`
)

// world is a cluster whose Karpenter group "web" has three nodes with a pod each, on a fake clock.
type world struct {
	*model
	t         *testing.T
	clientset simple.Clientset
	cluster   *kops.Cluster
	base      vfs.Path
	log       logBuffer
	// first are the claims that the group began with, and pool its NodePool then.
	first []string
	pool  string
}

func inWorld(t *testing.T, size, rollingUpdate string, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, model: &model{apiServer: &apiServer{objects: map[string]map[string][]byte{}}}}
		w.evict, w.faultOf = w.evictPod, func(*corev1.Pod) fault { return healthy }
		w.store(size, rollingUpdate)
		for _, name := range []string{"a", "b", "c"} {
			w.apply("pods", "{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: "+name+", labels: {app: "+name+"}}, status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}}")
		}
		go func() {
			for progress.Sleep(t.Context(), 700*time.Millisecond) == nil {
				w.tick()
			}
		}()
		time.Sleep(4 * bootTime)
		w.edit(func() {
			w.tally = tally{fewestReady: math.MaxInt}
			w.first, w.pool = w.claimNames(), w.poolState()
		})
		test(w)
		if t.Failed() {
			t.Log("\n" + w.log.String())
		}
	})
}

func (w *world) store(size, rollingUpdate string) {
	w.clientset = vfsclientset.NewVFSClientset(vfs.NewVFSContext(), vfs.NewFSPath(w.t.TempDir()))
	w.cluster = &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "shop.k8s.local"}}
	w.cluster.Spec.CloudProvider.AWS = &kops.AWSSpec{}
	w.cluster.Spec.Networking.Topology = &kops.TopologySpec{DNS: kops.DNSTypeNone}
	w.base = must(w.clientset.ConfigBaseFor(w.cluster))
	w.addGroup("web", "manager: Karpenter, rollingUpdate: {"+rollingUpdate+"}")

	text := fmt.Appendf(nil, addonText, published.HashOfConfig([]byte(nodeupConfig)), size)
	manifest := must(published.ParseManifest(text))
	channel := must(published.WithEntry([]byte("kind: Addons"), manifest.Entry(aws.Driver{}.NodeClassKind().GroupKind()), text))
	w.write(api.ManifestPath, string(text))
	w.write(api.ChannelPath, string(channel))
	w.write(api.ConfigPath("web"), nodeupConfig)

	const ready = `"status":{"conditions":[{"type":"Ready","status":"True"}]}`
	w.put("deployments", manifest.Controller[0])
	w.patch("deployments", "karpenter", `{"status":{"availableReplicas":1}}`)
	w.put("ec2nodeclasses", manifest.Groups["web"].NodeClass)
	w.patch("ec2nodeclasses", "web", "{"+ready+"}")
	w.put("nodepools", manifest.Groups["web"].NodePools[0])
	w.patch("nodepools", "web", `{"metadata":{"annotations":{"karpenter.sh/nodepool-hash":"1","karpenter.sh/nodepool-hash-version":"v3"}},`+ready+"}")
}

func (w *world) addGroup(name, spec string) {
	w.write("instancegroup/"+name, "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: "+name+"}\nspec: {role: Node, "+spec+"}")
}

func (w *world) write(path, content string) {
	if err := w.base.Join(path).WriteFile(w.t.Context(), strings.NewReader(content), nil); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) apply(resource, object string) {
	w.put(resource, parse[map[string]any](must(yaml.YAMLToJSON([]byte(object)))))
}

// edit reads or changes the world between two ticks.
func (w *world) edit(change func()) {
	w.Lock()
	defer w.Unlock()
	change()
}

// seen returns the tally so far.
func (w *world) seen() (t tally) {
	w.edit(func() { t = w.tally })
	return t
}

// drift puts every node out of date.
func (w *world) drift() {
	w.edit(func() { w.patch("nodepools", "web", `{"metadata":{"annotations":{"karpenter.sh/nodepool-hash":"2"}}}`) })
}

// protect gives a pod a budget that allows no disruption.
func (w *world) protect(pod string) {
	w.edit(func() {
		w.apply("poddisruptionbudgets", "{metadata: {namespace: shop, name: keep-"+pod+"}, spec: {selector: {matchLabels: {app: "+pod+"}}}}")
	})
}

func (w *world) claimNames() (names []string) {
	for _, claim := range w.claims() {
		names = append(names, claim.Name)
	}
	return names
}

func (w *world) poolState() string {
	pool := parse[unstructured.Unstructured](w.objects["nodepools"]["web"])
	return fmt.Sprint(pool.Object["spec"], pool.GetAnnotations()[api.RestoreAnnotation], w.publishedPool())
}

func (w *world) publishedPool() any {
	if group := must(published.ReadManifest(w.t.Context(), w.base)).Groups["web"]; group != nil {
		return group.NodePools[0]
	}
	return nil
}

func (w *world) fleet() *live.Fleet { return w.fleetVia(w.apiServer) }

func (w *world) fleetVia(transport http.RoundTripper) *live.Fleet {
	o := live.Options{Drivers: cloud.Registry{modelDriver{model: w.model}}, Clientset: w.clientset, Cluster: w.cluster, Cloud: labelledCloud{}}
	if transport != nil {
		o.API = must(live.Connect(&rest.Config{Host: "http://127.0.0.1", Transport: transport, QPS: -1, ContentType: "application/json"}))
	}
	return must(live.Open(progress.With(w.t.Context(), &w.log), o))
}

func (b *logBuffer) Say(line string) { fmt.Fprintln(b, line) }

func (*logBuffer) Tasks(int, int) {}

func (b *logBuffer) Findings(findings finding.List) { b.Say(findings.Error()) }

func (b *logBuffer) Announce(intent fmt.Stringer) error {
	b.Say(intent.String())
	return nil
}

// modelDriver is AWS with the model's instances.
type modelDriver struct {
	aws.Driver
	model *model
}

func (d modelDriver) Instances(context.Context, fi.Cloud, string) (provider.Instances, error) {
	return d.model, nil
}

func (w *world) options(change ...func(*ops.RollOptions)) ops.RollOptions {
	o := ops.RollOptions{Yes: true, StepOptions: ops.DefaultStepOptions()}
	o.NodeInterval, o.ValidateCount, o.DrainTimeout, o.ValidationTimeout = 0, 1, 30*time.Second, 30*time.Second
	for _, c := range change {
		c(&o)
	}
	return o
}

func (w *world) roll(change ...func(*ops.RollOptions)) error {
	return roll(w.t.Context(), w.fleet(), w.options(change...))
}

// roll also says the verdict, as the command does.
func roll(ctx context.Context, f *live.Fleet, o ops.RollOptions) error {
	result, err := Roll(ctx, f, o)
	if err == nil {
		f.Progress.Say(result.Verdict(f.Cluster.Name, o))
	}
	return err
}

// expect checks that the error holds each text, or with no text that there is none.
func (w *world) expect(err error, texts ...string) {
	w.t.Helper()
	if (err == nil) != (len(texts) == 0) {
		w.t.Fatalf("got the error %v, want %q\n%s", err, texts, &w.log)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			w.t.Errorf("the error %q lacks %q", err, text)
		}
	}
}

func (w *world) expectSaid(texts ...string) {
	w.t.Helper()
	for _, text := range texts {
		if !strings.Contains(w.log.String(), text) {
			w.t.Errorf("the output lacks %q", text)
		}
	}
}

// expectAtRest checks that the pool is as it was, with three nodes, that many of them the first ones.
func (w *world) expectAtRest(kept int) {
	w.t.Helper()
	time.Sleep(2 * bootTime)
	w.edit(func() {
		w.t.Helper()
		if state := w.poolState(); state != w.pool {
			w.t.Errorf("the pool was %s and is %s", w.pool, state)
		}
		names := w.claimNames()
		old := predicates.Filter(names, func(name string) bool { return strings.Contains(fmt.Sprint(w.first), name) })
		if len(names) != 3 || len(w.instances) != 3 || len(old) != kept {
			w.t.Errorf("the claims were %v and are %v, with %d instances; want %d kept", w.first, names, len(w.instances), kept)
		}
		if w.scaledDown > 0 {
			w.t.Errorf("Karpenter was left to choose %d nodes to delete", w.scaledDown)
		}
	})
}

// labelledCloud is a cloud whose ordinary groups are the nodes labelled group=<name>.
type labelledCloud struct{ fi.Cloud }

func (labelledCloud) GetCloudGroups(_ *kops.Cluster, specs []*kops.InstanceGroup, _ bool, nodes []corev1.Node) (map[string]*cloudinstances.CloudInstanceGroup, error) {
	groups := map[string]*cloudinstances.CloudInstanceGroup{}
	for _, spec := range specs {
		group := &cloudinstances.CloudInstanceGroup{HumanName: spec.Name, InstanceGroup: spec}
		for _, node := range predicates.Filter(nodes, func(n corev1.Node) bool { return n.Labels["group"] == spec.Name }) {
			must(group.NewCloudInstance(node.Name, cloudinstances.CloudInstanceStatusUpToDate, &node))
		}
		groups[spec.Name] = group
	}
	return groups, nil
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// stopAfter runs a command and interrupts it after its nth write. If kill is set, nothing of it reaches the server
// from then on. It reports whether the command got that far.
func (w *world) stopAfter(n int, kill bool, command func(context.Context, *live.Fleet) error) (stopped bool) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	var dead time.Time
	err := command(ctx, w.fleetVia(transportFunc(func(r *http.Request) (*http.Response, error) {
		if kill && ctx.Err() != nil {
			return nil, context.Canceled
		}
		response, err := w.RoundTrip(r)
		w.edit(func() {
			if r.Method != http.MethodGet {
				if n--; n == 0 {
					dead = time.Now()
					cancel()
				}
			}
		})
		return response, err
	})))
	if dead.IsZero() {
		w.expect(err)
	}
	return !dead.IsZero()
}

// logBuffer takes the output of runs that overlap.
type logBuffer struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (b *logBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(data)
}

func (b *logBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}
