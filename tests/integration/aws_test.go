package integration

import (
	"fmt"
	"strings"
	"testing"
)

func repeat(n int, format string) string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(entries, ", ")
}

func setting(text string) string {
	return fmt.Sprintf("metadata: {annotations: {kops-karpenter/settings: %q}}", text)
}

func TestAWSNetworkAndLaunch(t *testing.T) {
	const class = "NodeClass/general "
	runCases(t, "aws", []renderCase{
		row("the example", `{}`, quiet,
			has(class+"amiFamily", "Custom"), has(class+"instanceProfile", "nodes.shop.example.com"),
			has(class+"securityGroupSelectorTerms", "[{tags: {KubernetesCluster: shop.example.com, Name: nodes.shop.example.com}}]"),
			has(class+"tags[kops.k8s.io/instancegroup]", "general"), mentions(class+"userData", "InstanceGroupName: general", "- 10.20.0.10"),
			requires("general", "/instance-type In", "null"), requires("ingress", "/instance-type In", "[c5.large]"),
			has("NodePool/ingress template.metadata.labels.tier", "ingress"),
			has("NodePool/ingress template.spec.taints", "[{key: tier, value: ingress, effect: NoSchedule}]")),
		row("existing subnets", `{general: {spec: {subnets: [b]}}, cluster: {spec: {networkID: vpc-1a, networkCIDR: null, subnets: [
			{name: a, zone: us-east-1a, type: Public, id: subnet-a}, {name: b, type: Public, id: subnet-b}]}}}`,
			has(class+"subnetSelectorTerms", "[{id: subnet-b}]"), has("NodeClass/ingress subnetSelectorTerms", "[{id: subnet-a}, {id: subnet-b}]")),
		row("user data", `general: {spec: {additionalUserData: [{name: t.sh, type: text/x-shellscript, content: "#!/bin/sh\necho ready {{ .X }}\n---\n"}]}}`,
			mentions(class+"userData", "Content-Type: multipart/mixed", `filename="nodeup.sh"`, "echo ready {{ .X }}\n---\n"), notes("spec.additionalUserData", "can read")),
		row("too much user data", `general: {spec: {additionalUserData: [{name: t.sh, type: text/x-shellscript, content: `+strings.Repeat("x", 12000)+`}]}}`,
			fails("spec.additionalUserData", "16")),
		row("launch options", `general: {spec: {instanceMetadata: {httpPutResponseHopLimit: 2}, tenancy: dedicated, detailedInstanceMonitoring: true,
			securityGroupOverride: sg-1, additionalSecurityGroups: [sg-2], iam: {profile: "arn:aws:iam::123456789012:instance-profile/own"}, associatePublicIp: false}}`,
			has(class+"metadataOptions.httpPutResponseHopLimit", "2"), has(class+"metadataOptions.httpTokens", "required"),
			requires("general", "instance-tenancy In", "[dedicated]"), has(class+"detailedMonitoring", "true"), has("NodeClass/ingress detailedMonitoring", "null"),
			has(class+"securityGroupSelectorTerms", "[{id: sg-1}, {id: sg-2}]"), has(class+"instanceProfile", "own"), has(class+"associatePublicIPAddress", "false")),
		row("external load balancer", `general: {spec: {externalLoadBalancers: [{targetGroupArn: "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/t/1"}]}}`,
			fails("spec.externalLoadBalancers", "TargetGroupBinding")),
		row("SSH key", `ssh: true`, mentions(class+"userData", "ssh_authorized_keys", sshPublicKey), quiet),
		row("SSH key name", `cluster: {spec: {sshKeyName: ops}}`, warns("spec.sshKeyName", "ops")),
		row("volumes", `general: {spec: {rootVolumeSize: 18432, rootVolumeType: io2, volumes: [{device: /dev/xvdd, size: 50, type: gp3}],
			volumeMounts: [{device: /dev/xvdd, filesystem: ext4, path: /data}]}}`,
			has(class+"blockDeviceMappings", `[
				{deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 18432Gi, volumeType: io2, iops: 100, encrypted: true, deleteOnTermination: true}},
				{deviceName: /dev/xvdd, ebs: {volumeSize: 50Gi, volumeType: gp3, iops: 3000, throughput: 125, encrypted: true, deleteOnTermination: true}}]`)),
		row("kubelet", `general: {spec: {kubelet: {evictionHard: "memory.available<1Gi, containerfs.available<5%", kubeReserved: {cpu: 200m}, taints: ["a=b:NoSchedule"]}}}`,
			has(class+"kubelet", `{maxPods: 110, evictionHard: {memory.available: 1Gi, nodefs.available: 0%}, kubeReserved: {cpu: 300m, memory: "0", ephemeral-storage: 4Gi}}`),
			has("NodePool/general template.spec.taints", "[{key: a, value: b, effect: NoSchedule}]")),
		row("pods under the VPC CNI", `{cluster: {spec: {networking: {cilium: null, amazonvpc: {}}}}, large: {spec: {machineType: m5.8xlarge}}}`,
			has("NodeClass/ingress kubelet.maxPods", "null"), has("NodeClass/large kubelet.maxPods", "110"), notes("spec.kubelet.maxPods", "110"),
			has("NodePool/general template.spec.startupTaints", "null")),
		row("Cilium's taint", `general: {spec: {taints: ["node.cilium.io/agent-not-ready=true:NoSchedule"]}}`,
			has("NodePool/general template.spec.startupTaints", "[{key: node.cilium.io/agent-not-ready, effect: NoSchedule}]"),
			has("NodePool/general template.spec.taints", "null")),
		row("images", `{ssm: {spec: {image: "ssm:/some/current/ami-id"}}, wild: {spec: {image: "ubuntu/noble-*"}},
			followed: {`+setting("followImage: true")+`, spec: {image: "ssm:/some/current/ami-id"}},
			named: {`+setting("followImage: true")+`, spec: {image: "ubuntu/noble-*"}}, own: {`+setting("followImage: true")+`, spec: {image: mine}}}`,
			mentions("NodeClass/ssm amiSelectorTerms", "[map[id:ami-"), mentions("NodeClass/wild amiSelectorTerms", "[map[id:ami-"),
			has("NodeClass/followed amiSelectorTerms", "[{ssmParameter: /some/current/ami-id}]"),
			has("NodeClass/named amiSelectorTerms", `[{owner: "099720109477", name: noble-*}]`), has("NodeClass/own amiSelectorTerms", "[{owner: self, name: mine}]")),
		row("arm64", `general: {spec: {image: ubuntu/noble-arm64-1, mixedInstancesPolicy: {instances: [m6g.large, m5.large]}}}`,
			requires("general", "/arch In", "[arm64]"), requires("ingress", "/arch In", "[amd64]"), warns("spec.mixedInstancesPolicy.instances[1]", "m5.large")),
		row("no type fits the image", `general: {spec: {machineType: m6g.large}}`, fails("spec.machineType", "arm64")),
		row("GPUs", `{cluster: {spec: {containerd: {nvidiaGPU: {enabled: true}}}},
			all: {spec: {machineType: "g4dn.xlarge,g5.xlarge"}}, some: {spec: {mixedInstancesPolicy: {instances: [g5.xlarge, m5.large]}}}}`,
			has("NodePool/general template.spec.taints", "null"), has("NodePool/some template.metadata.labels[kops.k8s.io/gpu]", "null"),
			has("NodePool/all template.metadata.labels[kops.k8s.io/gpu]", `"1"`), has("NodePool/all template.spec.taints", "[{key: nvidia.com/gpu, effect: NoSchedule}]")),
		row("reserved tag", `general: {spec: {cloudLabels: {karpenter.sh/nodepool: x, team: shop}}}`,
			warns("spec.cloudLabels[karpenter.sh/nodepool]", "reserves"), has(class+"tags.team", "shop")),
	})
}

