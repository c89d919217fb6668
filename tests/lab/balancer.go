package lab

import (
	"context"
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
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/tunnel"
)

// ServeLoadBalancer stands in for the API's load balancer, and returns a value for HTTPS_PROXY. A program with that reaches
// the API server as kOps sets it up, with no --use-kubeconfig. Any certificate of a trusted CA is taken for the administrator's.
func (l *Lab) ServeLoadBalancer() string {
	l.t.Helper()
	key, err := pki.GeneratePrivateKey()
	l.must(err)
	server, err := url.Parse(l.Kube.Config.Host)
	l.must(err)
	forward := httputil.NewSingleHostReverseProxy(server)
	forward.Transport, err = rest.TransportFor(l.Kube.Config)
	l.must(err)

	front := httptest.NewUnstartedServer(forward)
	// A handshake must not wait for the state store, which can be busy for longer than clients wait.
	var current atomic.Pointer[tls.Config]
	refresh := func(ctx context.Context) error {
		config, err := l.apiTLS(ctx, key)
		if err == nil {
			current.Store(config)
		}
		return err
	}
	l.must(refresh(l.t.Context()))
	l.every("load balancer", 5*time.Second, nil, refresh)
	front.TLS = &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.Load(), nil }}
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

// apiTLS follows a rotation of the CA: the primary keypair signs the server's certificate, and a distrusted one admits no client.
func (l *Lab) apiTLS(ctx context.Context, key *pki.PrivateKey) (*tls.Config, error) {
	certificate, _, _, err := pki.IssueCert(ctx, &pki.IssueCertRequest{
		Signer: fi.CertificateIDCA, Type: "server", PrivateKey: key,
		Subject: pkix.Name{CommonName: "kubernetes-master"}, AlternateNames: []string{"api.internal." + ClusterName},
	}, keystore{l})
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate.Certificate.Raw}, PrivateKey: key.Key}},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
	}
	keyset, err := keystore{l}.keyset(ctx, fi.CertificateIDCA)
	for _, item := range keyset.Spec.Keys {
		if item.DistrustTimestamp == nil {
			config.ClientCAs.AppendCertsFromPEM(item.PublicMaterial)
		}
	}
	return config, err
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
