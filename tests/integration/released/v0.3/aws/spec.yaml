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
  name: general
  labels: {kops.k8s.io/cluster: shop.example.com}
spec: {role: Node, manager: Karpenter, image: ami-0aaaaaaaaaaaaaaa1, maxSize: 20, subnets: [a, b]}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: ingress
  labels: {kops.k8s.io/cluster: shop.example.com}
  annotations: {kops-karpenter/settings: "spread: zones"}
spec:
  role: Node
  manager: Karpenter
  image: ami-0aaaaaaaaaaaaaaa1
  machineType: c5.large
  minSize: 2
  subnets: [a, b]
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
  image: ami-0aaaaaaaaaaaaaaa1
  subnets: [a]
  volumes: [{device: /dev/xvdd, size: 50, type: gp3}]
  instanceMetadata: {httpPutResponseHopLimit: 2}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: adopted
  labels: {kops.k8s.io/cluster: shop.example.com}
  annotations:
    kops-karpenter/settings: "compatibility: kops-1.37"
spec: {role: Node, manager: Karpenter, image: ami-0aaaaaaaaaaaaaaa1, machineType: m5.large, subnets: [a, b]}
---
apiVersion: kops.k8s.io/v1alpha2
kind: SSHCredential
metadata:
  name: admin
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin
