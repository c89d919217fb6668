package update

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

const (
	pool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: g}
spec:
  template:
    metadata: {labels: {tier: web}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: g}
      requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]
      taints: [{key: a, effect: NoSchedule}]`
	ec2Class = `
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: g}
spec:
  amiFamily: Custom
  amiSelectorTerms: [{id: ami-1}]
  instanceProfile: nodes
  securityGroupSelectorTerms: [{id: sg-1}]
  subnetSelectorTerms: [{id: subnet-1}]
  tags: {Name: g}`
	gceClass = `
apiVersion: karpenter.k8s.gcp/v1alpha1
kind: GCENodeClass
metadata: {name: g}
spec:
  startupScript: "#!/bin/sh"
  imageSelectorTerms: [{id: projects/p/global/images/i}]
  disks: [{boot: true, category: pd-balanced, sizeGiB: 128}]
  kubeletConfiguration: {maxPods: 110}
  networkConfig: {subnetwork: main}`
	// openCRD keeps any field, so that every refusal is this package's own.
	openCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gcenodeclasses.karpenter.k8s.gcp}
spec:
  group: karpenter.k8s.gcp
  names: {kind: GCENodeClass}
  versions:
  - name: v1alpha1
    served: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, x-kubernetes-preserve-unknown-fields: true}`
)

func newValidator(crds ...[]byte) (*Validator, error) {
	var objects []*unstructured.Unstructured
	for _, crd := range crds {
		parsed, err := addon.ParseObjects(crd)
		if err != nil {
			return nil, err
		}
		objects = append(objects, parsed...)
	}
	return NewValidator(objects)
}

var sharedValidator = sync.OnceValues(func() (*Validator, error) {
	return newValidator(awsapis.NodePoolCRD, awsapis.EC2NodeClassCRD, []byte(openCRD))
})

func validator(t testing.TB) *Validator {
	t.Helper()
	v, err := sharedValidator()
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// with returns the object with a YAML value at each path.
func with(t testing.TB, text string, pathsAndValues ...string) *unstructured.Unstructured {
	t.Helper()
	parse := func(text string) (result map[string]any) {
		if err := utilyaml.Unmarshal([]byte(text), &result); err != nil {
			t.Fatal(err)
		}
		return result
	}
	object := parse(text)
	for i := 0; i < len(pathsAndValues); i += 2 {
		if err := unstructured.SetNestedField(object, parse("v: " + pathsAndValues[i+1])["v"], fieldpath.Split(pathsAndValues[i])...); err != nil {
			t.Fatal(err)
		}
	}
	return &unstructured.Unstructured{Object: object}
}

func driverOf(object *unstructured.Unstructured) cloud.Driver {
	if object.GetKind() == "GCENodeClass" {
		return gce.Driver{}
	}
	return aws.Driver{}
}

func entries(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "k%d: v, ", i)
	}
	return "{" + text.String() + "}"
}

func wantProblem(t *testing.T, got []Problem, path, text string) {
	t.Helper()
	if len(got) != 1 || got[0].Path != path || !strings.Contains(got[0].Message+". "+got[0].Remedy, text) || got[0].Remedy == "" {
		t.Errorf("got %v, want one problem at %s with %q", got, path, text)
	}
}

func TestAdmitted(t *testing.T) {
	for _, object := range []*unstructured.Unstructured{
		with(t, pool, "spec.limits", `{cpu: 200, memory: 1Ti}`, "spec.template.metadata.labels", entries(96)),
		with(t, pool, "spec.disruption", `{budgets: [{nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h}]}`),
		with(t, ec2Class, "spec.userData", strings.Repeat("x", 16384), "spec.tags", entries(44)),
		with(t, gceClass, "spec.subnetRangeNames", "[a]", "spec.labels", entries(20)),
	} {
		before := object.DeepCopy()
		if problems := validator(t).Check(driverOf(object), object, before); len(problems) > 0 {
			t.Errorf("%s: %v", object.GetKind(), problems)
		}
		if diff := cmp.Diff(before, object); diff != "" {
			t.Errorf("Check changed the object:\n%s", diff)
		}
	}
}

