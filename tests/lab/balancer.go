package lab

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/tunnel"
)

// ServeLoadBalancer stands in for the API's load balancer, and returns a value for HTTPS_PROXY. A program with that reaches
// the API server as kOps sets it up, with no --use-kubeconfig. Any certificate of the cluster's CA is taken for the administrator's.
func (l *Lab) ServeLoadBalancer() string {
	l.t.Helper()
	certificate, key, ca, err := pki.IssueCert(l.t.Context(), &pki.IssueCertRequest{
		Signer: fi.CertificateIDCA, Type: "server", Subject: pkix.Name{CommonName: "kubernetes-master"}, AlternateNames: []string{"api.internal." + ClusterName},
	}, keystore{l})
	l.must(err)
	server, err := url.Parse(l.Kube.Config.Host)
	l.must(err)
	forward := httputil.NewSingleHostReverseProxy(server)
	forward.Transport, err = rest.TransportFor(l.Kube.Config)
	l.must(err)

	front := httptest.NewUnstartedServer(forward)
	front.TLS = &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate.Certificate.Raw}, PrivateKey: key.Key}},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12,
	}
	front.TLS.ClientCAs.AddCert(ca.Certificate)
	// Clients hang up on their watches all the time.
	forward.ErrorLog = log.New(io.Discard, "", 0)
	front.Config.ErrorLog, front.EnableHTTP2 = forward.ErrorLog, true
	front.StartTLS()
	proxy := httptest.NewServer(routeTunnels(front.Listener.Addr().String(), strings.TrimPrefix(l.Getenv("HTTPS_PROXY"), "http://")))
	l.t.Cleanup(func() {
		proxy.Close()
		front.CloseClientConnections()
		front.Close()
	})
	return proxy.URL
}

// routeTunnels hands Google's APIs to the proxy of their stand-in, if there is one, and ends every other tunnel at the load balancer.
func routeTunnels(balancer, googleProxy string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if googleProxy != "" && strings.HasSuffix(r.Host, ".googleapis.com:443") {
			tunnel.Via(w, r, googleProxy)
		} else {
			tunnel.To(w, r, balancer)
		}
	}
}
