package integration

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// This is not -update: the point of these files is that a change of the code does not rewrite them.
var recordRelease = flag.String("record-release", "", "write the state of the release in this folder of released/, from its spec.yaml")

// TestReleasedState opens what each release wrote for a spec, and updates it with today's code.
// Only a group of another rendering may lose nodes, and only with consent.
func TestReleasedState(t *testing.T) {
	specs := must(filepath.Glob("released/*/*/spec.yaml"))
	if len(specs) == 0 {
		t.Fatal("there is no released state")
	}
	for _, spec := range specs {
		dir := filepath.Dir(spec)
		t.Run(dir, func(t *testing.T) {
			// This makes the cloud's resources and the keys, which are the same each time.
			w := start(t, parseSpec(t, must(os.ReadFile(spec))))
			recording := filepath.Base(filepath.Dir(dir)) == *recordRelease
			if recording {
				// This leaves an earlier version for a rollback.
				ingress := w.InstanceGroups[slices.IndexFunc(w.InstanceGroups, only("ingress"))]
				ingress.Spec.SysctlParameters = []string{earlierSysctl}
				w.apply(cloudup.ApplyOptions{})
				ingress.Spec.SysctlParameters = nil
			}
			w.apply(cloudup.ApplyOptions{})
			state := filepath.Join(dir, "state")
			if recording {
				writeReleasedState(t, w, state)
			}
			files := w.putState(state)

			released := must(published.ParseManifest([]byte(files[api.ManifestPath])))
			if files[api.EarlierPath("ingress")] != "" {
				rollBackReleasedState(t, w)
				w.putState(state)
			}
			if w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun}).Plan.LosesNodes() {
				w.refuses(cloudup.ApplyOptions{}, "--accept-replacement")
			}
			p := w.apply(cloudup.ApplyOptions{AcceptReplacement: true}).Plan
			if len(p.Groups) != len(released.Groups) || p.Overwritten != nil {
				t.Errorf("got %s for %d groups, and overwritten: %v", actions(p), len(released.Groups), p.Overwritten)
			}
			for _, g := range p.Groups {
				same := api.RenderingOf(released.Groups[g.Name].NodeClass) == api.Rendering || api.RenderingOf(w.manifest().Groups[g.Name].NodeClass) != api.Rendering
				if loses := len(g.Pools) > 0 || g.RemovesNodes; loses && same || loses != g.ByRelease || g.CannotJoin || g.Adopted {
					t.Errorf("%s: %s for %q: %+v", g.Name, g.Action, g.Reasons, g.Changes)
				}
			}
			if again := w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun}); again.Changed {
				t.Errorf("a second update has changes: %s", actions(again.Plan))
			}
		})
	}
}

// putState makes the store hold what a release wrote, and returns that.
func (w *world) putState(dir string) map[string]string {
	files := readTree(w.t, dir)
	base := must(w.Clientset.ConfigBaseFor(w.Cluster))
	for location := range w.files() {
		if location == api.HistoryPath || location == api.SpecsPath || strings.HasPrefix(location, api.EarlierFolder+"/") {
			must(0, base.Join(location).Remove(w.t.Context()))
		}
	}
	for location, content := range files {
		w.put(location, content)
	}
	return files
}

const earlierSysctl = "vm.swappiness=7"

func rollBackReleasedState(t *testing.T, w *world) {
	t.Helper()
	groups := w.Clientset.InstanceGroupsFor(w.Cluster)
	for _, ig := range w.InstanceGroups {
		must(groups.Create(t.Context(), ig.DeepCopy(), metav1.CreateOptions{}))
	}
	must(update.Rollback(t.Context(), (&storedWorld{world: w}).request(stock.TargetDirect), nil))
	stored := must(groups.Get(t.Context(), "ingress", metav1.GetOptions{}))
	if !slices.Contains(stored.Spec.SysctlParameters, earlierSysctl) || !strings.Contains(w.files()[api.ConfigPath("ingress")], earlierSysctl) {
		t.Error("a rollback does not bring back the earlier version that the release kept")
	}
}

