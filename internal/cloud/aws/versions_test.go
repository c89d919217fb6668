package aws

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// provisioner returns a Provisioner with the given fields, and an AWSNodeTemplate with the others.
func provisioner(spec, template string) string {
	return "{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {name: p}, spec: {providerRef: {name: t}, " + spec + "}}\n---\n" +
		"{apiVersion: karpenter.k8s.aws/v1alpha1, kind: AWSNodeTemplate, metadata: {name: t}, spec: {" + template + "}}\n"
}

func inline(provider string) string {
	return "{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {name: p}, spec: {provider: {" + provider + "}}}\n"
}

func beta(disruption, template string) string {
	return "{apiVersion: karpenter.sh/v1beta1, kind: NodePool, metadata: {name: p}, spec: {disruption: {" + disruption +
		"}, template: {spec: {nodeClassRef: {name: c}, " + template + "}}}}\n---\n" +
		"{apiVersion: karpenter.k8s.aws/v1beta1, kind: EC2NodeClass, metadata: {name: c}, spec: {amiFamily: Custom}}\n"
}

var restatements = []struct{ name, input, path, want string }{
	{"implicit requirements", provisioner("", ""), "pool.spec.template.spec.requirements", `
- {key: kubernetes.io/os, operator: In, values: [linux]}
- {key: kubernetes.io/arch, operator: In, values: [amd64]}
- {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
- {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
- {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}`},
	{"stated requirements", provisioner(`requirements: [{key: beta.kubernetes.io/arch, operator: In, values: [arm64]},
	  {key: karpenter.sh/capacity-type, operator: In, values: [spot, ondemand]}, {key: karpenter.k8s.aws/instance-family, operator: Exists}]`, ""),
		"pool.spec.template.spec.requirements", `
- {key: kubernetes.io/arch, operator: In, values: [arm64]}
- {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
- {key: karpenter.k8s.aws/instance-family, operator: Exists}
- {key: kubernetes.io/os, operator: In, values: [linux]}`},
	{"no scale-in", provisioner("", ""), "pool.spec.disruption", "{consolidateAfter: Never}"},
	{"consolidation", provisioner("consolidation: {enabled: true}", ""), "pool.spec.disruption", "{consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 0s}"},
	{"emptiness", provisioner("ttlSecondsAfterEmpty: 30", ""), "pool.spec.disruption", "{consolidationPolicy: WhenEmpty, consolidateAfter: 30s}"},
	{"do-not-consolidate", provisioner(`consolidation: {enabled: true}, annotations: {karpenter.sh/do-not-consolidate: "true"}`, ""), "pool.spec.disruption.consolidateAfter", "Never"},
	{"no expiry", provisioner("", ""), "pool.spec.template.spec.expireAfter", "Never"},
	{"expiry", provisioner("ttlSecondsUntilExpired: 604800", ""), "pool.spec.template.spec.expireAfter", "168h"},
	{"limits", provisioner("limits: {resources: {cpu: 100, memory: 1Ti}}", ""), "pool.spec.limits", "{cpu: 100, memory: 1Ti}"},
	{"kubelet", provisioner("kubeletConfiguration: {maxPods: 20, containerRuntime: containerd}", ""), "class.spec.kubelet", "{maxPods: 20}"},
	{"hop limit", provisioner("", ""), "class.spec.metadataOptions", "{httpPutResponseHopLimit: 2}"},
	{"a launch template has its own hop limit", inline("launchTemplate: a.b"), "class.spec", "{launchTemplate: a.b}"},
	{"IDs", inline(`subnetSelector: {aws-ids: "subnet-1, subnet-2", a: b}`), "class.spec.subnetSelectorTerms", "[{id: subnet-1}, {id: subnet-2}]"},
	{"alternative tags", provisioner("", `securityGroupSelector: {a: "1,2", b: "*"}`), "class.spec.securityGroupSelectorTerms",
		`[{tags: {a: "1", b: "*"}}, {tags: {a: "2", b: "*"}}]`},
	{"owners", provisioner("", `amiSelector: {"aws::name": img, "aws::owners": "self,amazon"}`), "class.spec.amiSelectorTerms",
		"[{name: img, owner: self}, {name: img, owner: amazon}]"},
	{"beta defaults", beta("", ""), "pool.spec.disruption", "{consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 0s, budgets: [{nodes: 10%}]}"},
	{"beta default expiry", beta("", ""), "pool.spec.template.spec.expireAfter", "720h"},
	{"beta moves", beta("expireAfter: Never", "kubelet: {maxPods: 9}"), "pool.spec.template.spec", "{nodeClassRef: {name: c}, expireAfter: Never}"},
	{"beta kubelet", beta("", "kubelet: {maxPods: 9}"), "class.spec.kubelet", "{maxPods: 9}"},
}

