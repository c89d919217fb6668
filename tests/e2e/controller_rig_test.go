//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// controllerSettings is a patch for the Cluster that adds the controller to the addon.
const controllerSettings = `metadata: {annotations: {kops-karpenter/settings: "operator: {image: registry.example.com/kops-karpenter:1}"}}`

// controllerRig runs the controller under the addon's ServiceAccount, behind a proxy that sees its calls to the API server.
type controllerRig struct {
	hooks.Hooks
	t          testing.TB
	lab        *lab.Lab
	kubeconfig string
}

func newControllerRig(t testing.TB, l *lab.Lab) *controllerRig {
	r := &controllerRig{t: t, lab: l}
	config, err := clientcmd.BuildConfigFromFlags("", l.Kube.KubeconfigFor("kube-system", "kops-karpenter"))
	r.must(err)
	target, err := url.Parse(config.Host)
	r.must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(config)
	r.must(err)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.StatusCode == http.StatusForbidden {
			t.Errorf("the addon's RBAC does not allow %s %s", response.Request.Method, response.Request.URL)
		}
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		// Only once the body is read does the server notice a client that has gone away.
		body, err := io.ReadAll(request.Body)
		if err == nil {
			request.Body = io.NopCloser(strings.NewReader(string(body)))
			_, err = r.Admit(request.Context(), hooks.Request{Action: request.Method, Path: request.URL.Path})
		}
		if err == nil {
			proxy.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.kubeconfig = l.WriteFile("controller.kubeconfig", fmt.Sprintf(
		"{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL))
	return r
}

func (r *controllerRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// controllerWrite selects what the controller changes, but for its Lease and the Event that announces a new leader.
func controllerWrite(r hooks.Request) bool {
	return r.Action != http.MethodGet && !strings.Contains(r.Path, "/namespaces/kube-system/")
}

// controllerProcess is one replica.
type controllerProcess struct {
	*lab.Process
	rig             *controllerRig
	metrics, probes string
}

// start runs a command line. A later flag wins, so the ports and the interval are the test's.
func (r *controllerRig) start(interval string, env map[string]string, args ...string) *controllerProcess {
	p := &controllerProcess{rig: r, metrics: "127.0.0.1:" + lab.FreePort(), probes: "127.0.0.1:" + lab.FreePort()}
	command := lab.Command{
		Args: slices.Concat(args, []string{"--interval", interval, "--metrics-bind-address", p.metrics, "--health-probe-bind-address", p.probes}),
		Env:  map[string]string{"KUBECONFIG": r.kubeconfig},
	}
	maps.Copy(command.Env, env)
	p.Process = r.lab.Exec(command)
	return p
}

// startPod runs the controller with the command line, and on AWS the IAM role, that the addon's Deployment gives it.
func (r *controllerRig) startPod(interval string) *controllerProcess {
	deployment := &appsv1.Deployment{}
	r.must(r.lab.Kube.Client.Get(r.t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "kops-karpenter"}, deployment))
	pod := &deployment.Spec.Template.Spec
	var env map[string]string
	if r.lab.AWS != nil {
		env = r.lab.AWS.PodCredentials(pod)
	}
	return r.start(interval, env, pod.Containers[0].Args...)
}

func (p *controllerProcess) get(address, path string) (string, error) {
	if p.Ended() {
		p.rig.t.Fatalf("the controller has ended:\n%s", p.Output())
	}
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", path, response.Status)
	}
	return string(body), err
}

func (p *controllerProcess) awaitProbe(path string) {
	p.rig.t.Helper()
	p.rig.lab.Wait(path, func() error {
		_, err := p.get(p.probes, path)
		return err
	})
}

// awaitMetric waits until a series, named with its labels, has at least a value, and returns the value that it has.
func (p *controllerProcess) awaitMetric(series string, least float64) (value float64) {
	p.rig.t.Helper()
	p.rig.lab.Wait(series, func() error {
		text, err := p.get(p.metrics, "/metrics")
		if err != nil {
			return err
		}
		_, rest, _ := strings.Cut(text, "\n"+series+" ")
		number, _, _ := strings.Cut(rest, "\n")
		if value, err = strconv.ParseFloat(number, 64); err != nil || value < least {
			return fmt.Errorf("it is %q, not %v", number, least)
		}
		return nil
	})
	return value
}

// awaitRise waits until a counter has risen by so much.
func (p *controllerProcess) awaitRise(series string, by float64) {
	p.rig.t.Helper()
	p.awaitMetric(series, p.awaitMetric(series, 0)+by)
}

// awaitPasses waits for passes that succeed. The first of them may have begun already.
func (p *controllerProcess) awaitPasses(n float64) {
	p.rig.t.Helper()
	p.awaitRise(`controller_runtime_reconcile_total{controller="pools",result="requeue_after"}`, n)
}

// expectIdle lets the Events of earlier work arrive, and then fails the test if the controller writes.
func (p *controllerProcess) expectIdle(meanwhile func()) {
	p.rig.t.Helper()
	p.awaitPasses(2)
	p.rig.Reset()
	meanwhile()
	p.awaitPasses(3)
	// An Event may be late on a busy machine; another write is never innocent.
	writes := slices.DeleteFunc(p.rig.Requests(controllerWrite), func(r hooks.Request) bool { return strings.HasSuffix(r.Path, "/events") })
	if len(writes) > 0 {
		p.rig.t.Fatalf("the controller wrote: %v", writes)
	}
}

// ref names a NodePool or a NodeClass.
func (r *controllerRig) ref(kind, name string) *unstructured.Unstructured {
	versions := map[string]string{"NodePool": "karpenter.sh/v1", "EC2NodeClass": "karpenter.k8s.aws/v1", "GCENodeClass": "karpenter.k8s.gcp/v1alpha1"}
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(versions[kind])
	object.SetKind(kind)
	object.SetName(name)
	return object
}

func (r *controllerRig) lookup(ref *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live := ref.DeepCopy()
	return live, r.lab.Kube.Client.Get(r.t.Context(), client.ObjectKeyFromObject(ref), live)
}

func (r *controllerRig) read(ref *unstructured.Unstructured) *unstructured.Unstructured {
	r.t.Helper()
	live, err := r.lookup(ref)
	r.must(err)
	return live
}

// edit makes a merge patch as a user would.
func (r *controllerRig) edit(object client.Object, patch string) {
	r.t.Helper()
	r.must(r.lab.Kube.Client.Patch(r.t.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner("kubectl-patch")))
}

// remove deletes objects, and waits until those very objects are gone.
func (r *controllerRig) remove(refs ...*unstructured.Unstructured) {
	r.t.Helper()
	for _, ref := range refs {
		doomed := r.read(ref)
		r.must(r.lab.Kube.Client.Delete(r.t.Context(), doomed.DeepCopy()))
		r.lab.Wait("the deletion of "+ref.GetName(), func() error {
			live, err := r.lookup(ref)
			if err == nil && live.GetUID() == doomed.GetUID() {
				return errors.New("it is still there")
			}
			return client.IgnoreNotFound(err)
		})
	}
}

// awaitSpecs waits until each object has the spec that it had when it was read.
func (r *controllerRig) awaitSpecs(objects ...*unstructured.Unstructured) {
	r.t.Helper()
	for _, want := range objects {
		r.lab.Wait("the published spec of "+want.GetKind()+" "+want.GetName(), func() error {
			live, err := r.lookup(r.ref(want.GetKind(), want.GetName()))
			if err == nil && !reflect.DeepEqual(live.Object["spec"], want.Object["spec"]) {
				return fmt.Errorf("it differs in %v", fieldpath.Differences("spec", live.Object["spec"], want.Object["spec"]))
			}
			return err
		})
	}
}

// awaitEvent waits for an Event about an object of that name, and returns how many of the kind there are.
func (r *controllerRig) awaitEvent(name, reason, text string) (count int) {
	r.t.Helper()
	r.lab.Wait("a "+reason+" Event about "+name, func() error {
		var events corev1.EventList
		err := r.lab.Kube.Client.List(r.t.Context(), &events, client.MatchingFields{"involvedObject.name": name, "reason": reason})
		if err == nil && !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) }) {
			return fmt.Errorf("none of %d says %q", len(events.Items), text)
		}
		for _, event := range events.Items {
			if count++; event.Series != nil {
				count += int(event.Series.Count) - 1
			}
		}
		return err
	})
	return count
}
