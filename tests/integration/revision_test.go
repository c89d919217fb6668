package integration

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/revision"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

const revisionField = "metadata.annotations[kops-karpenter/settings].revision"

// releasedWorld is a cloud's cluster as the first release published it. reset goes back to that.
func releasedWorld(t *testing.T, cloud string) (w *world, reset func()) {
	t.Helper()
	dir := "released/v0.1/" + cloud
	text := must(os.ReadFile(dir + "/spec.yaml"))
	w = start(t, parseSpec(t, text))
	w.apply(cloudup.ApplyOptions{})
	reset = func() {
		w.load(parseSpec(t, text))
		for location, content := range readTree(t, dir+"/state") {
			w.put(location, content)
		}
	}
	reset()
	return w, reset
}

func (w *world) group(name string) *kops.InstanceGroup {
	return w.InstanceGroups[slices.IndexFunc(w.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Name == name })]
}

func (w *world) record() (record published.Record) {
	w.t.Helper()
	if err := json.Unmarshal([]byte(w.files()[api.RecordPath]), &record); err != nil {
		w.t.Fatal(err)
	}
	return record
}

func planFor(p *cloudup.Plan, name string) (replaces bool, reasons string) {
	for _, g := range p.Groups {
		if g.Name == name {
			return g.ReplacesNodes, strings.Join(g.Reasons, "; ")
		}
	}
	return false, ""
}

func revisionNote(findings finding.List, group string) string {
	for _, f := range findings {
		if f.Object == "InstanceGroup/"+group && f.Field == revisionField {
			return f.String()
		}
	}
	return ""
}

func TestRevisions(t *testing.T) {
	w, reset := releasedWorld(t, "aws")
	preview := cloudup.ApplyOptions{Target: stock.TargetDryRun}
	floor := revision.SizeFloor.Row()

	result := w.apply(cloudup.ApplyOptions{})
	if note := revisionNote(result.Findings, "general"); !strings.Contains(note, floor.Fault) || !strings.Contains(note, "revision: latest") {
		t.Errorf("general has the note %q", note)
	}
	if note := revisionNote(result.Findings, "ingress"); strings.Contains(note, floor.Fault) {
		t.Errorf("ingress names its type, and has the note %q", note)
	}
	if note := revisionNote(result.Findings, "adopted"); note != "" {
		t.Errorf("a compatible group has the note %q", note)
	}
	if record := w.record(); result.Plan.LosesNodes() || record.Version != 1 || len(record.Revisions) > 0 {
		t.Errorf("an unchanged spec gave %s, and a record of version %d with %v", actions(result.Plan), record.Version, record.Revisions)
	}

	for name, c := range map[string]struct {
		change func(*kops.InstanceGroup)
		// cause is empty if the group stays at its revision.
		cause string
	}{
		"a size":            {func(ig *kops.InstanceGroup) { ig.Spec.MaxSize = new(int32(7)) }, ""},
		"one subnet of two": {func(ig *kops.InstanceGroup) { ig.Spec.Subnets = []string{"a"} }, ""},
		"a cloud label":     {func(ig *kops.InstanceGroup) { ig.Spec.CloudLabels = map[string]string{"a": "b"} }, "cloudLabels changed; fix: "},
		"the image":         {func(ig *kops.InstanceGroup) { ig.Spec.Image = "ami-0aaaaaaaaaaaaaaa2" }, "image changed; fix: "},
		"the latest is asked": {func(ig *kops.InstanceGroup) {
			ig.Annotations = map[string]string{api.SettingsAnnotation: "revision: latest"}
		}, "fix: "},
	} {
		reset()
		c.change(w.group("general"))
		result := w.apply(preview)
		_, reasons := planFor(result.Plan, "general")
		moves, noted := c.cause != "", revisionNote(result.Findings, "general") != ""
		if !strings.HasPrefix(reasons, c.cause) || strings.Contains(reasons, floor.Cause) != moves || noted == moves {
			t.Errorf("%s: the causes are %q, and the findings:\n%v", name, reasons, result.Findings)
		}
	}

	// The revision outlasts the setting, an update of other groups, and the record.
	reset()
	w.group("general").Annotations = map[string]string{api.SettingsAnnotation: "revision: latest"}
	w.apply(cloudup.ApplyOptions{})
	moved := w.files()
	w.group("general").Annotations = nil
	w.put(api.RecordPath, "damaged")
	w.apply(cloudup.ApplyOptions{GroupFilter: only("ingress")})
	want := map[string]revision.Number{"general": revision.Latest}
	if record := w.record(); record.Version != int(revision.Latest) || !maps.Equal(record.Revisions, want) {
		t.Errorf("the record has version %d and %v", record.Version, record.Revisions)
	}
	if result := w.apply(preview); result.Plan.HasChanges() {
		t.Errorf("after the move: %s", actions(result.Plan))
	}

	// An update that was killed before it wrote the channel has moved nothing.
	reset()
	w.put(api.JournalPath, string(must(json.Marshal(published.Files{api.ManifestPath: []byte(w.files()[api.ManifestPath])}))))
	w.put(api.ManifestPath, moved[api.ManifestPath])
	w.put(api.RecordPath, moved[api.RecordPath])
	if result := w.apply(cloudup.ApplyOptions{}); result.Plan.LosesNodes() || len(w.record().Revisions) > 0 {
		t.Errorf("after a killed update: %s, and %v", actions(result.Plan), w.record().Revisions)
	}

	w.put(api.ManifestPath, strings.Replace(moved[api.ManifestPath], api.RevisionAnnotation+`: "2"`, api.RevisionAnnotation+`: "99"`, 1))
	w.refuses(cloudup.ApplyOptions{}, "a newer release")
}

