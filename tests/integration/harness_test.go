// Package integration tests the library on the simulated cloud. It is one package, since each that links kOps costs a slow link.
// A simulated world takes over kOps's globals, so the tests run in parallel only in processes of their own: see TestShards.
package integration

import (
	"cmp"
	"errors"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

var updateExpected = flag.Bool("update", false, "rewrite the expected files")

// impatient keeps a failing task of stock kOps from being tried for ten minutes.
var impatient = &fi.RunTasksOptions{MaxTaskDuration: time.Second, WaitAfterAllTasksFailed: time.Second}

const sshPublicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// example returns the example of a cloud with changes merged in. Each maps "cluster" or a group's name to a merge patch.
// A new name starts as a copy of the group "general", null removes a group, and "ssh: true" adds an SSH key.
func example(t testing.TB, cloud string, changes ...string) ops.Spec {
	t.Helper()
	objects := map[string]*unstructured.Unstructured{}
	for _, object := range must(addon.ParseObjects(must(os.ReadFile("../../docs/examples/" + cloud + ".yaml")))) {
		objects[map[bool]string{true: "cluster", false: object.GetName()}[object.GetKind() == "Cluster"]] = object
	}
	general := objects["general"].DeepCopy()
	var keys [][]byte
	for _, change := range changes {
		var patches map[string]any
		if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(change, "\t", " ")), &patches); err != nil {
			t.Fatalf("%s: %v", change, err)
		}
		for name, patch := range patches {
			switch {
			case name == "ssh":
				keys = [][]byte{[]byte(sshPublicKey)}
			case patch == nil:
				delete(objects, name)
			default:
				if objects[name] == nil {
					objects[name] = general.DeepCopy()
					objects[name].SetName(name)
				}
				merged := must(jsonpatch.MergePatch(must(objects[name].MarshalJSON()), must(yaml.YAMLToJSON(must(yaml.Marshal(patch))))))
				if err := objects[name].UnmarshalJSON(merged); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	ordered := slices.SortedFunc(maps.Values(objects), func(a, b *unstructured.Unstructured) int { return strings.Compare(a.GetName(), b.GetName()) })
	spec := parseSpec(t, must(addon.MarshalObjects(ordered)))
	spec.SSHPublicKeys = keys
	return spec
}

func parseSpec(t testing.TB, text []byte) ops.Spec {
	t.Helper()
	specs, err := input.Parse("spec.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	spec := ops.Spec{Cluster: specs.Cluster, InstanceGroups: specs.Groups, AdditionalObjects: specs.Additional}
	for _, credential := range specs.SSHCredentials {
		spec.SSHPublicKeys = append(spec.SSHPublicKeys, []byte(credential.Spec.PublicKey))
	}
	return spec
}

// world is a simulated cloud and state store that last as long as the test. A test has one at a time.
type world struct {
	*sim.World
	t testing.TB
}

func start(t testing.TB, spec ops.Spec) *world {
	t.Helper()
	w, err := sim.Start(t.Context(), drivers.Simulators(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return &world{World: w, t: t}
}

func (w *world) load(spec ops.Spec) { w.Load(spec.Cluster, spec.InstanceGroups) }

// try runs an update, by default with the direct target.
func (w *world) try(options cloudup.ApplyOptions) (*cloudup.ApplyResult, error) {
	options.Target = cmp.Or(options.Target, stock.TargetDirect)
	request := w.Request(drivers.All(), options.UpdateOptions)
	request.Cloud = cmp.Or(options.Cloud, request.Cloud)
	return update.Apply(progress.Printing(w.t.Context(), options.Out, options.Announce), request)
}

func (w *world) apply(options cloudup.ApplyOptions) *cloudup.ApplyResult {
	w.t.Helper()
	result, err := w.try(options)
	if err != nil {
		w.t.Fatal(err)
	}
	return result
}

// refuses runs an update that must fail with the text in its error, and must leave the state store as it was.
func (w *world) refuses(options cloudup.ApplyOptions, text string) {
	w.t.Helper()
	before := w.files()
	if _, err := w.try(options); err == nil || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("want an error with %q, got: %v", text, err)
	}
	if !maps.Equal(before, w.files()) {
		w.t.Error("the refused update wrote to the state store")
	}
}

// applyStock runs kOps's own update.
func (w *world) applyStock(target stock.Target, outDir string) {
	w.t.Helper()
	command := &stock.ApplyClusterCmd{
		Cloud: w.Cloud, Clientset: w.Clientset, Cluster: w.Cluster.DeepCopy(), TargetName: target, OutDir: outDir, AllowKopsDowngrade: true,
		RunTasksOptions: impatient,
	}
	for _, ig := range w.InstanceGroups {
		command.InstanceGroups = append(command.InstanceGroups, ig.DeepCopy())
	}
	if _, err := command.Run(w.t.Context()); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) files() map[string]string {
	files := map[string]string{}
	for location, data := range must(w.Files(w.t.Context())) {
		files[location] = string(data)
	}
	return files
}

func (w *world) manifest() *published.Manifest {
	return must(published.ParseManifest([]byte(w.files()[api.ManifestPath])))
}

func only(names ...string) func(*kops.InstanceGroup) bool {
	return func(ig *kops.InstanceGroup) bool { return slices.Contains(names, ig.Name) }
}

// findingsOf returns the findings of a render, whether or not it succeeded.
func findingsOf(t testing.TB, result *ops.RenderResult, err error) finding.List {
	t.Helper()
	var findings finding.List
	if err == nil {
		return result.Findings
	}
	if !errors.As(err, &findings) {
		t.Fatalf("the error is no list of findings: %v", err)
	}
	return findings
}

func (w *world) group(name string) *kops.InstanceGroup {
	return w.InstanceGroups[slices.IndexFunc(w.InstanceGroups, only(name))]
}

func planFor(p *cloudup.Plan, name string) (replaces bool, reasons string) {
	g, _ := lo.Find(p.Groups, func(g ops.GroupPlan) bool { return g.Name == name })
	return g.ReplacesNodes, strings.Join(g.Reasons, "; ")
}
