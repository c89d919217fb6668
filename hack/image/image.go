package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	binaryPath = "kops-karpenter"
	rootsPath  = "etc/ssl/certs/ca-certificates.crt"
	// user is numeric so that the kubelet can verify runAsNonRoot.
	user = "65532:65532"
)

// file is an entry of a layer. The name of a folder ends in a slash.
type file struct {
	name string
	mode int64
	data []byte
}

// buildIndex returns an image for each binary. The same binaries always give the same digest.
func buildIndex(binaries []string) (v1.ImageIndex, error) {
	if len(binaries) == 0 {
		return nil, errors.New("name at least one binary")
	}
	base, err := baseLayer()
	if err != nil {
		return nil, err
	}
	var images []mutate.IndexAddendum
	for _, path := range binaries {
		image, platform, err := buildImage(base, path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if slices.ContainsFunc(images, func(other mutate.IndexAddendum) bool { return other.Platform.Equals(*platform) }) {
			return nil, fmt.Errorf("%s: a second binary for %s", path, platform)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	slices.SortFunc(images, func(a, b mutate.IndexAddendum) int { return strings.Compare(a.Platform.String(), b.Platform.String()) })
	return mutate.AppendManifests(empty.Index, images...), nil
}

func buildImage(base v1.Layer, path string) (v1.Image, *v1.Platform, error) {
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	architecture, err := architectureOf(binary)
	if err != nil {
		return nil, nil, err
	}
	top, err := newLayer(file{binaryPath, 0o755, binary})
	if err != nil {
		return nil, nil, err
	}
	config := &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: user, Entrypoint: []string{"/" + binaryPath}, Cmd: []string{"controller"},
			Labels: map[string]string{"org.opencontainers.image.title": "kops-karpenter", "org.opencontainers.image.licenses": "Apache-2.0"},
		},
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
	if err == nil {
		image, err = mutate.AppendLayers(image, base, top)
	}
	return image, config.Platform(), err
}

// architectureOf names the architecture of a binary that can run with no C library.
func architectureOf(binary []byte) (string, error) {
	program, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return "", fmt.Errorf("not a Linux binary: %w", err)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", errors.New("linked dynamically; build it with CGO_ENABLED=0")
	}
	switch program.Machine {
	case elf.EM_X86_64:
		return "amd64", nil
	case elf.EM_AARCH64:
		return "arm64", nil
	}
	return "", fmt.Errorf("built for %s, not for amd64 or arm64", program.Machine)
}

// baseLayer holds Mozilla's CA roots, and a name for the user.
func baseLayer() (v1.Layer, error) {
	var roots []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say that a root is distrusted from some date on, so such roots are left out.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return newLayer(
		file{"etc/", 0o755, nil},
		file{"etc/passwd", 0o644, []byte("nonroot:x:" + user + "::/:/sbin/nologin\n")},
		file{"etc/ssl/", 0o755, nil},
		file{"etc/ssl/certs/", 0o755, nil},
		file{rootsPath, 0o644, roots},
		file{"tmp/", 0o1777, nil},
	)
}

func newLayer(files ...file) (v1.Layer, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, f := range files {
		if err := writer.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data)), ModTime: time.Unix(0, 0)}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f.data); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