// The nodes that have outlived an update by stock kOps were launched from the revision that the record holds.
func TestRevisionOutlastsStock(t *testing.T) {
	w, _ := releasedWorld(t, "aws")
	before := w.manifest().Groups["ingress"].NodeClass.Object["spec"]
	// Stock labels no object with its group, and states no figures for this kubelet.
	manifest := w.manifest()
	for _, object := range manifest.Groups["ingress"].Objects() {
		object.SetLabels(nil)
		unstructured.RemoveNestedField(object.Object, "spec", "kubelet")
	}
	data := must(manifest.Bytes())
	w.put(api.ChannelPath, string(must(published.WithManifest([]byte(w.files()[api.ChannelPath]), data))))
	w.put(api.ManifestPath, string(data))
	w.apply(cloudup.ApplyOptions{AcceptReplacement: true})
	if diff := cmp.Diff(before, w.manifest().Groups["ingress"].NodeClass.Object["spec"]); diff != "" {
		t.Errorf("the class is not the one that was overwritten (-before +after):\n%s", diff)
	}
}

func TestRevisionsOnGCE(t *testing.T) {
	w, _ := releasedWorld(t, "gce")
	out := t.TempDir()
	result := w.apply(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: out})
	if note := revisionNote(result.Findings, "general"); result.Plan.LosesNodes() || !strings.Contains(note, revision.SharedCores.Row().Fault) {
		t.Errorf("got %s, and the note %q", actions(result.Plan), note)
	}
	w.group("ingress").Spec.MachineType = "n2-standard-4"
	_, reasons := planFor(w.apply(cloudup.ApplyOptions{}).Plan, "ingress")
	if got := w.record().Revisions; !strings.Contains(reasons, "; fix: ") || !maps.Equal(got, map[string]revision.Number{"ingress": revision.Latest}) {
		t.Errorf("another type gave the causes %q, and the revisions %v", reasons, got)
	}
}

func TestDiffExpectsTheWorstOfRevisionLatest(t *testing.T) {
	result, err := cloudup.Diff(t.Context(), example(t, "aws"), example(t, "aws", `general: {metadata: {annotations: {kops-karpenter/settings: "revision: latest"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	if replaces, reasons := planFor(result.Plan, "general"); !replaces || !strings.HasPrefix(reasons, "fix: ") {
		t.Errorf("got %s for %q", actions(result.Plan), reasons)
	}
}
