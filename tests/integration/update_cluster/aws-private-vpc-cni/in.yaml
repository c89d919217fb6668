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
  networking: {amazonvpc: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  serviceAccountIssuerDiscovery:
    discoveryStore: s3://discovery/shop.example.com
    enableAWSOIDCProvider: true
  subnets:
  - {name: a, zone: us-east-1a, type: Private, cidr: 10.20.0.0/19}
  - {name: utility-a, zone: us-east-1a, type: Utility, cidr: 10.20.32.0/22}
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
  image: ami-0aaaaaaaaaaaaaaa1
  machineType: m5.8xlarge
  subnets: [a]
  instanceMetadata: {httpPutResponseHopLimit: 2}
  volumes: [{device: /dev/xvdd, size: 50}]
  volumeMounts: [{device: /dev/xvdd, filesystem: ext4, path: /data}]
  additionalUserData: [{name: ready.sh, type: text/x-shellscript, content: "#!/bin/sh\necho ${HOSTNAME} {{ ready }}\n---\n"}]
---
apiVersion: kops.k8s.io/v1alpha2
kind: SSHCredential
metadata:
  name: admin
  labels: {kops.k8s.io/cluster: shop.example.com}
spec:
  publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g admin
