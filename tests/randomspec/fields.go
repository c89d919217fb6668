package randomspec

type choices = []string

const kmsKey = "arn:aws:kms:us-east-1:123456789012:key/<1-9>"

var commonFields = []option{
	{70, choices{"maxSize: <5-40>", "minSize: <0-3>\nmaxSize: <3-9>", "minSize: <1-5>"}, choices{"maxSize: -1", "minSize: 2147483647\nmaxSize: 2147483647", "maxSize: 0"}},
	{40, choices{"nodeLabels: {tier: t<1-9>}", `nodeLabels: {example.com/on: "<true|010|null|>", node-role.kubernetes.io/batch: ""}`},
		choices{"nodeLabels: {a: <x*64>}", "nodeLabels: {<x|>karpenter.sh/<a|nodepool|capacity-type>: spot}", "nodeLabels: {kubernetes.io/<hostname|arch>: a}", `nodeLabels: {"a b": "{{ c }}"}`}},
	{35, choices{`taints: ["team=t<1-9>:<NoSchedule|NoExecute|PreferNoSchedule>"]`, `taints: ["example.com/a:NoSchedule", "b=:NoExecute"]`},
		choices{`taints: ["a=b"]`, `taints: ["a=b:NoSchedule", "a=c:NoSchedule"]`, `taints: ["<-a|a.|A_b|/a>=<b-|b|a.b>:NoSchedule"]`, `taints: ["a=b:noschedule"]`}},
	{30, choices{"kubelet: {maxPods: <20-110>}", "kubelet: {kubeReserved: {cpu: <50-500>m}, systemReserved: {memory: <1-3>Gi}}",
		`kubelet: {evictionHard: "memory.available<<100-900>Mi,nodefs.available<5%"}`, `kubelet: {taints: ["k=v:NoSchedule"]}`},
		choices{"kubelet: {maxPods: <0|-1>}", `kubelet: {kubeReserved: {<cpu|gpu>: "<-1|lots|1e3|1.5.>"}}`, `kubelet: {evictionHard: "<containerfs|memory>.available<<5%|101%|-1|1.5%>"}`}},
	{20, choices{"maxInstanceLifetime: <24-900>h"}, choices{"maxInstanceLifetime: <1500ms|0s|-1h|2562047h>"}},
	{25, choices{"rollingUpdate: {maxUnavailable: <1-3>}", "rollingUpdate: {maxSurge: <1-3>, maxUnavailable: <1-99>%}", "rollingUpdate: {drainAndTerminate: false}"},
		choices{"rollingUpdate: {maxSurge: <150%|0|2147483647>, maxUnavailable: <0|80%|2147483647>}"}},
	{15, choices{"autoscalePriority: <1-100>"}, choices{"autoscalePriority: <-1|101>"}},
	{10, choices{"instanceProtection: true"}, nil},
	{15, choices{"compressUserData: true"}, nil},
	{30, choices{"associatePublicIp: <true|false>"}, nil},
	{40, choices{"rootVolumeSize: <20-2000>", "rootVolumeSize: 1024"}, choices{"rootVolumeSize: <0|5|18432|64001|-1>"}},
	{25, choices{`additionalUserData: [{name: <a|z>.sh, type: text/x-shellscript, content: "#!/bin/sh\necho '{{ <1-999> }}' ${HOME}\n---\n"}]`},
		choices{"additionalUserData: [{name: a.sh, type: text/x-shellscript, content: <x*12000>}]", "additionalUserData: [{name: a, type: text/cloud-config, content: a}]"}},
}

var awsFields = []option{
	{100, choices{"image: ami-0aaaaaaaaaaaaaaa1"}, nil},
	{100, choices{"subnets: [<a|b|a, b>]"}, nil},
	{70, choices{"machineType: <m5.large|c5.large|t3.medium>"}, nil},
	{40, choices{"rootVolumeType: <gp2|gp3|io1|io2>"}, choices{"rootVolumeType: <gp4|st1|GP3>"}},
	{25, choices{"rootVolumeIops: <50-9000>"}, choices{"rootVolumeIops: -1"}},
	{25, choices{"rootVolumeThroughput: <100-700>"}, choices{"rootVolumeThroughput: <-1|99999>"}},
	{30, choices{"rootVolumeEncryption: <true|false>"}, nil},
	{25, choices{"rootVolumeEncryptionKey: " + kmsKey}, nil},
	{15, choices{"rootVolumeOptimization: <true|false>"}, nil},
	{30, choices{
		"volumes: [{device: /dev/xvdd, size: <1-500>}]",
		"volumes: [{device: /dev/xvdd, size: 50, type: <gp2|gp3|io1|io2>, iops: <3000-5000>, encrypted: <true|false>, deleteOnTermination: <true|false>}]",
		"volumes: [{device: /dev/xvdd, size: 10, type: gp3, throughput: <125-500>}, {device: /dev/xvde, size: 500, type: st1, key: " + kmsKey + "}]",
	}, choices{"volumes: [{device: /dev/xvdd, size: <0|70000|18432>, type: <gp3|ssd>}]", "volumes: [{device: /dev/<xvda|sda1>, size: 1}]"}},
	{25, choices{`maxPrice: "0.<01|25>"`}, nil},
	{10, choices{"spotDurationInMinutes: <60|120>"}, nil},
	{15, choices{"instanceInterruptionBehavior: <terminate|stop|hibernate>"}, nil},
	{15, choices{"cpuCredits: <standard|unlimited>"}, nil},
	{25, choices{"tenancy: <default|dedicated>"}, choices{"tenancy: host"}},
	{25, choices{"detailedInstanceMonitoring: <true|false>"}, nil},
	{30, choices{"instanceMetadata: {httpPutResponseHopLimit: <1-64>}", "instanceMetadata: {httpTokens: <optional|required>}"},
		choices{"instanceMetadata: {httpPutResponseHopLimit: <0|65>}"}},
	{25, choices{"additionalSecurityGroups: [sg-0a<1-9>, sg-0b<1-9>]"}, choices{"additionalSecurityGroups: [sg-<A|_|>]"}},
	{15, choices{"securityGroupOverride: sg-0c<1-9>"}, choices{`securityGroupOverride: "<nodes|>"`}},
	{15, choices{"iam: {profile: arn:aws:iam::123456789012:instance-profile/p<1-9>}"}, nil},
	{40, choices{`cloudLabels: {team: "t<1-9>", "Cost Centre": "<a: b|{{ x }}|---|>"}`, "cloudLabels: {karpenter.sh/<discovery|nodeclaim>: x}"},
		choices{"cloudLabels: {<x*129>: a}", "cloudLabels: {a: <x*257>}", `cloudLabels: {"<aws:a|eks:eks-cluster-name|kubernetes.io/clusters|>": a}`}},
	{25, choices{"mixedInstancesPolicy: {instances: [m5.large, c5.large], onDemandBase: <0-2>, onDemandAboveBase: <0|50|100>}",
		`mixedInstancesPolicy: {instanceRequirements: {cpu: {min: "2", max: "<2-64>"}, memory: {min: <1-8>G}, excludedInstanceTypes: ["t2.*"]}}`},
		choices{`mixedInstancesPolicy: {instanceRequirements: {cpu: {min: "<-1|1e30|500m>"}, excludedInstanceTypes: ["<*.metal|a b|m5.large>"]}}`}},
}

