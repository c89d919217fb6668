package migrate

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/update/admission"
)

// dice writes random objects as YAML in flow style.
type dice struct{ *rand.Rand }

func (d dice) one(choices ...string) string { return choices[d.IntN(len(choices))] }

// some joins a random part of the choices, in a random order. A choice with a | is one of its alternatives.
func (d dice) some(choices ...string) string {
	var chosen []string
	for _, n := range d.Perm(len(choices)) {
		if d.IntN(5) < 2 {
			chosen = append(chosen, d.one(strings.Split(choices[n], "|")...)+", ")
		}
	}
	return strings.Join(chosen, "")
}

func (d dice) pool(name, group, kind string, requirements ...string) string {
	size := d.one("replicas: 2, "+d.some(`limits: {nodes: 3}|limits: {nodes: "9"}`),
		d.some("weight: 1|weight: 50", "limits: {"+d.some(`cpu: 100|cpu: "1500m"`, "memory: 1Ti", `nodes: 5|nodes: "20"`)+"}"))
	requirements = append(requirements,
		"{key: kubernetes.io/os, operator: In, values: [linux]}", "{key: kubernetes.io/arch, operator: In, values: [amd64]}",
		"{key: karpenter.sh/capacity-type, operator: In, values: ["+d.one("spot", "on-demand", "spot, on-demand")+"]}",
		`{key: `+group+`/instance-cpu, operator: Gte, values: ["2"]}|{key: `+group+`/instance-cpu, operator: Gt, values: ["1"]}`,
		`{key: `+group+`/instance-memory, operator: Lte, values: ["65536"]}`,
		"{key: example.com/team, operator: Exists}", "{key: example.com/team, operator: NotIn, values: [a]}", "{key: example.com/team, operator: NotIn, values: [b]}")
	return fmt.Sprintf(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s, %s}, spec: {%s%s template: {metadata: {%s}, spec: {
  nodeClassRef: {group: %s, kind: %s, name: %[1]s}, requirements: [%[8]s], %s}}}}`,
		name, d.some("labels: {owner: payments}", `annotations: {example.com/note: "a: b"}`), size,
		d.some("disruption: {consolidateAfter: "+d.one("0s", "1m", "90s", "Never")+", "+d.some("consolidationPolicy: WhenEmpty|consolidationPolicy: WhenEmptyOrUnderutilized",
			"budgets: ["+d.some(`{nodes: "2"}|{nodes: 25%}`, `{nodes: "0", reasons: [Drifted]}|{nodes: "3", reasons: [Drifted]}`, `{nodes: "0", schedule: "0 9 * * 1", duration: 8h}`)+"]")+"}"),
		d.some("labels: {"+d.some("tier: web", `example.com/on: "true"`, `node-role.kubernetes.io/edge: ""`)+"}", `annotations: {example.com/text: "{{ .x }} ${y}\n---"}`),
		group, kind, d.some(requirements...),
		d.some("taints: ["+d.some("{key: a, effect: NoSchedule}", "{key: a, value: b, effect: NoExecute}")+"]",
			"startupTaints: ["+d.some("{key: node.cilium.io/agent-not-ready, effect: NoSchedule}|{key: node.cilium.io/agent-not-ready, value: x, effect: NoSchedule}", "{key: warm, effect: NoExecute}")+"]",
			"expireAfter: Never|expireAfter: 48h|expireAfter: 90m", "terminationGracePeriod: 1h"))
}

func (d dice) aws(name string) string {
	return d.pool(name, "karpenter.k8s.aws", "EC2NodeClass",
		"{key: node.kubernetes.io/instance-type, operator: In, values: ["+d.one("m5.large", "m5.large, c5.xlarge", "m5.large, c5.xlarge], minValues: 2, x: [")+"]}",
		"{key: karpenter.k8s.aws/instance-category, operator: In, values: [m, c]}", "{key: karpenter.k8s.aws/instance-tenancy, operator: In, values: [dedicated]}",
		"{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}") + fmt.Sprintf(`
