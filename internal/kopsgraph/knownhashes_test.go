package kopsgraph

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/assets/assetdata"
	"k8s.io/kops/util/pkg/vfs"
)

func TestKopsFindsTheSameHashes(t *testing.T) {
	all, err := parseFileHashes(lists)
	if err != nil || len(all) < 1000 {
		t.Fatalf("kOps's lists have %d hashes: %v", len(all), err)
	}
	// kOps takes too long for all of them.
	want := map[*url.URL]string{}
	var sample *url.URL
	for addresses := range slices.Chunk(slices.Sorted(maps.Keys(all)), 40) {
		if sample, err = url.Parse(addresses[0]); err != nil {
			t.Fatal(err)
		}
		hash, found, err := assetdata.GetHash(sample)
		if !found {
			t.Fatalf("kOps does not know %s: %v", sample, err)
		}
		want[sample] = hash.Hex()
	}

	// Every download ends at this server.
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("kOps asked for %s", r.URL) }))
	defer server.Close()
	client := http.DefaultClient
	defer func() { http.DefaultClient = client }()
	http.DefaultClient = &http.Client{Transport: &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(server.URL) }}}

	check := func(when string, cluster *kops.Cluster, wantParsing bool) {
		t.Helper()
		prepareFileHashes(cluster)
		if _, parsing, _ := assetdata.GetHash(sample); parsing != wantParsing {
			t.Errorf("%s: kOps parses its lists: %t, want %t", when, parsing, wantParsing)
		}
		for file, hash := range want {
			asset, err := assets.NewAssetBuilder(vfs.Context, cluster.Spec.Assets, false).RemapFile(file, nil)
			if err != nil || asset.SHAValue.Hex() != hash {
				t.Fatalf("%s: %s has %+v, want the hash %s: %v", when, file, asset, hash, err)
			}
		}
	}
	plain, mirrored := &kops.Cluster{}, &kops.Cluster{Spec: kops.ClusterSpec{Assets: &kops.AssetsSpec{FileRepository: &server.URL}}}
	check("in a library", plain, true)
	CacheFileHashes()
	check("in the command", plain, false)
	ForgetFileHashes()
	check("after a simulation", plain, false)
	check("with a file repository", mirrored, true)
	// The tasks of the graph with the repository may be yet to run.
	check("after a file repository", plain, true)
}
