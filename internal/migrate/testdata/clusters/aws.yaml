apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com}
spec:
  api: {loadBalancer: {class: Network, type: Public}}
  channel: none
  cloudProvider: aws
  configBase: s3://state/shop.example.com
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  - {name: events, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  iam: {useServiceAccountExternalPermissions: true}
  karpenter: {enabled: true}
  kubelet: {anonymousAuth: false}
  kubernetesVersion: 1.34.3
  networkCIDR: 10.0.0.0/16
  networking: {cilium: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  serviceAccountIssuerDiscovery: {discoveryStore: s3://discovery/shop.example.com, enableAWSOIDCProvider: true}
  subnets:
  - {name: a, zone: us-east-1a, type: Public, cidr: 10.0.0.0/20}
  - {name: b, zone: us-east-1b, type: Public, cidr: 10.0.16.0/20}
  topology: {dns: {type: None}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: control-plane}
spec: {role: Master, image: ami-0123, machineType: m5.large, subnets: [a]}
