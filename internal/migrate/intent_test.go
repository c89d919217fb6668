package migrate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// intent is one thing to convert, and what must come of it.
type intent struct {
	// name is the new group's, and stands for NAME in the input.
	name, input string
	// want holds YAML by path. A path starts with group, pool or class, or is poolPatch, classPatch or settings.
	want map[string]string
	// says holds findings, each as "severity Kind/name field: a part of the cause".
	says []string
}

// checkIntents converts all the inputs at once, since each conversion renders the cluster several times.
func checkIntents(t *testing.T, cloud string, cluster *strings.Replacer, request Request, intents []intent) {
	t.Helper()
	input := cluster.Replace(read(t, "testdata", "clusters", cloud+".yaml"))
	for _, in := range intents {
		input += strings.ReplaceAll(in.input, "NAME", strings.TrimSuffix(in.name, karpenterSuffix))
	}
	specs := load(t, "none", input)
	result := convert(t, specs, request)
	t.Log(result.findings, printed(t, result.groups))
	rendered := renderAll(t, specs, result.groups)
	for _, in := range intents {
		t.Run(in.name, func(t *testing.T) {
			g := result.groups[slices.IndexFunc(result.groups, func(g *kops.InstanceGroup) bool { return g.Name == in.name })]
			all := map[string]any{
				"group": fromYAML(t, printed(t, []*kops.InstanceGroup{g})), "settings": fromYAML(t, g.Annotations[api.SettingsAnnotation]),
				"poolPatch": fromYAML(t, g.Annotations[api.NodePoolAnnotation]), "classPatch": fromYAML(t, g.Annotations[api.NodeClassAnnotation]),
			}
			replicas := map[string]any{}
			for _, object := range rendered {
				switch {
				case published.OwnerOf(object) != in.name:
				case object.GetKind() != api.KindNodePool:
					all["class"] = object.Object
				default:
					requirements := map[string]any{}
					for _, r := range fieldpath.List(object.Object, requirementsPath) {
						requirements[fieldpath.Text(r, "key")+" "+fieldpath.Text(r, "operator")] = fieldpath.Get(r, "values")
					}
					replicas[object.GetName()] = fieldpath.Get(object.Object, "spec.replicas")
					all["pool"], all["requirements"], all["replicas"] = object.Object, requirements, replicas
				}
			}
			for path, want := range in.want {
				if got, want := text(fieldpath.Get(all, path)), text(fromYAML(t, want)); got != want {
					t.Errorf("%s is %s, want %s", path, got, want)
				}
			}
			for _, said := range in.says {
				place, cause, _ := strings.Cut(strings.ReplaceAll(said, "NAME", strings.TrimSuffix(in.name, karpenterSuffix)), ": ")
				if !slices.ContainsFunc(result.findings, func(f finding.Finding) bool {
					return strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Severity, f.Object, f.Field)) == place && strings.Contains(f.Cause+". "+f.Remedy, cause)
				}) {
					t.Errorf("no finding is %q", said)
				}
			}
		})
	}
}

