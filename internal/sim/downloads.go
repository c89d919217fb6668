package sim

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
)

const kubernetesVersion = "1.35.0"

// answerDownload serves what kOps fetches while it builds a cluster: file hashes, the latest version and the release channel.
func (w *World) answerDownload(request *http.Request) (int, string) {
	switch path := request.URL.Path; {
	case strings.HasSuffix(path, ".sha256"):
		w.StandIn("the hashes of nodeup and of other files that kOps does not know by heart")
		return http.StatusOK, fmt.Sprintf("%x", sha256.Sum256([]byte("stand-in for "+path)))
	case strings.HasSuffix(path, ".txt"):
		w.StandIn("the Kubernetes version, %s", kubernetesVersion)
		return http.StatusOK, "v" + kubernetesVersion
	}
	w.StandIn("the release channel, with its default images and Kubernetes version")
	channel := "spec:\n  kopsVersions:\n  - {range: '>=1.0.0', kubernetesVersion: " + kubernetesVersion + "}\n  images:\n"
	for _, architecture := range []string{amd64, arm64} {
		channel += fmt.Sprintf("  - {name: stand-in/ubuntu-%s, providerID: %s, architectureID: %[1]s}\n", architecture, w.simulator.ID())
	}
	return http.StatusOK, channel
}
