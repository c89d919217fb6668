package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

// scriptTable stands in for the table of GCE, whose provider imports this package. TestGCETableProtects tries the real one.
var scriptTable = provider.Fields{Group: []provider.Field{provider.Maps("additionalUserData", "", provider.To("spec.startupScript"))}}

const (
	dynamicPool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: g, labels: {kops-karpenter/instance-group: g}}
spec:
  disruption:
    consolidateAfter: 1m
    budgets: [{nodes: "1"}, {nodes: "0", reasons: [Drifted]}]
  template:
    metadata: {labels: {kops.k8s.io/instancegroup: g, "on": "yes"}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: g}
      requirements:
      - {key: arch, operator: In, values: [amd64]}
      - {key: type, operator: In, values: [a, b]}
      taints: [{key: a, value: b, effect: NoSchedule}]
`
	staticPool = dynamicPool + "  replicas: 2\n  limits: {nodes: \"3\"}\n"
	ec2Class   = `
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: g}
spec:
  amiFamily: Custom
  userData: "\n #!/bin/sh\n\ttab \r\n---\n{{ x }} \u0085 \u007f"
  tags: {KubernetesCluster: c, number: "010", date: "2026-01-01", "null": "~", empty: ""}
  blockDeviceMappings: [{deviceName: /dev/xvda, rootVolume: true, ebs: {iops: 3000000}}]
`
	gceClass = `
