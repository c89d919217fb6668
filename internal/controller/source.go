package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// readTimeout keeps a state store that does not answer from stalling the operator.
const readTimeout = 15 * time.Second

// errStale is wrapped by the error for a NodeClass whose nodes could not join.
var errStale = errors.New("its nodes could not join")

// key identifies a NodeClass or NodePool.
type key struct{ kind, name string }

func keyOf(object *unstructured.Unstructured) key { return key{object.GetKind(), object.GetName()} }

func (k key) String() string { return k.kind + "/" + k.name }

// publication is a manifest whose hash the channel lists. The channel is written last, so its update has finished.
type publication struct {
	hash   string
	groups map[string]*published.Group
	// specs holds each object's spec with the CRD's defaults filled in.
	specs map[key]any
}

func newPublication(hash string, data []byte) (*publication, error) {
	manifest, err := parseAsChannels(data)
	if err != nil {
		return nil, err
	}
	defaults, err := addon.NewSchemas(manifest.Controller)
	if err != nil {
		return nil, err
	}
	p := &publication{hash: hash, groups: manifest.Groups, specs: map[key]any{}}
	for _, object := range manifest.GroupObjects() {
		p.specs[keyOf(object)] = defaults.SpecOf(object)
	}
	return p, nil
}

// parseAsChannels reads a manifest with channels' own parser, which drops the last line break of a script that ends a
// document. Stock kOps writes such documents, and a script that differs by one byte replaces every node.
func parseAsChannels(data []byte) (*published.Manifest, error) {
	objects, err := kubemanifest.LoadObjectsFrom(data)
	if err != nil {
		return nil, err
	}
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		if documents[i], err = object.MarshalJSON(); err != nil {
			return nil, err
		}
	}
	return published.ParseManifest(bytes.Join(documents, []byte("\n---\n")))
}

// source reads what was published for one cluster. It never reads the InstanceGroups, which may hold unapplied edits.
type source struct {
	cluster string
	base    vfs.Path
	// last is the latest good read.
	last atomic.Pointer[publication]
}

// current returns what is published now. While that does not change, it reads only the channel, which is small.
func (s *source) current(ctx context.Context) (*publication, error) {
	channel, err := s.read(ctx, api.ChannelPath)
	if err != nil {
		return nil, err
	}
	entry, err := published.EntryOf(channel)
	if err != nil {
		return nil, err
	}
	if last := s.last.Load(); last != nil && last.hash == entry.ManifestHash {
		return last, nil
	}
	data, err := s.readManifest(ctx, entry.ManifestHash)
	if err != nil {
		return nil, err
	}
	p, err := newPublication(entry.ManifestHash, data)
	if err != nil {
		return nil, fmt.Errorf("parsing %s: %w", s.base.Join(api.ManifestPath), err)
	}
	s.last.Store(p)
	return p, nil
}

func (s *source) readManifest(ctx context.Context, hash string) ([]byte, error) {
	data, err := s.read(ctx, api.ManifestPath)
	if err == nil && published.HashOfManifest(data) != hash && published.HashOfManifest(bytes.TrimSpace(data)) != hash {
		return nil, fmt.Errorf("%s does not have the hash that the channel lists: an update is running, or has to be run again", s.base.Join(api.ManifestPath))
	}
	return data, err
}

// checkConfig tells whether a node launched from the group's NodeClass would accept the config that it is served.
func (s *source) checkConfig(ctx context.Context, group *published.Group) error {
	want, err := published.ConfigHash(group.Script())
	if err != nil {
		return fmt.Errorf("%w: %w", errStale, err)
	}
	path := api.ConfigPath(group.Name)
	config, err := s.read(ctx, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: %s is missing", errStale, path)
	case err == nil && published.HashOfConfig(config) != want:
		return fmt.Errorf("%w: its script holds a stale hash of %s", errStale, path)
	}
	return err
}

// owns tells whether the location that channels installed the addon from may be this cluster's.
// A store that was moved keeps the cluster's folder, and a local file says nothing either way.
func (s *source) owns(channel string) bool {
	location, err := url.Parse(channel)
	return err != nil || location.Host == "" ||
		channel == s.base.Join(api.ChannelPath).Path() || strings.Contains(location.Path, "/"+s.cluster+"/")
}

func (s *source) read(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	path := s.base.Join(name)
	data, err := path.ReadFile(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return data, nil
}
