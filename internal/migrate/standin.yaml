apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: stand-in.example.com
spec:
  api:
    loadBalancer: {type: Public}
  authorization: {rbac: {}}
  channel: stable
  cloudProvider: CLOUD
  etcdClusters:
  - {name: main, etcdMembers: [{name: a, instanceGroup: stand-in-control-plane}]}
  - {name: events, etcdMembers: [{name: a, instanceGroup: stand-in-control-plane}]}
  kubelet: {anonymousAuth: false}
  kubernetesVersion: 1.34.3
  networking: {cni: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  topology: {dns: {type: None}}
