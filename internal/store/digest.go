package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/util/pkg/hashing"
	"k8s.io/kops/util/pkg/vfs"
)

// ErrChanged reports that a run's plan is about a spec that is no longer the stored one.
var ErrChanged = errors.New("the stored spec has changed since this run read it, so its plan no longer holds. Run the command again")

// Digest returns a value that changes whenever the stored Cluster or any of its groups does. In a bucket it takes two requests.
func Digest(ctx context.Context, clientset simple.Clientset, clusterName string) (string, error) {
	folder, err := Folder(clientset, clusterName)
	var files []vfs.Path
	if err == nil {
		files, err = folder.Join(groupsFolder).ReadTree(ctx)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("listing the instance groups of %s: %w", clusterName, err)
	}
	slices.SortFunc(files, func(a, b vfs.Path) int { return strings.Compare(a.Path(), b.Path()) })
	sum := sha256.New()
	for _, file := range append(files, folder.Join(registry.PathCluster)) {
		// A listing of a bucket comes with a hash of each file.
		if hashed, ok := file.(vfs.HasHash); ok {
			if hash, err := hashed.Hash(hashing.HashAlgorithmMD5); err == nil && hash != nil {
				fmt.Fprintf(sum, "%s %s\n", file.Path(), hash)
				continue
			}
		}
		if data, err := file.ReadFile(ctx); err == nil {
			fmt.Fprintf(sum, "%s %x\n", file.Path(), sha256.Sum256(data))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("reading %s: %w", file, err)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// Unchanged returns ErrChanged unless the stored spec still has the digest.
func Unchanged(ctx context.Context, clientset simple.Clientset, clusterName, digest string) error {
	now, err := Digest(ctx, clientset, clusterName)
	if err == nil && now != digest {
		return ErrChanged
	}
	return err
}
