package guest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// Nodeup is built by "make e2e-long".
const Nodeup lab.Program = "nodeup"

// clusterPatch points a cluster at the mirror, and leaves out what needs the internet or a real image.
// kOps knows the hashes of real releases, which local builds lack. For a version that was never released, it asks the mirror.
const clusterPatch = `spec:
  kubernetesVersion: 1.34.99
  assets: {fileRepository: %[1]q}
  containerd: {version: 2.3.99, runc: {version: 1.4.99}, registryMirrors: {"*": [%[1]q]}}
  cloudConfig: {awsBinariesLocation: %[1]q, awsEBSCSIDriver: {managed: false}}
  ntp: {managed: false}
  updatePolicy: external
  networking: {cilium: null, cni: {}}
  fileAssets:
  - name: cni
    path: /etc/cni/net.d/lab.conflist
    content: '{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "100.96.0.0/24"}}]}'`

// Adapt changes the Cluster so that its nodes can boot here.
func (h *Host) Adapt(spec *lab.Spec) *lab.Spec {
	h.t.Helper()
	return spec.Patch(lab.ClusterName, fmt.Sprintf(clusterPatch, h.mirror))
}

// startMirror serves the files that a node downloads and the images that it pulls, and points updates at it.
func (h *Host) startMirror() {
	h.t.Helper()
	nodeup, err := Nodeup.Path()
	h.must(err)
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(h.folder, "files", name))
		h.must(err)
		return data
	}
	files := fileServer{
		"nodeup.xz":                            h.run("xz", "-0", "--stdout", nodeup),
		"kubelet":                              read("kubelet"),
		"runc.amd64":                           read("runc"),
		"containerd-2.3.99-linux-amd64.tar.gz": read("containerd.tar.gz"),
		"cni-plugins.tgz":                      read("cni-plugins.tgz"),
	}
	mux := http.NewServeMux()
	mux.Handle("/", files)
	mux.Handle("/v2/", h.registry())
	h.mirror = h.serve(mux)
	// kOps takes its own version from the folder's name.
	h.lab.Setenv("KOPS_BASE_URL", h.mirror+"/1.37.0")
	h.lab.Setenv("CNI_VERSION_URL", h.mirror+"/cni-plugins.tgz")
	h.lab.Setenv("CNI_ASSET_HASH_STRING", fmt.Sprintf("%x", sha256.Sum256(files["cni-plugins.tgz"])))
}

// fileServer serves files and their hashes by name, in any folder.
type fileServer map[string][]byte

func (files fileServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, wantsHash := strings.CutSuffix(path.Base(r.URL.Path), ".sha256")
	data, ok := files[name]
	if !ok {
		// A node downloads kubectl and ECR's credential provider, and runs neither here.
		data = []byte("#!/bin/sh\necho 'The lab lacks " + name + "' >&2\nexit 1\n")
	}
	if wantsHash {
		data = fmt.Appendf(nil, "%x", sha256.Sum256(data))
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

// registry serves one image under every name.
func (h *Host) registry() http.HandlerFunc {
	h.t.Helper()
	files, err := os.ReadFile(filepath.Join(h.folder, "layer.tar"))
	h.must(err)
	image, err := mutate.ConfigFile(empty.Image, &registryv1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: registryv1.RootFS{Type: "layers"}, Config: registryv1.Config{Entrypoint: []string{"/go-runner"}},
	})
	h.must(err)
	image, err = mutate.AppendLayers(image, static.NewLayer(files, types.DockerUncompressedLayer))
	h.must(err)
	manifest, err := image.RawManifest()
	h.must(err)
	config, err := image.RawConfigFile()
	h.must(err)
	digest := func(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
	blobs := map[string][]byte{digest(config): config, digest(files): files}
	return func(w http.ResponseWriter, r *http.Request) {
		data, ok := blobs[path.Base(r.URL.Path)]
		if !ok {
			data = manifest
			w.Header().Set("Content-Type", string(types.DockerManifestSchema2))
			w.Header().Set("Docker-Content-Digest", digest(manifest))
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}
