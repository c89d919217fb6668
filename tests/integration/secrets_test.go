package integration

import (
	"encoding/json"
	"strings"
	"testing"

	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func TestAPreviewShowsNoSecret(t *testing.T) {
	const secrets = `{
		cluster: {
			metadata: {annotations: {kops-karpenter/settings: "controller: {env: {A: hush-$}}"}},
			spec: {
				fileAssets: [{name: key, path: /etc/key, content: "first\nhush-$\nlast\n"}],
				hooks: [{name: login.service, manifest: "Type=oneshot\nExecStart=/bin/login hush-$"}],
				egressProxy: {httpProxy: {host: "me:hush-$@proxy.example.com", port: 3128}},
				sysctlParameters: [vm.swappiness=$]}},
		general: {spec: {additionalUserData: [{name: a.sh, type: text/x-shellscript, content: "echo hush-$"}]}},
		ordinary: {spec: {manager: CloudGroup, minSize: 1, maxSize: 1, additionalUserData: [{name: a.sh, type: text/x-shellscript, content: "echo hush-$"}]}}}`
	for _, cloud := range []string{"aws", "gce"} {
		t.Run(cloud, func(t *testing.T) {
			w := start(t, example(t, cloud, inMemory, strings.ReplaceAll(secrets, "$", "1")))
			preview := func() string {
				var report strings.Builder
				result := w.apply(cloudup.ApplyOptions{Target: stock.TargetDryRun, Out: &report})
				if text := report.String() + string(must(json.Marshal(result.Plan))) + result.Findings.Error(); strings.Contains(text, "hush") {
					t.Errorf("a secret shows:\n%s", text)
				}
				return report.String()
			}
			preview()
			w.apply(cloudup.ApplyOptions{})
			w.load(example(t, cloud, inMemory, strings.ReplaceAll(secrets, "$", "2")))
			_, kops, _ := strings.Cut(preview(), "Will modify resources:")
			for _, text := range []string{"ManagedFile/cluster-completed.spec", "ManagedFile/nodeupconfig-ordinary", "- vm.swappiness=2", "host: (not shown)@proxy.example.com"} {
				if !strings.Contains(kops, text) {
					t.Errorf("kOps's report lacks %q:\n%s", text, kops)
				}
			}
		})
	}
}
