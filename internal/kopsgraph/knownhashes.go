package kopsgraph

import (
	"embed"
	"fmt"
	"io/fs"
	"sync"
	_ "unsafe" // For go:linkname.

	"go.yaml.in/yaml/v2"
	"k8s.io/kops/pkg/apis/kops"
	_ "k8s.io/kops/pkg/assets" // It defines the two variables.
	"k8s.io/kops/util/pkg/hashing"
)

//go:linkname lists k8s.io/kops/pkg/assets/assetdata.embeddedDataFS
var lists embed.FS

//go:linkname cache k8s.io/kops/pkg/assets.downloadedFileHashes
var cache sync.Map

var (
	allowed bool
	// hidden holds the lists while kOps does not see them, and known their hashes by URL.
	hidden embed.FS
	known  map[string]*hashing.Hash
)

// CacheFileHashes is for a program that has kOps to itself, and builds one graph at a time. Without it, kOps is left as it is.
func CacheFileHashes() { allowed = true }

// prepareFileHashes must come before kOps looks up the files of a cluster.
func prepareFileHashes(cluster *kops.Cluster) {
	switch assets := cluster.Spec.Assets; {
	case !allowed:
	case assets != nil && assets.FileRepository != nil:
		// The cache goes by the address in the repository, and kOps would take the repository's word for a hash.
		if known != nil {
			lists = hidden
		}
		allowed, known = false, nil
	case known == nil:
		// Lists that cannot be read are kOps's to report.
		if hashes, err := parseFileHashes(lists); err == nil {
			known, hidden, lists = hashes, lists, embed.FS{}
			fillCache()
		}
	}
}

// ForgetFileHashes makes kOps forget the hashes that it has downloaded, for which it has no call.
func ForgetFileHashes() {
	cache.Clear()
	fillCache()
}

func fillCache() {
	for url, hash := range known {
		cache.Store(url, hash)
	}
}

func parseFileHashes(lists fs.FS) (map[string]*hashing.Hash, error) {
	names, err := fs.Glob(lists, "*")
	if err != nil {
		return nil, err
	}
	hashes := map[string]*hashing.Hash{}
	for _, name := range names {
		var list struct {
			FileStores []struct{ Base string }
			Files      []struct{ Name, SHA256 string }
		}
		data, err := fs.ReadFile(lists, name)
		if err == nil {
			err = yaml.UnmarshalStrict(data, &list)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, file := range list.Files {
			hash, err := hashing.FromString(file.SHA256)
			if err != nil {
				continue // The lists of runc have a few entries that are no files.
			}
			for _, store := range list.FileStores {
				url := store.Base + file.Name
				if other := hashes[url]; other != nil && !other.Equal(hash) {
					return nil, fmt.Errorf("%s has two hashes", url)
				}
				hashes[url] = hash
			}
		}
	}
	return hashes, nil
}
