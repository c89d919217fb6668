//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestTerraform makes, changes and shrinks a cluster with the real Terraform and its AWS provider.
func TestTerraform(t *testing.T) {
	t.Parallel()
	plugins := os.Getenv("LAB_TERRAFORM_PLUGINS")
	if plugins == "" {
		t.Skip("LAB_TERRAFORM_PLUGINS names no mirror folder with Terraform's AWS provider")
	}
	l := lab.New(t)
	l.StartAWS()
	l.Setenv("TF_CLI_CONFIG_FILE", l.WriteFile("terraformrc", fmt.Sprintf("disable_checkpoint = true\nprovider_installation {\n filesystem_mirror { path = %q }\n}\n", plugins)))
	l.WriteFile("infra/lab_override.tf", "provider \"aws\" { s3_use_path_style = true }\nprovider \"aws\" {\n alias = \"files\"\n s3_use_path_style = true\n}\n")
	terraform := func(args ...string) {
		t.Helper()
		l.Exec(lab.Command{Program: "terraform", Args: append([]string{"-chdir=infra"}, args...)}).Wait().OK()
	}
	update := func() lab.Result { return l.Run("update", "cluster", "--target=terraform", "--out=infra").OK() }
	validate := func() { l.Run("validate", "cluster", "--use-kubeconfig", "--wait=3m", "--interval=1s").OK() }

	const text = "echo ${HOME} %{ if x } {{ .Y }}"
	spec := l.Spec().Patch("general", fmt.Sprintf("spec: {additionalUserData: [{name: a.sh, type: text/x-shellscript, content: %q}]}", text))
	l.Run("create", "-f", spec.File()).OK()
	update()
	terraform("init")
	terraform("apply", "-auto-approve")
	update()
	terraform("apply", "-auto-approve")
	update()
	terraform("plan", "-detailed-exitcode")
	if !strings.Contains(l.State(api.ManifestPath), text) {
		t.Errorf("the addon lacks the user's text %q", text)
	}
	l.Boot()
	l.Settle()
	validate()

	t.Log("change and roll")
	before := runningIDs(l, "ingress")
	l.Run("replace", "-f", spec.Patch("ingress", "spec: {sysctlParameters: [vm.swappiness=1]}").File()).OK()
	update().Says("nodes replaced", "2 of 2", "sysctlParameters changed")
	terraform("apply", "-auto-approve")
	l.ApplyChannel()
	l.Run(rollCommand("--instance-group=ingress")...).OK()
	expectReplaced(t, l, "ingress", before)

	t.Log("Terraform does not bring a deleted group back")
	l.Run("delete", "instancegroup", "ingress", "--yes", "--use-kubeconfig").OK()
	update()
	terraform("apply", "-auto-approve")
	lifecycleGroupIsGone(t, l, "ingress")
	validate()
}