apiVersion: karpenter.k8s.gcp/v1alpha1
kind: GCENodeClass
metadata: {name: g}
spec: {startupScript: x, labels: {k8s-io-cluster-name: c}, networkTags: [c-k8s-io-role-node]}
`
)

func parse(t testing.TB, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := utilyaml.Unmarshal([]byte(text), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

// patched applies a Cluster's and a group's patch to an object of any kind.
func patched(object *unstructured.Unstructured, onCluster, onGroup, settings string) (Group, finding.List) {
	key, apply := api.NodeClassAnnotation, Group.PatchNodeClass
	if object.GetKind() == "NodePool" {
		key, apply = api.NodePoolAnnotation, Group.PatchNodePool
	}
	_, g, findings := load(annotations{key: onCluster}, annotations{key: onGroup, api.SettingsAnnotation: settings})
	table := aws.Provider{}.Traits().Fields
	if object.GetKind() == "GCENodeClass" {
		table = scriptTable
	}
	return g, append(findings, apply(g, table, object)...)
}

func TestPatches(t *testing.T) {
	const requirements, taints, budgets = "spec.template.spec.requirements", "spec.template.spec.taints", "spec.disruption.budgets"
	for name, tc := range map[string]struct {
		object, cluster, group, settings string
		path, want                       string
		findings                         []string
	}{
		"the group's patch applies last": {
			object: dynamicPool, cluster: "spec: {limits: {cpu: 1, memory: 1Gi, gpu: 1}}", group: `spec: {limits: {cpu: "200", gpu: null}}`,
			path: "spec.limits", want: `{cpu: "200", memory: 1Gi}`,
		},
		"requirements match by key and operator": {
			object: dynamicPool,
			group:  "spec: {template: {spec: {requirements: [{key: type, operator: In, minValues: 2}, {key: type, operator: NotIn, values: [c]}, {key: arch, operator: In, values: [arm64]}]}}}",
			path:   requirements,
			want:   "[{key: arch, operator: In, values: [arm64]}, {key: type, operator: In, values: [a, b], minValues: 2}, {key: type, operator: NotIn, values: [c]}]",
		},
		"taints match by key and effect": {
			object: dynamicPool, group: "spec: {template: {spec: {taints: [{key: a, effect: NoSchedule, value: c}, {key: a, effect: NoExecute}]}}}",
			path: taints, want: "[{key: a, effect: NoSchedule, value: c}, {key: a, effect: NoExecute}]",
		},
		"an entry is deleted": {
			object: dynamicPool, group: "spec: {template: {spec: {requirements: [{key: type, operator: In, $patch: delete}]}}}",
			path: requirements, want: "[{key: arch, operator: In, values: [amd64]}]",
		},
		"budgets are appended": {
			object: dynamicPool, cluster: "spec: {disruption: {budgets: [{nodes: 5%}]}}", group: "spec: {disruption: {budgets: [{nodes: 6%}]}}",
			path: budgets, want: `[{nodes: "1"}, {nodes: "0", reasons: [Drifted]}, {nodes: 5%}, {nodes: 6%}]`,
		},
		"replaced budgets still hold drift": {
			object: dynamicPool, group: "spec: {disruption: {budgets: [{$patch: replace}, {nodes: 50%}]}}",
			path: budgets, want: `[{nodes: 50%}, {nodes: "0", reasons: [Drifted]}]`, findings: []string{"note: ...holds drift back"},
		},
		"a mapping is replaced": {
			object: ec2Class, group: "spec: {tags: {$patch: replace, KubernetesCluster: c, on: 2026-01-01}}",
			path: "spec.tags", want: `{KubernetesCluster: c, "on": "2026-01-01"}`,
		},
		"other lists are replaced, with a note": {
			object: ec2Class, group: "spec: {blockDeviceMappings: [{deviceName: /dev/xvdb}]}",
			path: "spec.blockDeviceMappings", want: "[{deviceName: /dev/xvdb}]", findings: []string{"note: ...nodeclass].spec.blockDeviceMappings: this list replaces"},
		},
		"operations": {
			object: ec2Class,
			group:  "[{op: test, path: /spec/amiFamily, value: Custom}, {op: add, path: /spec/blockDeviceMappings/-, value: {deviceName: b}}, {op: remove, path: /spec/blockDeviceMappings/0/rootVolume}]",
			path:   "spec.blockDeviceMappings", want: "[{deviceName: /dev/xvda, ebs: {iops: 3000000}}, {deviceName: b}]",
		},
		"a static pool skips defaults that it cannot hold": {
			object: staticPool, cluster: "spec: {weight: 10, limits: {cpu: 100}}", path: "spec.limits", want: `{nodes: "3"}`,
			findings: []string{"note: Cluster/c: ...nodepool].spec.weight: NodePool/g skips", "note: Cluster/c: ...spec.limits.cpu: NodePool/g skips"},
		},
		"a floor leaves weight and limits to the burst pool": {
			object: staticPool, group: "[{op: add, path: /spec/weight, value: 1}, {op: add, path: /spec/limits, value: {cpu: 9, nodes: 9}}]", settings: "scaling: floor",
			path: "spec.limits", want: `{nodes: "3"}`,
		},
		"a static pool's limit leaves no room": {
			object: staticPool, group: "spec: {limits: {nodes: 2}}", path: "spec.limits", want: "{nodes: 2}", findings: []string{"warning: ...no room"},
		},
		"JSON may spell an emoji as a surrogate pair": {
			object: ec2Class, group: `{"spec": {"tags": {"a\/b": "\ud83d\ude00"}}}`, path: "spec.tags[a/b]", want: "😀",
		},
		"and so may an operation": {
			object: ec2Class, group: `[{"op": "add", "path": "/spec/tags/a", "value": "\ud83d\ude00"}]`, path: "spec.tags.a", want: "😀",
		},
		"a single letter is text":      {object: ec2Class, group: "spec: {tags: {a: n}}", path: "spec.tags.a", want: `"n"`},
		"a whole object can be pasted": {object: ec2Class, group: ec2Class, path: "kind", want: "EC2NodeClass"},
	} {
		t.Run(name, func(t *testing.T) {
			object, want := parse(t, tc.object), parse(t, tc.object)
			if err := unstructured.SetNestedField(want.Object, parse(t, "value: "+tc.want).Object["value"], fieldpath.Split(tc.path)...); err != nil {
				t.Fatal(err)
			}
			_, findings := patched(object, tc.cluster, tc.group, tc.settings)
			wantFindings(t, findings, tc.findings...)
			if diff := cmp.Diff(want.Object, object.Object); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestRefusedPatches(t *testing.T) {
	for _, tc := range []struct{ object, patch, want string }{
		{dynamicPool, "metadata: {name: other}", "].metadata.name: a patch may not change"},
		{dynamicPool, "metadata: {finalizers: [a]}", "].metadata.finalizers: of metadata"},
		{dynamicPool, "metadata: {labels: null}", "].metadata.labels: a patch may not change metadata.labels[kops-karpenter/instance-group]"},
		{dynamicPool, "apiVersion: karpenter.sh/v1beta1", "].apiVersion: a patch may not change"},
		{dynamicPool, "spec: {replicas: 1}", "].spec.replicas: ...minSize"},
		{dynamicPool, "[{op: replace, path: /spec/template/spec/nodeClassRef/name, value: x}]", "][0]: ...nodeClassRef"},
		{dynamicPool, "[{op: replace, path: /spec/weight, value: 1}]", "][0]: ...nothing at /spec/weight"},
		{dynamicPool, "[{op: add, path: /spec/limits/cpu, value: 1}]", "][0]: ...nothing at /spec/limits"},
		{dynamicPool, "[{op: test, path: /kind, value: Pod}]", "][0]: cannot be applied to NodePool/g"},
		{dynamicPool, "spec: {disruption: {budgets: {nodes: 1}}}", "].spec.disruption.budgets: must be a list"},
		{dynamicPool, "spec: {disruption: {$patch: remove}}", "unknown patch strategy"},
		{dynamicPool, "spec: {template: {spec: {taints: [a=b:NoSchedule]}}}", "taints[0]: must be a mapping"},
		{dynamicPool, "spec: {template: {spec: {taints: [{key: x, effect: NoSchedule}, {key: x, effect: NoSchedule}]}}}", "taints[1]: an earlier entry"},
		{dynamicPool, "spec: {template: {spec: {taints: [{key: a, $patch: delete}]}}}", "taints[0]: ...key and effect"},
		{staticPool, "[{op: remove, path: /spec/replicas}]", "][0]: ...spec.replicas"},
		{staticPool, "spec: {weight: 1}", "].spec.weight: a positive minSize makes a static pool"},
		{staticPool, "spec: {limits: {nodes: 1}}", "].spec.limits.nodes: ...below its minSize"},
		{ec2Class, "spec: {userData: x}", "].spec.userData: ...bootstrap script"},
		{ec2Class, "spec: {amiFamily: AL2023}", "].spec.amiFamily: "},
		{ec2Class, "[{op: move, from: /spec/tags/KubernetesCluster, path: /spec/tags/x}]", "][0]: ...spec.tags.KubernetesCluster"},
		{ec2Class, "[" + strings.Repeat("{op: copy, from: /spec/blockDeviceMappings, path: /spec/blockDeviceMappings/-},", 40) + "]", "too large"},
		{gceClass, "spec: {startupScript: null}", "].spec.startupScript: "},
	} {
		t.Run(tc.want, func(t *testing.T) {
			object := parse(t, tc.object)
			_, findings := patched(object, "", tc.patch, "")
			wantFindings(t, findings, "error: InstanceGroup/g: ..."+tc.want)
			if diff := cmp.Diff(parse(t, tc.object), object); diff != "" {
				t.Errorf("the object changed:\n%s", diff)
			}
		})
	}
}

func TestPatchesThatUndoOtherFields(t *testing.T) {
	const (
		pool = `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: g}, spec: {replicas: 2, template: {spec: {requirements: [
  {key: kubernetes.io/arch, operator: In, values: [amd64]}, {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, reserved]}]}}}}`
		require = "spec: {template: {spec: {requirements: [{operator: In, %s}]}}}"
	)
	_, findings := patched(parse(t, pool), "", fmt.Sprintf(require, "key: kubernetes.io/arch, values: [amd64, arm64]"), "")
	wantFindings(t, findings, "warning: ...arm64 types")
	_, findings = patched(parse(t, pool), "", fmt.Sprintf(require, "key: karpenter.sh/capacity-type, values: [spot]"), "")
	wantFindings(t, findings, "warning: ...reservations are not used")
	_, findings = patched(parse(t, ec2Class), "", "spec: {kubelet: {maxPods: 20}}", "")
	wantFindings(t, findings, "warning: ...nodeclass].spec.kubelet: ...never reaches")

	floor := func(maxSize int32, patch string) (*unstructured.Unstructured, finding.List) {
		g, findings := Cluster{}.ForGroup(&kops.InstanceGroup{
			ObjectMeta: metav1.ObjectMeta{Annotations: annotations{api.SettingsAnnotation: "scaling: floor", api.NodePoolAnnotation: patch}},
			Spec:       kops.InstanceGroupSpec{MaxSize: &maxSize, MixedInstancesPolicy: &kops.MixedInstancesPolicySpec{OnDemandBase: new(int64(2))}},
		})
		object := parse(t, pool)
		return object, append(findings, g.PatchNodePool(aws.Provider{}.Traits().Fields, object)...)
	}
	object, findings := floor(9, fmt.Sprintf(require, "key: karpenter.sh/capacity-type, values: [spot, reserved]"))
	wantFindings(t, findings, "note: ...stays on-demand")
	if diff := cmp.Diff(parse(t, pool), object); diff != "" {
		t.Errorf("the floor changed:\n%s", diff)
	}
	_, findings = floor(2, "spec: {weight: 1}")
	wantFindings(t, findings, "error: ...spec.weight: ...maxSize above minSize")
}

func TestOrigin(t *testing.T) {
	pool := parse(t, dynamicPool)
	g, findings := patched(pool,
		"spec: {weight: 1, template: {metadata: {labels: {a.b/c: d}}, spec: {requirements: [{key: new, operator: In}]}}}",
		"[{op: add, path: /spec/disruption/budgets/-, value: {nodes: x}}, {op: replace, path: /spec/weight, value: 2}]", "")
	wantFindings(t, findings)
	cluster, group := "Cluster/c "+Field(api.NodePoolAnnotation, ""), "InstanceGroup/g "+Field(api.NodePoolAnnotation, "")
	for path, want := range map[string]string{
		"spec.weight":                               group + "[1]",
		"spec.disruption.budgets[2].nodes":          group + "[0]",
		"spec.template.metadata.labels[a.b/c]":      cluster + ".spec.template.metadata.labels[a.b/c]",
		"spec.template.spec.requirements[2].values": cluster + ".spec.template.spec.requirements[0]",
		"spec.template.spec.requirements[1].values": " ",
		"spec.template.spec.taints[0].effect":       " ",
		"spec.template.metadata.labels.on":          " ",
		"spec.disruption.budgets[0].nodes":          " ",
	} {
		if object, field, _ := g.Origin(pool, path); object+" "+field != want {
			t.Errorf("%s comes from %q, want %q", path, object+" "+field, want)
		}
	}
}