// refusal sets a path to a value. The problem is at that path with a suffix.
type refusal struct{ object, path, value, suffix, text string }

// providerRefusals are those that the GCP provider's own CRD makes too.
var providerRefusals = []refusal{
	{gceClass, "spec.labels", entries(21), "", "allows 20"},
	{gceClass, "spec.metadata", "{user-data: x}", ".user-data", "for itself"},
	{gceClass, "spec.networkTags", "[ok, Web]", "[1]", "GCE refuses"},
	{gceClass, "spec.serviceAccount", "default", "", "email"},
	{gceClass, "spec.startupScript", strings.Repeat("x", 128<<10+1), "", "131073 bytes"},
	{gceClass, "spec.imageSelectorTerms", "[{alias: Ubuntu@latest}]", "[0]", "only an image's id"},
	{gceClass, "spec.disks", "[{boot: false, category: pd-ssd}]", "", "one boot disk"},
	{gceClass, "spec.disks", "[{boot: true, category: pd-sd}]", "[0].category", `"pd-ssd"`},
	{gceClass, "spec.disks", "[{boot: true, category: pd-ssd, sizeGiB: 9}]", "[0].sizeGiB", "at least 10"},
	{gceClass, "spec.disks", "[{boot: true, category: pd-ssd, provisionedIOPS: 3000}]", "[0].provisionedIOPS", "takes no IOPS"},
	{gceClass, "spec.disks", "[{boot: true, category: hyperdisk-balanced, provisionedIOPS: 3000}]", "[0].category", "both"},
	{gceClass, "spec.kubeletConfiguration.maxPods", "0", "", "1 or more"},
	{gceClass, "spec.kubeletConfiguration.kubeReserved", "{cpu: -1m}", ".cpu", "quantity"},
	{gceClass, "spec.kubeletConfiguration.evictionHard", "{containerfs.available: 5%}", "[containerfs.available]", "does not know"},
	{gceClass, "spec.kubeletConfiguration.evictionHard", "{memory.available: 101%}", "[memory.available]", "a percentage"},
	{gceClass, "spec.kubeletConfiguration.evictionSoft", "{memory.available: 1%}", "", "grace period"},
	{gceClass, "spec.shieldedInstanceConfig.enableSecureBoot", "1", "", "boolean"},
	{gceClass, "spec.confidentialInstanceType", "sev", "", `Write "SEV"`},
	{gceClass, "spec.networkConfig.subnetwork", `""`, "", "needs a subnetwork"},
}

