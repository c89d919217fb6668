package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

const (
	patchedRequirements = "metadata.annotations[kops-karpenter/nodepool].spec.template.spec.requirements"
	spreadField         = "metadata.annotations[kops-karpenter/settings].spread"
	onAWS, onGCE        = "karpenter.k8s.aws/instance-", "karpenter.k8s.gcp/instance-"
)

func poolPatch(text string) string {
	return fmt.Sprintf("metadata: {annotations: {kops-karpenter/nodepool: %q}}", text)
}

func requirementsPatch(entries ...string) string {
	for i, entry := range entries {
		parts := append(strings.SplitN(entry, " ", 3), "")
		entries[i] = fmt.Sprintf("{key: %s, operator: %s, values: [%s]}", parts[0], parts[1], parts[2])
	}
	return "spec: {template: {spec: {requirements: [" + strings.Join(entries, ", ") + "]}}}"
}

// requiring patches in requirements that are written as "key operator a, b".
func requiring(entries ...string) string { return poolPatch(requirementsPatch(entries...)) }

func spares(group string) expectation {
	return func(o outcome) error {
		if i := slices.IndexFunc(o.findings, func(f finding.Finding) bool { return f.Object == "InstanceGroup/"+group }); i >= 0 {
			return fmt.Errorf("want nothing on %s, got %s", group, o.findings[i])
		}
		return nil
	}
}

func TestLimits(t *testing.T) {
	runCases(t, "aws", []renderCase{
		row("a constant maxPods", `{general: {spec: {maxSize: 3}}, dense: {spec: {maxSize: 3, kubelet: {maxPods: 200}}}, open: {spec: {maxSize: null}},
			own: {`+poolPatch(`spec: {limits: {pods: "50"}}`)+`}, without: {`+poolPatch("spec: {limits: {pods: null}}")+`},
			lower: {`+poolPatch(`spec: {limits: {nodes: "2"}}`)+`}, none: {`+poolPatch("spec: {limits: {nodes: null}}")+`},
			added: {`+poolPatch("spec: {limits: {nodes: 4}}")+`, spec: {maxSize: null}}}`, spares("general"), spares("dense"),
			has("NodePool/general limits", `{nodes: "3", pods: "330"}`), has("NodePool/dense limits.pods", `"600"`), has("NodePool/open limits", "null"),
			has("NodePool/own limits.pods", `"50"`), has("NodePool/without limits", `{nodes: "20"}`), has("NodePool/lower limits.pods", `"220"`),
			has("NodePool/none limits", "null"), has("NodePool/added limits.pods", `"440"`), has("NodePool/ingress limits", "null")),
		row("pods by type", `{cluster: {spec: {networking: {cilium: null, amazonvpc: {}}}}, general: {spec: {maxSize: 3, machineType: "m5.large,m5.xlarge"}},
			alike: {spec: {maxSize: 3, machineType: "m5.large,c5.large"}}}`,
			has("NodePool/general limits.pods", `"174"`), has("NodePool/general limits.ephemeral-storage", "384Gi"), spares("general"), has("NodePool/alike limits.pods", `"87"`), spares("alike")),
	})
	const crowded = `general: {spec: {machineType: "m5.large,m5.4xlarge", kubelet: {maxPods: 60}}}`
	runCases(t, "aws", []renderCase{
		row("more pods than addresses", `{cluster: {spec: {networking: {cilium: null, amazonvpc: {}}}}, `+crowded+`, fitting: {spec: {machineType: m5.4xlarge, kubelet: {maxPods: 60}}}}`,
			warns("spec.kubelet.maxPods", "m5.large has addresses for 29"), spares("fitting")),
		row("prefixes hold more", `{cluster: {spec: {networking: {cilium: null, amazonvpc: {env: [{name: ENABLE_PREFIX_DELEGATION, value: "true"}]}}}}, `+crowded+`}`, quiet),
	})
	runCases(t, "gce", []renderCase{row("GCE", `general: {spec: {maxSize: 3}}`, has("NodePool/general limits", `{nodes: "3", pods: "192"}`), quiet)})
}

