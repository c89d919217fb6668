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
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/pki"
	"sigs.k8s.io/yaml"
)

// KopsController is kOps's own, which verifies nodes and hands them their config and certificates.
const KopsController Program = "kops-controller"

// ClusterCA names the keyset that signs the certificates of nodes and of the control plane.
const ClusterCA = "kubernetes-ca"

// Keypair returns the primary item of one of the cluster's keysets.
func (l *Lab) Keypair(name string) v1alpha2.KeysetItem {
	l.t.Helper()
	var keyset v1alpha2.Keyset
	l.must(yaml.Unmarshal([]byte(l.State("pki/private/"+name+"/keyset.yaml")), &keyset))
	i := slices.IndexFunc(keyset.Spec.Keys, func(item v1alpha2.KeysetItem) bool { return item.Id == keyset.Spec.PrimaryID })
	if i < 0 {
		l.t.Fatalf("the keyset %s has no primary item", name)
	}
	return keyset.Spec.Keys[i]
}

// signer is a pki.Keystore with one CA.
type signer v1alpha2.KeysetItem

func (s signer) FindPrimaryKeypair(context.Context, string) (*pki.Certificate, *pki.PrivateKey, error) {
	certificate, err := pki.ParsePEMCertificate(s.PublicMaterial)
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.ParsePEMPrivateKey(s.PrivateMaterial)
	return certificate, key, err
}

// IssueServerCertificate has the cluster's CA sign a certificate for a name or an address, and returns the files of it and its key.
func (l *Lab) IssueServerCertificate(name string) (certificateFile, keyFile string) {
	l.t.Helper()
	request := &pki.IssueCertRequest{Signer: ClusterCA, Type: "server", Subject: pkix.Name{CommonName: name}, AlternateNames: []string{name}}
	certificate, key, _, err := pki.IssueCert(l.t.Context(), request, signer(l.Keypair(ClusterCA)))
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
	ca := l.Keypair(ClusterCA)
	l.WriteFile("pki/"+ClusterCA+".crt", string(ca.PublicMaterial))
	l.WriteFile("pki/"+ClusterCA+".key", string(ca.PrivateMaterial))
	ids := l.WriteFile("pki/keypair-ids.yaml", fmt.Sprintf("%s: %q\n", ClusterCA, ca.Id))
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
