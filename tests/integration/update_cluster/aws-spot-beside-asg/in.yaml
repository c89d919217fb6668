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
  clusterAutoscaler: {enabled: true}
  karpenter: {enabled: true}
  kubelet: {anonymousAuth: false}
  kubernetesVersion: 1.34.3
  networkCIDR: 10.20.0.0/16
  networking: {cilium: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  serviceAccountIssuerDiscovery:
    discoveryStore: s3://discovery/shop.example.com
    enableAWSOIDCProvider: true
  subnets:
  - {name: a, zone: us-east-1a, type: Public, cidr: 10.20.0.0/19}
  - {name: b, zone: us-east-1b, type: Public, cidr: 10.20.32.0/19}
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
  name: ordinary
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  image: ami-0aaaaaaaaaaaaaaa1
  machineType: m5.large
  minSize: 1
  maxSize: 3
  subnets: [a]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: spot
  labels: {kops.k8s.io/cluster: shop.example.com}
  annotations:
    kops-karpenter/settings: "{scaling: floor, headroom: {pods: 2, cpu: 500m, memory: 1Gi}}"
spec:
  role: Node
  manager: Karpenter
  image: ami-0aaaaaaaaaaaaaaa1
  minSize: 2
  maxSize: 10
  subnets: [a, b]
  mixedInstancesPolicy: {instances: [m5.large, m6i.large], onDemandBase: 2, onDemandAboveBase: 0}
  rollingUpdate: {maxSurge: 2}
