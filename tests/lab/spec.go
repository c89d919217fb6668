package lab

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
)

// Spec is a cluster's spec file, for a test to change. The methods change it in place, and return it for chaining.
type Spec struct {
	lab     *Lab
	name    string
	objects []*unstructured.Unstructured
}

// Spec returns the example of the lab's cloud: the Cluster, the group "control-plane", the dynamic Karpenter group "general",
// and the static one "ingress" with two tainted nodes. That is in one zone, so that it has one NodePool.
func (l *Lab) Spec() *Spec {
	l.t.Helper()
	return l.SpecNamed(ClusterName)
}

// SpecNamed returns the example under another name, as a neighbour of the lab's cluster. Its machines never join.
func (l *Lab) SpecNamed(name string) *Spec {
	l.t.Helper()
	root, err := Root()
	l.must(err)
	example, err := os.ReadFile(filepath.Join(root, "docs", "examples", l.cloud.example()))
	l.must(err)
	spec := (&Spec{lab: l, name: name}).Add(strings.ReplaceAll(string(example), ClusterName, name))
	if l.AWS != nil {
		spec.Patch("ingress", "spec: {subnets: [a]}")
	}
	return spec
}

// Add appends the objects of a YAML stream.
func (s *Spec) Add(text string) *Spec {
	s.lab.t.Helper()
	objects, err := addon.ParseObjects([]byte(text))
	s.lab.must(err)
	s.objects = append(s.objects, objects...)
	return s
}

// Copy appends a copy of a group under another name.
func (s *Spec) Copy(group, name string) *Spec {
	s.lab.t.Helper()
	object := s.objects[s.index(group)].DeepCopy()
	object.SetName(name)
	s.objects = append(s.objects, object)
	return s
}

// Patch merges YAML into the group or the Cluster of that name. A null removes a field, and a list replaces the list.
func (s *Spec) Patch(name, patch string) *Spec {
	s.lab.t.Helper()
	object := s.objects[s.index(name)]
	before, err := object.MarshalJSON()
	s.lab.must(err)
	change, err := yaml.YAMLToJSONStrict([]byte(patch))
	s.lab.must(err)
	after, err := jsonpatch.MergePatch(before, change)
	s.lab.must(err)
	s.lab.must(object.UnmarshalJSON(after))
	return s
}

// Remove drops a group.
func (s *Spec) Remove(group string) *Spec {
	s.lab.t.Helper()
	i := s.index(group)
	s.objects = slices.Delete(s.objects, i, i+1)
	return s
}

// Only drops every object but one.
func (s *Spec) Only(name string) *Spec {
	s.lab.t.Helper()
	s.objects = []*unstructured.Unstructured{s.objects[s.index(name)]}
	return s
}

// File writes the spec as it is now, and returns the path.
func (s *Spec) File() string {
	s.lab.t.Helper()
	data, err := addon.MarshalObjects(s.objects)
	s.lab.must(err)
	return s.lab.WriteFile(s.name+".yaml", string(data))
}

func (s *Spec) index(name string) int {
	s.lab.t.Helper()
	i := slices.IndexFunc(s.objects, func(o *unstructured.Unstructured) bool { return o.GetName() == name })
	if i < 0 {
		s.lab.t.Fatalf("the spec has no object named %q", name)
	}
	return i
}