func TestAWSSizesAndPurchase(t *testing.T) {
	const split = "spec.mixedInstancesPolicy.onDemand"
	onePool := "cluster: {" + setting("spread: any") + "}"
	runCases(t, "aws", []renderCase{
		row("sizes", `{`+onePool+`, fixed: {spec: {minSize: 2, maxSize: 10}}, zero: {spec: {minSize: 0, maxSize: 10}},
			exact: {spec: {minSize: 3, maxSize: 3, machineType: m5.large}}, floor: {`+setting("scaling: floor")+`, spec: {minSize: 2, maxSize: 10}}}`,
			has("NodePool/fixed replicas", "2"), warns("spec.maxSize", "will not grow"),
			has("NodePool/zero replicas", "null"), has("NodePool/zero limits", `{nodes: "10", pods: "1100"}`),
			has("NodePool/exact replicas", "3"), has("NodePool/exact limits", `{nodes: "4"}`), requires("exact", "instance-cpu Gte", "null"),
			has("NodePool/floor replicas", "2"), has("NodePool/floor-burst replicas", "null"), has("NodePool/floor-burst limits", `{nodes: "8", pods: "880"}`),
			has("NodePool/floor-burst template.spec.nodeClassRef.name", "floor"), requires("floor-burst", "instance-cpu Gte", `["2"]`),
			requires("fixed", "instance-cpu Gte", `["2"]`), requires("fixed", "instance-memory Gte", `["4096"]`), notes("spec.machineType", "2 CPUs")),
		row("a patch chooses the size", `general:
  metadata: {annotations: {kops-karpenter/nodepool: "spec: {template: {spec: {requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [t3.small]}]}}}"}}
  spec: {minSize: 1, maxSize: null}`, requires("general", "instance-memory Gte", "null"), quiet),
		row("instance requirements", `general: {spec: {machineType: m5.large, mixedInstancesPolicy: {instanceRequirements:
			{cpu: {min: "2", max: "8"}, memory: {min: 4G, max: 16G}, excludedInstanceTypes: ["t3.*", m5.metal]}}}}`,
			requires("general", "instance-cpu Gte", `["2"]`), requires("general", "instance-cpu Lte", `["8"]`),
			requires("general", "instance-memory Gte", `["3815"]`), requires("general", "instance-memory Lte", `["15258"]`),
			requires("general", "instance-family NotIn", "[t3]"), requires("general", "instance-type NotIn", "[m5.metal]"),
			requires("general", "instance-type In", "null"), warns("spec.machineType", "not used")),
		row("spot", `{`+onePool+`, capped: {spec: {maxPrice: "0.05"}}, split: {spec: {mixedInstancesPolicy: {onDemandBase: 2, onDemandAboveBase: 90}}},
			policy: {spec: {maxPrice: "0.05", mixedInstancesPolicy: {instances: [m5.large]}}},
			floor: {`+setting("scaling: floor")+`, spec: {mixedInstancesPolicy: {onDemandBase: 2, onDemandAboveBase: 0}}}}`,
			requires("general", "capacity-type In", "[on-demand]"), requires("capped", "capacity-type In", "[spot]"), warns("spec.maxPrice", "no price cap"),
			requires("split", "capacity-type In", "[on-demand, spot]"), warns(split+"Base", "may be spot"), warns(split+"AboveBase", "90%"),
			requires("policy", "capacity-type In", "[on-demand]"), warns("spec.maxPrice", "has no effect"),
			has("NodePool/floor replicas", "2"), requires("floor", "capacity-type In", "[on-demand]"), requires("floor-burst", "capacity-type In", "[on-demand, spot]")),
		row("lifetime", `{general: {spec: {maxInstanceLifetime: 48h}}, short: {spec: {maxInstanceLifetime: 90m}}}`,
			has("NodePool/general template.spec.expireAfter", "48h"), has("NodePool/short template.spec.expireAfter", "1h30m"),
			has("NodePool/ingress template.spec.expireAfter", "Never"), notes("spec.maxInstanceLifetime", "budgets")),
		row("budgets", `{`+onePool+`, one: {spec: {rollingUpdate: {maxUnavailable: 1}}}, surge: {spec: {rollingUpdate: {maxUnavailable: 0, maxSurge: 2}}},
			none: {spec: {rollingUpdate: {maxUnavailable: 0}}}, sum: {spec: {rollingUpdate: {maxUnavailable: 2, maxSurge: 3}}},
			share: {spec: {minSize: 10, maxSize: 10, rollingUpdate: {maxUnavailable: 25%}}}, mix: {spec: {minSize: 10, rollingUpdate: {maxUnavailable: 25%, maxSurge: 1}}},
			even: {spec: {minSize: 4, rollingUpdate: {maxUnavailable: 50%}}}, odd: {`+setting("scaling: floor")+`, spec: {minSize: 3, maxSize: 9, rollingUpdate: {maxUnavailable: 50%}}},
			held: {spec: {rollingUpdate: {drainAndTerminate: false}}}, manual: {`+setting("rollout: manual")+`}}`,
			has("NodePool/one disruption.budgets[0]", `{nodes: "1", reasons: [Drifted]}`), has("NodePool/surge disruption.budgets[0].nodes", `"2"`),
			has("NodePool/none disruption.budgets[0].nodes", `"1"`), has("NodePool/sum disruption.budgets[0].nodes", `"5"`),
			has("NodePool/share disruption.budgets[0].nodes", `"2"`), has("NodePool/share limits.nodes", `"12"`), has("NodePool/even disruption.budgets[0].nodes", "50%"),
			has("NodePool/odd disruption.budgets[0].nodes", `"1"`), has("NodePool/odd-burst disruption.budgets[0].nodes", "50%"), has("NodePool/mix disruption.budgets[0].nodes", `"3"`),
			has("NodePool/held disruption.budgets[0].nodes", `"0"`), has("NodePool/general disruption.consolidateAfter", "1m"),
			has("NodePool/manual disruption.budgets", `[{nodes: "0", reasons: [Drifted]}, {nodes: 10%, reasons: [Empty, Underutilized, Unhealthy]}]`)),
		row("autoscaling fields", `general: {spec: {autoscalePriority: 40, instanceProtection: true, autoscale: false}}`,
			has("NodePool/general weight", "40"), has("NodePool/general disruption.consolidateAfter", "Never"), warns("spec.autoscale", "still scales")),
	})
}

