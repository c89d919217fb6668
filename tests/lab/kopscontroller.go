package lab

import (
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"path/filepath"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/upup/pkg/fi"
)

// KopsController is kOps's own, which verifies nodes and hands them their config and certificates.
const KopsController Program = "kops-controller"

// IssueServerCertificate has the cluster's CA sign a certificate for a name or an address, and returns the files of it and its key.
func (l *Lab) IssueServerCertificate(name string) (certificateFile, keyFile string) {
	l.t.Helper()
	request := &pki.IssueCertRequest{Signer: fi.CertificateIDCA, Type: "server", Subject: pkix.Name{CommonName: name}, AlternateNames: []string{name}}
	certificate, key, _, err := pki.IssueCert(l.t.Context(), request, keystore{l})
	l.must(err)
	certificateText, err := certificate.AsString()
	l.must(err)
	keyText, err := key.AsString()
	l.must(err)
	return l.WriteFile("pki/"+name+".crt", certificateText), l.WriteFile("pki/"+name+".key", keyText)
}

// asInPod runs a program where it finds a pod's namespace file, without which kops-controller cannot elect a leader.
var asInPod = []string{"--map-root-user", "--mount", "sh", "-ec", `mount -t tmpfs tmpfs /var/run
folder=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $folder; printf kube-system >$folder/namespace; exec "$@"`, "sh"}

// CanRunKopsController returns why this system cannot run kops-controller, or nil.
func CanRunKopsController(ctx context.Context) error {
	if output, err := exec.CommandContext(ctx, "unshare", append(slices.Clone(asInPod), "true")...).CombinedOutput(); err != nil {
		return fmt.Errorf("kops-controller needs a mount namespace, and unshare makes none: %w: %s", err, output)
	}
	return nil
}

// StartKopsController runs kops-controller with the config and the ServiceAccount of its addon, which must have been applied.
// Only the address and the paths of the keys are the lab's.
func (l *Lab) StartKopsController(address string, env map[string]string) *Process {
	l.t.Helper()
	published, err := l.Kube.Clientset.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(l.t.Context(), string(KopsController), metav1.GetOptions{})
	l.must(err)
	certificate, key := l.IssueServerCertificate("kops-controller.internal." + ClusterName)
	ca := l.CA()
	l.WriteFile("pki/"+fi.CertificateIDCA+".crt", string(ca.PublicMaterial))
	l.WriteFile("pki/"+fi.CertificateIDCA+".key", string(ca.PrivateMaterial))
	ids := l.WriteFile("pki/keypair-ids.yaml", fmt.Sprintf("%s: %q\n", fi.CertificateIDCA, ca.Id))
	patch, err := json.Marshal(map[string]map[string]string{"server": {
		"Listen": address, "serverCertificatePath": certificate, "serverKeyPath": key, "caBasePath": filepath.Dir(ids),
	}})
	l.must(err)
	config, err := jsonpatch.MergePatch([]byte(published.Data["config.yaml"]), patch)
	l.must(err)

	program, err := KopsController.Path()
	l.must(err)
	all := l.cloud.clusterEnv()
	maps.Copy(all, env)
	all["KUBECONFIG"] = l.Kube.KubeconfigFor(metav1.NamespaceSystem, string(KopsController))
	p := l.Exec(Command{Program: "unshare", Env: all, Args: append(slices.Clone(asInPod), program, "--conf="+l.WriteFile("kops-controller.json", string(config)))})
	l.mu.Lock()
	p.name = string(KopsController)
	l.mu.Unlock()
	p.waitUntil("a connection", func() error {
		connection, err := new(net.Dialer).DialContext(l.t.Context(), "tcp", address)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, tail(p.Output(), 5))
		}
		return connection.Close()
	})
	return p
}
