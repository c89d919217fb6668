// Package published reads and writes what an update leaves in the state store for Karpenter:
// the addon's manifest, its entry in the bootstrap channel, and each group's nodeup config and script.
package published

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// Manifest is the addon's manifest.
type Manifest struct {
	// Controller holds what belongs to no group: CRDs, RBAC, Deployments.
	Controller []*unstructured.Unstructured
	// Groups holds each group's objects by the group's name.
	Groups map[string]*Group
	// Raw is the text that the manifest was parsed from, and nil for one that was built.
	Raw []byte
}

// Group holds the objects of one InstanceGroup.
type Group struct {
	Name      string
	NodeClass *unstructured.Unstructured
	// NodePools is the pool named after the group, then those of its further zones and its burst pool, if it has any.
	NodePools []*unstructured.Unstructured
	// Headroom holds its PodTemplate and its CapacityBuffer, if it has them.
	Headroom []*unstructured.Unstructured
}

// ReadManifest reads the manifest below a cluster's config base. One that was never published is empty, with a nil Raw.
func ReadManifest(ctx context.Context, base vfs.Path) (*Manifest, error) {
	return readManifest(ctx, base, ParseManifest)
}

const separator = "\n---\n"

// mayBePool tells the addon's documents apart without parsing them.
func mayBePool(document []byte) bool {
	return bytes.Contains(document, []byte("kind: "+api.KindNodePool))
}

// ReadPools is ReadManifest for the NodePools alone, which are a small part of the text to parse.
func ReadPools(ctx context.Context, base vfs.Path) (*Manifest, error) {
	return readManifest(ctx, base, func(data []byte) (*Manifest, error) {
		documents := predicates.Filter(bytes.Split(data, []byte(separator)), mayBePool)
		objects, err := addon.ParseObjects(bytes.Join(documents, []byte(separator)))
		return NewManifest(predicates.Filter(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == api.KindNodePool })), err
	})
}

func readManifest(ctx context.Context, base vfs.Path, parse func([]byte) (*Manifest, error)) (*Manifest, error) {
	path := base.Join(api.ManifestPath)
	data, err := path.ReadFile(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return &Manifest{Groups: map[string]*Group{}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the published addon %s: %w", path, err)
	}
	manifest, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("parsing the published addon %s: %w", path, err)
	}
	return manifest, nil
}

// ParseManifest parses a manifest that this project or stock kOps wrote.
func ParseManifest(data []byte) (*Manifest, error) {
	objects, err := addon.ParseObjects(data)
	if err != nil || len(objects) == 0 {
		return nil, cmp.Or(err, errors.New("it holds no objects"))
	}
	m := NewManifest(objects)
	m.Raw = data
	return m, nil
}

// NewManifest sorts objects into groups.
func NewManifest(objects []*unstructured.Unstructured) *Manifest {
	m := &Manifest{Groups: map[string]*Group{}}
	for _, object := range objects {
		switch {
		case object.GetKind() == api.KindNodePool:
			group := m.group(OwnerOf(object))
			group.NodePools = append(group.NodePools, object)
		case IsNodeClass(object):
			m.group(OwnerOf(object)).NodeClass = object
		case (object.GetKind() == api.KindPodTemplate || object.GetKind() == api.KindBuffer) && object.GetLabels()[api.GroupLabel] != "":
			group := m.group(OwnerOf(object))
			group.Headroom = append(group.Headroom, object)
		default:
			m.Controller = append(m.Controller, object)
		}
	}
	return m
}

// IsNodeClass knows a NodeClass of any cloud by its kind, which Karpenter's providers all end in the same way.
func IsNodeClass(object *unstructured.Unstructured) bool {
	return strings.HasSuffix(object.GetKind(), "NodeClass")
}

// OwnerOf names the group that a NodeClass or NodePool belongs to. Stock kOps names both after the group.
func OwnerOf(object metav1.Object) string {
	return cmp.Or(object.GetLabels()[api.GroupLabel], object.GetName())
}

func (m *Manifest) group(name string) *Group {
	if m.Groups[name] == nil {
		m.Groups[name] = &Group{Name: name}
	}
	return m.Groups[name]
}

// SortedGroups returns the groups by name.
func (m *Manifest) SortedGroups() []*Group {
	return slices.SortedFunc(maps.Values(m.Groups), func(a, b *Group) int { return cmp.Compare(a.Name, b.Name) })
}

// GroupObjects returns every NodeClass and NodePool, in the manifest's order.
func (m *Manifest) GroupObjects() []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for _, group := range m.SortedGroups() {
		objects = append(objects, group.Objects()...)
	}
	return objects
}

// NodeClasses returns every group's NodeClass.
func (m *Manifest) NodeClasses() []*unstructured.Unstructured {
	return slices.DeleteFunc(m.GroupObjects(), func(o *unstructured.Unstructured) bool { return !IsNodeClass(o) })
}

// Headroom returns the objects that keep room in the groups.
func (m *Manifest) Headroom() []*unstructured.Unstructured {
	return lo.FlatMap(m.SortedGroups(), func(g *Group, _ int) []*unstructured.Unstructured { return g.Headroom })
}

// Bytes serializes the manifest: the controller, then each group's class and pools, then the headroom.
func (m *Manifest) Bytes() ([]byte, error) {
	return addon.MarshalObjects(slices.Concat(m.Controller, m.GroupObjects(), m.Headroom()))
}

// Objects returns the group's class, then its pools.
func (g *Group) Objects() []*unstructured.Unstructured {
	if g.NodeClass == nil {
		return g.NodePools
	}
	return append([]*unstructured.Unstructured{g.NodeClass}, g.NodePools...)
}

// WrittenByStock reports whether stock kOps rendered the group's objects.
func (g *Group) WrittenByStock() bool {
	return slices.ContainsFunc(g.Objects(), func(o *unstructured.Unstructured) bool { return o.GetLabels()[api.GroupLabel] == "" })
}

// Script returns what the group's NodeClass runs at boot: the bootstrap script, with any further user data.
func (g *Group) Script() string {
	if g.NodeClass == nil {
		return ""
	}
	// Each cloud has its own name for the field, and no other field holds nodeup's boot config.
	spec, _ := g.NodeClass.Object["spec"].(map[string]any)
	for _, field := range slices.Sorted(maps.Keys(spec)) {
		if text, _ := spec[field].(string); strings.Contains(text, "NodeupConfigHash") || strings.Contains(text, "conf/kube_env.yaml") {
			return text
		}
	}
	return ""
}
