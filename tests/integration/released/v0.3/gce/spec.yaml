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
  name: general
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  manager: Karpenter
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  kubelet: {maxPods: 64}
  subnets: [main]
  zones: [us-central1-a, us-central1-b]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: ingress
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  role: Node
  manager: Karpenter
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  machineType: n2-standard-2
  minSize: 2
  subnets: [main]
  zones: [us-central1-a]
  nodeLabels: {tier: ingress}
  taints: ["tier=ingress:NoSchedule"]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: tuned
  labels: {kops.k8s.io/cluster: shop.example.com}
  annotations:
    kops-karpenter/settings: |
      scaling: floor
      rollout: manual
    kops-karpenter/nodepool: |
      spec:
        template: {spec: {terminationGracePeriod: 1h}}
spec:
  role: Node
  manager: Karpenter
  minSize: 1
  maxSize: 5
  maxInstanceLifetime: 48h
  rootVolumeSize: 64
  cloudLabels: {team: shop}
  kubelet: {maxPods: 50, kubeReserved: {cpu: 100m}, taints: ["a=b:NoSchedule"]}
  additionalUserData: [{name: ready.sh, type: text/x-shellscript, content: "#!/bin/sh\necho ready\n"}]
  image: ubuntu-os-cloud/ubuntu-2404-noble-amd64-v20260615
  subnets: [main]
  zones: [us-central1-a]
  gcpProvisioningModel: SPOT
---
apiVersion: kops.k8s.io/v1alpha2
kind: SSHCredential
metadata:
  name: admin
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin
