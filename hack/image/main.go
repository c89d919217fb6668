// Command image packs Linux builds of kops-karpenter into one multi-architecture OCI image.
// It needs no container engine and no base image.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("image [flags] BINARY...", flag.ContinueOnError)
	out := flags.String("out", "dist/image", "the folder to write the OCI layout to")
	push := flags.String("push", "", "also push to this reference, with Docker's credentials")
	if err := flags.Parse(args); err != nil {
		return err
	}
	var reference name.Reference
	if *push != "" {
		var err error
		if reference, err = name.ParseReference(*push); err != nil {
			return fmt.Errorf("-push: %w", err)
		}
	}

	index, err := buildIndex(flags.Args())
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := writeLayout(*out, index); err != nil {
		return fmt.Errorf("writing %s: %w", *out, err)
	}
	fmt.Fprintf(stdout, "%s@%s\n", *out, digest)

	if reference != nil {
		if err := remote.WriteIndex(reference, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return fmt.Errorf("pushing %s: %w", reference, err)
		}
		fmt.Fprintf(stdout, "%s@%s\n", reference, digest)
	}
	return nil
}

// writeLayout makes the index the only entry of the layout in dir, and drops the blobs of an earlier build.
func writeLayout(dir string, index v1.ImageIndex) error {
	if _, err := os.Stat(filepath.Join(dir, "oci-layout")); err == nil {
		if err := os.RemoveAll(filepath.Join(dir, "blobs")); err != nil {
			return err
		}
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"}))
}