func fromYAML(t *testing.T, text string) (value any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

type want = map[string]string

// pair writes a pool and a class of that version. The class has kOps's own image, subnets and so on unless it names others.
func pair(version, pool, template, class string) string {
	for field, value := range map[string]string{
		"amiFamily": "Custom", "amiSelectorTerms": "[{id: ami-0b}]", "instanceProfile": "nodes.shop.example.com", "associatePublicIPAddress": "true",
		"subnetSelectorTerms": "[{tags: {KubernetesCluster: shop.example.com, SubnetType: Public}}]", "securityGroupSelectorTerms": "[{name: nodes.shop.example.com}]",
	} {
		if !strings.Contains(class, field) {
			class = field + ": " + value + ", " + class
		}
	}
	return fmt.Sprintf(`---
{apiVersion: karpenter.sh/%s, kind: NodePool, metadata: {name: NAME}, spec: {template: {spec: {nodeClassRef: {name: NAME}, %s}}, %s}}
---
{apiVersion: karpenter.k8s.aws/%[1]s, kind: EC2NodeClass, metadata: {name: NAME}, spec: {%[4]s}}
`, version, template, pool, class)
}

var withPrivateSubnet = strings.NewReplacer("  topology:", `  - {name: inner, zone: us-east-1a, type: Private, cidr: 10.0.32.0/20}
  - {name: nat, zone: us-east-1a, type: Utility, cidr: 10.0.48.0/20}
  topology:`)

func TestIntentOfPools(t *testing.T) {
	const ubuntu = "manager: Karpenter, image: 099720109477/ubuntu-noble-amd64, "
	checkIntents(t, "aws", withPrivateSubnet, Request{}, []intent{
		{"fields", pair("v1", "weight: 7, disruption: {consolidateAfter: Never}", `requirements: [{key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ["3"]},
		  {key: karpenter.k8s.aws/instance-family, operator: NotIn, values: [t2]}, {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1b]}]`,
			"instanceProfile: own, blockDeviceMappings: [{deviceName: /dev/sda1, rootVolume: true, ebs: {volumeSize: 1Ti}}]"),
			want{"poolPatch": "null", "classPatch": "null", "group.spec.image": "ami-0b", "group.spec.rootVolumeSize": "1024", "group.spec.subnets": "[b]",
				"group.spec.autoscalePriority": "7", "group.spec.instanceProtection": "true", "class.spec.instanceProfile": "own",
				"group.spec.mixedInstancesPolicy.instanceRequirements": `{cpu: {min: "4"}, excludedInstanceTypes: [t2.*]}`,
				"pool.spec.template.spec.startupTaints[0].key":         "node.cilium.io/agent-not-ready"},
			[]string{"warning EC2NodeClass/NAME: spec.kubelet, spec.tags, so Karpenter replaces nodes", "warning NodePool/NAME: spec.template.spec.startupTaints"}},
		{"beside-fields", pair("v1", "", "", `securityGroupSelectorTerms: [{name: nodes.shop.example.com}, {id: sg-01}, {tags: {team: a}}],
		  blockDeviceMappings: [{deviceName: /dev/xvdb, ebs: {snapshotID: snap-01}}, {deviceName: /dev/xvda, ebs: {volumeSize: 50G, deleteOnTermination: false}}]`),
			want{"group.spec.rootVolumeSize": "47", "group.spec.additionalSecurityGroups": "[sg-01]", "classPatch": `[
			  {op: add, path: /spec/blockDeviceMappings/0/ebs/deleteOnTermination, value: false},
			  {op: add, path: /spec/blockDeviceMappings/-, value: {deviceName: /dev/xvdb, ebs: {snapshotID: snap-01}}},
			  {op: add, path: /spec/securityGroupSelectorTerms/-, value: {tags: {team: a}}}]`}, nil},
		{"root-device", pair("v1", "", "", "amiSelectorTerms: [{alias: al2023@latest}], blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 150Gi}}]") + group("NAME", ubuntu),
			want{"group.spec.rootVolumeSize": "150", "group.spec.volumes": "null", "classPatch": "null"}, nil},
		{"bottlerocket", pair("v1beta1", "", "", `amiFamily: Bottlerocket,
		  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 4Gi}}, {deviceName: /dev/xvdb, ebs: {volumeSize: 90Gi}}]`) + group("NAME", ubuntu),
			want{"group.spec.rootVolumeSize": "90", "group.spec.volumes": "null", "classPatch": "null"}, nil},
		{"twin", pair("v1", "", "", "tags: {kops.k8s.io/instancegroup: workers}") + group("workers", ubuntu), nil,
			[]string{"note InstanceGroup/workers spec.image: NodePool/twin and its class decided this",
				`warning InstanceGroup/workers spec.manager: now gets a NodePool of its own, without the limits`, `warning InstanceGroup/workers spec.manager: delete instancegroup workers`}},
		{"implicit", pair("v1beta1", "", "", `amiSelectorTerms: [{name: node-amd64, owner: self}, {name: node-arm64, owner: self}]`),
			want{"requirements[karpenter.sh/capacity-type In]": "[on-demand, spot]", "requirements[kubernetes.io/arch In]": "[amd64, arm64]",
				"settings.images": "{arm64: self/node-arm64}", "poolPatch.spec.template": "null", "classPatch": "null"}, nil},
		{"implicit-ids", pair("v1", "", "requirements: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [on-demand]}]", "amiSelectorTerms: [{id: ami-0b}, {id: ami-0c}]"),
			want{"requirements[karpenter.sh/capacity-type In]": "[spot]", "requirements[kubernetes.io/arch In]": "[amd64, arm64]", "class.spec.amiSelectorTerms": "[{id: ami-0b}, {id: ami-0c}]"}, nil},
		{"kubelet", pair("v1", "", "", "kubelet: {maxPods: 20, imageGCHighThresholdPercent: 70, evictionHard: {memory.available: 5%}}") +
			group("NAME", ubuntu+"kubelet: {maxPods: 40, kubeReserved: {memory: 2Gi}}"),
			want{"classPatch": "null", "class.spec.kubelet.maxPods": "40", "class.spec.kubelet.kubeReserved.memory": "2Gi", "group.spec.kubelet.imageGCHighThresholdPercent": "70",
				"class.spec.kubelet.evictionHard[memory.available]": "5%", "class.spec.kubelet.evictionHard[nodefs.available]": "10%"},
			[]string{"warning EC2NodeClass/NAME spec.kubelet.maxPods: the group's spec.kubelet.maxPods takes its place"}},
		{"spot", pair("v1", "", `requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]},
		  {key: node.kubernetes.io/instance-type, operator: In, values: [c5.large, m5.large]}]`, "") + group("NAME", ubuntu+`maxPrice: "0.1"`),
			want{"group.spec.maxPrice": `"0.1"`, "poolPatch.spec.template": "null", "requirements[karpenter.sh/capacity-type In]": "[spot]",
				"requirements[node.kubernetes.io/instance-type In]": "[c5.large, m5.large]"}, nil},
		{"spot-bounded", pair("v1", "", `requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}, {key: karpenter.k8s.aws/instance-cpu, operator: Lte, values: ["8"]},
		  {key: node.kubernetes.io/instance-type, operator: In, values: [c5.large, m5.large]}]`, "") + group("NAME", ubuntu+`maxPrice: "0.1"`),
			want{"group.spec.maxPrice": "null", "group.spec.mixedInstancesPolicy.instances": "[c5.large, m5.large]", "requirements[karpenter.sh/capacity-type In]": "[spot]"}, nil},
		{"tagged-image", pair("v1", "", "", "amiSelectorTerms: [{tags: {team: a}}]"), want{"class.spec.amiSelectorTerms": "[{tags: {team: a}}]"},
			[]string{"note EC2NodeClass/NAME spec.amiSelectorTerms: no field selects an image"}},
		{"bare-name", pair("v1", "", "", `amiSelectorTerms: [{name: "shop-node-*"}]`), want{"group.spec.image": "shop-node-*", "classPatch": "null"}, nil},
		{"marks", strings.NewReplacer(
			"kind: NodePool, metadata: {", "kind: NodePool, metadata: {annotations: {argocd.argoproj.io/tracking-id: a}, labels: {app.kubernetes.io/instance: a, team: a}, ",
			"kind: EC2NodeClass, metadata: {", "kind: EC2NodeClass, metadata: {labels: {kustomize.toolkit.fluxcd.io/name: a, helm.sh/chart: a, app.kubernetes.io/managed-by: Helm}, ",
		).Replace(pair("v1", "", "", "")), want{"poolPatch.metadata": "{labels: {team: a}}", "classPatch": "null"}, []string{
			"warning NodePool/NAME metadata.annotations[argocd.argoproj.io/tracking-id]: Argo CD", "warning EC2NodeClass/NAME metadata.labels[kustomize.toolkit.fluxcd.io/name]: Flux",
			"warning EC2NodeClass/NAME metadata.labels[app.kubernetes.io/managed-by]: Take the object out of that tool"}},
		{"public-ip", `---
{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {name: NAME}, spec: {providerRef: {name: NAME}}}
---
{apiVersion: karpenter.k8s.aws/v1alpha1, kind: AWSNodeTemplate, metadata: {name: NAME}, spec: {amiFamily: Custom, amiSelector: {"aws::ids": ami-0b}, subnetSelector: {tier: private}}}
`, want{"class.spec.associatePublicIPAddress": "null", "class.spec.subnetSelectorTerms": "[{tags: {tier: private}}]"}, nil},
		{"private", pair("v1", "", "", "associatePublicIPAddress: null, subnetSelectorTerms: [{tags: {KubernetesCluster: shop.example.com, SubnetType: Private}}]"),
			want{"group.spec.subnets": "[inner]", "classPatch": "null", "class.spec.associatePublicIPAddress": "false"}, nil},
		{"internal", pair("v1", "", "", `associatePublicIPAddress: false, subnetSelectorTerms: [{tags: {kubernetes.io/role/internal-elb: "*"}}]`), want{"group.spec.subnets": "[inner]"}, nil},
		{"all-subnets", pair("v1", "", "", "associatePublicIPAddress: null, subnetSelectorTerms: [{tags: {KubernetesCluster: shop.example.com}}]"),
			want{"group.spec.subnets": "[inner]", "class.spec.subnetSelectorTerms[3].tags.Name": "nat.shop.example.com", "class.spec.associatePublicIPAddress": "null"}, nil},
		{"startup", pair("v1", "", "startupTaints: [{key: example.com/agent-not-ready, effect: NoExecute}, {key: node.cloudprovider.kubernetes.io/uninitialized, effect: NoSchedule},"+
			"{key: warm, effect: NoSchedule}]", ""),
			want{"group.spec.taints": "[example.com/agent-not-ready:NoExecute]", "poolPatch.spec.template.spec": "{startupTaints: [{key: node.cloudprovider.kubernetes.io/uninitialized, effect: NoSchedule}, {key: warm, effect: NoSchedule}]}"}, nil},
		{"wildcards", pair("v1", "", `requirements: [{key: karpenter.k8s.aws/instance-size, operator: NotIn, values: [nano]},
		  {key: karpenter.k8s.aws/instance-category, operator: NotIn, values: [t]}]`, ""),
			want{"group.spec.mixedInstancesPolicy.instanceRequirements": `{excludedInstanceTypes: ["*.nano"]}`, "requirements[karpenter.k8s.aws/instance-category NotIn]": "[t]"}, nil},
		{"no-room", pair("v1", "replicas: 2, limits: {nodes: 2}", "", ""), want{"poolPatch": "null", "pool.spec.limits.nodes": `"3"`},
			[]string{"note NodePool/NAME spec.limits.nodes: it rises to 3"}},
	})
}

func TestIntentOfAutoscalingGroups(t *testing.T) {
	const base, tag = "image: ami-01, subnets: [a], machineType: r6i.2xlarge, ", "k8s.io/cluster-autoscaler/node-template/"
	const types = "mixedInstancesPolicy: {instances: [r6i.2xlarge, c6i.large]"
	autoscaler := strings.NewReplacer("  channel:", `  clusterAutoscaler: {enabled: true, scaleDownUnneededTime: 45m0s, scaleDownUtilizationThreshold: "0.2",
    expander: priority, customPriorityExpanderConfig: {"500": ["^tags\\..*"], "200": [".*"]}}
  channel:`)
	checkIntents(t, "aws", autoscaler, Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter}}, []intent{
		{"in-order-karpenter", group("NAME", base+`minSize: 3, maxSize: 3, maxPrice: "1", `+types+"}"),
			want{"requirements[node.kubernetes.io/instance-type In]": "[r6i.2xlarge]", "requirements[karpenter.sh/capacity-type In]": "[on-demand]", "poolPatch": "null"},
			[]string{"warning InstanceGroup/NAME spec.mixedInstancesPolicy.instances: only r6i.2xlarge is kept", "warning InstanceGroup/NAME spec.manager: open capacity reservation"}},
		{"base-karpenter", group("NAME", base+"minSize: 4, maxSize: 9, "+types+", onDemandBase: 4, onDemandAboveBase: 0}"),
			want{"group.spec.mixedInstancesPolicy.onDemandAllocationStrategy": "prioritized"},
			[]string{"note InstanceGroup/NAME spec.mixedInstancesPolicy.instances: keeps the first type, r6i.2xlarge"}},
		{"by-price-karpenter", group("NAME", base+"minSize: 3, maxSize: 3, "+types+", onDemandAllocationStrategy: lowest-price}"),
			want{"requirements[node.kubernetes.io/instance-type In]": "[c6i.large, r6i.2xlarge]"}, nil},
		{"scaled-karpenter", group("NAME", base+"minSize: 0, maxSize: 9"), want{"pool.spec.disruption.consolidateAfter": "45m", "pool.spec.weight": "1"}, []string{
			"warning Cluster/shop.example.com spec.clusterAutoscaler.scaleDownUtilizationThreshold: no equal", "warning InstanceGroup/NAME spec.manager: safe-to-evict"}},
		{"tags-karpenter", group("NAME", base+"minSize: 0, maxSize: 9, cloudLabels: {"+tag+"label/workload: etl, "+tag+`taint/etl: "true:NoSchedule", `+
			tag+"label/topology.kubernetes.io/zone: us-east-1a, "+tag+"resources/ephemeral-storage: 9G, "+tag+"autoscaling-options/scaledownunneededtime: 1h0m0s}"),
			want{"group.spec.nodeLabels": "{workload: etl}", "pool.spec.template.metadata.labels.workload": "etl", "pool.spec.template.spec.taints": `[{key: etl, value: "true", effect: NoSchedule}]`,
				"pool.spec.disruption.consolidateAfter": "1h", "pool.spec.weight": "2"},
			[]string{"warning InstanceGroup/NAME spec.cloudLabels[" + tag + "resources/ephemeral-storage]: only the cluster autoscaler"}},
		{"spread-karpenter", group("NAME", "image: ami-01, machineType: m5.large, minSize: 4, maxSize: 4"), want{"replicas": "{spread-karpenter: 2, spread-karpenter-us-east-1b: 2}"}, nil},
		{"warm-karpenter", group("NAME", base+`minSize: 0, taints: ["startup-taint.cluster-autoscaler.kubernetes.io/cache=cold:NoSchedule"]`),
			want{"pool.spec.template.spec.taints": "null", "pool.spec.template.spec.startupTaints[0].key": "startup-taint.cluster-autoscaler.kubernetes.io/cache"}, nil},
		{"steady-karpenter", group("NAME", `image: ami-01, minSize: 0, mixedInstancesPolicy: {instanceRequirements: {excludedInstanceTypes: ["t*"]}}`),
			want{"requirements[karpenter.k8s.aws/instance-category NotIn][0]": "t"}, nil},
		{"unscaled-karpenter", group("NAME", base+"minSize: 0, maxSize: 9, autoscale: false"), want{"poolPatch": "null"},
			[]string{"warning InstanceGroup/NAME spec.maxSize: does not scale this group, and Karpenter will"}},
	})
}

