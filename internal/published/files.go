package published

import (
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/util/pkg/hashing"
	"k8s.io/kops/util/pkg/vfs"
	"k8s.io/kops/util/pkg/vfs/acls"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

const (
	// requestTimeout bounds a write, which no signal cancels.
	requestTimeout = 2 * time.Minute
)

// retryFor is how long a failed write is tried again, on top of the retries of the store's own client.
const retryFor = 3 * time.Second

// Files holds contents by path below the config base. A nil value stands for a file that does not exist.
type Files map[string][]byte

// Paths returns the paths in order.
func (f Files) Paths() []string { return slices.Sorted(maps.Keys(f)) }

func sameFile(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// readFile returns nil for a file that does not exist.
func readFile(ctx context.Context, path vfs.Path) ([]byte, error) {
	data, err := path.ReadFile(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading %s: %w", path, err)
	case data == nil:
		return []byte{}, nil
	}
	return data, nil
}

func readFiles(ctx context.Context, base vfs.Path, paths []string) (Files, error) {
	files := Files{}
	var mutex sync.Mutex
	err := inParallel(paths, func(path string) error {
		data, err := readFile(ctx, base.Join(path))
		mutex.Lock()
		defer mutex.Unlock()
		files[path] = data
		return err
	})
	return files, err
}

// inParallel starts no further call once one has failed, and waits for those that are running.
func inParallel(paths []string, do func(path string) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(progress.ParallelCalls)
	for _, path := range paths {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil
			}
			return do(path)
		})
	}
	return group.Wait()
}

// listFiles returns the files in a folder, at any depth, by their path below base.
func listFiles(ctx context.Context, base vfs.Path, folder string) (map[string]vfs.Path, error) {
	tree, err := base.Join(folder).ReadTree(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing %s: %w", base.Join(folder), err)
	}
	files := map[string]vfs.Path{}
	for _, file := range tree {
		path, err := vfs.RelativePath(base, file)
		if err != nil {
			return nil, err
		}
		files[path] = file
	}
	return files, nil
}

// listedAs reports whether a listing proves that a file holds data. The converse is unknown: the ETag of an object
// that is encrypted with KMS, for one, is not its MD5.
func listedAs(file vfs.Path, data []byte) bool {
	hashed, ok := file.(vfs.HasHash)
	if !ok {
		return false
	}
	hash, err := hashed.Hash(hashing.HashAlgorithmMD5)
	sum := md5.Sum(data)
	return err == nil && hash != nil && bytes.Equal(hash.HashValue, sum[:])
}

// writer changes files below a config base, with the ACL that kOps gives a managed file.
type writer struct {
	base vfs.Path
	acl  vfs.ACL
}

func newWriter(ctx context.Context, base vfs.Path, cluster *kops.Cluster) (writer, error) {
	acl, err := acls.GetACL(ctx, base.Join(api.ManifestPath), cluster)
	if err != nil {
		return writer{}, fmt.Errorf("finding the ACL for %s: %w", base, err)
	}
	return writer{base: base, acl: acl}, nil
}

// put writes a file, or removes it if data is nil. It outlives ctx: a cancelled write could still land, after its undoing.
func (w writer) put(ctx context.Context, path string, data []byte) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	file := w.base.Join(path)
	for deadline := time.Now().Add(retryFor); ; time.Sleep(retryFor / 4) {
		var err error
		if data == nil {
			err = file.Remove(ctx)
		} else {
			err = file.WriteFile(ctx, bytes.NewReader(data), w.acl)
		}
		if err == nil {
			return nil
		}
		// The write may have succeeded although it returned an error, or the file may have been as wanted already.
		if stored, readErr := readFile(ctx, file); readErr == nil && sameFile(stored, data) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("updating %s: %w", path, err)
		}
	}
}
