//go:build e2e

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

// gceShutDown reports what a kubelet does when its machine begins to go down, for whatever reason.
func gceShutDown(t *testing.T, l *lab.Lab, vm *compute.Instance) {
	t.Helper()
	const patch = `{"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"}]}}`
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: vm.Name}}
	if err := l.Kube.Client.Status().Patch(t.Context(), node, client.RawPatch(types.StrategicMergePatchType, []byte(patch))); err != nil {
		t.Fatal(err)
	}
}

// gceAwaitSuccessor waits until ingress has a VM that is not among the old ones.
func gceAwaitSuccessor(l *lab.Lab, old []*compute.Instance) *compute.Instance {
	var added []*compute.Instance
	l.Wait("a new VM", func() error {
		added = slices.DeleteFunc(gceVMs(l, "ingress"), func(vm *compute.Instance) bool { return slices.Contains(gceNames(old), vm.Name) })
		if len(added) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	return added[0]
}

// gceReboot shows that a reboot replaces a node, though its group waits for rolling-update. The successor proves who it is.
func gceReboot(t *testing.T, l *lab.Lab) {
	old := gceVMs(l, "ingress")
	l.Kubelet.StopJoins()
	gceShutDown(t, l, old[0])
	successor := gceAwaitSuccessor(l, old)
	if err := lab.CanRunKopsController(t.Context()); err != nil {
		t.Run("kops-controller", func(t *testing.T) { t.Skip(err) })
	} else {
		gceVerify(t, l, successor, old[1])
	}
	l.Kubelet.ResumeJoins()
	l.Settle()
	lifecycleSame(t, "the VMs after a reboot", gceNames([]*compute.Instance{old[1], successor}), gceNames(gceVMs(l, "ingress")))
}

// gceVerify asks the real kops-controller for a VM's config, as nodeup would from that VM's startup script.
func gceVerify(t *testing.T, l *lab.Lab, vm, joined *compute.Instance) {
	address := "127.0.0.1:" + lab.FreePort()
	controller := l.StartKopsController(address, map[string]string{"GCP_PROJECT": fakegce.Project})
	defer controller.Kill()

	var boot nodeup.BootConfig
	text, _ := published.BootConfig(fakegce.Metadata(vm, "startup-script"))
	if err := yaml.Unmarshal([]byte(text), &boot); err != nil {
		t.Fatal(err)
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(boot.ConfigServer.CACertificates))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted, ServerName: boot.ConfigServer.TLSServerName}}
	ask := func(as, signer *compute.Instance, want int) (answer nodeup.BootstrapResponse) {
		t.Helper()
		body := fmt.Appendf(nil, `{"apiVersion": %q, "includeNodeConfig": true}`, nodeup.BootstrapAPIVersion)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+address+"/bootstrap", bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("Authorization", l.GCE.IdentityToken(as, signer, body))
		response, err := transport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if response.StatusCode != want || want == http.StatusOK && json.NewDecoder(response.Body).Decode(&answer) != nil {
			t.Fatalf("%s, with the key of %s, got %s, want %d:\n%s", as.Name, signer.Name, response.Status, want, controller.Output())
		}
		return answer
	}

	if config := ask(vm, vm, http.StatusOK).NodeConfig.NodeupConfig; published.HashOfConfig([]byte(config)) != boot.NodeupConfigHash {
		t.Errorf("nodeup would refuse the config that %s was given:\n%s", vm.Name, config)
	}
	// The answer above says little unless the verifier can also refuse.
	ask(vm, joined, http.StatusForbidden)
	ask(joined, joined, http.StatusConflict)
	twin := l.GCE.Instances()[slices.IndexFunc(l.GCE.Instances(), func(vm *compute.Instance) bool { return fakegce.Metadata(vm, "cluster-name") == gceTwin })]
	ask(twin, twin, http.StatusForbidden)
}

// gceStopForGood stops a VM. The provider takes it for one that has gone: it replaces the node, and never deletes the VM.
func gceStopForGood(t *testing.T, l *lab.Lab) {
	old := gceVMs(l, "ingress")
	gceStop(t, l, old[0])
	gceShutDown(t, l, old[0])
	successor := gceAwaitSuccessor(l, old)
	l.Settle()
	lifecycleSame(t, "the instances that need an update", []string{old[0].Name}, gceListed(t, l, "ingress", "NeedsUpdate"))
	l.Run("validate", "cluster", "--use-kubeconfig").Exits(2).Says(old[0].Name, "delete instance")
	l.Run("rolling-update", "cluster", "--yes", "--use-kubeconfig", "--instance-group=ingress",
		"--node-interval=0s", "--post-drain-delay=0s", "--validate-count=1").OK()
	lifecycleSame(t, "the VMs after the roll", gceNames([]*compute.Instance{old[1], successor}), gceNames(gceVMs(l, "ingress")))
}
