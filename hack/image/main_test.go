package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeELF writes the headers of a program with one segment, which spares the test a cross-compile.
func writeELF(t *testing.T, machine elf.Machine, segment elf.ProgType) string {
	t.Helper()
	var program bytes.Buffer
	check(t, binary.Write(&program, binary.LittleEndian, elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT), Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
	}))
	check(t, binary.Write(&program, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
	path := filepath.Join(t.TempDir(), "program")
	check(t, os.WriteFile(path, program.Bytes(), 0o600))
	return path
}

func filesOf(t *testing.T, image v1.Image) map[string]file {
	t.Helper()
	files := map[string]file{}
	stream := mutate.Extract(image)
	defer stream.Close()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		check(t, err)
		data, err := io.ReadAll(archive)
		check(t, err)
		files[header.Name] = file{header.Name, header.Mode, data}
	}
}

func TestBothArchitecturesArePushed(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	reference, err := name.ParseReference(server.Listener.Addr().String() + "/kops-karpenter:test")
	check(t, err)
	binaries := map[string]string{"amd64": writeELF(t, elf.EM_X86_64, elf.PT_LOAD), "arm64": writeELF(t, elf.EM_AARCH64, elf.PT_LOAD)}
	check(t, run(t.Context(), []string{"-out", t.TempDir(), "-push", reference.String(), binaries["amd64"], binaries["arm64"]}, io.Discard))

	for architecture, path := range binaries {
		image, err := remote.Image(reference, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
		check(t, err)
		config, err := image.ConfigFile()
		check(t, err)
		if config.Architecture != architecture || config.Config.User != "65532:65532" {
			t.Errorf("%s: the image is for %s and runs as %q", architecture, config.Architecture, config.Config.User)
		}
		files := filesOf(t, image)
		want, err := os.ReadFile(path)
		check(t, err)
		if got := files[strings.TrimPrefix(config.Config.Entrypoint[0], "/")]; !bytes.Equal(got.data, want) || got.mode != 0o755 {
			t.Errorf("%s: the entrypoint is not that binary, executable by all", architecture)
		}
		roots := files["etc/ssl/certs/ca-certificates.crt"].data
		if !x509.NewCertPool().AppendCertsFromPEM(roots) || bytes.Count(roots, []byte("BEGIN CERTIFICATE")) < 50 {
			t.Errorf("%s: the CA roots are missing", architecture)
		}
	}
}

func TestLayoutIsValidAndReproducible(t *testing.T) {
	amd64, arm64, dir := writeELF(t, elf.EM_X86_64, elf.PT_LOAD), writeELF(t, elf.EM_AARCH64, elf.PT_LOAD), t.TempDir()
	var first, second strings.Builder
	check(t, run(t.Context(), []string{"-out", dir, amd64, arm64}, &first))
	check(t, run(t.Context(), []string{"-out", dir, arm64, amd64}, &second))
	if first.String() != second.String() {
		t.Errorf("two builds gave %s and %s", &first, &second)
	}
	index, err := layout.ImageIndexFromPath(dir)
	check(t, err)
	check(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	check(t, err)
	if len(manifest.Manifests) != 1 {
		t.Errorf("the layout holds %d entries after a rebuild", len(manifest.Manifests))
	}
}

func TestUnfitBinariesAreRefused(t *testing.T) {
	static := writeELF(t, elf.EM_X86_64, elf.PT_LOAD)
	for want, binaries := range map[string][]string{
		"at least one":       nil,
		"not a Linux binary": {"main.go"},
		"linked dynamically": {writeELF(t, elf.EM_X86_64, elf.PT_INTERP)},
		"EM_RISCV":           {writeELF(t, elf.EM_RISCV, elf.PT_LOAD)},
		"a second binary":    {static, static},
	} {
		if _, err := buildIndex(binaries); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
