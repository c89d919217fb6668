apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
---
apiVersion: karpenter.k8s.gcp/v1alpha1
kind: GCENodeClass
metadata:
  annotations:
    kops-karpenter/rendering: "3"
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: general
  name: general
spec:
  disks:
  - boot: true
    category: pd-balanced
    sizeGiB: 128
  imageSelectorTerms:
  - id: projects/ubuntu-os-cloud/global/images/ubuntu-2404-noble-amd64-v20260615
  kubeletConfiguration:
    evictionHard:
      imagefs.available: 10%
      imagefs.inodesFree: 5%
      memory.available: 100Mi
      nodefs.available: 10%
      nodefs.inodesFree: 5%
    kubeReserved:
      cpu: "0"
      ephemeral-storage: 4Gi
      memory: "0"
    maxPods: 64
  labels:
    k8s-io-cluster-name: shop-example-com
    k8s-io-instance-group: general
    k8s-io-role-node: node
  metadata:
    kops-k8s-io-instance-group-name: general
    ssh-keys: 'ubuntu: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
      admin'
  networkConfig:
    enablePrivateNodes: false
    subnetwork: projects/shop-project/regions/us-central1/subnetworks/main-shop-example-com
  networkTags:
  - shop-example-com-k8s-io-role-node
  serviceAccount: node-shop-example-com@shop-project.iam.gserviceaccount.com
  shieldedInstanceConfig:
    enableVtpm: true
  startupScript: |
    #!/bin/bash
    set -o errexit
    set -o nounset
    set -o pipefail

    NODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz
    NODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed
    NODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz
    NODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516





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
    - 10.0.16.10
    CloudProvider: gce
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
      - https://10.0.16.10:3988/
      tlsServerName: kops-controller.internal.shop.example.com
    InstanceGroupName: general
    InstanceGroupRole: Node
    NodeupConfigHash: rNndIooRca6fLm0cN5BLSF0o/osFXC69PVSlv645KuA=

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
    kops-karpenter/instance-group: general
  name: general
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
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: general
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.gcp
        kind: GCENodeClass
        name: general
      requirements:
      - key: kubernetes.io/os
        operator: In
        values:
        - linux
      - key: kubernetes.io/arch
        operator: In
        values:
        - amd64
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - us-central1-a
        - us-central1-b
      - key: disk-type.gke.io/pd-balanced
        operator: In
        values:
        - "true"
      - key: karpenter.k8s.gcp/instance-family
        operator: NotIn
        values:
        - a4
        - a4x
        - c4
        - c4a
        - c4d
        - c4n
        - g4
        - h4d
        - m4
        - n4
        - n4a
        - n4d
        - x4
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      - key: karpenter.k8s.gcp/instance-cpu
        operator: Gte
        values:
        - "2"
      - key: karpenter.k8s.gcp/instance-memory
        operator: Gte
        values:
        - "4096"
      - key: karpenter.k8s.gcp/instance-gpu-count
        operator: DoesNotExist
      - key: node.kubernetes.io/instance-type
        operator: NotIn
        values:
        - e2-medium
        - e2-micro
        - e2-small
        - f1-micro
        - g1-small
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
---
apiVersion: karpenter.k8s.gcp/v1alpha1
kind: GCENodeClass
metadata:
  annotations:
    kops-karpenter/rendering: "3"
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: ingress
  name: ingress
spec:
  disks:
  - boot: true
    category: pd-standard
    sizeGiB: 128
  imageSelectorTerms:
  - id: projects/ubuntu-os-cloud/global/images/ubuntu-2404-noble-amd64-v20260615
  kubeletConfiguration:
    evictionHard:
      imagefs.available: 10%
      imagefs.inodesFree: 5%
      memory.available: 100Mi
      nodefs.available: 10%
      nodefs.inodesFree: 5%
    kubeReserved:
      cpu: "0"
      ephemeral-storage: 4Gi
      memory: "0"
    maxPods: 110
  labels:
    k8s-io-cluster-name: shop-example-com
    k8s-io-instance-group: ingress
    k8s-io-role-node: node
  metadata:
    kops-k8s-io-instance-group-name: ingress
    ssh-keys: 'ubuntu: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
      admin'
  networkConfig:
    enablePrivateNodes: false
    subnetwork: projects/shop-project/regions/us-central1/subnetworks/main-shop-example-com
  networkTags:
  - shop-example-com-k8s-io-role-node
  serviceAccount: node-shop-example-com@shop-project.iam.gserviceaccount.com
  shieldedInstanceConfig:
    enableVtpm: true
  startupScript: |
    #!/bin/bash
    set -o errexit
    set -o nounset
    set -o pipefail

    NODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz
    NODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed
    NODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz
    NODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516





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
    - 10.0.16.10
    CloudProvider: gce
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
      - https://10.0.16.10:3988/
      tlsServerName: kops-controller.internal.shop.example.com
    InstanceGroupName: ingress
    InstanceGroupRole: Node
    NodeupConfigHash: 4YWmgqu+hKluU6mISww0IqRO4VjRnJ2MV8leE9g39Xg=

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
    kops-karpenter/instance-group: ingress
  name: ingress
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
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  replicas: 2
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: ingress
        node-role.kubernetes.io/node: ""
        tier: ingress
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.gcp
        kind: GCENodeClass
        name: ingress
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
        - n2-standard-2
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - us-central1-a
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
      taints:
      - effect: NoSchedule
        key: tier
        value: ingress
---
apiVersion: karpenter.k8s.gcp/v1alpha1
kind: GCENodeClass
metadata:
  annotations:
    kops-karpenter/rendering: "3"
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: tuned
  name: tuned
