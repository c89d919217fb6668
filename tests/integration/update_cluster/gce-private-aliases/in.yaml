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
  karpenter:
    enabled: true
    image: registry.example.com/karpenter-provider-gcp:self-hosted
  kubelet: {anonymousAuth: false}
  kubernetesVersion: 1.34.3
  networking: {gce: {}}
  nonMasqueradeCIDR: 10.0.0.0/8
  podCIDR: 10.4.0.0/14
  serviceClusterIPRange: 10.1.0.0/16
  subnets:
  - {name: main, region: us-central1, type: Private, cidr: 10.0.16.0/20}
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
  name: workers
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  manager: Karpenter
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  subnets: [main]
  zones: [us-central1-a]
  machineType: n4-standard-4
  additionalUserData: [{name: ready.sh, type: text/x-shellscript, content: "#!/bin/sh\necho ${HOSTNAME} {{ ready }}\n---\n"}]
---
apiVersion: kops.k8s.io/v1alpha2
kind: SSHCredential
metadata:
  name: admin
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin
