// Package tunnel serves the CONNECT requests that reach the lab's proxies.
package tunnel

import (
	"io"
	"net"
	"net/http"
)

// To ends the tunnel at the server on address.
func To(w http.ResponseWriter, r *http.Request, address string) {
	splice(w, r, address, func(client, _ net.Conn) { _, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n") })
}

// Via hands the request to the proxy on address, which answers it.
func Via(w http.ResponseWriter, r *http.Request, address string) {
	splice(w, r, address, func(_, proxy net.Conn) { _ = r.Write(proxy) })
}

func splice(w http.ResponseWriter, r *http.Request, address string, open func(client, server net.Conn)) {
	server, err := new(net.Dialer).DialContext(r.Context(), "tcp", address)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	// The tunnel lasts until either end hangs up, however it does so.
	open(client, server)
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
