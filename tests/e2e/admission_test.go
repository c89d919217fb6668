//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
)

const randomGroupsPerCloud = 1000

// TestAPIServerAcceptsWhatWeAccept renders random groups, many of them faulty, and applies the objects of those that pass.
func TestAPIServerAcceptsWhatWeAccept(t *testing.T) {
	t.Parallel()
	// A lab for each cloud, since their NodePool CRDs differ.
	for _, cloud := range []randomspec.Cloud{randomspec.AWS, randomspec.GCE} {
		t.Run(string(cloud), func(t *testing.T) { applyRandomGroups(t, lab.New(t), cloud) })
	}
}

func applyRandomGroups(t *testing.T, l *lab.Lab, cloud randomspec.Cloud) {
	example := exampleWithRealCRDs(t, l, cloud)
	l.StartAPIServer().Apply(publishedCRDs(t, l, example))

	generator, groups := randomspec.New(cloud, 1), map[string]string{}
	generator.Unruly = true
	for i := range randomGroupsPerCloud {
		name := fmt.Sprintf("random-%d", i)
		groups[name] = generator.Group(lab.ClusterName, name)
	}
	objects := renderAccepted(t, l, example, groups)
	t.Logf("%d of %d groups accepted, with %d objects", len(groups), randomGroupsPerCloud, len(objects))
	if n := len(groups); n < randomGroupsPerCloud/2 || n > randomGroupsPerCloud*9/10 {
		t.Error("the test needs many groups of both kinds")
	}

	var applying errgroup.Group
	applying.SetLimit(4)
	for _, object := range objects {
		applying.Go(func() error {
			group := groups[published.OwnerOf(object)]
			// Server-side, as channels applies.
			if err := l.Kube.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("kops"), client.DryRunAll); err != nil {
				t.Errorf("%v\nThe group was:\n%s", err, group)
			}
			return nil
		})
	}
	_ = applying.Wait() // Failures are reported above.
}

// exampleWithRealCRDs returns the path of the cloud's example. On GCE it uses the provider's own CRDs where those are at hand.
func exampleWithRealCRDs(t *testing.T, l *lab.Lab, cloud randomspec.Cloud) string {
	if cloud == randomspec.GCE {
		if crds := l.StartGCE().ProviderCRDs(); crds != "" {
			settings := "controller: {crds: " + l.WriteFile("crds.yaml", crds) + "}"
			return l.Spec().Patch(lab.ClusterName, fmt.Sprintf("metadata: {annotations: {kops-karpenter/settings: %q}}", settings)).File()
		}
		t.Log("the GCP provider's CRDs are not at hand, so the built-in ones judge")
	}
	root, err := lab.Root()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(root, "docs", "examples", string(cloud)+".yaml")
}

func publishedCRDs(t *testing.T, l *lab.Lab, example string) string {
	out := t.TempDir()
	l.Run("render", "-f", example, "--out", out).OK()
	data, err := os.ReadFile(filepath.Join(out, lab.ClusterName, api.ManifestPath))
	if err != nil {
		t.Fatal(err)
	}
	objects, err := addon.ParseObjects(data)
	if err == nil {
		data, err = addon.MarshalObjects(slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() != "CustomResourceDefinition" }))
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// renderAccepted removes the groups that are refused, and returns the objects of the rest. Each refusal must name a group's field.
func renderAccepted(t *testing.T, l *lab.Lab, example string, groups map[string]string) []*unstructured.Unstructured {
	for {
		var text strings.Builder
		for _, name := range slices.Sorted(maps.Keys(groups)) {
			text.WriteString(groups[name])
		}
		result := l.Run("render", "-f", example, "-f", l.WriteFile("random.yaml", text.String()), "-o", "json")
		var list struct {
			Items    []*unstructured.Unstructured
			Findings finding.List
		}
		if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
			t.Fatalf("%v\n%.2000s", err, result.Stderr)
		}
		if !list.Findings.HasErrors() {
			result.OK()
			return list.Items
		}
		result.Exits(1)
		for _, f := range list.Findings {
			if f.Severity != finding.Error {
				continue
			}
			name, ok := strings.CutPrefix(f.Object, "InstanceGroup/")
			if !ok || !strings.HasPrefix(name, "random-") || f.Field == "spec" || f.Line == 0 {
				t.Fatalf("a refusal does not name the field that was written: %s\n%s", f, groups[name])
			}
			delete(groups, name)
		}
	}
}
