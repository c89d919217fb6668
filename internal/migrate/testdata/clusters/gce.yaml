apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com}
spec:
  api: {loadBalancer: {type: Public}}
  channel: none
  cloudProvider: gce
  project: shop-project
  configBase: gs://state/shop.example.com
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  - {name: events, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  iam: {legacy: false}
  karpenter: {enabled: true, image: "registry.example.com/karpenter:1"}
  kubelet: {anonymousAuth: false}
  kubernetesVersion: 1.34.3
  networking: {cilium: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  subnets:
  - {name: main, region: us-central1, type: Public, cidr: 10.0.16.0/20}
  topology: {dns: {type: None}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: control-plane}
spec: {role: Master, image: images/one, machineType: e2-medium, subnets: [main], zones: [us-central1-a]}
