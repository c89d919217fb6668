//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/crypto/ssh"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// logLine matches the start of a line of klog, and a banner of kOps.
var logLine = regexp.MustCompile(`(?m)^([IWEF]\d{4} \d\d:\d\d|\*{8}).*`)

// TestFromGit runs a cluster from its files alone, as a pipeline does.
func TestFromGit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	// moto gets the fingerprint of no other kind of key right.
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	public, err := ssh.NewPublicKey(&private.PublicKey)
	if err != nil {
		t.Fatal(err)
	}
	key := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
	// kOps assigns the ranges that these files leave out.
	spec := l.Spec().Patch(lab.ClusterName, `spec: {subnets: [{name: a, zone: us-east-1a, type: Public}, {name: b, zone: us-east-1b, type: Public}]}`).Add(`
apiVersion: kops.k8s.io/v1alpha2
kind: SSHCredential
metadata: {name: admin, labels: {kops.k8s.io/cluster: ` + lab.ClusterName + `}}
spec: {publicKey: "` + key + `"}`)
	update := func(flags ...string) lab.Result {
		t.Helper()
		r := l.Run(append([]string{"update", "cluster", "-f", spec.File()}, flags...)...)
		if line := logLine.FindString(r.Output()); line != "" {
			t.Errorf("a log line or a banner shows: %s", line)
		}
		return r
	}
	stored := func() map[string]string {
		files := map[string]string{}
		for _, path := range l.StateKeys() {
			if path = strings.TrimPrefix(path, lab.ClusterName+"/"); path == "config" || strings.HasPrefix(path, "instancegroup/") || path == api.ManifestPath {
				files[path] = l.State(path)
			}
		}
		return files
	}

	t.Log("a new cluster")
	update("--detailed-exitcode").Exits(2).Says("+ Cluster/"+lab.ClusterName, "+ InstanceGroup/ingress", "+ SSHCredential/", "Plan: 2 groups to create")
	if keys := l.StateKeys(); len(keys) > 0 {
		t.Fatalf("the preview stored %q", keys)
	}
	update("--yes").OK()
	update("--detailed-exitcode").OK().Says("No changes need to be applied")
	l.Run("update", "cluster", "--detailed-exitcode").OK()
	if !strings.Contains(l.State(api.ScriptPath("ingress"))+l.State(api.ManifestPath), strings.Fields(key)[1]) {
		t.Error("the SSH key does not reach the nodes")
	}
	l.Boot()
	l.Kube.Deploy("gateway", "ingress", 2)
	l.Settle()
	before := stored()
	if len(before) != 5 {
		t.Fatalf("the store holds %q", slices.Collect(maps.Keys(before)))
	}

	t.Log("a preview fits on a screen, and ends with its summary")
	spec.Patch("ingress", "spec: {machineType: m5.large}")
	preview := update().OK().Says("2 of 2, 1 at a time", "2 pods to move", "USD an hour", "~ InstanceGroup/ingress: spec.machineType",
		"Must specify --yes to apply changes: kops-karpenter update cluster -f "+spec.File()+" --yes").Omits("nodeupconfig.yaml", api.ManifestPath)
	t.Log(preview.Output())
	lines := strings.Split(strings.TrimSpace(preview.Stdout), "\n")
	if n := strings.Count(preview.Output(), "\n"); n > 30 || !strings.HasPrefix(lines[len(lines)-1], "Plan: 1 group to change, 2 nodes to replace, 2 pods to move, +0.") {
		t.Errorf("the preview has %d lines:\n%s", n, preview.Output())
	}
	expectTheReadmesPreview(t, strings.ReplaceAll(preview.Stdout, l.Dir+"/", ""))
	t.Log(update("--details").OK().Says(api.ManifestPath, "- m5.large").Output())
	t.Log(update("-o", "markdown").OK().Says("**Plan: 1 group to change", "| ingress | **nodes replaced** | 2 of 2", "<details><summary>Group ingress</summary>").Stdout)

	t.Log("a refusal stores nothing")
	spec.Patch("ingress", "spec: {taints: ['other=a:NoSchedule']}")
	update("--yes", "-o", "markdown").Exits(1).Says("**Refused.**", "2 pods of Deployment default/gateway would find no node")
	spec.Patch("ingress", "spec: {machineType: c5.large, taints: ['tier=ingress:NoSchedule'], manager: CloudGroup}")
	update("--yes").Exits(1).Says("spec.manager", lab.ClusterName+".yaml:")
	if diff := cmp.Diff(before, stored()); diff != "" {
		t.Error(diff)
	}

	t.Log("a smaller group loses nodes, and one that is not in the files stays")
	spec.Patch("ingress", "spec: {manager: Karpenter, minSize: 1}").Remove("general").Patch(lab.ClusterName, "spec: {kubeAPIServer: {auditLogMaxAge: 3}}")
	t.Log(update().OK().Says("nodes removed  1 removed", "1 node to remove", "spec.kubeAPIServer.auditLogMaxAge changed", "delete instancegroup general --name "+lab.ClusterName).Output())
	var document ops.Plan
	if err := json.Unmarshal([]byte(update("--yes", "-o", "json").OK().Stdout), &document); err != nil {
		t.Fatal(err)
	}
	if g := document.Groups[1]; !g.RemovesNodes || *g.NodesRemoved != 1 || document.Groups[0].Action != ops.ActionNone {
		t.Errorf("the plan is %+v", document.Groups)
	}
	l.Run("update", "cluster", "--detailed-exitcode").OK()
	l.ApplyChannel()
	l.Settle()
	if nodes, pools := l.Kube.Nodes("ingress"), l.Kube.NodePoolNames(); len(nodes) != 1 || !slices.Contains(pools, "general") {
		t.Errorf("ingress has %d nodes, and the pools are %q", len(nodes), pools)
	}

	t.Log("no command prints what may be secret")
	noCommandPrintsSecrets(t, l, spec)
}
