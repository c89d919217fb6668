Assets:
  amd64:
  - 0e759f40bbc717c05227ae3994b77786f58f59ffa0137a34958c6b26fa5bcbbd@https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet
  - ab60ca5f0fd60c1eb81b52909e67060e3ba0bd27e55a8ac147cbc2172ff14212@https://dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubectl
  - b5852509ab5c950485794afd49a3fd1c3d6166db988c15b683d2373b7055300f@https://artifacts.k8s.io/binaries/cloud-provider-gcp/v35.0.0/auth-provider-gcp/linux/amd64/auth-provider-gcp
  - df806bb9b86653ebc94822a7076642ff3c3614324dbc1b511bdf75ac1669b762@https://github.com/containerd/containerd/releases/download/v2.3.6/containerd-2.3.6-linux-amd64.tar.gz
  - 177df879d50c913eb205e898d5c1c05a18f574053c0ce5524c471208eaf06f6f@https://github.com/opencontainers/runc/releases/download/v1.5.1/runc.amd64
  arm64:
  - 765b740e3ad9c590852652a2623424ec60e2dddce2c6280d7f042f56c8c98619@https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet
  - 46913a7aa0327f6cc2e1cc2775d53c4a2af5e52f7fd8dacbfbfd098e757f19e9@https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubectl
  - 510aee27ef32a27b76e461e9084719365210d56166057b37db290a72dfecbffa@https://artifacts.k8s.io/binaries/cloud-provider-gcp/v35.0.0/auth-provider-gcp/linux/arm64/auth-provider-gcp
  - 6b3d383cc051f0bd7b2303f9034fdc9029f04c237cadb23b5e890a5b68534e05@https://github.com/containerd/containerd/releases/download/v2.3.6/containerd-2.3.6-linux-arm64.tar.gz
  - ca70e7dbd6616ca782a59b5d3ac86909123fdaa9fa3f89dcf29051c70eee7ce9@https://github.com/opencontainers/runc/releases/download/v1.5.1/runc.arm64
CAs: {}
ClusterName: shop.example.com
Hooks:
- null
- null
KeypairIDs:
  kubernetes-ca: "1"
KubeProxy:
  clusterCIDR: 100.96.0.0/11
  cpuRequest: 100m
  image: registry.k8s.io/kube-proxy:v1.34.3
  logLevel: 2
KubeletConfig:
  anonymousAuth: false
  cgroupDriver: systemd
  cgroupRoot: /
  cloudProvider: external
  clusterDNS: 100.64.0.10
  clusterDomain: cluster.local
  enableDebuggingHandlers: true
  evictionHard: memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%,imagefs.available<10%,imagefs.inodesFree<5%
  hairpinMode: promiscuous-bridge
  kubeReserved:
    cpu: 100m
  kubeconfigPath: /var/lib/kubelet/kubeconfig
  logLevel: 2
  maxPods: 50
  nodeLabels:
    node-role.kubernetes.io/node: ""
  podManifestPath: /etc/kubernetes/manifests
  protectKernelDefaults: true
  shutdownGracePeriod: 30s
  shutdownGracePeriodCriticalPods: 10s
  taints:
  - a=b:NoSchedule
  - karpenter.sh/unregistered=:NoExecute
KubernetesVersion: 1.34.3
Networking:
  cilium: {}
  nonMasqueradeCIDR: 100.64.0.0/10
  serviceClusterIPRange: 100.64.0.0/13
UpdatePolicy: automatic
containerdConfig:
  logLevel: info
  runc:
    version: 1.5.1
  sandboxImage: registry.k8s.io/pause:3.10.1
  version: 2.3.6
multizone: true
nodeTags: shop-example-com-k8s-io-role-node
usesNoneDNS: true
