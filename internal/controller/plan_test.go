package controller

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const poolCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
spec:
  group: karpenter.sh
  names: {kind: NodePool}
  versions:
  - name: v1
    served: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {replicas: {type: integer}, weight: {type: integer, default: 1}}}
`

var (
	classA = key{"EC2NodeClass", "a"}
	poolA  = key{api.KindNodePool, "a"}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func manifestOf(groups ...string) []byte {
	text := poolCRD
	for _, group := range groups {
		metadata := fmt.Sprintf("metadata: {name: %s, labels: {%s: %[1]s, app.kubernetes.io/managed-by: kops, addon.kops.k8s.io/name: karpenter.sh, k8s-addon: karpenter.sh}}", group, api.GroupLabel)
		text += fmt.Sprintf("---\napiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\n%s\nspec: {userData: 'NodeupConfigHash: %s'}\n", metadata, published.HashOfConfig([]byte(group)))
		text += fmt.Sprintf("---\napiVersion: karpenter.sh/v1\nkind: NodePool\n%s\nspec: {replicas: 2}\n", metadata)
	}
	return []byte(text)
}

func publicationOf(t *testing.T, groups ...string) *publication {
	t.Helper()
	p, err := newPublication("hash", manifestOf(groups...))
	check(t, err)
	return p
}

type objects = map[key]*unstructured.Unstructured

// applied returns the groups' objects as channels leaves them.
func applied(t *testing.T, groups ...string) objects {
	t.Helper()
	p, live := publicationOf(t, groups...), objects{}
	for _, group := range p.groups {
		for _, object := range group.Objects() {
			object.Object["spec"] = p.specs[keyOf(object)]
			object.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "kops", Operation: metav1.ManagedFieldsOperationApply}})
			live[keyOf(object)] = object
		}
	}
	return live
}

func describe(steps []step) string {
	var lines []string
	for _, s := range steps {
		lines = append(lines, strings.Join(append([]string{string(s.action), keyOf(s.object()).String()}, s.fields...), " "))
	}
	return strings.Join(lines, "; ")
}

func TestPlan(t *testing.T) {
	set := func(k key, field string, value any) func(objects) {
		return func(live objects) { live[k].Object["spec"].(map[string]any)[field] = value }
	}
	for _, test := range []struct {
		name, want      string
		published, held []string
		change          func(objects)
	}{
		{name: "defaults are no difference", published: []string{"a"}},
		{name: "an edit", published: []string{"a"}, change: set(poolA, "replicas", int64(9)), want: "restore NodePool/a spec.replicas"},
		{name: "an added field", published: []string{"a"}, change: set(classA, "role", "admin"), want: "restore EC2NodeClass/a spec.role"},
		{name: "others' metadata", published: []string{"a"}, change: func(live objects) { live[poolA].SetAnnotations(map[string]string{"team": "x"}) }},
		{name: "a new group", published: []string{"a", "b"}, want: "create EC2NodeClass/b; create NodePool/b"},
		{name: "a removed group", published: []string{"b"}, held: []string{"b"}, want: "prune NodePool/a; prune EC2NodeClass/a"},
		{name: "no group at all"},
		{name: "a held group", published: []string{"a"}, held: []string{"a"}, change: func(live objects) { clear(live) }},
		{name: "a held group that was removed", published: []string{"b"}, held: []string{"a", "b"}},
		{
			name: "a copy of our objects", published: []string{"b"}, held: []string{"b"},
			change: func(live objects) { live[poolA].SetManagedFields(nil); live[classA].SetLabels(nil) },
		},
		{
			name: "stripped labels", published: []string{"a"}, want: "restore NodePool/a metadata.labels[kops-karpenter/instance-group]",
			change: func(live objects) { live[poolA].SetLabels(addon.Labels()) },
		},
		{
			name: "a namesake", published: []string{"a"}, want: "foreign NodePool/a",
			change: func(live objects) { live[poolA].SetManagedFields(nil); live[poolA].SetLabels(nil) },
		},
		{
			name: "a finalizer", published: []string{"a"}, want: "terminating EC2NodeClass/a",
			change: func(live objects) { live[classA].SetDeletionTimestamp(new(metav1.Now())) },
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			live := applied(t, "a")
			if test.change != nil {
				test.change(live)
			}
			if got := describe(plan(publicationOf(t, test.published...), live, sets.New(test.held...), nil)); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestWhatAWebhookMadeOfAWriteIsNotWrittenAgain(t *testing.T) {
	p, live := publicationOf(t, "a"), applied(t, "a")
	live[poolA].Object["spec"] = map[string]any{"replicas": int64(2), "weight": int64(50)}
	outcomes := map[key]outcome{poolA: outcomeOf(p, live[poolA])}
	if got := describe(plan(p, live, nil, outcomes)); got != "" {
		t.Errorf("got %q", got)
	}
	live[poolA].SetGeneration(2)
	if got := describe(plan(p, live, nil, outcomes)); got != "restore NodePool/a spec.weight" {
		t.Errorf("after another edit, got %q", got)
	}
}

func TestHoldOutlivesItsPoolUntilItExpires(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	live := applied(t, "a", "b", "c")
	live[poolA].SetAnnotations(map[string]string{api.HoldAnnotation: "2026-01-01T00:01:00Z"})
	live[key{api.KindNodePool, "b"}].SetAnnotations(map[string]string{api.HoldAnnotation: "soon"})
	leases := map[string]time.Time{"b": now, "c": now.Add(time.Minute)}
	var h holds
	h.deleted(live[poolA])
	delete(live, poolA)
	if held, next := h.groups(live, leases, now); !cmp.Equal(sets.List(held), []string{"a", "c"}) || next != time.Minute {
		t.Errorf("got %v for %s", held, next)
	}
	if held, _ := h.groups(live, leases, now.Add(time.Minute)); held.Len() > 0 {
		t.Errorf("after the expiry, got %v", held)
	}
}

func TestSourceTrustsOnlyAWholePublication(t *testing.T) {
	s := &source{base: vfs.NewFSPath(t.TempDir())}
	write := func(name string, data []byte) {
		check(t, s.base.Join(name).WriteFile(t.Context(), bytes.NewReader(data), nil))
	}
	manifest := manifestOf("a", "b")
	channel, err := published.WithEntry(nil, new(published.Manifest).Entry(live.PoolKind.GroupKind()), manifest)
	check(t, err)
	for _, files := range []map[string][]byte{
		{},
		{api.ChannelPath: channel},
		{api.ManifestPath: nil},
		{api.ManifestPath: manifestOf("a")},
		{api.ManifestPath: manifest, api.ChannelPath: nil},
	} {
		for name, data := range files {
			write(name, data)
		}
		if p, err := s.current(t.Context()); err == nil {
			t.Fatalf("after %q, read %v", files, p.groups)
		}
	}

	write(api.ChannelPath, channel)
	p, err := s.current(t.Context())
	check(t, err)
	if err := s.checkConfig(t.Context(), p.groups["a"]); !errors.Is(err, errStale) {
		t.Errorf("with no config, got %v", err)
	}
	write(api.ConfigPath("a"), []byte("a"))
	write(api.ConfigPath("b"), []byte("newer"))
	check(t, s.checkConfig(t.Context(), p.groups["a"]))
	if err := s.checkConfig(t.Context(), p.groups["b"]); !errors.Is(err, errStale) {
		t.Errorf("with a newer config, got %v", err)
	}
}

func TestScriptIsReadAsChannelsReadsIt(t *testing.T) {
	const class = "kind: EC2NodeClass\nmetadata: {name: %s}\nspec:\n  userData: |\n    NodeupConfigHash\n%s---\n"
	p, err := newPublication("hash", fmt.Appendf(nil, class+class, "stock", "", "ours", "# end\n"))
	check(t, err)
	if stock, ours := p.groups["stock"].Script(), p.groups["ours"].Script(); stock != "NodeupConfigHash" || ours != "NodeupConfigHash\n" {
		t.Errorf("got %q and %q", stock, ours)
	}
}

func TestSourceKnowsAnotherClustersChannel(t *testing.T) {
	base, err := vfs.NewVFSContext().BuildVfsPath("s3://state/custom")
	check(t, err)
	s := &source{cluster: "a.example.com", base: base}
	for folder, want := range map[string]bool{
		"s3://state/custom": true, "s3://old/a.example.com": true, "file:///copy": true, "s3://state/b.a.example.com": false,
	} {
		if got := s.owns(folder + "/" + api.ChannelPath); got != want {
			t.Errorf("%s: got %t", folder, got)
		}
	}
}