func TestReservationsThatAreInUseAreNamed(t *testing.T) {
	const spec = "image: ami-01, subnets: [a], machineType: m5.large, minSize: 1, maxSize: 1"
	request := Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter}, Reservations: map[string][]string{"prepaid": {"cr-2", "cr-1"}}}
	checkIntents(t, "aws", strings.NewReplacer(), request, []intent{
		{"prepaid-karpenter", group("NAME", spec), nil, []string{"warning InstanceGroup/NAME spec.manager: instances use cr-1, cr-2"}},
		{"plain-karpenter", group("NAME", spec), nil, []string{"note InstanceGroup/NAME spec.manager: None of the group's instances uses one"}},
	})
}

func TestIntentOnGCE(t *testing.T) {
	defaultAccount := strings.NewReplacer("  channel:", "  cloudConfig: {gceServiceAccount: default}\n  channel:")
	checkIntents(t, "gce", defaultAccount, Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter}}, []intent{
		{"gpu-karpenter", group("NAME", `image: images/one, zones: [us-central1-a], minSize: 0, machineType: g2-standard-24, guestAccelerators: [{acceleratorType: nvidia-l4, acceleratorCount: 2}]`),
			want{"class.spec.serviceAccount": "null"}, []string{"warning InstanceGroup/NAME spec.containerd.nvidiaGPU: installs no driver"}},
		{"spread-karpenter", group("NAME", "image: images/one, zones: [us-central1-a, us-central1-b], minSize: 3, maxSize: 3"),
			want{"replicas": "{spread-karpenter: 2, spread-karpenter-us-central1-b: 1}"}, nil},
		{"by-hand", `---
{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: NAME}, spec: {template: {spec: {nodeClassRef: {kind: GCENodeClass, name: NAME}}}}}
---
{apiVersion: karpenter.k8s.gcp/v1alpha1, kind: GCENodeClass, metadata: {name: NAME}, spec: {networkTags: [web], networkConfig: {subnetwork: main-shop-example-com},
  imageSelectorTerms: [{id: projects/p/global/images/node-amd64}, {id: projects/p/global/images/node-arm64}],
  disks: [{boot: false, category: pd-ssd, sizeGiB: 20}, {boot: true, category: pd-balanced, sizeGiB: 80}], kubeletConfiguration: {maxPods: 32}}}
`, want{"group.spec.rootVolumeSize": "80", "group.spec.kubelet": "{maxPods: 32}", "settings.images": "{arm64: p/node-arm64}", "class.spec.networkConfig.enablePrivateNodes": "true",
			"requirements[karpenter.sh/capacity-type In]": "[on-demand, spot]", "group.spec.zones": "[us-central1-a, us-central1-b, us-central1-c, us-central1-f]", "poolPatch.spec.template": "null",
			"classPatch": "[{op: add, path: /spec/disks/-, value: {boot: false, category: pd-ssd, sizeGiB: 20}}, {op: add, path: /spec/networkTags/-, value: web}]"}, nil},
		{"elsewhere", `---
{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: NAME}, spec: {template: {spec: {nodeClassRef: {kind: GCENodeClass, name: NAME},
  requirements: [{key: topology.kubernetes.io/zone, operator: NotIn, values: [us-central1-a, us-central1-f]}]}}}}
---
{apiVersion: karpenter.k8s.gcp/v1alpha1, kind: GCENodeClass, metadata: {name: NAME}, spec: {networkConfig: {subnetwork: regions/us-central1/subnetworks/other},
  imageSelectorTerms: [{id: projects/p/global/images/node-amd64}]}}
`, want{"group.spec.zones": "[us-central1-b, us-central1-c]", "poolPatch.spec.template": "null", "group.spec.subnets": "null",
			"class.spec.networkConfig.subnetwork": "regions/us-central1/subnetworks/other"}, []string{"note GCENodeClass/NAME spec.networkConfig.subnetwork: Add it to the Cluster"}},
	})
}

