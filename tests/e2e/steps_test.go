//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// TestWithoutAnAPIServer builds a cluster phase by phase, changes it and deletes from it, though it never boots.
func TestWithoutAnAPIServer(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	spec := l.Spec().Patch(lab.ClusterName, "spec: {sshAccess: [192.0.2.0/24]}")
	l.Run("create", "-f", spec.File()).OK()

	t.Log("phases")
	l.Run("update", "cluster", "--yes", "--phase=network").OK().Says("No kubeconfig was exported")
	if l.AWS.Count(hooks.Action("CreateSubnet")) == 0 || l.AWS.Count(hooks.Action("CreateRole")) > 0 {
		t.Errorf("the network phase made %q", l.AWS.Resources())
	}
	l.Run("update", "cluster", "--yes", "--phase=security").OK()
	if l.State(api.ManifestPath) != "" || l.State(api.ScriptPath("ingress")) != "" {
		t.Error("a group was published before the cluster phase")
	}
	l.Run("update", "cluster", "--yes", "--phase=cluster").OK().Omits("No kubeconfig was exported")
	l.Run("update", "cluster", "--detailed-exitcode").OK()
	if script := l.State(api.ScriptPath("ingress")); !strings.Contains(script, "APIServerIPs:\n- 10.20.0.4\n- 10.20.32.4\n") {
		t.Errorf("the script lacks the load balancer's addresses:\n%s", script)
	}

	t.Log("a preview keeps secrets, and an old rule waits for --prune")
	spec.Patch(lab.ClusterName, "spec: {sshAccess: [198.51.100.0/24], fileAssets: [{name: key, path: /etc/key, content: hush}]}")
	l.Run("replace", "-f", spec.File()).OK()
	l.Run("update", "cluster").OK().Says("fileAssets", "Will modify resources").Omits("hush")
	revoke := hooks.Action("RevokeSecurityGroupIngress")
	l.Run("update", "cluster", "--yes").OK()
	if l.AWS.Count(revoke) > 0 {
		t.Error("a rule was revoked without --prune")
	}
	// It goes even if another security group is slow to be found.
	l.AWS.Fail(func(r hooks.Request) bool {
		return r.Action == "DescribeSecurityGroups" && strings.Contains(r.Params.Encode(), "api-elb")
	}, hooks.Fault{Status: http.StatusServiceUnavailable, Code: "RequestLimitExceeded", Times: 2})
	l.Run("update", "cluster", "--yes", "--prune").OK()
	if l.AWS.Count(revoke) == 0 {
		t.Error("--prune revoked no rule")
	}

	t.Log("deletions")
	for _, group := range []string{"general", "general", "ingress"} {
		if _, err := l.AWS.EC2.RunInstances(t.Context(), lab.KarpenterInstance(lab.ClusterName, group)); err != nil {
			t.Fatal(err)
		}
	}
	general := runningIDs(l, "general")
	l.Run("delete", "instance", general[0], "--cloudonly", "--yes").OK()
	l.Run("delete", "instancegroup", "ingress", "--cloudonly", "--yes").OK().Says("left for kops-channels to prune")
	lifecycleSame(t, "the instances that are left", general[1:], slices.Concat(runningIDs(l, "general"), runningIDs(l, "ingress")))
	if manifest, err := published.ParseManifest([]byte(l.State(api.ManifestPath))); err != nil || manifest.Groups["ingress"] != nil || manifest.Groups["general"] == nil {
		t.Errorf("the addon does not hold general alone (%v)", err)
	}
}
