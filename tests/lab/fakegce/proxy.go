package fakegce

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/tunnel"
)

// Env returns the variables that send an unmodified Go program's Google clients here, on Linux.
// They name a proxy that ends every tunnel at this server, a certificate made for the test, and a throwaway key.
func (s *Server) Env() map[string]string { return s.env(true) }

// UnseenEnv is Env for a program whose requests the hooks should not see.
func (s *Server) UnseenEnv() map[string]string { return s.env(false) }

func (s *Server) env(seen bool) map[string]string {
	s.t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("googleapis.com", nil, []string{"*.googleapis.com"})
	s.must(err)
	pair, err := tls.X509KeyPair(certificate, key)
	s.must(err)
	google := httptest.NewUnstartedServer(s.handler(seen))
	google.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	google.EnableHTTP2 = true
	s.listen(google).StartTLS()
	proxy := s.listen(httptest.NewServer(tunnelTo(google.Listener.Addr().String())))

	credentials, err := json.Marshal(map[string]string{
		"type": "service_account", "project_id": Project, "client_email": "lab@" + Project + ".iam.gserviceaccount.com",
		"private_key": string(key), "token_uri": s.seen.URL + "/token",
	})
	s.must(err)
	dir := s.t.TempDir()
	env := map[string]string{"HTTPS_PROXY": proxy.URL}
	for variable, data := range map[string][]byte{"SSL_CERT_FILE": certificate, "GOOGLE_APPLICATION_CREDENTIALS": credentials} {
		env[variable] = filepath.Join(dir, strings.ToLower(variable))
		s.must(os.WriteFile(env[variable], data, 0o600))
	}
	return env
}

func tunnelTo(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || !strings.HasSuffix(r.Host, ".googleapis.com:443") {
			http.Error(w, "only Google's APIs exist here", http.StatusForbidden)
			return
		}
		tunnel.To(w, r, address)
	}
}