var gceFields = []option{
	{100, choices{"image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615"}, nil},
	{100, choices{"subnets: [main]"}, nil},
	{100, choices{"zones: [us-central1-<a|b|a, us-central1-b>]"}, nil},
	{70, choices{"machineType: <e2-medium|n2-standard-2|n1-standard-4>"}, nil},
	{40, choices{"rootVolumeType: <pd-standard|pd-balanced|pd-ssd>", "rootVolumeType: pd-extreme\nrootVolumeIops: <2500-9000>"},
		choices{"rootVolumeType: <gp3|hyperdisk-balanced|pd-ssd>\nrootVolume<Iops|Throughput>: 3000"}},
	{15, choices{"rootVolumeEncryptionKey: projects/shop-project/locations/us/keyRings/r/cryptoKeys/k<1-9>"}, choices{"rootVolumeEncryptionKey: " + kmsKey}},
	{35, choices{"gcpProvisioningModel: <SPOT|STANDARD>"}, nil},
	{40, choices{`cloudLabels: {team: "t<1-9>", cost_centre: "<a-b|>"}`}, choices{"cloudLabels: {<Team|1a|a.b|karpenter-sh-nodepool>: a}", "cloudLabels: {a: <x*64>}"}},
	{5, nil, choices{"guestAccelerators: [{acceleratorType: nvidia-tesla-t4, acceleratorCount: 1}]"}},
}

var settings = []option{
	{20, choices{"rollout: <manual|drift>"}, choices{"rollout: never"}},
	{60, choices{"scaling: floor"}, nil},
	{10, choices{"followImage: true"}, nil},
	{10, choices{"compatibility: kops-1.37"}, nil},
}

var poolPatches = []option{
	{20, choices{"weight: <1-100>"}, choices{"weight: <0|101|1.5|high|3000000000>"}},
	{20, choices{`limits.cpu: "<1-999>"`, "limits.memory: <1-999>Gi", "limits.nodes: <50-99>"}, choices{"limits.cpu: <0.5|many|true|[]>", `limits: {example.com/a: "<1e|-1>"}`}},
	{25, choices{"disruption.consolidationPolicy: <WhenEmpty|WhenEmptyOrUnderutilized>"}, choices{"disruption.consolidationPolicy: <WhenUnderutilized|Balanced>"}},
	{25, choices{"disruption.consolidateAfter: <0s|5m|1h30m|Never>"}, choices{"disruption.consolidateAfter: <5|1d|1.5h|null|never>"}},
	{30, choices{`disruption.budgets: [{nodes: "<0-100><%|>"}]`, `disruption.budgets: [{nodes: "0", schedule: "<0 9 * * mon-fri|@daily>", duration: <8h|90m>, reasons: [<Empty|Drifted>]}]`,
		`/spec/disruption/budgets/-: {nodes: "<1-9>"}`},
		choices{`disruption.budgets: [{nodes: <1|"101%"|"-1"|null>}]`, `disruption.budgets: [{nodes: "0", schedule: "<0 9 * *|0 9 * * *|61 * * * *>", duration: <8h|30s|null>}]`,
			`disruption.budgets: [{nodes: "1", reasons: [<Expired|Unhealthy|Empty, Empty>]}]`, "/spec/disruption/budgets/-: {nodes: null}"}},
	{25, choices{"template.spec.requirements: [{key: example.com/k<1-3>, operator: <In|NotIn>, values: [a, b]}]", "template.spec.requirements: [{key: example.com/k, operator: Exists}]",
		"template.spec.requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand], minValues: <1-2>}]"},
		choices{`template.spec.requirements: [{key: "<a|karpenter.sh/a|karpenter.k8s.aws/a|karpenter.k8s.gcp/a|kubernetes.io/hostname|>", operator: <In|Gt|Lte|Is>, values: [<|a|"1"|1|"1", "2"|"-1">]}]`,
			"template.spec.requirements: [{key: a, operator: In, values: [a], minValues: <0|2|51>}]"}},
	{15, choices{"template.spec.startupTaints: [{key: example.com/wait, effect: <NoSchedule|NoExecute>}]"},
		choices{`template.spec.startupTaints: [{key: "<a|a b|>", value: "<|b|-b>", effect: <NoSchedule|Never|null>, timeAdded: <null|now>}]`}},
	{15, choices{"template.spec.<expireAfter|terminationGracePeriod>: <48h|10m>"}, choices{"template.spec.<expireAfter|terminationGracePeriod|ttl>: <Never|30d|600>"}},
	{15, choices{"template.metadata.<labels|annotations>: {example.com/a: b}", "/metadata/annotations: {example.com/a: b}"},
		choices{`template.metadata.<labels|annotations|name>: {"<a|a b|x.karpenter.sh/a>": <1|b|"b c"|true>}`, `/metadata/<labels/a|annotations>: <1|"b c"|{"a b": c}|{a: 1}>`}},
}

