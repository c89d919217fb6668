package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

type annotations = map[string]string

func load(onCluster, onGroup annotations) (Cluster, Group, finding.List) {
	c, findings := ForCluster(&kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "c", Annotations: onCluster}})
	g, more := c.ForGroup(&kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "g", Annotations: onGroup}})
	return c, g, append(findings, more...)
}

// wantFindings checks that each finding in turn matches a pattern, in which "..." stands for any text.
func wantFindings(t *testing.T, got finding.List, patterns ...string) {
	t.Helper()
	if len(got) != len(patterns) {
		t.Fatalf("got these findings, want %q:\n%v", patterns, got)
	}
	for i, pattern := range patterns {
		rest := got[i].String()
		for part := range strings.SplitSeq(pattern, "...") {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				t.Errorf("got %q, want %q", got[i], pattern)
				break
			}
		}
	}
}

func TestGroupOverridesCluster(t *testing.T) {
	cluster := annotations{api.SettingsAnnotation: `
rollout: manual
scaling: floor
followImage: yes
compatibility: kops-1.37
images: {arm64: a, amd64: b}
accept: [spec.maxPrice]
operator: {image: example.com/operator}`}
	inherited := Group{
		Rollout: RolloutManual, Scaling: ScalingFloor, Spread: SpreadZones, FollowImage: true, Compatibility: CompatibilityKops137,
		Images: map[string]string{"arm64": "a", "amd64": "b"}, Accept: []string{"spec.maxPrice"},
	}
	overridden := Group{
		Rollout: RolloutDrift, Scaling: ScalingFixed, Spread: SpreadZones,
		Images: map[string]string{"arm64": "c"}, Accept: []string{"spec.maxPrice", "spec.cpuCredits"},
	}
	own := "{rollout: drift, scaling: null, followImage: false, compatibility: none, images: {arm64: c, amd64: null}, accept: [spec.cpuCredits]}"

	c, g, findings := load(cluster, annotations{api.SettingsAnnotation: own})
	wantFindings(t, findings)
	if diff := cmp.Diff(overridden, g, cmpopts.IgnoreUnexported(g)); diff != "" {
		t.Errorf("own settings (-want +got):\n%s", diff)
	}
	other, _ := c.ForGroup(&kops.InstanceGroup{})
	if diff := cmp.Diff(inherited, other, cmpopts.IgnoreUnexported(g)); diff != "" {
		t.Errorf("the next group (-want +got):\n%s", diff)
	}
	if g.SetBy("rollout") != "InstanceGroup/g" || other.SetBy("rollout") != "Cluster/c" || c.Operator.Image != "example.com/operator" {
		t.Errorf("rollout set by %q and %q, operator %v", g.SetBy("rollout"), other.SetBy("rollout"), c.Operator)
	}
}

func TestUntidyAnnotations(t *testing.T) {
	for name, text := range map[string]string{
		"BOM and CRLF":    "\ufeffrollout: manual\r\nscaling: fixed\r\n",
		"stray documents": "# why\n---\n---\nrollout: manual\n--- # end\n",
		"JSON":            "{\n\t\"rollout\": \"manual\"\n}",
		"indented":        "    rollout: manual\n    scaling: fixed",
		"merge key":       "<<: [{rollout: manual, scaling: floor}, {rollout: drift}]\nscaling: fixed",
	} {
		_, g, findings := load(nil, annotations{api.SettingsAnnotation: text, api.NodePoolAnnotation: "# nothing yet\n", "migrate.kops-karpenter/from": "x"})
		if len(findings) > 0 || g.Rollout != RolloutManual || g.Scaling != ScalingFixed {
			t.Errorf("%s: got %+v and %v", name, g, findings)
		}
	}
}

