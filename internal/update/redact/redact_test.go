package redact

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/kops/pkg/diff"
)

// section is a changed field as kOps reports it. An integration test holds this form to kOps's own.
func section(task, field, description string) string {
	text := fmt.Sprintf("  %s\n  \t%-20s\n", task, field)
	for line := range strings.SplitSeq(description, "\n") {
		text += diffIndent + line + "\n"
	}
	return text + "\n"
}

func TestFiles(t *testing.T) {
	for name, c := range map[string]struct{ file, want string }{
		"ordinary field":  {"maxPods: $\n", "+ maxPods: NEW"},
		"ConfigMap":       {"data:\n  debug: $\nkind: ConfigMap\n", "+   debug: NEW"},
		"plain variable":  {"env:\n- name: LOG_LEVEL\n  value: $\n", "+   value: NEW"},
		"after an asset":  {"fileAssets:\n- content: |\n    text\n\n  name: $\n", "+   name: NEW"},
		"file asset":      {"fileAssets:\n- content: |\n    a\n\n    user: $\n  name: f\n", "+     " + hidden},
		"folded asset":    {"fileAssets:\n- content: \"a\n    $\"\n", "+     " + hidden},
		"hook":            {"Hooks:\n- - execContainer:\n      environment:\n        A: $\n", "+         " + hidden},
		"password":        {"auth:\n  password: $\n", "+   password: " + hidden},
		"login in a host": {"httpProxy:\n  host: me:$@proxy\n", "+   host: " + hidden + "@proxy"},
		"login in a URL":  {"value: http://me:$@proxy:3128\n", "+ value: http://" + hidden + "@proxy:3128"},
		"secret variable": {"env:\n- name: S3_SECRET_ACCESS_KEY\n  value: $\n", "+   value: " + hidden},
		"Secret":          {"kind: ConfigMap\n---\ndata:\n  a: $\nkind: Secret\n", "+   " + hidden},
		"our annotation":  {"annotations:\n  kops-karpenter/settings: |\n    controller: {env: {A: $}}\n", "+     " + hidden},
		"key anywhere":    {"other: |\n  -----BEGIN EC PRIVATE KEY-----\n  a\n  b\n  c\n  $\n  -----END EC PRIVATE KEY-----\n", "+ " + hidden},
	} {
		before, after := strings.ReplaceAll(c.file, "$", "OLD"), strings.ReplaceAll(c.file, "$", "NEW")
		got, err := Report(section("ManagedFile/f", "Contents", diff.FormatDiff(before, after)), func(string) ([]string, error) { return []string{before, after}, nil })
		if err != nil || !strings.Contains(got, diffIndent+c.want+"\n") {
			t.Errorf("%s: %v, want the line %q in:\n%s", name, err, c.want, got)
		}
		if strings.Contains(c.want, hidden) && (strings.Contains(got, "OLD") || strings.Contains(got, "NEW")) {
			t.Errorf("%s: the value shows:\n%s", name, got)
		}
	}
}

func TestReport(t *testing.T) {
	policy := section("IAMRolePolicy/nodes", "PolicyDocument", "...\n+ \"ec2:RunInstances\"\n")
	report := section("LaunchTemplate/nodes", "UserData", "...\n  a\n  b\n- NodeupConfigHash: x\n+ NodeupConfigHash: y\n+ c\n+ d\n") + policy
	want := section("LaunchTemplate/nodes", "UserData", "  "+hidden+"\n- NodeupConfigHash: x\n+ NodeupConfigHash: y") + policy
	got, err := Report(report, nil)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v, -want +got:\n%s", err, diff)
	}

	unreadable := errors.New("denied")
	got, err = Report(section("ManagedFile/f", "Contents", "+ a\n"), func(string) ([]string, error) { return nil, unreadable })
	if got != "" || !errors.Is(err, unreadable) {
		t.Errorf("without the file: %q, %v", got, err)
	}
}
