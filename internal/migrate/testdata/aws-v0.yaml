---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec:
  role: Node
  manager: Karpenter
  image: ami-0123
  machineType: m5.large
  minSize: 2
  maxSize: 2
  subnets: [b]
  rootVolumeSize: 64
  taints: ["team=a:NoSchedule"]
  nodeLabels: {team: a}
---
apiVersion: karpenter.sh/v1alpha5
kind: Provisioner
metadata: {name: nodes}
spec:
  providerRef: {name: nodes}
  consolidation: {enabled: true}
  labels: {team: a}
  taints: [{key: team, value: a, effect: NoSchedule}]
  startupTaints: [{key: node.cloudprovider.kubernetes.io/uninitialized, effect: NoSchedule}]
  requirements:
  - {key: kubernetes.io/arch, operator: In, values: [amd64]}
  - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
  - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
---
apiVersion: karpenter.k8s.aws/v1alpha1
kind: AWSNodeTemplate
metadata: {name: nodes}
spec:
  launchTemplate: nodes.shop.example.com
  subnetSelector: {kops.k8s.io/instance-group/nodes: "*", kubernetes.io/cluster/shop.example.com: "*"}
---
apiVersion: karpenter.sh/v1alpha5
kind: Provisioner
metadata: {name: second}
spec:
  provider: {launchTemplate: nodes.shop.example.com, subnetSelector: {aws-ids: "subnet-01,subnet-02"}}
  ttlSecondsAfterEmpty: 30
  ttlSecondsUntilExpired: 604800
  limits: {resources: {cpu: "100"}}
  weight: 10
  kubeletConfiguration: {maxPods: 20, clusterDNS: [10.0.0.2]}