---
{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: %s}, spec: {amiFamily: Custom, userData: NODEUP_URL, instanceProfile: %s,
  amiSelectorTerms: [%s], subnetSelectorTerms: [%s], securityGroupSelectorTerms: [%s], %s}}`,
		name, d.one("nodes.shop.example.com", "own"),
		d.one("{id: ami-0123}", "{id: ami-0123}, {id: ami-0456}", `{name: "img-*", owner: "123456789012"}`, "{name: img}", "{ssmParameter: /a/b}", "{tags: {a: b}}"),
		d.one("{id: subnet-0123}", "{tags: {a: b}}", "{tags: {Name: a.shop.example.com, KubernetesCluster: shop.example.com}}"),
		d.one("{id: sg-0123}", "{name: nodes}", "{id: sg-0123}, {tags: {Name: nodes.shop.example.com, KubernetesCluster: shop.example.com}}"),
		d.some(`tags: {team: "1", example.com/x: ""}|tags: {Name: mine}`, "associatePublicIPAddress: true|associatePublicIPAddress: false",
			"detailedMonitoring: true|detailedMonitoring: false", "ipPrefixCount: 1", "instanceStorePolicy: RAID0",
			"metadataOptions: {"+d.some("httpPutResponseHopLimit: 2", "httpTokens: optional", "httpEndpoint: disabled")+"}",
			"kubelet: {"+d.some("maxPods: 110|maxPods: 30", "kubeReserved: {cpu: 100m}", "evictionHard: {memory.available: 5%}", "podsPerCore: 4")+"}",
			"blockDeviceMappings: [{deviceName: "+d.one("/dev/xvda", "/dev/sda1")+", "+d.some("rootVolume: true")+"ebs: {volumeSize: "+d.one("50Gi", "1Ti")+", "+
				d.some("volumeType: gp3, iops: 4000|volumeType: gp2", "encrypted: true|encrypted: false", "deleteOnTermination: true")+"}}, "+
				d.some("{deviceName: /dev/xvdb, ebs: {volumeSize: 10Gi}}|{deviceName: /dev/xvdb, ebs: {snapshotID: snap-0123}}")+"]"))
}

func (d dice) gce(name string) string {
	return d.pool(name, "karpenter.k8s.gcp", "GCENodeClass",
		"{key: node.kubernetes.io/instance-type, operator: In, values: ["+d.one("n2-standard-2", "n2-standard-2, e2-standard-4")+"]}",
		"{key: topology.kubernetes.io/zone, operator: In, values: [us-central1-b, us-central1-c]}") + fmt.Sprintf(`
