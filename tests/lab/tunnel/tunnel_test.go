package tunnel

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
)

func TestRequestReachesTheServer(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
	defer server.Close()
	near := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { To(w, r, server.Listener.Addr().String()) }))
	defer near.Close()
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { Via(w, r, near.Listener.Addr().String()) }))
	defer far.Close()

	for name, proxy := range map[string]*httptest.Server{"To": near, "Via": far} {
		transport := server.Client().Transport.(*http.Transport).Clone()
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()})
		// Nothing listens on this port, so only the tunnel leads to the server.
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://127.0.0.1:1", nil)
		if err != nil {
			t.Fatal(err)
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		_ = response.Body.Close()
		transport.CloseIdleConnections()
		if response.StatusCode != http.StatusTeapot {
			t.Errorf("%s: got %s, want the server's answer", name, response.Status)
		}
	}
}
