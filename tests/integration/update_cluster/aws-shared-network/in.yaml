apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: shop.example.com
spec:
  api:
    loadBalancer: {class: Network, type: Public}
  authorization: {rbac: {}}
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
  networkID: vpc-0123
  networkCIDR: 10.20.0.0/16
  networking: {kindnet: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  serviceAccountIssuerDiscovery:
    discoveryStore: s3://discovery/shop.example.com
    enableAWSOIDCProvider: true
  subnets:
  - {name: a, zone: us-east-1a, type: Public, cidr: 10.20.0.0/19, id: subnet-0aaa}
  - {name: b, zone: us-east-1b, type: Public, cidr: 10.20.32.0/19, id: subnet-0bbb}
  topology: {dns: {type: None}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: control-plane
  labels: {kops.k8s.io/cluster: shop.example.com}
spec: {role: Master, image: ami-0aaaaaaaaaaaaaaa1, machineType: m5.large, minSize: 1, maxSize: 1, subnets: [a]}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: workers
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  manager: Karpenter
  image: ubuntu/ubuntu-noble-24.04-arm64-server-*
  subnets: [b]
  additionalSecurityGroups: [sg-0extra]
  tenancy: dedicated