// Nodes that hold more pods than new ones must not put a pool over its limit, where it could not replace them.
func TestLimitAllowsForEarlierNodes(t *testing.T) {
	const fewer = `general: {spec: {kubelet: {maxPods: 30}}}`
	w := start(t, example(t, "aws"))
	w.apply(cloudup.ApplyOptions{})
	for _, step := range [][3]string{
		{"{}", "2200", "limits.pods: 600"}, {"{}", "2200", "limits.pods: 600"},
		{`general: {` + poolPatch(`spec: {limits: {pods: "600"}}`) + `}`, "600", ""}, {"{}", "600", ""},
	} {
		w.load(example(t, "aws", fewer, step[0]))
		findings := w.apply(cloudup.ApplyOptions{}).Findings.Error()
		if got := fieldpath.Text(w.manifest().Groups["general"].NodePools[0].Object, "spec.limits.pods"); got != step[1] || !strings.Contains(findings, step[2]) {
			t.Errorf("%s: the limit is %s, with the findings %q", step[0], got, findings)
		}
	}
}

func TestReservations(t *testing.T) {
	const volume = "rootVolumeSize: 20, volumes: [{device: /dev/xvdf, size: 400, type: gp3}], volumeMounts: [{filesystem: ext4, "
	runCases(t, "aws", []renderCase{
		row("static pods, pages and disks", `{pages: {spec: {machineType: m5.xlarge, sysctlParameters: [vm.nr_hugepages = 4096]}},
			scratch: {spec: {`+volume+`device: /dev/xvdf, path: /var/lib/kubelet}]}}, beside: {spec: {`+volume+`device: /dev/xvdf, path: /var/lib/kube}]}},
			alias: {spec: {`+volume+`device: /dev/nvme1n1, path: /var/lib}]}}}`,
			has("NodeClass/general kubelet.kubeReserved", `{cpu: 100m, memory: "0", ephemeral-storage: 4Gi}`),
			has("NodeClass/pages kubelet.kubeReserved.memory", "8Gi"), notes("spec.sysctlParameters", "NodeOverlay"),
			has("NodeClass/scratch blockDeviceMappings[0].rootVolume", "null"), has("NodeClass/scratch blockDeviceMappings[1].rootVolume", "true"),
			has("NodeClass/beside blockDeviceMappings[0].rootVolume", "true"), warns("spec.volumeMounts[0].device", "nvme1n1")),
	})
	runCases(t, "gce", []renderCase{
		row("the provider counts 100m itself", `cluster: {spec: {kubeProxy: {cpuRequest: 250m, memoryLimit: 200Mi}}}`,
			has("NodeClass/general kubeletConfiguration.kubeReserved", `{cpu: 150m, memory: 200Mi, ephemeral-storage: 4Gi}`)),
	})
}