func TestReshaping(t *testing.T) {
	const base = "manager: Karpenter, image: images/one, zones: [us-central1-a], machineType: n2-standard-2, "
	const label = "pool.spec.template.metadata.labels[kops.k8s.io/instancegroup]"
	for request, in := range map[*Request]intent{
		new(reshaping("a", "", "b")):                {"b", group("a", base+"minSize: 2"), want{"pool.spec.replicas": "2", label: "a"}, nil},
		new(reshaping("a", ops.Dynamic, "")):        {"a-dynamic", group("a", base+"minSize: 2, maxSize: 2"), want{"pool.spec.replicas": "null", "group.spec.maxSize": "2", label: "a"}, nil},
		new(reshaping("a", ops.Dynamic, "idle")):    {"idle", group("a", base+"minSize: 0, maxSize: 0"), want{"pool.spec.limits": "null"}, nil},
		new(reshaping("a-dynamic", ops.Static, "")): {"a", group("a-dynamic", base+"maxSize: 9, autoscalePriority: 5"), want{"pool.spec.replicas": "3", "pool.spec.weight": "null"}, nil},
	} {
		checkIntents(t, "gce", strings.NewReplacer(), *request, []intent{in})
	}
}

func TestPatchThatOverridesAFieldIsAWarning(t *testing.T) {
	const fields = `manager: Karpenter, image: ami-01, subnets: [a], machineType: m5.large, rootVolumeSize: 50, maxSize: 5, maxInstanceLifetime: 48h,
	  cloudLabels: {team: a}, nodeLabels: {tier: a}, additionalSecurityGroups: [sg-01], rollingUpdate: {maxUnavailable: 2}, instanceMetadata: {httpTokens: optional}`
	cases := []struct{ annotation, patch, want string }{
		{api.NodeClassAnnotation, "spec: {amiSelectorTerms: [{id: ami-02}]}", "spec.image"},
		{api.NodeClassAnnotation, "spec: {blockDeviceMappings: [{deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 80Gi}}]}", "spec.rootVolumeSize"},
		{api.NodeClassAnnotation, "spec: {subnetSelectorTerms: [{id: subnet-01}], tags: {team: b}}", "spec.cloudLabels spec.subnets"},
		{api.NodeClassAnnotation, "spec: {metadataOptions: {httpTokens: required}}", "spec.instanceMetadata.httpTokens"},
		{api.NodeClassAnnotation, "[{op: remove, path: /spec/securityGroupSelectorTerms/1}]", "spec.additionalSecurityGroups"},
		{api.NodeClassAnnotation, "spec: {tags: {Name: a, other: b}, metadataOptions: {httpEndpoint: disabled, httpPutResponseHopLimit: 2}}", ""},
		{api.NodeClassAnnotation, "[{op: add, path: /spec/amiSelectorTerms/-, value: {id: ami-02}}, {op: add, path: /spec/blockDeviceMappings/0/ebs/iops, value: 4000}]", ""},
		{api.NodePoolAnnotation, "spec: {limits: {nodes: 9}, template: {metadata: {labels: {tier: b}}, spec: {expireAfter: 1h}}}", "spec.maxInstanceLifetime spec.maxSize spec.nodeLabels"},
		{api.NodePoolAnnotation, "spec: {template: {spec: {requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [c5.large]}]}}}", "spec.machineType"},
		{api.NodePoolAnnotation, `spec: {disruption: {budgets: [{$patch: replace}, {nodes: "5"}]}}`, "spec.rollingUpdate"},
		{api.NodePoolAnnotation, `spec: {weight: 5, disruption: {budgets: [{nodes: "5"}]}, template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]}}}`, ""},
	}
	var input string
	for n, tc := range cases {
		input += group(fmt.Sprintf("g%d, annotations: {%s: %q}", n, tc.annotation, tc.patch), fields)
	}
	specs := load(t, "aws", input)
	result, err := renderOffline(t.Context(), specs.Cluster, specs.Groups)
	if err != nil {
		t.Fatal(err)
	}
	for n, tc := range cases {
		var got []string
		for _, f := range result.Findings.Sorted() {
			if f.Object == fmt.Sprint("InstanceGroup/g", n) && f.Severity == finding.Warning && strings.Contains(f.Cause, "overrides it") {
				got = append(got, f.Field)
			}
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s overrides %v, want %q", tc.patch, got, tc.want)
		}
	}
}
