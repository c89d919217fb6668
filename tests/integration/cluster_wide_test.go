package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/cloudup/gcetasks"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func TestPodsReachCoreDNSOnTheControlPlaneOnGCE(t *testing.T) {
	allowed := func(result *cloudup.ApplyResult, rule string) []string {
		task, _ := result.TaskMap["FirewallRule/"+rule+"-shop-example-com"].(*gcetasks.FirewallRule)
		return slices.DeleteFunc(slices.Clone(fi.ValueOf(task).Allowed), func(entry string) bool {
			return strings.HasPrefix(entry, "tcp:") && entry != "tcp:53"
		})
	}
	for networking, want := range map[string]struct{ nodes, pods string }{
		"cilium: {}":                              {nodes: "udp:8472"},
		"cilium: {tunnel: geneve}":                {nodes: "udp:8472 udp:6081"},
		"cilium: null, gce: {}":                   {"udp:53 tcp:53", "udp:53 tcp:53"},
		"cilium: null, kindnet: {}":               {"udp:53 tcp:53", "udp:53 tcp:53"},
		"cilium: null, flannel: {backend: vxlan}": {nodes: "udp:8472"},
		"cilium: null, calico: {encapsulationMode: vxlan, vxlanMode: Always, ipipMode: Never}": {nodes: "ipip udp:4789"},
	} {
		t.Run(networking, func(t *testing.T) {
			result := start(t, example(t, "gce", "cluster: {spec: {networking: {"+networking+"}}}")).apply(dryRun)
			if got := strings.Join(allowed(result, "node-to-master"), " "); got != want.nodes {
				t.Errorf("nodes may send %q to the control plane, want %q", got, want.nodes)
			}
			if got := strings.Join(allowed(result, "pod-cidrs-to-master"), " "); got != want.pods {
				t.Errorf("pods may send %q to the control plane, want %q", got, want.pods)
			}
		})
	}
}

// The simulated cloud makes up the profile's role, which it once failed to find.
func TestANewInstanceProfileWaitsForTheControlPlane(t *testing.T) {
	w := start(t, example(t, "aws"))
	w.apply(direct)
	w.load(example(t, "aws", `general: {spec: {iam: {profile: "arn:aws:iam::123456789012:instance-profile/own"}}}`))
	preview := w.apply(dryRun)
	if notes := strings.Join(preview.Plan.Notes, "\n"); !strings.Contains(notes, "control plane must roll before the group general") || len(preview.Refusals) > 0 {
		t.Errorf("the notes are %q, and the refusals that would stop reconcile %v", notes, preview.Refusals)
	}
	w.refuses(direct, "spec.iam.profile")
	w.apply(cloudup.ApplyOptions{GroupFilter: only("control-plane")})
	if plan := w.apply(direct).Plan; !plan.LosesNodes() || len(plan.Notes) > 0 {
		t.Errorf("after the control plane, the plan is %+v", plan)
	}
}

// Terraform cannot update the control plane alone, so there an empty group brings the role in.
func TestANewGroupWithItsOwnProfileWaitsForTheControlPlane(t *testing.T) {
	const profile = `iam: {profile: "arn:aws:iam::123456789012:instance-profile/own"}`
	const added = `added: {spec: {` + profile + `}}`
	terraform := cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: t.TempDir()}
	if notes := must(cloudup.Diff(t.Context(), example(t, "aws"), example(t, "aws", added))).Plan.Notes; !strings.Contains(strings.Join(notes, "\n"), "control plane must roll before the group added") {
		t.Errorf("the notes of a diff are %q", notes)
	}
	w := start(t, example(t, "aws"))
	w.apply(direct)
	w.load(example(t, "aws", added))
	w.refuses(direct, "reconcile cluster")
	w.refuses(terraform, "With Terraform")
	w.load(example(t, "aws", `empty: {spec: {manager: null, machineType: m5.large, minSize: 0, maxSize: 0, `+profile+`}}`))
	w.apply(direct)
	w.load(example(t, "aws", added))
	w.apply(terraform)
}

