package published

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/util/pkg/hashing"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// bucket is an object store that can be made to fail. Like S3, it lists the MD5 of each object.
type bucket struct {
	mutex  sync.Mutex
	files  Files
	reads  int
	writes []string
	// opaque hides the MD5, as encryption with KMS does.
	opaque bool
	// fault is asked before the nth write or removal, lock files aside. If lands is set, the write is made and then fails.
	fault func(n int, name string) error
	lands bool
}

func newBucket(files Files) *bucket {
	b := &bucket{files: Files{}}
	maps.Copy(b.files, files)
	return b
}

func (b *bucket) base() vfs.Path { return object{bucket: b} }

// contents returns all but the lock files.
func (b *bucket) contents() Files {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	files := maps.Clone(b.files)
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return strings.HasPrefix(name, api.LocksPath) })
	return files
}

func (b *bucket) put(name string, data []byte) (err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if !strings.HasPrefix(name, api.LocksPath) {
		if b.fault != nil {
			err = b.fault(len(b.writes), name)
		}
		b.writes = append(b.writes, name)
	}
	switch {
	case err != nil && !b.lands:
	case data == nil:
		delete(b.files, name)
	default:
		b.files[name] = data
	}
	return err
}

type object struct {
	unusedPath
	bucket *bucket
	name   string
	md5    []byte
}

type unusedPath = vfs.Path

func (o object) Path() string   { return "test://bucket/" + o.name }
func (o object) String() string { return o.Path() }

func (o object) Join(parts ...string) vfs.Path {
	return object{bucket: o.bucket, name: path.Join(o.name, path.Join(parts...))}
}

func (o object) ReadFile(ctx context.Context) ([]byte, error) {
	o.bucket.mutex.Lock()
	defer o.bucket.mutex.Unlock()
	o.bucket.reads++
	if data := o.bucket.files[o.name]; data != nil || ctx.Err() != nil {
		return data, ctx.Err()
	}
	return nil, fs.ErrNotExist
}

func (o object) WriteFile(ctx context.Context, r io.ReadSeeker, _ vfs.ACL) error {
	data, err := io.ReadAll(r)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	return o.bucket.put(o.name, data)
}

func (o object) Remove(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return o.bucket.put(o.name, nil)
}

func (o object) ReadTree(ctx context.Context) ([]vfs.Path, error) {
	o.bucket.mutex.Lock()
	defer o.bucket.mutex.Unlock()
	o.bucket.reads++
	var tree []vfs.Path
	for name, data := range o.bucket.files {
		if strings.HasPrefix(name, o.name+"/") {
			sum := md5.Sum(data)
			if o.bucket.opaque {
				sum = md5.Sum([]byte(name))
			}
			tree = append(tree, object{bucket: o.bucket, name: name, md5: sum[:]})
		}
	}
	return tree, ctx.Err()
}

func (o object) PreferredHash() (*hashing.Hash, error) { return o.Hash(hashing.HashAlgorithmMD5) }

func (o object) Hash(a hashing.HashAlgorithm) (*hashing.Hash, error) {
	return &hashing.Hash{Algorithm: a, HashValue: o.md5}, nil
}

// release returns the update that publishes groups, each at a revision.
func release(t *testing.T, revisions map[string]int) Update {
	t.Helper()
	update := Update{Files: Files{}, Groups: map[string]bool{}}
	m := &Manifest{Groups: map[string]*Group{}, Controller: []*unstructured.Unstructured{testObject("Deployment", "karpenter", "", nil)}}
	for name, revision := range revisions {
		config := fmt.Appendf(nil, "ClusterName: %s-%d\n", name, revision)
		script := "#!/bin/bash\ncat > conf/kube_env.yaml << '__EOF_KUBE_ENV'\nNodeupConfigHash: " + HashOfConfig(config) + "\n\n__EOF_KUBE_ENV\n"
		m.Groups[name] = &Group{
			Name:      name,
			NodeClass: testObject("EC2NodeClass", name, name, map[string]any{"userData": script}),
			NodePools: []*unstructured.Unstructured{testObject(api.KindNodePool, name, name, map[string]any{"weight": int64(1)})},
		}
		update.Files[api.ConfigPath(name)], update.Files[api.ScriptPath(name)], update.Groups[name] = config, []byte(script), true
	}
	update.Files[api.ManifestPath] = must(m.Bytes())(t)
	update.Files[api.RecordPath] = must(NewRecord(m).Bytes())(t)
	channel := fmt.Appendf(nil, "kind: Addons\nspec:\n  addons:\n  - {name: %s}\n", api.AddonName)
	update.Files[api.ChannelPath] = must(WithManifest(channel, update.Files[api.ManifestPath]))(t)
	return update
}

func testObject(kind, name, group string, spec map[string]any) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{"kind": kind, "spec": spec}}
	object.SetName(name)
	if group != "" {
		object.SetLabels(map[string]string{api.GroupLabel: group})
	}
	return object
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func inspect(t *testing.T, b *bucket, update Update) *State {
	t.Helper()
	return must(Inspect(t.Context(), b.base(), must(ReadManifest(t.Context(), b.base()))(t), update))(t)
}

func lock(t *testing.T, b *bucket) *Lock {
	t.Helper()
	l := must(acquireLock(t.Context(), writer{base: b.base()}, defaultTiming))(t)
	t.Cleanup(l.Release)
	return l
}

func publish(ctx context.Context, t *testing.T, b *bucket, update Update) error {
	t.Helper()
	l := lock(t, b)
	defer l.Release()
	return l.Publish(ctx, inspect(t, b, update))
}