func TestChoiceOfTypes(t *testing.T) {
	excluding := func(list string) string {
		return "spec: {mixedInstancesPolicy: {instanceRequirements: {excludedInstanceTypes: [" + list + "]}}}"
	}
	const exclusion = "spec.mixedInstancesPolicy.instanceRequirements.excludedInstanceTypes[0]"
	const gpus = "containerd: {nvidiaGPU: {enabled: true}}"
	const gpuTaint = "[{key: nvidia.com/gpu, effect: NoSchedule}]"
	runCases(t, "aws", []renderCase{
		row("the floor", `small: {`+requiring(onAWS+"size In nano")+`}`, quiet,
			requires("general", "instance-cpu Gte", `["2"]`), requires("general", "instance-memory Gte", `["4096"]`), requires("small", "instance-cpu Gte", "null")),
		row("wildcards", `{general: {`+excluding(`"t*"`)+`}, start: {`+excluding(`"c5*.*"`)+`}, metal: {`+excluding(`"*.metal"`)+`},
			flex: {`+excluding(`"m7i-*"`)+`}, some: {`+excluding(`"m5.1*"`)+`}, none: {`+excluding(`"zz*"`)+`}}`,
			requires("general", "instance-category NotIn", "[t, trn]"), requires("start", "instance-family NotIn", "[c5, c5a, c5ad, c5d, c5n]"),
			requires("metal", "instance-size NotIn", "[metal]"), requires("flex", "instance-family NotIn", "[m7i-flex]"),
			requires("some", "instance-type NotIn", "[m5.12xlarge, m5.16xlarge]"), warns(exclusion, "zz*")),
		row("GPUs", `{general: {`+requiring(onAWS+"family In g5, g6")+`, spec: {`+gpus+`}}, counted: {`+requiring(onAWS+"gpu-count Exists")+`, spec: {`+gpus+`}},
			mixed: {`+requiring(onAWS+"category In g, m")+`, spec: {`+gpus+`}}, bare: {`+requiring(onAWS+"category In p")+`}}`,
			has("NodePool/general template.metadata.labels[kops.k8s.io/gpu]", `"1"`), has("NodePool/general template.spec.taints", gpuTaint),
			has("NodePool/counted template.spec.taints", gpuTaint), has("NodePool/mixed template.spec.taints", "null"),
			warns("spec.containerd.nvidiaGPU", "InstanceGroup/bare"), spares("general")),
		row("pools that never launch", `{general: {`+requiring(onAWS+"family In m7g, r7g")+`}, zoned: {`+requiring("topology.kubernetes.io/zone In us-east-1c")+`},
			both: {`+requiring(onAWS+"family In m5", onAWS+"category In c")+`}, arm: {`+requiring("kubernetes.io/arch In arm64")+`},
			prepaid: {`+requiring("karpenter.sh/capacity-type In reserved")+`}, nothing: {`+excluding(`"*"`)+`}, novel: {`+requiring(onAWS+"family In m99i")+`}}`,
			fails(patchedRequirements, "are arm64, and the image is amd64"), fails(patchedRequirements, "us-east-1c"), fails(patchedRequirements, "no instance type has"),
			fails(patchedRequirements, "NodePool arm would"), fails(patchedRequirements, "capacityReservationSelectorTerms"),
			fails("spec.mixedInstancesPolicy.instanceRequirements", "NodePool nothing"), spares("novel")),
		row("a stand-in image follows the types", `{general: {`+requiring(onAWS+"family In m7g")+`, spec: {image: ami-0b}},
			typed: {`+requiring("node.kubernetes.io/instance-type In c7g.large")+`, spec: {image: ami-0c}}, listed: {spec: {image: ami-0d, machineType: m6g.large}}}`,
			requires("general", "/arch In", "[arm64]"), requires("typed", "/arch In", "[arm64]"), requires("listed", "/arch In", "[arm64]"), quiet),
		row("prefixes", `{cluster: {spec: {networking: {cilium: null, amazonvpc: {env: [{name: ENABLE_PREFIX_DELEGATION, value: "true"}]}}}},
			some: {spec: {mixedInstancesPolicy: {instances: [m4.large, m5.large]}}}}`,
			requires("general", "hypervisor NotIn", "[xen]"), requires("ingress", "hypervisor NotIn", "null"), warns("spec.mixedInstancesPolicy.instances", "m4.large")),
		row("IPv6", `{general: {spec: {machineType: t2.large}}, cluster: {spec: {nonMasqueradeCIDR: "::/0", cloudControllerManager: {}, subnets: [
			{name: a, zone: us-east-1a, type: Public, ipv6CIDR: /64#1}, {name: b, zone: us-east-1b, type: Public, ipv6CIDR: /64#2}]}}}`, fails("spec.machineType", "Xen")),
		row("start-up taints", `general: {spec: {taints: ["startup-taint.cluster-autoscaler.kubernetes.io/cache=cold:NoSchedule", "readiness.k8s.io/disk:NoSchedule"],
			kubelet: {taints: ["ignore-taint.cluster-autoscaler.kubernetes.io/a:NoExecute"]}}}`,
			has("NodePool/general template.spec.taints", "null"), mentions("NodePool/general template.spec.startupTaints", "/cache", "/disk", "ignore-taint")),
	})
	runCases(t, "gce", []renderCase{
		row("GCE", `{wild: {`+excluding(`"n2*"`)+`}, gpu: {`+requiring(onGCE+"family In g2")+`, spec: {rootVolumeType: pd-ssd}},
			arm: {`+requiring(onGCE+"family In t2a")+`, spec: {image: ours}}}`,
			requires("general", "instance-memory Gte", `["4096"]`), requires("general", "instance-type NotIn", "[e2-medium, e2-micro, e2-small, f1-micro, g1-small]"),
			requires("ingress", "instance-type NotIn", "null"), requires("wild", "instance-family NotIn", "[a4, a4x, c4, c4a, c4d, c4n, g4, h4d, m4, n2, n2d, n4, n4a, n4d, x4]"),
			warns("spec.containerd.nvidiaGPU", "no driver"), requires("arm", "/arch In", "[arm64]")),
		row("GCE's GPUs", `{counted: {`+requiring(onGCE+`gpu-count Gt "0"`)+`}, named: {`+requiring(onGCE+"gpu-name In nvidia-l4")+`}, listed: {spec: {machineType: a2-highgpu-1g}}}`,
			warns("spec.containerd.nvidiaGPU", "InstanceGroup/counted"), warns("spec.containerd.nvidiaGPU", "InstanceGroup/named"),
			warns("spec.containerd.nvidiaGPU", "InstanceGroup/listed"), warns("spec.containerd.nvidiaGPU", "nvidia.com/gpu:NoSchedule"), spares("general")),
		row("kOps sets up no GPU on GCE", `general: {spec: {machineType: a2-highgpu-1g, `+gpus+`}}`, fails("spec.containerd.nvidiaGPU", "bring the driver")),
		row("GCE pools that never launch", `{general: {`+requiring(onGCE+"family In t2a")+`}, disk: {`+requiring(onGCE+"family In n4")+`, spec: {rootVolumeType: pd-standard}},
			prepaid: {`+requiring("karpenter.sh/capacity-type In reserved")+`}, wild: {`+excluding(`"*-micro"`)+`}}`,
			fails(patchedRequirements, "are arm64"), fails(patchedRequirements, "pd-standard"), fails(patchedRequirements, "no reservations on this cloud"), fails(exclusion, "*-micro")),
	})
}