func TestRefused(t *testing.T) {
	const taints = "spec.template.spec.taints"
	for _, tc := range append([]refusal{
		{pool, "metadata.name", strings.Repeat("a", 64), "", "64 characters"},
		{pool, "metadata.name", "Nodes", "", "RFC 1123"},
		{pool, "spec.wieght", "1", "", `Write "weight"`},
		{pool, "spec.weight", "101", "", "less than or equal to 100"},
		{pool, "spec.weight", "null", "", "must not be null"},
		{pool, "spec.limits.cpu", "0.5", "", "integer,string"},
		{pool, "spec.disruption.consolidationPolicy", "whenEmpty", "", `Write "WhenEmpty"`},
		{pool, "spec.disruption.budgets", "[{nodes: 0}]", "[0].nodes", "in quotes"},
		{pool, "spec.disruption.budgets", `[{nodes: "1"}, {nodes: "0", duration: 1h}]`, "[1]", "'schedule' must be set with 'duration'"},
		{pool, "spec.disruption.budgets", `[{nodes: "0", duration: 1h, schedule: "0 25 * * *"}]`, "[0].schedule", "cannot read the schedule"},
		{pool, "spec.template.spec.expireAfter", "30d", "", "whole hours"},
		{pool, "spec.template.spec.expireAfter", "99999999h", "", "could not read"},
		{pool, labelsPath, "{a: b, xkarpenter.sh/a: b}", "[xkarpenter.sh/a]", "restricted"},
		{pool, labelsPath, "{a.b/c: not valid}", "[a.b/c]", "should match"},
		{pool, labelsPath, "{not valid: b}", ".not valid", "not ready"},
		{pool, labelsPath, "{kubernetes.io/arch: arm64}", "[kubernetes.io/arch]", "launch nothing"},
		{pool, labelsPath, entries(97), "", "NodeClaim"},
		{pool, taints, "[{key: a}]", "[0].effect", "Required"},
		{pool, taints, "[{key: a, value: b, effect: NoSchedule}, {key: a, value: c, effect: NoSchedule}]", "[1]", "twice"},
		{pool, "spec.template.spec.startupTaints", "[{key: a, effect: NoSchedule}]", "[0]", "twice"},
		{pool, requirementsPath, "[{key: a, operator: Exists}, {key: b, operator: Gt, values: [x]}]", "[1]", "integer"},
		{pool, requirementsPath, "[{key: a, operator: In, values: [not valid]}]", "[0]", "not ready"},
		{pool, requirementsPath, "[{key: karpenter.sh/capacity-type, operator: In, values: [spot, ondemand]}]", "[0]", `Write "on-demand"`},
		{pool, requirementsPath, "[{key: a, operator: In, values: [b]}, {key: a, operator: NotIn, values: [b]}]", "[1]", "launch nothing"},
		{ec2Class, "spec.userData", strings.Repeat("x", 16385), "", "16385 bytes"},
		{ec2Class, "spec.tags", entries(45), "", "51 tags"},
		{ec2Class, "spec.tags", "{a: b, karpenter.sh/nodepool: g}", "[karpenter.sh/nodepool]", "restricted"},
		{ec2Class, "spec.tags", `{"aws:a": b}`, ".aws:a", "for itself"},
		{ec2Class, "spec.tags", "{a: " + strings.Repeat("é", 257) + "}", ".a", "257 characters"},
		{ec2Class, "spec.kubelet", "{maxPod: 1}", ".maxPod", "unknown field"},
		{ec2Class, "spec.kubelet", "{evictionSoft: {memory.available: 5%}}", ".evictionSoft[memory.available]", "evictionSoftGracePeriod"},
		{ec2Class, "spec.blockDeviceMappings", "[{deviceName: a}]", "[0]", "without ebs"},
		{ec2Class, "spec.blockDeviceMappings", "[{deviceName: a, ebs: {volumeSize: 1Gi}}, {deviceName: a, ebs: {volumeSize: 1Gi}}]", "[1].deviceName", "two volumes"},
		{gceClass, "spec.subnetRangename", "pods", "", `Write "subnetRangeName"`},
		{gceClass, "spec.labels", "{Team: a}", ".Team", "GCE refuses"},
		{gceClass, "spec.labels", "{karpenter-sh-nodepool: a}", ".karpenter-sh-nodepool", "claims and deletes"},
		{gceClass, "spec.metadata", "{a.b: c}", "[a.b]", "GCE refuses"},
	}, providerRefusals...) {
		t.Run(tc.path+" "+tc.text, func(t *testing.T) {
			wantProblem(t, validator(t).Check(driverOf(with(t, tc.object)), with(t, tc.object, tc.path, tc.value), nil), tc.path+tc.suffix, tc.text)
		})
	}
}

func TestProviderCRDAgrees(t *testing.T) {
	crd, err := os.ReadFile("../../../shared/data/gcp-provider-crds/karpenter.k8s.gcp_gcenodeclasses.yaml")
	if err != nil {
		t.Skipf("the GCP provider's CRD is not beside the checkout: %v", err)
	}
	v, err := newValidator(crd)
	if err != nil {
		t.Fatal(err)
	}
	if problems := v.Check(gce.Driver{}, with(t, gceClass), nil); len(problems) > 0 {
		t.Errorf("a valid class: %v", problems)
	}
	for _, tc := range providerRefusals {
		if problems := v.Check(gce.Driver{}, with(t, gceClass, tc.path, tc.value), nil); len(problems) == 0 || !strings.Contains(problems[0].Message, "API server") {
			t.Errorf("the CRD does not refuse %s: %.80s; got %v", tc.path, tc.value, problems)
		}
	}
}

