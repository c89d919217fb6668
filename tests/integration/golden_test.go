package integration

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// TestUpdateCluster runs each folder of update_cluster: before.yaml if there is one, then in.yaml, limited to the groups in only.txt.
// One case a cloud keeps all of its output. The others keep what the Karpenter groups add.
func TestUpdateCluster(t *testing.T) {
	for _, in := range must(filepath.Glob("update_cluster/*/in.yaml")) {
		dir := filepath.Dir(in)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			spec := parseSpec(t, must(os.ReadFile(in)))
			w, options := start(t, spec), cloudup.ApplyOptions{AcceptPoolDeletion: true}
			if before, err := os.ReadFile(filepath.Join(dir, "before.yaml")); err == nil {
				w.load(parseSpec(t, before))
				w.apply(options)
				w.load(spec)
			}
			if names, err := os.ReadFile(filepath.Join(dir, "only.txt")); err == nil {
				options.GroupFilter = only(strings.Fields(string(names))...)
			}
			result := w.apply(options)
			whole := strings.HasSuffix(dir, "-static-and-dynamic")
			got := stateFiles(w.files(), whole)
			got["findings.txt"] = result.Findings.Error() + "\n"

			var report strings.Builder
			options.Target, options.Out = stock.TargetDryRun, &report
			if w.apply(options).Changed {
				t.Errorf("a second update has changes:\n%s", &report)
			}

			terraform := w.terraformFiles()
			if got["terraform/kubernetes.tf"] = terraform["kubernetes.tf"]; whole {
				delete(terraform, "kubernetes.tf")
				got["terraform/data.sha256"] = digests(terraform)
			} else {
				// kOps wants some group of nodes.
				plain := w.InstanceGroups[slices.IndexFunc(w.InstanceGroups, (*kops.InstanceGroup).IsControlPlane)].DeepCopy()
				plain.Name, plain.Spec.Role = "plain", kops.InstanceGroupRoleNode
				w.InstanceGroups = append(slices.DeleteFunc(w.InstanceGroups, api.IsKarpenter), plain)
				added := lo.Without(blocks(terraform["kubernetes.tf"]), blocks(w.terraformFiles()["kubernetes.tf"])...)
				got["terraform/kubernetes.tf"] = strings.Join(added, "\n")
			}
			checkExpected(t, filepath.Join(dir, "expected"), got)
		})
	}
}

// stateFiles keeps the Karpenter groups' nodeup configs and objects, which hold their scripts.
// With whole, it keeps the scripts' files, the controller and the channel too, and a digest of every file.
func stateFiles(files map[string]string, whole bool) map[string]string {
	manifest, got := must(published.ParseManifest([]byte(files[api.ManifestPath]))), map[string]string{}
	for name := range manifest.Groups {
		got["state/"+api.ConfigPath(name)] = files[api.ConfigPath(name)]
	}
	objects := append(manifest.GroupObjects(), manifest.Headroom()...)
	if whole {
		got["state.sha256"], objects = digests(files), must(addon.ParseObjects([]byte(files[api.ManifestPath])))
		for location, text := range files {
			if strings.HasPrefix(location, api.GroupsPath) || location == api.ChannelPath {
				got["state/"+location] = text
			}
		}
	}
	// The CRDs' schemas are Karpenter's own, and most of the manifest.
	for _, object := range objects {
		if object.GetKind() == api.KindCRD {
			object.Object["spec"] = fmt.Sprintf("sha256:%x", sha256.Sum256(must(yaml.Marshal(object.Object["spec"]))))
			unstructured.RemoveNestedField(object.Object, "metadata", "annotations")
		}
	}
	got["state/"+api.ManifestPath] = string(must(addon.MarshalObjects(objects)))
	return got
}

func digests(files map[string]string) string {
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(&lines, "%x  %s\n", sha256.Sum256([]byte(files[name])), name)
	}
	return lines.String()
}

func readTree(t testing.TB, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
			if filepath.Ext(name) == ".tf" {
				files[name] = sortRanges(files[name])
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// checkExpected compares files with a folder, which it first rewrites under -update.
func checkExpected(t *testing.T, dir string, got map[string]string) {
	t.Helper()
	if *updateExpected {
		if err := os.RemoveAll(dir); err != nil {
			t.Fatal(err)
		}
		for name, text := range got {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	if diff := cmp.Diff(readTree(t, dir), got); diff != "" {
		t.Errorf("%s is stale. Read this diff (-want +got), then run hack/update-expected.sh:\n%s", dir, diff)
	}
}

func (w *world) terraformFiles() map[string]string {
	out := w.t.TempDir()
	w.apply(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: out, AcceptPoolDeletion: true})
	return readTree(w.t, out)
}

// blocks cuts a Terraform file into its top-level blocks.
func blocks(text string) []string {
	return regexp.MustCompile(`(?ms)^\w.*?^}\n`).FindAllString(text, -1)
}
