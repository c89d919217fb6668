// Package guest boots the lab's EC2 instances as QEMU guests, under software emulation.
//
// A guest gets its instance's user data from a metadata server. From there on all is real: cloud-init, nodeup, kops-controller,
// containerd, runc and the kubelet. The container images are not: each holds only a program that waits.
//
// LAB_GUEST names the folder that hack/install-guest.sh makes. The tests must run in a network namespace that has only
// loopback, as hack/loopback-only.sh makes it: that is all that a guest can reach.
package guest

import (
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/kops/pkg/wellknownports"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// address is the load balancer's, in the example's network. The lab's other servers for guests listen on it too.
const address = "10.20.0.10"

// Host runs the guests of one lab. There can be one at a time, since it takes the ports that nodes expect.
type Host struct {
	t      testing.TB
	lab    *lab.Lab
	folder string
	mirror string
	key    ssh.Signer
}

// NewHost prepares a lab on AWS for guests. Call it before the first update.
func NewHost(t testing.TB, l *lab.Lab) *Host {
	t.Helper()
	h := &Host{t: t, lab: l, folder: os.Getenv("LAB_GUEST")}
	if h.folder == "" {
		t.Fatal(`LAB_GUEST is not set: run the test with "make e2e-long RUN=TestARealNodeBoots"`)
	}
	l.RequireLoopbackOnly("QEMU gives a guest every route that it has itself")
	h.must(lab.CanRunKopsController(t.Context()))
	h.run("ip", "address", "replace", address+"/32", "dev", "lo")
	l.AWS.SetAPIAddress(address)
	h.startMirror()

	_, key, err := ed25519.GenerateKey(nil)
	h.must(err)
	h.key, err = ssh.NewSignerFromKey(key)
	h.must(err)
	return h
}

// PublicKey returns the SSH key with which Guest.Run logs in. Only the cluster's spec can bring it to a guest.
func (h *Host) PublicKey() string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(h.key.PublicKey())))
}

// StartCluster is Lab.Boot, with an API server and a kops-controller that nodes find behind the load balancer's address.
// It returns once kops-controller answers. The cluster must be able to settle without guests.
func (h *Host) StartCluster() {
	h.t.Helper()
	l := h.lab
	ca := string(l.CA().PublicMaterial)
	certificate, key := l.IssueServerCertificate("api.internal." + lab.ClusterName)
	l.StartAPIServer("--client-ca-file="+l.WriteFile("guest/ca.crt", ca), "--tls-sni-cert-key="+certificate+","+key,
		"--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction")
	h.forward(wellknownports.KubeAPIServer, strings.TrimPrefix(l.Kube.Config.Host, "https://"))
	l.Boot()

	// The kubelet mounts this into each pod, and the lab's controller manager does not publish it.
	root := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kube-root-ca.crt"}, Data: map[string]string{"ca.crt": ca}}
	h.must(client.IgnoreAlreadyExists(l.Kube.Client.Create(h.t.Context(), root)))
	env := h.startSTS()
	// kops-controller reads its region from the control plane's instance metadata.
	region := metadata{token: rand.Text(), entries: map[string]string{identityDocument: fmt.Sprintf(`{"region": %q}`, l.AWS.Config.Region)}}
	env["AWS_EC2_METADATA_SERVICE_ENDPOINT"], env["AWS_EC2_METADATA_DISABLED"] = h.serve(region), "false"
	l.StartKopsController(net.JoinHostPort(address, strconv.Itoa(wellknownports.KopsControllerPort)), env)
}

// startSTS serves the lab's AWS over TLS, the only way in which kops-controller asks who signed a node's request.
// It returns the environment that leads there.
func (h *Host) startSTS() map[string]string {
	h.t.Helper()
	target, err := url.Parse(*h.lab.AWS.Config.BaseEndpoint)
	h.must(err)
	server := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(target))
	h.t.Cleanup(server.Close)
	certificate, err := cert.EncodeCertificates(server.Certificate())
	h.must(err)
	return map[string]string{"AWS_ENDPOINT_URL_STS": server.URL, "SSL_CERT_FILE": h.lab.WriteFile("guest/sts.crt", string(certificate))}
}

func (h *Host) listen(port int) net.Listener {
	h.t.Helper()
	listener, err := new(net.ListenConfig).Listen(h.t.Context(), "tcp", net.JoinHostPort(address, strconv.Itoa(port)))
	h.must(err)
	h.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serve starts an HTTP server that guests can reach, and returns its URL.
func (h *Host) serve(handler http.Handler) string {
	h.t.Helper()
	server := &httptest.Server{Listener: h.listen(0), Config: &http.Server{Handler: handler}}
	server.Start()
	h.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// forward is a listener of the load balancer.
func (h *Host) forward(port int, target string) {
	h.t.Helper()
	listener := h.listen(port)
	go func() {
		for {
			from, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer from.Close()
				to, err := new(net.Dialer).DialContext(h.t.Context(), "tcp", target)
				if err != nil {
					return
				}
				// The connection lasts until either end hangs up, however it does so.
				go func() {
					_, _ = io.Copy(to, from)
					_ = to.Close()
				}()
				_, _ = io.Copy(from, to)
			}()
		}
	}()
}

// run runs a program of the host, and returns its output.
func (h *Host) run(program string, args ...string) []byte {
	h.t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(h.t.Context(), program, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		h.must(fmt.Errorf("%s: %w: %s", command, err, stderr.String()))
	}
	return output
}

func (h *Host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}
