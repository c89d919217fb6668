package integration

import (
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func TestGCEMapping(t *testing.T) {
	const class = "NodeClass/general "
	runCases(t, "gce", []renderCase{
		row("the example", `{}`, quiet,
			has("NodePool/general template.metadata.labels", `{node-role.kubernetes.io/node: "", kops.k8s.io/instancegroup: general}`),
			requires("ingress", "/zone In", "[us-central1-a]"), requires("ingress", "/arch In", "[amd64]"),
			requires("general", "disk-type.gke.io/pd-balanced In", `["true"]`), requires("general", "/instance-type In", "null"),
			has(class+"imageSelectorTerms", "[{id: projects/ubuntu-os-cloud/global/images/ubuntu-2404-noble-amd64-v20260615}]"),
			has(class+"disks", "[{boot: true, category: pd-balanced, sizeGiB: 128}]"),
			has(class+"kubeletConfiguration.maxPods", "64"), has("NodeClass/ingress kubeletConfiguration.maxPods", "110"),
			has("NodeClass/ingress labels", "{k8s-io-cluster-name: shop-example-com, k8s-io-instance-group: ingress, k8s-io-role-node: node}"),
			has(class+"metadata", "{kops-k8s-io-instance-group-name: general}"), has(class+"networkTags", "[shop-example-com-k8s-io-role-node]"),
			has(class+"serviceAccount", "node-shop-example-com@shop-project.iam.gserviceaccount.com"), has(class+"shieldedInstanceConfig", "{enableVtpm: true}"),
			has(class+"networkConfig", "{enablePrivateNodes: false, subnetwork: projects/shop-project/regions/us-central1/subnetworks/main-shop-example-com}"),
			has(class+"subnetRangeName", "null"), mentions(class+"startupScript", "InstanceGroupName: general", "- 10.0.16.10")),
		row("alias ranges", `cluster: {spec: {networking: {cilium: null, gce: {}}}}`, has(class+"subnetRangeName", "pods-shop-example-com")),
		row("kindnet", `cluster: {spec: {networking: {cilium: null, kindnet: {}}, kubeControllerManager: {nodeCIDRMaskSize: 24}}}`,
			has(class+"subnetRangeName", "pods-shop-example-com"), warns("spec.kubeControllerManager.nodeCIDRMaskSize", "64 pods get a /25")),
		row("disks", `{general: {spec: {machineType: n4-standard-4}}, both: {spec: {machineType: "c3-standard-4,n2-standard-4"}}}`,
			has(class+"disks[0].category", "hyperdisk-balanced"), has("NodeClass/both disks[0].category", "pd-balanced"), notes("spec.rootVolumeType", "hyperdisk-balanced")),
		row("shared VPC", `cluster: {spec: {networkID: host-project/net, subnets: [{name: main, region: us-central1, type: Private, id: shared}]}}`,
			has(class+"networkConfig", "{enablePrivateNodes: true, subnetwork: projects/host-project/regions/us-central1/subnetworks/shared}")),
		row("private nodes and SSH", `{ssh: true, general: {spec: {associatePublicIp: false}}}`,
			has(class+"networkConfig.enablePrivateNodes", "true"), has(class+"metadata.ssh-keys", `"ubuntu: `+sshPublicKey+`"`)),
		row("spot", `{general: {spec: {gcpProvisioningModel: SPOT, kubelet: {shutdownGracePeriod: 0s, shutdownGracePeriodCriticalPods: 0s}}}, ingress: {spec: {maxPrice: "0.1"}}}`,
			requires("general", "capacity-type In", "[spot]"), warns("spec.kubelet.shutdownGracePeriod", "preemption"),
			requires("ingress", "capacity-type In", "[on-demand]"), notes("spec.maxPrice", "no meaning")),
		row("own arm64 image", `general: {spec: {image: ours, machineType: t2a-standard-2}}`,
			has(class+"imageSelectorTerms", "[{id: projects/shop-project/global/images/ours}]"), requires("general", "/arch In", "[arm64]")),
		row("families that cannot boot from the disk", `{general: {spec: {mixedInstancesPolicy: {instanceRequirements: {excludedInstanceTypes: ["e2-*"]}}}}}`,
			requires("general", "/instance-family NotIn", "[a4, a4x, c4, c4a, c4d, c4n, e2, g4, h4d, m4, n4, n4a, n4d, x4]")),
		row("arm64 of any type", `general: {spec: {image: ubuntu-os-cloud/ubuntu-2404-noble-arm64-v20260615}}`,
			has(class+"disks[0].category", "hyperdisk-balanced"), mentions("NodePool/general template.spec.requirements", "t2a")),
		row("types that the provider misjudges", `{general: {spec: {machineType: h4d-standard-192}}, ingress: {spec: {machineType: g2-standard-48}}}`,
			warns("spec.machineType", "has none for h4d-standard-192"), warns("spec.machineType", "counts the 4 GPUs of g2-standard-48 as one")),
		row("the list of ranges of later providers", `{cluster: {spec: {networking: {cilium: null, gce: {}}}},
			general: {metadata: {annotations: {kops-karpenter/nodeclass: "spec: {subnetRangeNames: [a, b]}"}}}}`, has(class+"subnetRangeName", "null")),
		row("no iam block, public DNS", `cluster: {spec: {iam: null, topology: {dns: {type: Public}}}}`, has("NodePool/ingress replicas", "2")),
	})
}

func TestAChangeOfTheKubeletIsOneCause(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		result := must(cloudup.Diff(t.Context(), example(t, cloud), example(t, cloud, `ingress: {spec: {kubelet: {maxPods: 50, kubeReserved: {memory: 1Gi}}}}`)))
		if _, reasons := planFor(result.Plan, "ingress"); reasons != "kubelet.kubeReserved changed; kubelet.maxPods changed" {
			t.Errorf("%s: the causes are %q", cloud, reasons)
		}
	}
}

