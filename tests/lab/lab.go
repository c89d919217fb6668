// Package lab runs kops-karpenter and stock kOps against real servers on loopback: etcd, the Kubernetes control plane,
// kOps's channels and Karpenter's AWS controller, with moto for AWS, and stand-ins for GCE and the kubelets.
//
// A lab starts empty, and a test adds what it needs:
//
//	l := lab.New(t)
//	l.StartAWS()        // moto behind a proxy: enough for create, update, diff and delete cluster
//	l.StartGCE()        // the same for GCE, in place of StartAWS
//	l.StartAPIServer()  // etcd and kube-apiserver: enough for CRDs and controllers
//
// A whole cluster takes three steps:
//
//	l := lab.New(t)
//	l.StartAWS()
//	spec := l.Spec().Patch("ingress", "spec: {minSize: 3}")
//	l.Run("create", "-f", spec.File()).OK()      // l.Kops runs stock kOps
//	l.Run("update", "cluster", "--yes").OK()
//	l.Boot()                                     // returns once the nodes have joined and every pod runs
//
// After a later update, [Lab.ApplyChannel] or [Lab.FollowChannel] brings the addons into the cluster.
// Commands that talk to the API server need --use-kubeconfig, or they dial the cloud's load balancer: see [Lab.ServeLoadBalancer].
//
// Every port is chosen afresh and the test's own environment is left alone, so labs run side by side. Children end with
// the test, and their logs are shown when it fails. With LAB_LOGS set to a folder, the whole logs are kept there.
//
// The programs are found as [Program] says.
//
// # Writing a story
//
// A story is a test in tests/e2e with the build tag e2e, or "e2e && long" to keep it out of CI.
//
//   - Wait on a condition with [Lab.Wait], never for a fixed time.
//   - Chain steps in one lab: booting one costs more than most steps.
//   - [Lab.Hooks] can count, delay, fail or hold the requests of a command.
//   - [Kubelet.Crash] and [Kubelet.NeverReady] make pods fail on chosen nodes or on one image, and [Kubelet.StopJoins] keeps machines from joining.
//   - Let the cluster settle before an update. As on a real node, a machine whose script holds an old config hash never joins.
//
// # Where the stand-ins differ
//
// The [Kubelet] derives each Node's resources from its instance type, disks and nodeup config, and shares no code with the renderer.
// It hides 7.5% of the memory on AWS and 6.5% on GCE, as the providers assume, and 1/64 of the disk. A QEMU guest lost 3.3% and 1.9%.
// Pods that fit turn ready at once, use no memory and are never evicted. No node has a GPU. Terminating the control plane stops
// Karpenter, but not the API server. Karpenter runs without leader election.
//
// Karpenter and our controller run under the addon's ServiceAccounts. On AWS, a proxy checks each of their calls against their IAM roles:
// its action, tagging, iam:PassRole, and the bucket or object. It does not evaluate conditions, other resources, trust or bucket policies,
// permissions boundaries, or what AWS calls on a role's behalf. Commands, kops-channels and nodes have all rights.
//
// moto terminates instances at once, and cannot hold a security group rule without ports, so stories use Cilium and not Calico.
// The proxy corrects it where it would mislead kOps or Karpenter: a fleet launches the cheapest type, and a subnet that is in use cannot be deleted.
//
// On GCE only the deletion of a VM takes time, and there is no Cloud DNS. The stand-in for the provider is written from its source, makes up
// its prices, and gives up a stopped VM without draining it. The real one runs only in a network namespace, since it would reach for the internet.
// Build it against this project's Kubernetes and Google libraries. What the addon holds for newer versions of it comes from reading their source.
package lab

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// ClusterName names the cluster of the example specs. Commands get it through KOPS_CLUSTER_NAME.
const ClusterName = "shop.example.com"

// patience is how long any wait lasts. It is generous, since only a failing test uses it up. LAB_PATIENCE overrides it.
func patience() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("LAB_PATIENCE")); err == nil {
		return d
	}
	return 5 * time.Minute
}

// Lab is one test's servers. A field is nil until its part has started.
type Lab struct {
	// Dir is a scratch folder, and the working directory of commands.
	Dir string
	// AWS is set by StartAWS.
	AWS *AWS
	// GCE is set by StartGCE.
	GCE *GCE
	// Kube is set by StartAPIServer and Boot.
	Kube *Kube
	// Kubelet is set by Boot.
	Kubelet *Kubelet

	t     testing.TB
	cloud cloud

	mu        sync.Mutex
	env       map[string]string
	processes []*Process
	isGuest   func(name, group string) bool

	channels sync.Mutex
}

// cloud is what the cloud-neutral parts need from AWS or GCE.
type cloud interface {
	// example names the cloud's file in docs/examples.
	example() string
	// stateStore is the URL of the state store.
	stateStore() string
	// readState reads a file of the state store by its key. It is nil if there is none.
	readState(ctx context.Context, key string) ([]byte, error)
	// stateKeys lists the state store.
	stateKeys(ctx context.Context) ([]string, error)
	// machines lists the cluster's machines that have not been terminated.
	machines(ctx context.Context) ([]machine, error)
	// inspect returns what a machine of the last listing was started with.
	inspect(ctx context.Context, m machine) (launch, error)
	// bootScript returns what the machine runs when it starts.
	bootScript(ctx context.Context, m machine) (string, error)
	// clusterEnv is what sets apart the environment of a program that runs in the cluster.
	clusterEnv() map[string]string
	// karpenter is the cloud's Karpenter controller.
	karpenter() Program
}