func TestSpread(t *testing.T) {
	zones := setting("spread: zones")
	runCases(t, "aws", []renderCase{
		row("zones", `{general: {`+zones+`, spec: {machineType: m6i.large, minSize: 5, maxSize: 5, rollingUpdate: {maxSurge: 4}}},
			floor: {`+setting("{spread: zones, scaling: floor}")+`, spec: {minSize: 1, maxSize: 4}}, dynamic: {`+zones+`},
			unsaid: {spec: {machineType: m6i.large, minSize: 4, maxSize: 4}}, single: {spec: {machineType: m6i.large, minSize: 4, maxSize: 4, subnets: [a]}}}`,
			has("NodePool/general replicas", "3"), requires("general", "/zone In", "[us-east-1a]"), has("NodePool/general limits.nodes", `"5"`),
			has("NodePool/general-us-east-1b replicas", "2"), requires("general-us-east-1b", "/zone In", "[us-east-1b]"),
			has("NodePool/general-us-east-1b disruption.budgets[0].nodes", `"2"`), has("NodePool/general-us-east-1b template.spec.nodeClassRef.name", "general"),
			has("NodePool/floor-us-east-1b replicas", "0"), has("NodePool/floor-us-east-1b limits.nodes", `"1"`), requires("floor-burst", "/zone In", "null"),
			has("NodePool/unsaid replicas", "2"), has("NodePool/unsaid-us-east-1b replicas", "2"), has("NodePool/single replicas", "4"), warns(spreadField, "without static nodes"), spares("single"), spares("ingress")),
		row("one pool", `{general: {`+setting("spread: any")+`, spec: {minSize: 4}}, adopted: {`+setting("compatibility: kops-1.37")+`, spec: {minSize: 4}},
			`+strings.Repeat("n", 60)+`: {spec: {minSize: 4}}}`,
			has("NodePool/general replicas", "4"), has("NodePool/adopted replicas", "4"), warns(spreadField, "its name leaves no room")),
	})
	runCases(t, "gce", []renderCase{
		row("GCE", `ingress: {`+zones+`, spec: {zones: [us-central1-b, us-central1-a]}}`, quiet,
			requires("ingress", "/zone In", "[us-central1-a]"), requires("ingress-us-central1-b", "/zone In", "[us-central1-b]"), has("NodePool/ingress-us-central1-b replicas", "1")),
	})
}

