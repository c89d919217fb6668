apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  annotations:
    kops-karpenter/rendering: "3"
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: spot
  name: spot
spec:
  amiFamily: Custom
  amiSelectorTerms:
  - id: ami-0aaaaaaaaaaaaaaa1
  associatePublicIPAddress: true
  blockDeviceMappings:
  - deviceName: /dev/xvda
    ebs:
      deleteOnTermination: true
      encrypted: true
      iops: 3000
      throughput: 125
      volumeSize: 128Gi
      volumeType: gp3
    rootVolume: true
  instanceProfile: nodes.shop.example.com
  kubelet:
    evictionHard:
      imagefs.available: 10%
      imagefs.inodesFree: 5%
      memory.available: 100Mi
      nodefs.available: 10%
      nodefs.inodesFree: 5%
    kubeReserved:
      cpu: 100m
      ephemeral-storage: 4Gi
      memory: "0"
    maxPods: 110
  metadataOptions:
    httpEndpoint: enabled
    httpProtocolIPv6: disabled
    httpPutResponseHopLimit: 1
    httpTokens: required
  securityGroupSelectorTerms:
  - tags:
      KubernetesCluster: shop.example.com
      Name: nodes.shop.example.com
  subnetSelectorTerms:
  - tags:
      KubernetesCluster: shop.example.com
      Name: a.shop.example.com
  - tags:
      KubernetesCluster: shop.example.com
      Name: b.shop.example.com
  tags:
    KubernetesCluster: shop.example.com
    Name: spot.shop.example.com
    k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
    k8s.io/role/node: "1"
    kops.k8s.io/instancegroup: spot
  userData: |
    #!/bin/bash
    set -o errexit
    set -o nounset
    set -o pipefail

    NODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz
    NODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed
    NODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz
    NODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516

    export AWS_REGION=us-east-1




    sysctl -w net.core.rmem_max=16777216 || true
    sysctl -w net.core.wmem_max=16777216 || true
    sysctl -w net.ipv4.tcp_rmem='4096 87380 16777216' || true
    sysctl -w net.ipv4.tcp_wmem='4096 87380 16777216' || true


    function ensure-install-dir() {
      INSTALL_DIR="/opt/kops"
      # On ContainerOS, we install under /var/lib/toolbox; /opt is ro and noexec
      if [[ -d /var/lib/toolbox ]]; then
        INSTALL_DIR="/var/lib/toolbox/kops"
      fi
      mkdir -p ${INSTALL_DIR}/bin
      mkdir -p ${INSTALL_DIR}/conf
      cd ${INSTALL_DIR}
    }

    # Retry until a compressed archive is downloaded, validated, and decompressed. args: name, sha, urls
    download-or-bust() {
      echo "== Downloading $1 with hash $2 from $3 =="
      local -r file="$1"
      local -r hash="$2"
      local -a urls
      IFS=, read -r -a urls <<< "$3"

      while true; do
        for url in "${urls[@]}"; do
          echo "== Downloading ${url} =="
          rm -f "${file}.xz"
          if ! curl -f -Lo "${file}.xz" --connect-timeout 20 --retry 6 --retry-delay 10 "${url}"; then
            echo "== Failed to download ${url} =="
            rm -f "${file}.xz"
          elif ! validate-hash "${file}.xz" "${hash}"; then
            echo "== Failed to validate compressed hash for ${url} =="
            rm -f "${file}.xz"
          elif ! xz -df "${file}.xz"; then
            echo "== Failed to decompress ${url} =="
            rm -f "${file}" "${file}.xz"
          elif ! chmod +x "${file}"; then
            echo "== Failed to make ${file} executable =="
            rm -f "${file}"
          else
            echo "== Downloaded ${url}, validated hash ${hash} and decompressed =="
            return 0
          fi
        done

        echo "== All downloads failed; sleeping before retrying =="
        sleep 60
      done
    }

    validate-hash() {
      local -r file="$1"
      local -r expected="$2"
      local actual

      actual=$(sha256sum "${file}" | awk '{ print $1 }') || true
      if [[ "${actual}" != "${expected}" ]]; then
        echo "== File ${file} is corrupted; hash ${actual} doesn't match expected ${expected} =="
        return 1
      fi
    }

    function download-release() {
      case "$(uname -m)" in
      x86_64*|i?86_64*|amd64*)
        NODEUP_URL="${NODEUP_URL_AMD64}"
        NODEUP_HASH="${NODEUP_HASH_AMD64}"
        ;;
      aarch64*|arm64*)
        NODEUP_URL="${NODEUP_URL_ARM64}"
        NODEUP_HASH="${NODEUP_HASH_ARM64}"
        ;;
      *)
        echo "Unsupported host arch: $(uname -m)" >&2
        exit 1
        ;;
      esac

      cd ${INSTALL_DIR}/bin
      download-or-bust nodeup "${NODEUP_HASH}" "${NODEUP_URL}"

      echo "== Running nodeup =="
      # We can't run in the foreground because of https://github.com/docker/docker/issues/23793
      ( cd ${INSTALL_DIR}/bin; ./nodeup --install-systemd-unit --conf=${INSTALL_DIR}/conf/kube_env.yaml --v=8  )
    }

    ####################################################################################

    /bin/systemd-machine-id-setup || echo "== Failed to initialize the machine ID; ensure machine-id configured =="

    echo "== nodeup node config starting =="
    ensure-install-dir

    cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'
    APIServerIPs:
    - 10.20.0.10
    CloudProvider: aws
    ClusterName: shop.example.com
    ConfigServer:
      CACertificates: |
        -----BEGIN CERTIFICATE-----
        MIIC7TCCAdWgAwIBAgIBATANBgkqhkiG9w0BAQsFADAYMRYwFAYDVQQDEw1rdWJl
        cm5ldGVzLWNhMB4XDTIwMDEwMTAwMDAwMFoXDTQwMDEwMTAwMDAwMFowGDEWMBQG
        A1UEAxMNa3ViZXJuZXRlcy1jYTCCASIwDQYJKoZIhvcNAQEBBQADggEPADCCAQoC
        ggEBAKgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAARzIAAAAAAAAAAAAAAA
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
        AAAAAAAAAAAAAAAAAAAAAAAE47ECAwEAAaNCMEAwDgYDVR0PAQH/BAQDAgEGMA8G
        A1UdEwEB/wQFMAMBAf8wHQYDVR0OBBYEFD8m8MABAIQpRvL3Vq4Utcsn1NmyMA0G
        CSqGSIb3DQEBCwUAA4IBAQAtJa4og13Q06z1zDSDqgPzAIYzK2I1etEUqiEW91+I
        dnyIoU+hKIOQ0tHWCKcWGfENE198eJl5tgPfSHr4moMU79IEbr0w9n9i02Jyx682
        Qj7W4YEAYmsspl1XODez14sqSUK1LPPLkiAF+bfIj0WSMLHEfsuvCtZ0j7uPtDyX
        Q56VgEdmWEHuksm/Gx6fZf8sufJatqg8glyKXCzSh2nidsLRcDgiqYDf4zQzjoA8
        4p/04b9UW7inzEvyI/fBhYvS6MUjYnj1ZzxkvzQUxINUARGVoM8Ff3X5r1nXiz1c
        DOIe6NbdPiaxmkbpj2leHB9Rfq1Er418ShyO0UfNWXQZ
        -----END CERTIFICATE-----
      servers:
      - https://10.20.0.10:3988/
      tlsServerName: kops-controller.internal.shop.example.com
    InstanceGroupName: spot
    InstanceGroupRole: Node
    NodeupConfigHash: 4aTCaMwUG2uIIdmdj7gE81I2t4VSPSayTBAtDiLac78=

    __EOF_KUBE_ENV

    download-release
    echo "== nodeup node config done =="
