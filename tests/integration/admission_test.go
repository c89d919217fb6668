package integration

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// exampleWith returns an example cluster with more documents, and with lines put in front of the Cluster's spec.
func exampleWith(t testing.TB, cloud, clusterLines, documents string) ops.Spec {
	t.Helper()
	example, err := os.ReadFile("../../docs/examples/" + cloud + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	specs, err := input.Parse("spec.yaml", []byte(strings.Replace(string(example), "\nspec:\n", "\n"+clusterLines+"\n", 1)+documents))
	if err != nil {
		t.Fatal(err)
	}
	return ops.Spec{Cluster: specs.Cluster, InstanceGroups: specs.Groups}
}

func renderExampleWith(t testing.TB, cloud, clusterLines, documents string) (*ops.RenderResult, error) {
	t.Helper()
	return cloudup.Render(t.Context(), exampleWith(t, cloud, clusterLines, documents))
}

func TestAdmissionNamesTheUsersField(t *testing.T) {
	many := func(n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, "k%d: v, ", i)
		}
		return "{" + text.String() + "}"
	}
	long := func(n int) string { return strings.Repeat("x", n) }
	const pool, class = "metadata.annotations[kops-karpenter/nodepool]", "metadata.annotations[kops-karpenter/nodeclass]"
	type refusal struct{ annotation, spec, field string }
	for cloud, tc := range map[string]struct {
		base     string
		refusals []refusal
	}{
		"aws": {"image: ami-0aaaaaaaaaaaaaaa1, subnets: [a]", []refusal{
			{"", "cloudLabels: " + many(60), "spec.cloudLabels"},
			{"nodeclass: 'spec: {tags: {a: b}}'", "nodeLabels: " + many(45), "spec.nodeLabels"},
			{"nodeclass: 'spec: {tags: " + many(45) + "}'", "cloudLabels: {a: b}", class + ".spec.tags"},
			{"", "cloudLabels: {a.b/c: " + long(257) + "}", "spec.cloudLabels[a.b/c]"},
			{"", "nodeLabels: {" + long(60) + ".com/" + long(30) + ": a}", "spec.nodeLabels[" + long(60) + ".com/" + long(30) + "]"},
			{"", "nodeLabels: {kubernetes.io/arch: arm64}", "spec.nodeLabels[kubernetes.io/arch]"},
			{"", "additionalUserData: [{name: a, type: text/x-shellscript, content: " + long(12000) + "}]", "spec.additionalUserData"},
			{"", "rootVolumeSize: 99999", "spec.rootVolumeSize"},
			{"", "volumes: [{device: /dev/xvdd, size: 1}, {device: /dev/xvde, size: 99999}]", "spec.volumes[1].size"},
			{"", "securityGroupOverride: nodes", "spec.securityGroupOverride"},
			{"", "kubelet: {kubeReserved: {gpu: '1'}}", "spec.kubelet.kubeReserved"},
			{"nodepool: 'spec: {wieght: 1}'", "", pool + ".spec.wieght"},
			{"nodepool: 'spec: {disruption: {budgets: [{nodes: 1}]}}'", "", pool + ".spec.disruption.budgets[0].nodes"},
			{"nodepool: 'spec: {template: {spec: {taints: [{key: b}]}}}'", "taints: ['a:NoSchedule']", pool + ".spec.template.spec.taints[0]"},
			{"nodepool: '[{op: add, path: /spec/weight, value: 1}, {op: add, path: /spec/disruption/budgets/-, value: {nodes: x}}]'", "", pool + "[1]"},
			{"nodeclass: 'spec: {metadataOptions: {httpTokens: never}}'", "", class + ".spec.metadataOptions.httpTokens"},
		}},
		"gce": {"image: ubuntu-os-cloud/ubuntu, subnets: [main], zones: [us-central1-a]", []refusal{
			{"", "rootVolumeSize: 5", "spec.rootVolumeSize"},
			{"", "rootVolumeType: gp3", "spec.rootVolumeType"},
			{"", "rootVolumeIops: 3000", "spec.rootVolumeIops"},
			{"", "rootVolumeEncryptionKey: alias/key", "spec.rootVolumeEncryptionKey"},
			{"", "cloudLabels: " + many(18), "spec.cloudLabels"},
			{"", "cloudLabels: {Team: a}", "spec.cloudLabels[Team]"},
			{"nodeclass: 'spec: {metadata: {user-data: a}}'", "", class + ".spec.metadata.user-data"},
		}},
	} {
		t.Run(cloud, func(t *testing.T) {
			var documents strings.Builder
			for i, r := range tc.refusals {
				if r.annotation != "" {
					r.annotation = "kops-karpenter/" + r.annotation
				}
				fmt.Fprintf(&documents, "---\n{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: g%d, annotations: {%s}},\n"+
					"  spec: {role: Node, manager: Karpenter, %s, %s}}\n", i, r.annotation, tc.base, r.spec)
			}
			_, err := renderExampleWith(t, cloud, "spec:", documents.String())
			for i, r := range tc.refusals {
				wantOnlyError(t, err, fmt.Sprintf("InstanceGroup/g%d", i), r.field)
			}
		})
	}
}

func TestAdmissionNamesTheClustersField(t *testing.T) {
	for lines, field := range map[string]string{
		"  annotations: {kops-karpenter/nodepool: 'spec: {disruption: {consolidateAfter: 1d}}'}\nspec:": "metadata.annotations[kops-karpenter/nodepool].spec.disruption.consolidateAfter",
		"spec:\n  cloudLabels: {a: " + strings.Repeat("x", 257) + "}":                                   "spec.cloudLabels[a]",
	} {
		_, err := renderExampleWith(t, "aws", lines, "")
		wantOnlyError(t, err, "Cluster/shop.example.com", field)
	}
}

func wantOnlyError(t *testing.T, err error, object, field string) {
	t.Helper()
	var findings finding.List
	if !errors.As(err, &findings) {
		t.Fatalf("got %v, want findings", err)
	}
	own := slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return f.Severity != finding.Error || f.Object != object })
	if len(own) != 1 || own[0].Field != field {
		t.Errorf("want one error on %s %s, got:\n%v", object, field, own)
	}
}