---
{apiVersion: karpenter.k8s.gcp/v1alpha1, kind: GCENodeClass, metadata: {name: %s}, spec: {startupScript: NODEUP_URL,
  imageSelectorTerms: [{id: projects/images/global/images/one}], disks: [{boot: true, category: %s, sizeGiB: 50}, %s],
  kubeletConfiguration: {maxPods: %s, %s}, networkConfig: {subnetwork: %s, %s}, %s}}`,
		name, d.one("pd-standard", "pd-ssd"), d.some("{boot: false, category: pd-balanced, sizeGiB: 20}"),
		d.one("110", "32"), d.some("systemReserved: {memory: 1Gi}", "podsPerCore: 4"),
		d.one("projects/shop-project/regions/us-central1/subnetworks/main-shop-example-com", "regions/us-central1/subnetworks/other"),
		d.some("enablePrivateNodes: true|enablePrivateNodes: false"),
		d.some("labels: {team: a}", "metadata: {motd: hello}", "networkTags: [web]", "serviceAccount: own@shop-project.iam.gserviceaccount.com",
			"shieldedInstanceConfig: {enableSecureBoot: true}", "subnetRangeName: pods"))
}

// TestImportThenRender checks that the groups made from random pools and classes render those again.
// It compares by the CRDs' own defaults, and shares no code with the import.
func TestImportThenRender(t *testing.T) {
	defaults, err := admission.New(parse(t, string(awsapis.NodePoolCRD)+"\n---\n"+string(awsapis.EC2NodeClassCRD)))
	if err != nil {
		t.Fatal(err)
	}
	for cloud, write := range map[string]func(dice, string) string{"aws": dice.aws, "gce": dice.gce} {
		t.Run(cloud, func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(6, 1))}
			var documents []string
			for n := range 60 {
				documents = append(documents, strings.ReplaceAll(write(d, fmt.Sprint("pool-", n)), ", x: []", ""))
			}
			specs := load(t, cloud, strings.Join(documents[:40], "\n---\n"))
			// The rest are converted without a Cluster, which must leave no trace of the stand-in.
			alone := convert(t, load(t, "none", strings.Join(documents[40:], "\n---\n")), Request{}).groups
			if text := printed(t, alone); strings.Contains(text, draft.StandIn) {
				t.Errorf("the groups name the stand-in:\n%s", text)
			}
			rendered := renderAll(t, specs, convert(t, specs, Request{}).groups)
			for _, written := range specs.Others {
				want, got := defaults.Default(written), defaults.Default(rendered[written.GetKind()+"/"+written.GetName()])
				if diff := cmp.Diff(withoutKops(want, want), withoutKops(got, want), sameMeaning); diff != "" {
					t.Errorf("%s %s (-written +rendered):\n%s", written.GetKind(), written.GetName(), diff)
				}
			}
		})
	}
}

var sameMeaning = cmp.Options{
	cmpopts.EquateEmpty(),
	cmpopts.SortSlices(func(a, b any) bool { return fmt.Sprint(a) < fmt.Sprint(b) }),
}

// withoutKops returns an object less what the documentation says that every group adds.
func withoutKops(object, written *unstructured.Unstructured) map[string]any {
	o := runtime.DeepCopyJSON(object.Object)
	for _, path := range []string{"spec userData", "spec startupScript", "spec template spec nodeClassRef", "spec shieldedInstanceConfig enableVtpm"} {
		unstructured.RemoveNestedField(o, strings.Fields(path)...)
	}
	if pools.Get(written.Object, "spec", "serviceAccount") == nil {
		unstructured.RemoveNestedField(o, "spec", "serviceAccount")
	}
	for _, path := range []string{"metadata labels", "spec template metadata labels", "spec tags", "spec labels", "spec metadata"} {
		entries, _ := pools.Get(o, strings.Fields(path)...).(map[string]any)
		maps.DeleteFunc(entries, func(key string, _ any) bool {
			return pools.Get(written.Object, append(strings.Fields(path), key)...) == nil && (strings.Contains(key, "k8s") || strings.Contains(strings.ToLower(key), "kubernetes") ||
				key == "Name" || key == api.GroupLabel || key == "aws-node-termination-handler/managed")
		})
	}
	if tags, ok := pools.Get(o, "spec", "networkTags").([]any); ok {
		pools.Set(o, slices.DeleteFunc(tags, func(tag any) bool { return strings.HasSuffix(tag.(string), "-k8s-io-role-node") }), "spec", "networkTags")
	}
	if nodes := pools.Get(o, "spec", "limits", "nodes"); nodes != nil {
		pools.Set(o, fmt.Sprint(nodes), "spec", "limits", "nodes")
	}
	if pools.Get(o, "spec", "template", "spec", "expireAfter") == "1h30m" {
		pools.Set(o, "90m", "spec", "template", "spec", "expireAfter")
	}
	return tidy(o).(map[string]any)
}

// tidy sorts the values of requirements, and drops empty mappings and lists.
func tidy(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			if v := reflect.ValueOf(tidy(field)); key != "budgets" && (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0 {
				delete(value, key)
			}
		}
	case []any:
		for _, item := range value {
			tidy(item)
		}
		slices.SortFunc(value, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	}
	return value
}

// TestPlainGroupsNeedNoAnnotation checks that the annotations are small: what a group renders from its fields imports to fields.
func TestPlainGroupsNeedNoAnnotation(t *testing.T) {
	for cloud, groups := range map[string][]string{
		"aws": {
			"image: ami-0123, subnets: [a], maxSize: 9, taints: [a=b:NoSchedule], nodeLabels: {a: b}, cloudLabels: {c: d}, maxInstanceLifetime: 48h",
			"image: ami-0123, subnets: [a, b], minSize: 2, machineType: m5.large, rootVolumeSize: 50, tenancy: dedicated, kubelet: {maxPods: 30}, additionalSecurityGroups: [sg-0123]",
			`image: ami-0123, mixedInstancesPolicy: {onDemandAboveBase: 0, instanceRequirements: {cpu: {min: "2"}, memory: {max: 8Gi}}}, rollingUpdate: {maxUnavailable: 3},
			 instanceMetadata: {httpPutResponseHopLimit: 2}, volumes: [{device: /dev/xvdd, size: 20, type: gp3}]`,
		},
		"gce": {"image: images/one, subnets: [main], zones: [us-central1-c], machineType: n2-standard-2, gcpProvisioningModel: SPOT, rootVolumeType: pd-ssd, cloudLabels: {a: b}"},
	} {
		var text string
		for n, spec := range groups {
			text += group(fmt.Sprint("plain-", n), "manager: Karpenter, "+spec)
		}
		specs := load(t, cloud, text)
		specs.Others = slices.Collect(maps.Values(renderAll(t, specs, specs.Groups[1:])))
		specs.Groups = []*kops.InstanceGroup{specs.Groups[0]}
		for _, g := range convert(t, specs, Request{}).groups {
			if len(settings.Annotations(g.Annotations)) > 0 {
				annotations, _ := yaml.Marshal(g.Annotations)
				t.Errorf("%s on %s has annotations:\n%s", g.Name, cloud, annotations)
			}
		}
	}
}
