package sim

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// transport answers HTTP requests inside the process.
type transport func(request *http.Request) (status int, body string)

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	status, body := t(request)
	return &http.Response{
		StatusCode: status, Status: http.StatusText(status), Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: request,
	}, nil
}

const kubernetesVersion = "1.35.0"

// answerDownload serves what kOps fetches while it builds a cluster: file hashes, the latest version and the release channel.
func (w *World) answerDownload(request *http.Request) (int, string) {
	switch path := request.URL.Path; {
	case strings.HasSuffix(path, ".sha256"):
		w.standIn("the hashes of nodeup and of other files that kOps does not know by heart")
		return http.StatusOK, fmt.Sprintf("%x", sha256.Sum256([]byte("stand-in for "+path)))
	case strings.HasSuffix(path, ".txt"):
		w.standIn("the Kubernetes version, %s", kubernetesVersion)
		return http.StatusOK, "v" + kubernetesVersion
	}
	w.standIn("the release channel, with its default images and Kubernetes version")
	channel := "spec:\n  kopsVersions:\n  - {range: '>=1.0.0', kubernetesVersion: " + kubernetesVersion + "}\n  images:\n"
	for _, cloud := range []string{"aws", "gce"} {
		for _, architecture := range []string{amd64, arm64} {
			channel += fmt.Sprintf("  - {name: stand-in/ubuntu-%s, providerID: %s, architectureID: %[1]s}\n", architecture, cloud)
		}
	}
	return http.StatusOK, channel
}