# end
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: spot
  name: spot
spec:
  disruption:
    budgets:
    - nodes: "1"
      reasons:
      - Drifted
    - nodes: 10%
      reasons:
      - Empty
      - Underutilized
      - Unhealthy
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  limits:
    nodes: "2"
  replicas: 1
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: spot
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: spot
      requirements:
      - key: kubernetes.io/os
        operator: In
        values:
        - linux
      - key: kubernetes.io/arch
        operator: In
        values:
        - amd64
      - key: node.kubernetes.io/instance-type
        operator: In
        values:
        - m5.large
        - m6i.large
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - us-east-1a
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: spot
  name: spot-us-east-1b
spec:
  disruption:
    budgets:
    - nodes: "1"
      reasons:
      - Drifted
    - nodes: 10%
      reasons:
      - Empty
      - Underutilized
      - Unhealthy
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  limits:
    nodes: "2"
  replicas: 1
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: spot
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: spot
      requirements:
      - key: kubernetes.io/os
        operator: In
        values:
        - linux
      - key: kubernetes.io/arch
        operator: In
        values:
        - amd64
      - key: node.kubernetes.io/instance-type
        operator: In
        values:
        - m5.large
        - m6i.large
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - us-east-1b
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: spot
  name: spot-burst
spec:
  disruption:
    budgets:
    - nodes: "2"
      reasons:
      - Drifted
    - nodes: 10%
      reasons:
      - Empty
      - Underutilized
      - Unhealthy
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  limits:
    nodes: "8"
    pods: "880"
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: spot
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: spot
      requirements:
      - key: kubernetes.io/os
        operator: In
        values:
        - linux
      - key: kubernetes.io/arch
        operator: In
        values:
        - amd64
      - key: node.kubernetes.io/instance-type
        operator: In
        values:
        - m5.large
        - m6i.large
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
        - spot
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
---
apiVersion: v1
kind: PodTemplate
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: spot
  name: headroom-spot
  namespace: kube-system
template:
  metadata:
    labels:
      kops-karpenter/instance-group: spot
  spec:
    containers:
    - image: none
      name: headroom
      resources:
        limits:
          cpu: 500m
          memory: 1Gi
        requests:
          cpu: 500m
          memory: 1Gi
    nodeSelector:
      kops.k8s.io/instancegroup: spot
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: spot
  name: headroom-spot
  namespace: kube-system
spec:
  podTemplateRef:
    name: headroom-spot
  replicas: 2
