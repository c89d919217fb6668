package integration

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// yamlBlocks returns the YAML examples of a page of the manual.
func yamlBlocks(t *testing.T, page string) []string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// holds reports whether got has all that want has.
func holds(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		got, _ := got.(map[string]any)
		for key, value := range want {
			if !holds(got[key], value) {
				return false
			}
		}
		return true
	case []any:
		got, _ := got.([]any)
		if _, isText := want[0].(string); isText {
			return slices.Equal(got, want)
		}
		return !slices.ContainsFunc(want, func(entry any) bool {
			return !slices.ContainsFunc(got, func(candidate any) bool { return holds(candidate, entry) })
		})
	}
	return got == want
}

func TestRecipes(t *testing.T) {
	names, recipes := []string{"spot", "web", "office", "gpu", "mixed", "fresh", "reserved", "scratch"}, yamlBlocks(t, "operate/recipes.md")
	if len(recipes) != len(names) {
		t.Fatalf("the page has %d recipes, and the test knows %d", len(recipes), len(names))
	}
	var groups string
	for i, recipe := range recipes {
		base := "{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: " + names[i] + "}, " +
			"spec: {role: Node, manager: Karpenter, image: ami-0aaaaaaaaaaaaaaa1, subnets: [a, b]}}"
		group := must(jsonpatch.MergePatch(must(yaml.YAMLToJSON([]byte(base))), must(yaml.YAMLToJSONStrict([]byte(recipe)))))
		groups += "---\n" + string(must(yaml.JSONToYAML(group)))
	}
	result, err := cloudup.RenderFiles(t.Context(), exampleWith(t, "aws", "spec:", groups))
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range result.Findings {
		if f.Severity == finding.Warning {
			t.Errorf("a recipe has a warning: %s", f)
		}
	}
	wanted, err := addon.ParseObjects(must(os.ReadFile("testdata/recipes.yaml")))
	if err != nil || len(wanted) == 0 {
		t.Fatalf("the test has %d outputs: %v", len(wanted), err)
	}
	for _, want := range wanted {
		if !slices.ContainsFunc(result.Objects, func(got *unstructured.Unstructured) bool { return holds(got.Object, want.Object) }) {
			t.Errorf("%s/%s is not rendered as its recipe says", want.GetKind(), want.GetName())
		}
	}
	for _, object := range result.Objects {
		script, _, _ := unstructured.NestedString(object.Object, "spec", "userData")
		if script != "" && strings.Contains(script, "mdadm") != (object.GetName() == "scratch") {
			t.Errorf("only the class with instanceStorePolicy should build an array, and %s disagrees", object.GetName())
		}
	}
}

func TestAnnotationsPage(t *testing.T) {
	blocks := yamlBlocks(t, "reference/annotations.md")
	onCluster := "  annotations:\n    " + strings.ReplaceAll(blocks[1], "\n", "\n    ") + "\nspec:"
	group := "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\n" + blocks[0] +
		"  name: a\nspec: {role: Node, manager: Karpenter, image: ami-0aaaaaaaaaaaaaaa1, subnets: [a]}\n"
	result, err := cloudup.RenderFiles(t.Context(), exampleWith(t, "aws", onCluster, group))
	if err != nil {
		t.Fatal(err)
	}
	if len(result.Findings) > 0 {
		t.Errorf("the examples have findings:\n%v", result.Findings)
	}
	for _, want := range []string{
		"ipPrefixCount: 1", `cpu: "200"`, "consolidationPolicy: WhenEmpty\n", "- nodes: \"0\"\n      reasons:\n      - Drifted",
		"name: RESERVED_ENIS\n          value: \"1\"", `prometheus.io/scrape: "true"`, "maxUnavailable: 50%", "replicas: 2\n  revisionHistoryLimit",
	} {
		if !strings.Contains(string(result.Files[api.ManifestPath]), want) {
			t.Errorf("the addon lacks %q", want)
		}
	}
}