func TestRefusedAnnotations(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, tc := range []struct{ key, text, want string }{
		{api.SettingsAnnotation, "followimage: true", `settings].followimage: unknown key. Write "followImage"`},
		{api.SettingsAnnotation, "rollout: Manual", `settings].rollout: ...Write "manual"`},
		{api.SettingsAnnotation, "followImage: 1", "settings].followImage: must be true or false"},
		{api.SettingsAnnotation, "images: {aarch64: x}", "settings].images.aarch64: unknown key"},
		{api.SettingsAnnotation, `images: {arm64: ""}`, "settings].images.arm64: the image is empty"},
		{api.SettingsAnnotation, "accept: spec.maxPrice", "settings].accept: must be a list"},
		{api.SettingsAnnotation, "controller: {replicas: 2}", "settings].controller: this setting is for the whole cluster"},
		{api.SettingsAnnotation, "[rollout]", "settings]: must be a mapping"},
		{api.SettingsAnnotation, "rollout: drift\nrollout: manual", `line 2: the key "rollout" is repeated`},
		{api.SettingsAnnotation, "rollout: drift\n---\nscaling: floor", "a second document"},
		{api.SettingsAnnotation, bomb, "aliases expanded"},
		{api.SettingsAnnotation, "a: &a [" + strings.Repeat("x", 200<<10) + "]\nb: [*a, *a, *a, *a, *a, *a]", "aliases expanded"},
		{api.SettingsAnnotation, "&a [*a]", "nested deeper"},
		{api.SettingsAnnotation, strings.Repeat("[", 50) + strings.Repeat("]", 50), "nested deeper"},
		{api.SettingsAnnotation, strings.Repeat("#", maxBytes+1), "the limit is 262144"},
		{"kops-karpenter/nodePool", "", `unknown annotation. Write "kops-karpenter/nodepool"`},
		{"kops-karpenter.io/settings", "", `unknown annotation. Write "kops-karpenter/settings"`},
		{api.NodePoolAnnotation, "limits: {cpu: 1}", "nodepool].limits: unknown key...below spec"},
		{api.NodePoolAnnotation, "spec: {weight: .inf}", "JSON cannot hold"},
		{api.NodePoolAnnotation, "weight", "a patch cannot be text"},
		{api.NodePoolAnnotation, "[{op: ad, path: /spec/weight, value: 1}]", `nodepool][0].op: ...Write "add"`},
		{api.NodePoolAnnotation, "[{op: add, path: spec.weight, value: 1}]", "nodepool][0].path: must be a JSON pointer"},
		{api.NodePoolAnnotation, "[{op: add, path: /spec/weight}]", "nodepool][0]: the operation has no value"},
		{api.NodePoolAnnotation, "[{path: /spec/weight}]", "nodepool][0]: the operation has no op"},
		{api.NodePoolAnnotation, "[{op: remove, path: /spec/weight, value: 1}]", "nodepool][0].value: remove takes no value"},
		{api.NodeClassAnnotation, "[" + strings.Repeat("{op: remove, path: /a},", maxOperations+1) + "]", "the limit is 100"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, _, findings := load(nil, annotations{tc.key: tc.text})
			wantFindings(t, findings, "error: InstanceGroup/g: metadata.annotations[..."+tc.want)
		})
	}
}

func TestAccepted(t *testing.T) {
	_, g, _ := load(
		annotations{api.SettingsAnnotation: "accept: [spec.rootVolume.optimization]"},
		annotations{api.SettingsAnnotation: "accept: [spec.max, spec.maxPrice, spec.volumes]"})
	var findings finding.List
	r := findings.For("InstanceGroup", "g")
	r.Warning("spec.maxPrice", "dropped", "")
	r.Note("spec.volumes[0].iops", "dropped", "")
	r.Warning("spec.rootVolumeOptimization", "dropped", "")
	r.Error("spec.maxPrice", "kept", "")
	r.Warning("spec.maxSize", "kept", "")
	wantFindings(t, g.Accepted(findings), "spec.maxPrice: kept", "spec.maxSize: kept")
}