func TestFieldOfANewerProvider(t *testing.T) {
	problems := validator(t).Check(gce.Driver{}, with(t, gceClass, "spec.linuxNodeConfig", "{}"), nil)
	if len(problems) != 1 || !problems[0].Doubt || problems[0].Path != "spec.linuxNodeConfig" {
		t.Errorf("got %v, want one doubt", problems)
	}
}

func TestFeatureGates(t *testing.T) {
	check := func(env string, object *unstructured.Unstructured) []Problem {
		deployment := with(t, "{kind: Deployment, metadata: {name: karpenter}}", "spec.template.spec.containers", "[{name: controller, env: ["+env+"]}]")
		v := *validator(t)
		v.env = controllerEnv([]*unstructured.Unstructured{deployment})
		return v.Check(aws.Driver{}, object, nil)
	}
	for _, tc := range []struct {
		object  *unstructured.Unstructured
		path    string
		off, on string
	}{
		{with(t, pool, "spec.replicas", "1"), "spec.replicas", "", "{name: FEATURE_GATES, value: 'A=false, StaticCapacity=true'}"},
		{with(t, pool, "spec.replicas", "1"), "spec.replicas", "", "{name: FEATURE_GATES, valueFrom: {}}"},
		{with(t, ec2Class, "spec.capacityReservationSelectorTerms", "[{id: cr-1}]"), "spec.capacityReservationSelectorTerms", "{name: FEATURE_GATES, value: ReservedCapacity=false}", ""},
		{with(t, ec2Class, "spec.kubelet.kubeReserved.cpu", "lots"), "spec.kubelet.kubeReserved.cpu", "", "{name: AWS_FEATURE_GATES, value: NodeClassCEL=true}"},
	} {
		wantProblem(t, check(tc.off, tc.object), tc.path, "is off")
		if problems := check(tc.on, tc.object); len(problems) > 0 {
			t.Errorf("with %s: %v", tc.on, problems)
		}
	}
}

func TestTransitions(t *testing.T) {
	v, dynamic, static := validator(t), with(t, pool), with(t, pool, "spec.replicas", "2")
	wantProblem(t, v.Check(aws.Driver{}, static, dynamic), "spec.replicas", "another name")
	wantProblem(t, v.Check(aws.Driver{}, dynamic, static), "spec.replicas", "another name")
	const kind = "spec.template.spec.nodeClassRef"
	wantProblem(t, v.Check(aws.Driver{}, with(t, pool, kind+".kind", "Other"), dynamic), kind, "immutable")
	if problems := v.Check(aws.Driver{}, with(t, pool, "spec.replicas", "3"), static); len(problems) > 0 {
		t.Errorf("resizing: %v", problems)
	}
}

func TestGCEPoolName(t *testing.T) {
	for _, name := range []string{"a.b", strings.Repeat("a", 48)} {
		object := with(t, pool, "metadata.name", name, "spec.template.spec.nodeClassRef.kind", "GCENodeClass")
		wantProblem(t, validator(t).Check(gce.Driver{}, object, nil), "metadata.name", "47 characters and no dot")
	}
}

func TestKindWithoutCRD(t *testing.T) {
	wantProblem(t, validator(t).Check(aws.Driver{}, with(t, pool, "apiVersion", "karpenter.sh/v1beta1"), nil), "kind", "no usable CRD")
}

func TestDefault(t *testing.T) {
	object := with(t, pool)
	if got := fieldpath.Text(validator(t).Default(object).Object, "spec.template.spec.expireAfter"); got != "720h" {
		t.Errorf("expireAfter is %q, want 720h", got)
	}
	if diff := cmp.Diff(with(t, pool), object); diff != "" {
		t.Errorf("Default changed the object:\n%s", diff)
	}
}

func BenchmarkCheck(b *testing.B) {
	v, objects := validator(b), []*unstructured.Unstructured{with(b, pool), with(b, ec2Class, "spec.tags", entries(10))}
	for b.Loop() {
		for _, object := range objects {
			v.Check(aws.Driver{}, object, object)
		}
	}
}