func TestTheLeastSizeIsNoCauseOfItsOwn(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		result := must(cloudup.Diff(t.Context(), example(t, cloud), example(t, cloud, `ingress: {spec: {machineType: null}}`)))
		if _, reasons := planFor(result.Plan, "ingress"); strings.Contains(reasons, "instanceRequirements") || strings.Count(reasons, "machineType") != 1 {
			t.Errorf("%s: the causes are %q", cloud, reasons)
		}
	}
}

func TestGCEBadInput(t *testing.T) {
	runCases(t, "gce", []renderCase{
		row("kubenet", `cluster: {spec: {networking: {cilium: null, kubenet: {}}}}`, fails("spec.networking.kubenet", "IP forwarding")),
		row("calico", `cluster: {spec: {networking: {cilium: null, calico: {}}}}`, fails("spec.networking.calico.ipipMode", "Always")),
		row("IPv6", `cluster: {spec: {nonMasqueradeCIDR: "::/0"}}`, fails("spec.nonMasqueradeCIDR", "IPv6")),
		row("no image for the controller", `cluster: {spec: {karpenter: {image: null}}}`, fails("spec.karpenter.image", "self-hosted")),
		row("groups", `{a.b: {}, `+strings.Repeat("n", 48)+`: {}, control-plane: {spec: {cloudLabels: {karpenter-sh-nodepool: x}}},
			general: {spec: {guestAccelerators: [{acceleratorType: nvidia-l4, acceleratorCount: 1}], additionalUserData: [{name: c, type: text/cloud-config, content: x}],
				cloudLabels: {Team: x, goog-k8s-cluster-name: x}, zones: [europe-west1-b]}},
			ingress: {spec: {machineType: n4-standard-2, rootVolumeType: pd-standard}}}`,
			fails("metadata.name", "dot"), fails("metadata.name", "47"), fails("spec.guestAccelerators", "cannot attach"), fails("spec.additionalUserData[0].type", "startup script"),
			fails("spec.cloudLabels[Team]", "lowercase"), fails("spec.cloudLabels[goog-k8s-cluster-name]", "deletes"), fails("spec.cloudLabels[karpenter-sh-nodepool]", "control-plane"),
			fails("spec.zones[0]", "region"), fails("spec.rootVolumeType", "cannot boot")),
		row("images and types", `{general: {spec: {image: projects/p/global/images/i, zones: null}}, ingress: {spec: {machineType: n2-custom-2-4096}}, control-plane: {spec: {image: a/b/c}}}`,
			fails("spec.image", "InstanceGroup/general"), fails("spec.image", "InstanceGroup/control-plane"), fails("spec.machineType", "custom"), fails("spec.zones", "Required")),
	})
}