func TestAWSBadInput(t *testing.T) {
	runCases(t, "aws", []renderCase{
		row("all at once", `{general: {spec: {taints: ["a=b"], nodeLabels: {a: "{{ .Secret }}"}, cloudLabels: {`+repeat(60, "k%d: v")+`}}},
			`+strings.Repeat("n", 64)+`: {}, ingress: {spec: {kubelet: {evictionHard: memory.available}, taints: ["a=b:NoSchedule", "a=c:NoSchedule"], tenancy: host}}}`,
			fails("spec.taints[0]", "effect"), fails("spec.nodeLabels[a]", "value"), fails("spec.cloudLabels", "50"), fails("metadata.name", "64"),
			fails("spec.kubelet.evictionHard", "memory.available"), fails("spec.taints[1]", "twice"), fails("spec.tenancy", "host")),
		row("dedicated t2", `general: {spec: {machineType: t2.medium, tenancy: dedicated}}`, fails("spec.tenancy", "t2.medium")),
		row("role", `general: {spec: {role: Bastion}}`, fails("spec.role", "InstanceGroup/general")),
		row("not enabled", `cluster: {spec: {karpenter: null}}`, fails("spec.karpenter.enabled", "Cluster/shop.example.com")),
		row("no IRSA", `cluster: {spec: {iam: {useServiceAccountExternalPermissions: false}}}`, fails("spec.iam.useServiceAccountExternalPermissions", "true")),
		row("no iam block", `cluster: {spec: {iam: null}}`, fails("spec.iam", "missing")),
		row("another cloud", `cluster: {spec: {cloudProvider: hetzner}}`, fails("spec.cloudProvider", "hetzner")),
		row("images", `{general: {spec: {image: "https://x/y"}}, a: {spec: {image: "ssm:"}}, b: {spec: {image: owner/}}, c: {spec: {image: null}}}`,
			fails("spec.image", "https://x/y"), fails("spec.image", `"ssm:"`), fails("spec.image", "owner/"), fails("spec.image", "unset")),
		row("what kOps refuses", `{general: {spec: {subnets: [c], rootVolumeType: fast}}, ingress: {spec: {maxSize: 1, machineType: large}}}`,
			fails("spec.subnets[0]", "Not found"), fails("spec.rootVolumeType", "fast"), fails("spec.maxSize", "below"), fails("spec.machineType", "large")),
		row("static without its gate", `cluster: {spec: {karpenter: {featureGates: NodeRepair=true}}}`, fails("spec.minSize", "StaticCapacity")),
		row("burst name", `{general: {`+setting("scaling: floor")+`, spec: {minSize: 1}}, general-burst: {}}`, fails("metadata.name", "general-burst")),
	})
}

