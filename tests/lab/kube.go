package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
)

// Kube is etcd and kube-apiserver, with RBAC on. Its clients are the administrator's.
type Kube struct {
	Config    *rest.Config
	Clientset kubernetes.Interface
	// Client knows the built-in types and Karpenter's NodePool and NodeClaim.
	Client client.Client
	// Kubeconfig is a file that no command rewrites. Its context is named after the cluster.
	Kubeconfig string

	lab *Lab
}

func init() {
	// Without a logger, controller-runtime's client prints a stack trace.
	log.SetLogger(logr.Discard())
}

// StartAPIServer starts etcd and kube-apiserver, and points commands at them. The API server gets the flags on top of its own.
func (l *Lab) StartAPIServer(flags ...string) *Kube {
	l.t.Helper()
	etcd, peer := "http://127.0.0.1:"+FreePort(), "http://127.0.0.1:"+FreePort()
	l.Exec(Command{Program: "etcd", Args: []string{
		"--data-dir=" + filepath.Join(l.Dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls=" + etcd, "--advertise-client-urls=" + etcd,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
	}})

	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	l.must(err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	l.must(err)
	signingKeyFile := l.WriteFile("kube/service-account.key", string(signingKey))
	port, token := FreePort(), rand.Text()
	server := l.Exec(Command{Program: "kube-apiserver", Args: append([]string{
		"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--secure-port=" + port,
		"--tls-cert-file=" + l.WriteFile("kube/server.crt", string(certificate)),
		"--tls-private-key-file=" + l.WriteFile("kube/server.key", string(key)),
		"--token-auth-file=" + l.WriteFile("kube/tokens.csv", token+",admin,admin,system:masters\n"),
		"--authorization-mode=RBAC", "--allow-privileged", "--service-cluster-ip-range=100.64.0.0/13",
		"--service-account-issuer=https://lab.invalid", "--service-account-key-file=" + signingKeyFile,
		"--service-account-signing-key-file=" + signingKeyFile,
		// It refuses to advertise loopback. With no reconciler the address is never used.
		"--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none",
		// Only the node lifecycle controller would lift this plugin's taint.
		"--disable-admission-plugins=TaintNodesByCondition", "--enable-priority-and-fairness=false",
		// The cache needs a newer etcd than conda-forge's.
		"--watch-cache=false",
	}, flags...)})

	k := &Kube{lab: l, Kubeconfig: filepath.Join(l.Dir, "kube", "admin.kubeconfig")}
	k.Config = &rest.Config{Host: "https://127.0.0.1:" + port, BearerToken: token, QPS: -1, WarningHandler: rest.NoWarnings{}}
	k.Config.CAData = certificate
	httpClient, err := rest.HTTPClientFor(k.Config)
	l.must(err)
	server.waitUntil("readiness", func() error { return probe(l.t.Context(), httpClient, k.Config.Host+"/readyz") })
	k.Clientset, err = kubernetes.NewForConfig(k.Config)
	l.must(err)
	k.Client, err = client.New(k.Config, client.Options{Scheme: scheme.Scheme})
	l.must(err)
	l.must(k.writeKubeconfig(k.Kubeconfig, token))
	l.Kube = k
	return k
}

// startControlPlane adds the scheduler, and the controllers that workloads, budgets and cascading deletion need.
func (k *Kube) startControlPlane() {
	k.lab.t.Helper()
	common := []string{"--kubeconfig=" + k.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	k.lab.Exec(Command{Program: "kube-scheduler", Args: common})
	k.lab.Exec(Command{Program: "kube-controller-manager", Args: append(common, "--kube-api-qps=200", "--kube-api-burst=200",
		"--controllers=deployment,replicaset,daemonset,disruption,garbagecollector,serviceaccount")})
}

// Apply applies the objects of a YAML stream, and waits until each CRD among them is served.
func (k *Kube) Apply(manifest string) {
	k.lab.t.Helper()
	objects, err := addon.ParseObjects([]byte(manifest))
	k.lab.must(err)
	ctx := k.lab.t.Context()
	for _, object := range objects {
		k.lab.must(k.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("lab"), client.ForceOwnership))
		if object.GetKind() != "CustomResourceDefinition" {
			continue
		}
		var crd apiextensionsv1.CustomResourceDefinition
		k.lab.must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &crd))
		k.lab.Wait("the CRD "+crd.Name, func() error {
			list := &unstructured.UnstructuredList{}
			list.SetAPIVersion(crd.Spec.Group + "/" + crd.Spec.Versions[0].Name)
			list.SetKind(crd.Spec.Names.Kind + "List")
			return k.Client.List(ctx, list)
		})
	}
}

// KubeconfigFor writes a kubeconfig with a ServiceAccount's rights, and returns its path.
func (k *Kube) KubeconfigFor(namespace, serviceAccount string) string {
	k.lab.t.Helper()
	path, err := k.kubeconfigFor(k.lab.t.Context(), namespace, serviceAccount)
	k.lab.must(err)
	return path
}

func (k *Kube) kubeconfigFor(ctx context.Context, namespace, serviceAccount string) (string, error) {
	// Nothing renews the token, and a shell on the lab may stay open for long.
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 60 * 60))}}
	token, err := k.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	path := filepath.Join(k.lab.Dir, "kube", namespace+"."+serviceAccount+".kubeconfig")
	return path, k.writeKubeconfig(path, token.Status.Token)
}

func (k *Kube) writeKubeconfig(path, token string) error {
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{ClusterName: {Server: k.Config.Host, CertificateAuthorityData: k.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{ClusterName: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{ClusterName: {Cluster: ClusterName, AuthInfo: ClusterName}},
		CurrentContext: ClusterName,
	})
	if err != nil {
		return err
	}
	return writeFile(path, data)
}

// probe succeeds if a GET of the URL does.
func probe(ctx context.Context, httpClient *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, response.Status)
	}
	return nil
}