var awsClassPatches = []option{
	{15, choices{"ipPrefixCount: <0-3>"}, choices{"ipPrefixCount: <-1|one|3000000000>"}},
	{15, choices{"instanceStorePolicy: RAID0"}, choices{"instanceStorePolicy: raid0"}},
	{15, choices{"capacityReservationSelectorTerms: [<{id: cr-0a1}|{tags: {team: a}}>]"}, choices{"capacityReservationSelectorTerms: [<{}|{id: a}|{id: cr-1, tags: {a: b}}|{tags: {a: ''}}>]"}},
	{15, choices{"tags: {example.com/a: b}"}, choices{"tags: {<a|karpenter.sh/nodepool|kubernetes.io/cluster/x>: <1|b>}"}},
	{15, choices{"kubelet.podsPerCore: <1-9>", "kubelet.evictionHard: {nodefs.available: 5%}"}, choices{"kubelet.<podsPerCore|maxPod>: <-1|a>"}},
	{15, choices{"metadataOptions.httpEndpoint: <enabled|disabled>", "connectionTracking.udpTimeout: <30-60>", "placementGroupSelector.name: p"},
		choices{"metadataOptions.httpEndpoint: <true|off>", "connectionTracking: {}", "placementGroupSelector: {name: p, id: pg-1}", "role: nodes", "instanceProfile: <null|''>"}},
	{10, choices{"/spec/blockDeviceMappings/-: {deviceName: /dev/xvdf, ebs: {volumeSize: <1-99>Gi}}"},
		choices{"/spec/blockDeviceMappings/-: {deviceName: /dev/xvdf, rootVolume: <true|false>, ebs: {volumeSize: <10|1Mi|18Ti|1Ti|null>}}", "/spec/subnetSelectorTerms: [<|{}|{id: a}>]"}},
}

var gceClassPatches = []option{
	{20, choices{"shieldedInstanceConfig.enableSecureBoot: <true|false>"}, choices{"shieldedInstanceConfig.<enableSecureBoot|secureBoot>: <1|true>"}},
	{15, choices{"confidentialInstanceType: <SEV|SEV_SNP|TDX>", "gpuDriverVersion: <latest|disabled>"}, choices{"confidentialInstanceType: <sev|true>", "gpuDriverVersion: newest", "imageFamily: Debian"}},
	{20, choices{"labels: {env: prod}", "metadata: {enable-oslogin: 'TRUE'}"}, choices{"<labels|metadata>: {<a|user-data|karpenter.sh/nodepool>: <1|b>}"}},
	{20, choices{"kubeletConfiguration.podsPerCore: <1-9>", "kubeletConfiguration.evictionHard: {nodefs.available: 5%}"},
		choices{"kubeletConfiguration.<podsPerCore|maxPods|imageGCHighThresholdPercent>: <-1|101|a>", "kubeletConfiguration.evictionSoft<|GracePeriod>: {memory.available: <5%|1m>}",
			"kubeletConfiguration: {imageGCHighThresholdPercent: 50, imageGCLowThresholdPercent: 60}"}},
	{10, choices{"networkConfig.additionalNetworkInterfaces: [{subnetwork: s}]"}, choices{"networkConfig.additionalNetworkInterfaces: [{network: s}]", "subnetRangeName: <Pods|''>", "serviceAccount: <a@b.c|''>"}},
	{15, choices{"/spec/networkTags/-: web", "/spec/disks/-: {boot: false, category: pd-ssd, sizeGiB: <10-99>}"},
		choices{"/spec/networkTags/-: <Web|1|a.b>", "/spec/disks/-: {boot: <true|false>, category: <ssd|pd-ssd>, sizeGiB: <1|10>, <provisionedIOPS|kmsKeyName|secondaryBootMode>: <1|a>}"}},
}