var refusals = []struct{ input, want string }{
	{provisioner("ttlSecondsAfterEmtpy: 1", ""), "Provisioner/p spec.ttlSecondsAfterEmtpy"},
	{provisioner("Weight: 1", ""), "Provisioner/p spec.Weight"},
	{provisioner("weight: heavy", ""), "Provisioner/p spec.weight"},
	{provisioner("ttlSecondsUntilExpired: -1", ""), "Provisioner/p spec.ttlSecondsUntilExpired"},
	{provisioner("ttlSecondsUntilExpired: 9223372036854775807", ""), "Provisioner/p spec.ttlSecondsUntilExpired"},
	{provisioner("ttlSecondsAfterEmpty: 1, consolidation: {enabled: true}", ""), "Provisioner/p spec.ttlSecondsAfterEmpty"},
	{provisioner("provider: {}", ""), "Provisioner/p spec.providerRef"},
	{provisioner("requirements: [{key: karpenter.k8s.aws/instance-pods, operator: Exists}]", ""), "Provisioner/p spec.requirements[0].key"},
	{provisioner("", "launchTemplte: x"), "AWSNodeTemplate/t spec.launchTemplte"},
	{provisioner("", "tags: [a]"), "AWSNodeTemplate/t spec.tags"},
	{inline(`subnetSelector: {a: "1,2,3,4,5,6", b: "1,2,3,4,5,6"}`), "Provisioner/p spec.provider.subnetSelector"},
	{inline("userData: x"), "Provisioner/p spec.provider.userData"},
	{strings.Split(provisioner("", ""), "---")[0], "Provisioner/p spec.providerRef.name"},
	{inline("") + "---\n" + inline(""), "Provisioner/p metadata.name"},
	{strings.Replace(inline(""), "v1alpha5", "v1alpha4", 1), "Provisioner/p apiVersion"},
	{beta("consolidationPolicy: WhenEmpty", ""), "NodePool/p spec.disruption.consolidateAfter"},
	{beta("consolidationPolicy: Balanced", ""), "NodePool/p spec.disruption.consolidationPolicy"},
	{beta("", "resources: {requests: {cpu: 1}}"), "NodePool/p spec.template.spec.resources"},
	{strings.Replace(beta("", ""), "karpenter.sh/v1beta1", "karpenter.sh/v1", 1), "NodePool/p spec.template.spec.nodeClassRef.name"},
}

func read(objects []*unstructured.Unstructured) ([]*draft.Pair, finding.List) {
	return draft.ReadPairs(objects, Driver{}.Migrator().Formats)
}

func parse(t *testing.T, text string) []*unstructured.Unstructured {
	t.Helper()
	objects, err := addon.ParseObjects([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestOldBehaviourIsWrittenOut(t *testing.T) {
	for _, tc := range restatements {
		t.Run(tc.name, func(t *testing.T) {
			pairs, findings := read(parse(t, tc.input))
			if len(pairs) != 1 || findings.HasErrors() {
				t.Fatalf("got %d pairs, and\n%v", len(pairs), findings)
			}
			var want any
			if err := utilyaml.Unmarshal([]byte(tc.want), &want); err != nil {
				t.Fatal(err)
			}
			got := fieldpath.Lookup(map[string]any{"pool": pairs[0].Pool.Object, "class": pairs[0].Class.Object}, fieldpath.Split(tc.path))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s (-want +got):\n%s", tc.path, diff)
			}
		})
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	for _, tc := range refusals {
		_, findings := read(parse(t, tc.input))
		if !findings.HasErrors() || findings[0].Object+" "+findings[0].Field != tc.want {
			t.Errorf("want an error at %s, got\n%v\nfor\n%s", tc.want, findings, tc.input)
		}
	}
}

func TestFindingsUseTheOldPaths(t *testing.T) {
	pairs, _ := read(parse(t, provisioner("", "")))
	p := pairs[0]
	for want, got := range map[string]finding.Finding{
		"Provisioner/p spec.taints[0].effect":             p.OnPool(finding.Error, "spec.template.spec.taints[0].effect", "", ""),
		"Provisioner/p spec.limits.resources.cpu":         p.OnPool(finding.Error, "spec.limits.cpu", "", ""),
		"Provisioner/p spec.kubeletConfiguration.maxPods": p.OnClass(finding.Error, "spec.kubelet.maxPods", "", ""),
		"AWSNodeTemplate/t spec.amiSelector":              p.OnClass(finding.Error, "spec.amiSelectorTerms", "", ""),
	} {
		if got.Object+" "+got.Field != want {
			t.Errorf("got %s %s, want %s", got.Object, got.Field, want)
		}
	}
}

// FuzzRead checks that any objects are read without a panic or a change to them, the same way twice,
// and that each pool comes out restated or has an error.
func FuzzRead(f *testing.F) {
	for _, tc := range restatements {
		f.Add(tc.input)
	}
	for _, tc := range refusals {
		f.Add(tc.input)
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := addon.ParseObjects([]byte(text))
		if err != nil {
			return
		}
		var before []*unstructured.Unstructured
		given := 0
		for _, object := range objects {
			before = append(before, object.DeepCopy())
			if draft.IsPool(object) {
				given++
			}
		}
		pairs, findings := read(objects)
		if !cmp.Equal(before, objects) {
			t.Error("Read changed its input")
		}
		if len(pairs) != given && !findings.HasErrors() {
			t.Errorf("%d pools became %d pairs, with no error", given, len(pairs))
		}
		again, findingsAgain := read(objects)
		if !cmp.Equal(findings, findingsAgain) || !cmp.Equal(pairs, again, cmp.AllowUnexported(draft.Origin{})) {
			t.Error("a second reading differs")
		}
		for _, pair := range pairs {
			// DeepCopy panics on anything that is not JSON.
			if pair.Pool.DeepCopy().GetAPIVersion() != draft.V1 || pair.Class.DeepCopy().GetName() == "" {
				t.Errorf("a pair is not in v1: %v", pair)
			}
		}
		for _, f := range findings {
			if f.Severity == finding.Error && f.Field == "" {
				t.Errorf("an error names no field: %v", f)
			}
		}
	})
}