func TestAChangeOfTheCAAnnouncesTheSecondReplacement(t *testing.T) {
	w := start(t, example(t, "aws"))
	w.apply(direct)
	keys := must(w.Clientset.KeyStore(w.Cluster))
	ca, other := must(keys.FindKeyset(t.Context(), fi.CertificateIDCA)), must(keys.FindKeyset(t.Context(), "other"))
	old, next := ca.Primary, &fi.KeysetItem{Id: "2", Certificate: other.Primary.Certificate, PrivateKey: other.Primary.PrivateKey}
	for _, step := range []struct {
		command string
		run     func()
		changes bool
	}{
		{"create keypair", func() { ca.Items[next.Id] = next }, true},
		// The certificates are in the order of their IDs, whichever is the primary.
		{"promote keypair", func() { ca.Primary = next }, false},
		{"distrust keypair", func() { old.DistrustTimestamp = new(time.Now()) }, true},
	} {
		step.run()
		// Rolling the control plane replaces the nodes, even if the update leaves their groups out.
		alone, whole := w.apply(cloudup.ApplyOptions{GroupFilter: only("control-plane")}).Plan, w.apply(direct).Plan
		for _, plan := range []*cloudup.Plan{alone, whole} {
			if strings.Contains(strings.Join(plan.Notes, "\n"), "a second time") != step.changes {
				t.Errorf("after %s, the notes are %q", step.command, plan.Notes)
			}
		}
		if !whole.LosesNodes() {
			t.Errorf("after %s, the plan is %s", step.command, actions(whole))
		}
	}
}

type cloudWithoutAddresses struct{ awsup.AWSCloud }

func (cloudWithoutAddresses) FindELBV2NetworkInterfacesByName(_, _ string) ([]ec2types.NetworkInterface, error) {
	return nil, nil
}

func TestNoScriptIsPublishedWithoutTheAPIsAddress(t *testing.T) {
	w := start(t, example(t, "aws"))
	_, err := w.try(cloudup.ApplyOptions{Cloud: cloudWithoutAddresses{w.Cloud.(awsup.AWSCloud)}})
	if err == nil || !strings.Contains(err.Error(), "no private address") {
		t.Errorf("got %v", err)
	}
	if files := w.files(); files[api.ManifestPath] != "" || files[api.ScriptPath("general")] != "" {
		t.Error("the scripts were published")
	}
}

func TestAFirstTerraformRunLeavesTheGroupsForTheSecond(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		t.Run(cloud, func(t *testing.T) {
			var printed strings.Builder
			out := t.TempDir()
			result := start(t, example(t, cloud)).apply(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: out, Out: &printed})
			files := readTree(t, out)
			for name, text := range files {
				if strings.Contains(text, "InstanceGroupName: general") {
					t.Errorf("%s holds a script that cannot reach the API", name)
				}
			}
			if !strings.Contains(files["kubernetes.tf"], api.ManifestPath) || strings.Contains(printed.String(), "general") {
				t.Errorf("want Karpenter's controller and no group, got the plan\n%s", &printed)
			}
			if err := warns("spec.topology.dns.type", "general, ingress")(outcome{findings: result.Findings}); err != nil {
				t.Errorf("%v in\n%v", err, result.Findings)
			}
		})
	}
}

// Leaving out a group that is published would delete its nodes.
func TestTerraformKeepsThePublishedGroupsWhileTheAPIHasNoAddress(t *testing.T) {
	w := start(t, example(t, "aws", `cluster: {spec: {topology: {dns: {type: Public}}, api: {loadBalancer: null, dns: {}}}}`))
	w.apply(direct)
	w.load(example(t, "aws"))
	w.refuses(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: t.TempDir()}, "load balancer in an apply of its own")
}

