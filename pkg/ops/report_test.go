package ops

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/kops/pkg/diff"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

const hidden = fieldpath.Hidden

// section is a changed field as kOps reports it. An integration test holds this form to kOps's own.
func section(task, field, description string) string {
	text := fmt.Sprintf("  %s\n  \t%-20s\n", task, field)
	for line := range strings.SplitSeq(description, "\n") {
		text += diffIndent + line + "\n"
	}
	return text + "\n"
}

func parse(t *testing.T, text string, versions ...string) *Report {
	t.Helper()
	r, err := ParseReport(text, func(string) ([]string, error) { return versions, nil })
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestFiles(t *testing.T) {
	for name, c := range map[string]struct{ file, want string }{
		"ordinary field":   {"maxPods: $\n", "+ maxPods: NEW"},
		"after an asset":   {"fileAssets:\n- content: |\n    text\n\n  name: $\n", "+   name: NEW"},
		"variable's name":  {"env:\n- name: $\n  value: x\n", "+ - name: NEW"},
		"second document":  {"data:\n  a: b\n---\nkind: $\n", "+ kind: NEW"},
		"any variable":     {"env:\n- name: LOG_LEVEL\n  value: $\n", "+   value: " + hidden},
		"file asset":       {"fileAssets:\n- content: |\n    a\n\n    user: $\n  name: f\n", "+     " + hidden},
		"folded asset":     {"fileAssets:\n- content: \"a\n    $\"\n", "+     " + hidden},
		"hook's variable":  {"Hooks:\n- - execContainer:\n      environment:\n        DB_PASS: $\n", "+         DB_PASS: " + hidden},
		"hook's command":   {"hooks:\n- execContainer:\n    command:\n    - login\n    - $\n", "+     - " + hidden},
		"flow style":       {"execContainer: {command: [a, $], image: b}\n", "+ execContainer: {command: [" + hidden},
		"password":         {"auth:\n  password: $\n", "+   password: " + hidden},
		"login in a host":  {"httpProxy:\n  host: me:$@proxy\n", "+   host: " + hidden + "@proxy"},
		"login in a URL":   {"url: http://me:$@proxy:3128\n", "+ url: http://" + hidden + "@proxy:3128"},
		"ConfigMap":        {"kind: ConfigMap\n---\ndata:\n  a: $\nkind: ConfigMap\n", "+   a: " + hidden},
		"our annotation":   {"annotations:\n  kops-karpenter/settings: |\n    controller: {env: {A: $}}\n", "+     " + hidden},
		"text anywhere":    {"other: |\n  -----BEGIN EC PRIVATE KEY-----\n  $\n  -----END EC PRIVATE KEY-----\n", "+   " + hidden},
		"not YAML":         {"a: b: $\n", "+ " + hidden},
		"other line break": {"a: \"x\u2028y\"\ncontent: $\n", "+ " + hidden},
	} {
		before, after := strings.ReplaceAll(c.file, "$", "OLD"), strings.ReplaceAll(c.file, "$", "NEW")
		r := parse(t, section("ManagedFile/f", "Contents", diff.FormatDiff(before, after)), before, after)
		got := r.Text(Style{Details: true})
		if !strings.Contains(got, diffIndent+c.want+"\n") {
			t.Errorf("%s: want the line %q in:\n%s", name, c.want, got)
		}
		if strings.Contains(c.want, hidden) && (strings.Contains(got, "OLD") || strings.Contains(got, "NEW")) {
			t.Errorf("%s: the value shows:\n%s", name, got)
		}
		if got := r.Text(Style{Details: true, Secrets: true}); !strings.Contains(got, "NEW") {
			t.Errorf("%s: the value does not show when asked for:\n%s", name, got)
		}
	}
}

func TestText(t *testing.T) {
	policy := section("IAMRolePolicy/nodes", "PolicyDocument", "...\n+ \"ec2:RunInstances\"\n")
	r := parse(t, creating+"\n  VPC/a\n  \tCIDR\t10.0.0.0/8\n\n"+modifying+"\n"+policy+
		section("LaunchTemplate/nodes", "UserData", "...\n  a\n- NodeupConfigHash: x\n+ NodeupConfigHash: y\n+ c\n")+
		section("ManagedFile/f", "Contents", "+ b: {c: 2}")+
		"Items will be deleted only when the --prune flag is specified:\n  Rule a\n\n"+deleting+"\n  Rule b\n\n", "b: {c: 1}", "b: {c: 2}")
	r.Files = []FileChange{{Path: "a.sh", Old: []byte("old\n"), New: []byte("new\n")}, {Path: "gone.yaml", Old: []byte("a")}}
	if diff := cmp.Diff([]int{1, 3, 1}, []int{r.Created, r.Modified, r.Deleted}); diff != "" {
		t.Error(diff)
	}
	for style, wants := range map[Style][]string{
		{}: {policy, "UserData            \tchanged\n", "\tb.c changed\n"},
		{Details: true}: {
			policy, section("LaunchTemplate/nodes", "UserData", "  "+hidden+"\n- NodeupConfigHash: x\n+ NodeupConfigHash: y"),
			"  a.sh\n" + diffIndent + "  " + hidden + "\n  gone.yaml (remove)\n", "+ b: {c: 2}",
		},
	} {
		got := r.Text(style)
		for _, want := range wants {
			if !strings.Contains(got, want) || strings.Contains(got, "a.sh") != style.Details {
				t.Errorf("%+v: want %q in:\n%s", style, want, got)
			}
		}
	}

	unreadable := errors.New("denied")
	if _, err := ParseReport(section("ManagedFile/f", "Contents", "+ a\n"), func(string) ([]string, error) { return nil, unreadable }); !errors.Is(err, unreadable) {
		t.Errorf("without the file: %v", err)
	}
}