// Render takes any valid spec, whatever it says exists and wherever its state is.
func TestRenderTakesAnyAWSSpec(t *testing.T) {
	rendered := has("NodePool/ingress replicas", "1")
	runCases(t, "aws", []renderCase{
		row("China, public DNS, default channel", `{general: {spec: {image: null}}, cluster: {spec: {channel: null, topology: {dns: {type: Public}}, api: {loadBalancer: null, dns: {}},
			kubernetesVersion: 1.32.99, configBase: "do://space/shop", subnets: [{name: a, zone: cn-north-1a, type: Public}, {name: b, zone: cn-north-1b, type: Public}]}}}`, rendered),
		row("private DNS, NAT gateway, secrets", `cluster: {spec: {topology: {dns: {type: Private}}, dnsZone: Z123, configBase: /var/state, encryptionConfig: true, networkID: vpc-1,
			assets: {fileRepository: "s3://files/kops"}, networking: {cilium: {enableEncryption: true}}, subnets: [
			{name: a, zone: eu-west-1a, type: Private, egress: nat-1}, {name: b, zone: eu-west-1b, type: Private, egress: tgw-1}, 
			{name: ua, zone: eu-west-1a, type: Utility}, {name: ub, zone: eu-west-1b, type: Utility}]}}`,
			rendered, has("NodeClass/general associatePublicIPAddress", "false")),
		row("no ranges", `cluster: {spec: {networkCIDR: null, nonMasqueradeCIDR: null, subnets: [{name: a, zone: us-east-1a, type: Public}, {name: b, zone: us-east-1b, type: Public}]}}`, rendered),
		row("IPv6", `cluster: {spec: {nonMasqueradeCIDR: "::/0", cloudControllerManager: {}, subnets: [
			{name: a, zone: us-east-1a, type: Public, ipv6CIDR: /64#1}, {name: b, zone: us-east-1b, type: Public, ipv6CIDR: /64#2}]}}`,
			has("NodeClass/general metadataOptions.httpProtocolIPv6", "enabled")),
	})
}