// New returns a lab in which nothing runs yet.
func New(t testing.TB) *Lab {
	t.Helper()
	l := &Lab{t: t, Dir: t.TempDir()}
	l.env = map[string]string{
		"PATH":                      os.Getenv("PATH"),
		"HOME":                      l.Dir,
		"TMPDIR":                    l.Dir,
		"KUBECONFIG":                filepath.Join(l.Dir, "kubeconfig"),
		"KOPS_CLUSTER_NAME":         ClusterName,
		"KOPS_FEATURE_FLAGS":        "-ImageDigest",
		"KOPS_BASE_URL":             releaseFolder(t),
		"DNS_IGNORE_NS_CHECK":       "1",
		"AWS_EC2_METADATA_DISABLED": "true",
		"GCE_METADATA_HOST":         "127.0.0.1:1",
	}
	// kops-karpenter hands the commands that it lacks to the kops on the PATH.
	if kops, err := StockKops.Path(); err == nil {
		l.env["PATH"] = filepath.Dir(kops) + string(os.PathListSeparator) + l.env["PATH"]
	}
	t.Cleanup(l.showLogs)
	return l
}

// releaseFolder stands in for kOps's release, of which an update reads only the hashes.
func releaseFolder(t testing.TB) string {
	// kOps takes its own version from the folder's name.
	dir := filepath.Join(t.TempDir(), "1.37.0")
	for _, arch := range []string{"amd64", "arm64"} {
		files := []string{"linux/" + arch + "/nodeup.xz"}
		for _, image := range []string{"kops-controller", "kops-channels", "dns-controller", "kube-apiserver-healthcheck"} {
			files = append(files, "images/"+image+"-"+arch+".tar.gz")
		}
		for _, file := range files {
			if err := writeFile(filepath.Join(dir, file+".sha256"), []byte(strings.Repeat("ab", 32))); err != nil {
				t.Fatal(err)
			}
		}
	}
	return "file://" + dir
}

// Setenv sets a variable for the programs that start from now on. They inherit nothing from the test but PATH.
func (l *Lab) Setenv(key, value string) { l.setenv(map[string]string{key: value}) }

// Getenv returns a variable of the lab's environment.
func (l *Lab) Getenv(key string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.env[key]
}

// Environ returns the lab's environment, in the form of os.Environ.
func (l *Lab) Environ() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var env []string
	for key, value := range l.env {
		env = append(env, key+"="+value)
	}
	return env
}

func (l *Lab) setenv(env map[string]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.Copy(l.env, env)
}

// Hooks sees the requests that commands send to the cloud.
func (l *Lab) Hooks() *hooks.Hooks {
	if l.GCE != nil {
		return &l.GCE.Hooks
	}
	return &l.AWS.Hooks
}

// WriteFile writes a file below Dir and returns its path.
func (l *Lab) WriteFile(name, content string) string {
	l.t.Helper()
	path := filepath.Join(l.Dir, name)
	l.must(writeFile(path, []byte(content)))
	return path
}

// writeFile replaces the file in one step, since a program may be reading it.
func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	temporary := fmt.Sprintf("%s.%d.new", path, writes.Add(1))
	if err := os.WriteFile(temporary, data, 0o600); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

// State returns a file of the cluster's state, as in "addons/bootstrap-channel.yaml". It is empty if there is no such file.
func (l *Lab) State(path string) string {
	l.t.Helper()
	data, err := l.cloud.readState(l.t.Context(), ClusterName+"/"+path)
	l.must(err)
	return string(data)
}

// StateKeys lists the whole state store. Each key starts with a cluster's name.
func (l *Lab) StateKeys() []string {
	l.t.Helper()
	keys, err := l.cloud.stateKeys(l.t.Context())
	l.must(err)
	return keys
}

// Wait calls check until it returns nil. When patience runs out, the test fails with the last error.
func (l *Lab) Wait(what string, check func() error) {
	l.t.Helper()
	deadline := time.Now().Add(patience())
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			l.t.Fatalf("waited %s for %s: %v", patience(), what, err)
		}
		l.must(l.t.Context().Err())
		time.Sleep(pause)
	}
}

// Await waits until the channel is closed, as that of a held request is.
func (l *Lab) Await(what string, done <-chan struct{}) {
	l.t.Helper()
	select {
	case <-done:
	case <-l.t.Context().Done():
		l.t.Fatal(l.t.Context().Err())
	case <-time.After(patience()):
		l.t.Fatalf("waited %s for %s", patience(), what)
	}
}

// every calls step in the background, after each pause or wake-up, until stop is called or the test ends.
// Errors are logged, once each: they are the ordinary conflicts of a controller, and the next step tries again.
func (l *Lab) every(name string, pause time.Duration, wake <-chan struct{}, step func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		var last string
		for ctx.Err() == nil {
			if err := step(ctx); err != nil && ctx.Err() == nil && err.Error() != last {
				last = err.Error()
				l.t.Logf("%s: %v", name, err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			case <-wake:
				// Changes come in bursts, and the informers need a moment to show the step's own writes.
				time.Sleep(100 * time.Millisecond)
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

func (l *Lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

var writes, ports atomic.Int64

// FreePort returns a loopback port that nothing listens on. It lies below the range that the kernel hands out,
// so no outgoing connection takes it before its server starts.
func FreePort() string {
	for {
		port := strconv.FormatInt(12000+(int64(os.Getpid())*211+ports.Add(1))%20000, 10)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && listener.Close() == nil {
			return port
		}
	}
}
