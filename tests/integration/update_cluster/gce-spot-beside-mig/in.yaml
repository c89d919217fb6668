apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: shop.example.com
spec:
  api:
    loadBalancer: {type: Public}
  authorization: {rbac: {}}
  channel: none
  cloudProvider: gce
  project: shop-project
  configBase: gs://state/shop.example.com
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  - {name: events, etcdMembers: [{name: a, instanceGroup: control-plane}]}
  iam: {legacy: false}
  clusterAutoscaler: {enabled: true}
  karpenter:
    enabled: true
    image: registry.example.com/karpenter-provider-gcp:self-hosted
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
metadata:
  name: control-plane
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Master
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  machineType: e2-medium
  minSize: 1
  maxSize: 1
  subnets: [main]
  zones: [us-central1-a]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: ordinary
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  subnets: [main]
  zones: [us-central1-a]
  machineType: e2-medium
  minSize: 1
  maxSize: 3
  taints: ["tier=batch:NoSchedule"]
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
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  subnets: [main]
  zones: [us-central1-a]
  gcpProvisioningModel: SPOT
  minSize: 1
  maxSize: 10
  maxInstanceLifetime: 48h
