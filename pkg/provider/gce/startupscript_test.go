package gce

import (
	"os/exec"
	"strings"
	"testing"

	"k8s.io/kops/pkg/apis/kops"
)

func TestWrappedScriptsRunInOrderOnceAndUnchanged(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("this test needs bash")
	}
	const literal = "$HOME `id` ${x} '\nEND_OF_PART\n"
	script := wrap([]kops.UserData{
		{Name: bootstrapPart, Content: "#!/bin/sh\necho nodeup\n"},
		{Name: "z.sh", Content: "#!/bin/sh\ncat <<'EOF'\n" + literal + "EOF"},
		{Name: "a.sh", Content: "#!/bin/sh\necho first\nexit 1\n"},
	})
	script = strings.ReplaceAll(script, "/etc/kops-karpenter", t.TempDir())
	for boot, want := range []string{"first\nnodeup\n" + literal, "nodeup\n"} {
		if got, err := exec.Command("bash", "-c", script).CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("boot %d printed %q, %v; want %q", boot+1, got, err, want)
		}
	}
}