func TestTerraformWritesTheAddonInOrder(t *testing.T) {
	// The simulated state store is rendered as S3 on either cloud.
	const kind = "aws_s3_object"
	for _, cloud := range []string{"aws", "gce"} {
		t.Run(cloud, func(t *testing.T) {
			out := t.TempDir()
			w := start(t, example(t, cloud))
			w.apply(direct)
			w.apply(cloudup.ApplyOptions{Target: stock.TargetTerraform, OutDir: out})
			const manifest = "shop-example-com-addons-karpenter-sh-k8s-1-19"
			for resource, needs := range map[string][]string{
				manifest:                            {"nodeupconfig-general", "nodeupscript-ingress"},
				"shop-example-com-addons-bootstrap": {manifest},
			} {
				_, block, _ := strings.Cut(readTree(t, out)["kubernetes.tf"], `resource "`+kind+`" "`+resource+`"`)
				block, _, _ = strings.Cut(block, "\n}")
				_, dependsOn, _ := strings.Cut(block, "depends_on")
				for _, need := range needs {
					if !strings.Contains(dependsOn, kind+"."+need) {
						t.Errorf("%s does not wait for %s:%s", resource, need, block)
					}
				}
			}
		})
	}
}

func TestTurningKarpenterOnWarnsOfTheNewIssuer(t *testing.T) {
	w := start(t, example(t, "aws", `{general: null, ingress: null, ordinary: {spec: {manager: null, machineType: m5.large}}, cluster: {spec: {karpenter: null, serviceAccountIssuerDiscovery: null, iam: {useServiceAccountExternalPermissions: false}}}}`))
	w.apply(direct)
	const old = "https://api.internal.shop.example.com"
	w.load(example(t, "aws"))
	if findings := w.apply(dryRun).Findings.Error(); !strings.Contains(findings, "First add "+old+" to spec.kubeAPIServer.additionalServiceAccountIssuers") {
		t.Errorf("the findings are %q", findings)
	}
	w.load(example(t, "aws", `cluster: {spec: {kubeAPIServer: {additionalServiceAccountIssuers: ["`+old+`"]}}}`))
	if findings := w.apply(dryRun).Findings; len(findings) > 0 {
		t.Errorf("with the old issuer kept, the findings are %v", findings)
	}
}

func TestKarpenterGoesThroughTheEgressProxy(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		spec := example(t, cloud, `cluster: {`+setting("controller: {env: {https_proxy: 'http://other:1'}}")+`, spec: {egressProxy: {httpProxy: {host: squid.example.com, port: 3128}}}}`)
		manifest := must(published.ParseManifest(must(cloudup.RenderFiles(t.Context(), spec)).Files[api.ManifestPath]))
		variables := map[string]string{}
		for _, v := range must(addon.Pod(addon.Deployment(manifest.Controller, "karpenter"))).Containers[0].Env {
			variables[v.Name] = v.Value
		}
		direct := strings.Split(variables["NO_PROXY"], ",")
		if variables["http_proxy"] != "http://squid.example.com:3128" || variables["https_proxy"] != "http://other:1" ||
			!slices.Contains(direct, "169.254.169.254") || !slices.Contains(direct, "100.64.0.0/13") {
			t.Errorf("%s: Karpenter's environment is %v", cloud, variables)
		}
	}
}

func TestFeatureGatesAreReadAsKarpenterWill(t *testing.T) {
	const field, env = "spec.karpenter.featureGates", "metadata.annotations[kops-karpenter/settings].controller.env.AWS_FEATURE_GATES"
	runCases(t, "aws", []renderCase{
		row("no value", `cluster: {spec: {karpenter: {featureGates: "StaticCapacity=true,NodeRepair"}}}`, fails(field, "would not start")),
		row("unknown", `cluster: {`+setting("controller: {env: {AWS_FEATURE_GATES: NodeClassCel=true}}")+`, spec: {karpenter: {featureGates: "StaticCapacity=true,NodeRepiar=true"}}}`,
			warns(field, "NodeRepair"), warns(env, "NodeClassCEL")),
	})
	runCases(t, "gce", []renderCase{row("no boolean", `cluster: {spec: {karpenter: {featureGates: "StaticCapacity=true,NodeRepair=yes"}}}`, fails(field, "would not start"))})
}