// writeReleasedState keeps all the files that concern Karpenter's nodes. It leaves out the controller, which is not ours to copy.
func writeReleasedState(t *testing.T, w *world, dir string) {
	t.Helper()
	files, manifest := w.files(), w.manifest()
	manifest.Controller = slices.DeleteFunc(manifest.Controller, func(o *unstructured.Unstructured) bool { return o.GetKind() != "ServiceAccount" })
	files[api.ManifestPath] = string(must(manifest.Bytes()))
	files[api.ChannelPath] = string(must(published.WithManifest([]byte(files[api.ChannelPath]), []byte(files[api.ManifestPath]))))
	err := os.RemoveAll(dir)
	for location, content := range files {
		kept := slices.Contains([]string{api.ManifestPath, api.ChannelPath, api.RecordPath, api.SpecsPath, api.HistoryPath}, location) ||
			strings.HasPrefix(location, api.GroupsPath+"/") || strings.HasPrefix(location, api.EarlierFolder+"/")
		if path := filepath.Join(dir, location); kept && err == nil {
			if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
				err = os.WriteFile(path, []byte(content), 0o644)
			}
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

// releasedWorld is a cloud's cluster as v0.1 published it. reset goes back to that.
func releasedWorld(t *testing.T, cloud string) (w *world, reset func()) {
	t.Helper()
	dir := "released/v0.1/" + cloud
	text := must(os.ReadFile(dir + "/spec.yaml"))
	w = start(t, parseSpec(t, text))
	w.apply(cloudup.ApplyOptions{})
	reset = func() {
		w.load(parseSpec(t, text))
		w.putState(dir + "/state")
	}
	reset()
	return w, reset
}

func TestAnotherRenderingNeedsConsent(t *testing.T) {
	const cause = "this release of kops-karpenter renders it differently"
	w, reset := releasedWorld(t, "aws")
	general := cloudup.ApplyOptions{GroupFilter: only("general")}

	w.group("general").Spec.MaxSize = new(int32(7))
	w.refuses(general, `"rollout: manual"`)

	w.group("general").Annotations = map[string]string{api.SettingsAnnotation: "{rollout: manual, revision: latest}"}
	result := w.apply(general)
	if _, reasons := planFor(result.Plan, "general"); !strings.HasPrefix(reasons, cause) || !strings.Contains(result.Findings.Error(), "revision: is no longer needed") {
		t.Errorf("under rollout: manual the causes are %q, and the findings:\n%v", reasons, result.Findings)
	}
	// The groups that the update left out are still as v0.1 rendered them.
	w.refuses(cloudup.ApplyOptions{}, "InstanceGroup/ingress")

	// A change that replaces the nodes anyway needs no consent, where the earlier spec is known.
	reset()
	w.apply(cloudup.ApplyOptions{AcceptReplacement: true})
	w.claimRendering("1")
	w.group("general").Spec.Image = "ami-0aaaaaaaaaaaaaaa2"
	if replaces, reasons := planFor(w.apply(general).Plan, "general"); !replaces || reasons != "image changed" {
		t.Errorf("a new image has the causes %q", reasons)
	}
}

// TestReleasedSnapshots reads a snapshot of each format, and finds all of it in what it then writes.
func TestReleasedSnapshots(t *testing.T) {
	files := must(filepath.Glob("released/snapshot-*/snapshot.json"))
	if len(files) == 0 {
		t.Fatal("there is no released snapshot")
	}
	for _, file := range files {
		released := must(os.ReadFile(file))
		var written bytes.Buffer
		must(0, must(cloudup.ReadSnapshot(bytes.NewReader(released))).Write(&written))
		var want, got any
		must(0, errors.Join(json.Unmarshal(released, &want), json.Unmarshal(written.Bytes(), &got)))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s, -released +today:\n%s", file, diff)
		}
	}
}

func TestANewerRenderingIsRefused(t *testing.T) {
	w := start(t, example(t, "aws"))
	w.apply(cloudup.ApplyOptions{})
	w.claimRendering("99")
	w.refuses(cloudup.ApplyOptions{AcceptReplacement: true}, "Use that release")
}

// claimRendering makes the published groups say that another release rendered them.
func (w *world) claimRendering(rendering string) {
	manifest := strings.ReplaceAll(w.files()[api.ManifestPath], api.RenderingAnnotation+`: "`+api.Rendering+`"`, api.RenderingAnnotation+`: "`+rendering+`"`)
	w.put(api.ChannelPath, string(must(published.WithManifest([]byte(w.files()[api.ChannelPath]), []byte(manifest)))))
	w.put(api.ManifestPath, manifest)
}