func TestStaticGroupGoesToZeroAndBack(t *testing.T) {
	const zero = `ingress: {spec: {minSize: 0, maxSize: 0}}`
	if _, err := cloudup.Diff(t.Context(), example(t, "aws", zero), example(t, "aws")); err != nil {
		t.Error(err)
	}
	w := start(t, example(t, "aws"))
	w.apply(cloudup.ApplyOptions{})
	for _, step := range []struct {
		change   string
		replicas int64
	}{{zero, 0}, {"{}", 1}} {
		w.load(example(t, "aws", step.change))
		replaces, _ := planFor(w.apply(cloudup.ApplyOptions{}).Plan, "ingress")
		if got := fieldpath.Get(w.manifest().Groups["ingress"].NodePools[0].Object, "spec.replicas"); got != step.replicas || replaces {
			t.Errorf("%s: replicas is %v, and nodes are replaced: %t", step.change, got, replaces)
		}
	}
}

// The marks are in nodeup's config, which is built before the patched pools show that every type has a GPU.
func TestGPUMarksFollowAPatch(t *testing.T) {
	w := start(t, example(t, "aws", `general: {`+requiring(onAWS+"family In g5")+`, spec: {containerd: {nvidiaGPU: {enabled: true}}}}`))
	w.apply(cloudup.ApplyOptions{})
	config := w.files()[api.ConfigPath("general")]
	if hash := must(published.ConfigHash(w.manifest().Groups["general"].Script())); hash != published.HashOfConfig([]byte(config)) ||
		!strings.Contains(config, "nvidia.com/gpu:NoSchedule") || !strings.Contains(config, "kops.k8s.io/gpu") {
		t.Errorf("the script does not lead to a config with the GPU marks:\n%s", config)
	}
}

func TestOnlyAGroupThatAsksGetsAccelerators(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		prefix, family := map[string]string{"aws": onAWS, "gce": onGCE}[cloud], map[string]string{"aws": "g5", "gce": "g2"}[cloud]
		result := must(cloudup.Render(t.Context(), example(t, cloud, `{static: {spec: {minSize: 1}}, sized: {`+requiring(prefix+`cpu In "4"`)+`},
			family: {`+requiring(prefix+"family In "+family)+`}, counted: {`+requiring(prefix+"gpu-count Exists")+`}}`)))
		for name, group := range published.NewManifest(result.Objects).Groups {
			requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(must(api.As[karpv1.NodePool](group.NodePools[0])).Spec.Template.Spec.Requirements...)
			if allowed, want := requirements.Get(prefix+"gpu-count").Has("1"), !slices.Contains([]string{"general", "static", "sized"}, name); allowed != want {
				t.Errorf("on %s, %s may buy a GPU: %t", cloud, name, allowed)
			}
		}
	}
}