spec:
  disks:
  - boot: true
    category: pd-balanced
    sizeGiB: 64
  imageSelectorTerms:
  - id: projects/ubuntu-os-cloud/global/images/ubuntu-2404-noble-amd64-v20260615
  kubeletConfiguration:
    evictionHard:
      imagefs.available: 10%
      imagefs.inodesFree: 5%
      memory.available: 100Mi
      nodefs.available: 10%
      nodefs.inodesFree: 5%
    kubeReserved:
      cpu: 100m
      ephemeral-storage: 2Gi
      memory: "0"
    maxPods: 50
  labels:
    k8s-io-cluster-name: shop-example-com
    k8s-io-instance-group: tuned
    k8s-io-role-node: node
    team: shop
  metadata:
    kops-k8s-io-instance-group-name: tuned
    ssh-keys: 'ubuntu: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
      admin'
  networkConfig:
    enablePrivateNodes: false
    subnetwork: projects/shop-project/regions/us-central1/subnetworks/main-shop-example-com
  networkTags:
  - shop-example-com-k8s-io-role-node
  serviceAccount: node-shop-example-com@shop-project.iam.gserviceaccount.com
  shieldedInstanceConfig:
    enableVtpm: true
  startupScript: |
    #!/bin/bash
    mkdir -p /etc/kops-karpenter && chmod 700 /etc/kops-karpenter && cd /etc/kops-karpenter || exit
    cat >part-0 <<'END_OF_PART'
    #!/bin/bash
    set -o errexit
    set -o nounset
    set -o pipefail

    NODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz
    NODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed
    NODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz
    NODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516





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
    - 10.0.16.10
    CloudProvider: gce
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
      - https://10.0.16.10:3988/
      tlsServerName: kops-controller.internal.shop.example.com
    InstanceGroupName: tuned
    InstanceGroupRole: Node
    NodeupConfigHash: J2Gvv4Uyrvb8uSQDJEIi0pjvRsf0Z+43B23ixgYHcM4=

    __EOF_KUBE_ENV

    download-release
    echo "== nodeup node config done =="
    END_OF_PART
    chmod 700 part-0
    cat >part-1 <<'END_OF_PART'
    #!/bin/sh
    echo ready
    END_OF_PART
    chmod 700 part-1
    ./part-0
    [ -e part-1.done ] || { touch part-1.done; ./part-1; }
# end
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: tuned
  name: tuned
spec:
  disruption:
    budgets:
    - nodes: "0"
      reasons:
      - Drifted
    - nodes: 10%
      reasons:
      - Empty
      - Underutilized
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  limits:
    nodes: "2"
  replicas: 1
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: tuned
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: 48h
      nodeClassRef:
        group: karpenter.k8s.gcp
        kind: GCENodeClass
        name: tuned
      requirements:
      - key: kubernetes.io/os
        operator: In
        values:
        - linux
      - key: kubernetes.io/arch
        operator: In
        values:
        - amd64
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - us-central1-a
      - key: disk-type.gke.io/pd-balanced
        operator: In
        values:
        - "true"
      - key: karpenter.k8s.gcp/instance-family
        operator: NotIn
        values:
        - a4
        - a4x
        - c4
        - c4a
        - c4d
        - c4n
        - g4
        - h4d
        - m4
        - n4
        - n4a
        - n4d
        - x4
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - spot
      - key: karpenter.k8s.gcp/instance-cpu
        operator: Gte
        values:
        - "2"
      - key: karpenter.k8s.gcp/instance-memory
        operator: Gte
        values:
        - "4096"
      - key: karpenter.k8s.gcp/instance-gpu-count
        operator: DoesNotExist
      - key: node.kubernetes.io/instance-type
        operator: NotIn
        values:
        - e2-medium
        - e2-micro
        - e2-small
        - f1-micro
        - g1-small
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
      taints:
      - effect: NoSchedule
        key: a
        value: b
      terminationGracePeriod: 1h
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: tuned
  name: tuned-burst
spec:
  disruption:
    budgets:
    - nodes: "0"
      reasons:
      - Drifted
    - nodes: 10%
      reasons:
      - Empty
      - Underutilized
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  limits:
    nodes: "4"
    pods: "200"
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: tuned
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: 48h
      nodeClassRef:
        group: karpenter.k8s.gcp
        kind: GCENodeClass
        name: tuned
      requirements:
      - key: kubernetes.io/os
        operator: In
        values:
        - linux
      - key: kubernetes.io/arch
        operator: In
        values:
        - amd64
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - us-central1-a
      - key: disk-type.gke.io/pd-balanced
        operator: In
        values:
        - "true"
      - key: karpenter.k8s.gcp/instance-family
        operator: NotIn
        values:
        - a4
        - a4x
        - c4
        - c4a
        - c4d
        - c4n
        - g4
        - h4d
        - m4
        - n4
        - n4a
        - n4d
        - x4
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - spot
      - key: karpenter.k8s.gcp/instance-cpu
        operator: Gte
        values:
        - "2"
      - key: karpenter.k8s.gcp/instance-memory
        operator: Gte
        values:
        - "4096"
      - key: karpenter.k8s.gcp/instance-gpu-count
        operator: DoesNotExist
      - key: node.kubernetes.io/instance-type
        operator: NotIn
        values:
        - e2-medium
        - e2-micro
        - e2-small
        - f1-micro
        - g1-small
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
      taints:
      - effect: NoSchedule
        key: a
        value: b
      terminationGracePeriod: 1h
