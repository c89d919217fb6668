apiVersion: v1
automountServiceAccountToken: false
kind: ServiceAccount
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  annotations:
    kops-karpenter/rendering: kops-1.37
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: adopted
  name: adopted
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
    Name: adopted.shop.example.com
    k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
    k8s.io/role/node: "1"
    kops.k8s.io/instancegroup: adopted
  userData: |-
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
    InstanceGroupName: adopted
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
    kops-karpenter/instance-group: adopted
  name: adopted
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
  template:
    metadata:
      labels:
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: 720h
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: adopted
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
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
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
    Name: general.shop.example.com
    k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
    k8s.io/role/node: "1"
    kops.k8s.io/instancegroup: general
  userData: "Content-Type: multipart/mixed; boundary=\"MIMEBOUNDARY\"\r\nMIME-Version:
    1.0\r\n\r\n--MIMEBOUNDARY\r\nContent-Disposition: attachment; filename=\"nodeup.sh\"\r\nContent-Transfer-Encoding:
    7bit\r\nContent-Type: text/x-shellscript\r\nMime-Version: 1.0\r\n\r\n#!/bin/bash\nset
    -o errexit\nset -o nounset\nset -o pipefail\n\nNODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz\nNODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed\nNODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz\nNODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516\n\nexport
    AWS_REGION=us-east-1\n\n\n\n\nsysctl -w net.core.rmem_max=16777216 || true\nsysctl
    -w net.core.wmem_max=16777216 || true\nsysctl -w net.ipv4.tcp_rmem='4096 87380
    16777216' || true\nsysctl -w net.ipv4.tcp_wmem='4096 87380 16777216' || true\n\n\nfunction
    ensure-install-dir() {\n  INSTALL_DIR=\"/opt/kops\"\n  # On ContainerOS, we install
    under /var/lib/toolbox; /opt is ro and noexec\n  if [[ -d /var/lib/toolbox ]];
    then\n    INSTALL_DIR=\"/var/lib/toolbox/kops\"\n  fi\n  mkdir -p ${INSTALL_DIR}/bin\n
    \ mkdir -p ${INSTALL_DIR}/conf\n  cd ${INSTALL_DIR}\n}\n\n# Retry until a compressed
    archive is downloaded, validated, and decompressed. args: name, sha, urls\ndownload-or-bust()
    {\n  echo \"== Downloading $1 with hash $2 from $3 ==\"\n  local -r file=\"$1\"\n
    \ local -r hash=\"$2\"\n  local -a urls\n  IFS=, read -r -a urls <<< \"$3\"\n\n
    \ while true; do\n    for url in \"${urls[@]}\"; do\n      echo \"== Downloading
    ${url} ==\"\n      rm -f \"${file}.xz\"\n      if ! curl -f -Lo \"${file}.xz\"
    --connect-timeout 20 --retry 6 --retry-delay 10 \"${url}\"; then\n        echo
    \"== Failed to download ${url} ==\"\n        rm -f \"${file}.xz\"\n      elif
    ! validate-hash \"${file}.xz\" \"${hash}\"; then\n        echo \"== Failed to
    validate compressed hash for ${url} ==\"\n        rm -f \"${file}.xz\"\n      elif
    ! xz -df \"${file}.xz\"; then\n        echo \"== Failed to decompress ${url} ==\"\n
    \       rm -f \"${file}\" \"${file}.xz\"\n      elif ! chmod +x \"${file}\"; then\n
    \       echo \"== Failed to make ${file} executable ==\"\n        rm -f \"${file}\"\n
    \     else\n        echo \"== Downloaded ${url}, validated hash ${hash} and decompressed
    ==\"\n        return 0\n      fi\n    done\n\n    echo \"== All downloads failed;
    sleeping before retrying ==\"\n    sleep 60\n  done\n}\n\nvalidate-hash() {\n
    \ local -r file=\"$1\"\n  local -r expected=\"$2\"\n  local actual\n\n  actual=$(sha256sum
    \"${file}\" | awk '{ print $1 }') || true\n  if [[ \"${actual}\" != \"${expected}\"
    ]]; then\n    echo \"== File ${file} is corrupted; hash ${actual} doesn't match
    expected ${expected} ==\"\n    return 1\n  fi\n}\n\nfunction download-release()
    {\n  case \"$(uname -m)\" in\n  x86_64*|i?86_64*|amd64*)\n    NODEUP_URL=\"${NODEUP_URL_AMD64}\"\n
    \   NODEUP_HASH=\"${NODEUP_HASH_AMD64}\"\n    ;;\n  aarch64*|arm64*)\n    NODEUP_URL=\"${NODEUP_URL_ARM64}\"\n
    \   NODEUP_HASH=\"${NODEUP_HASH_ARM64}\"\n    ;;\n  *)\n    echo \"Unsupported
    host arch: $(uname -m)\" >&2\n    exit 1\n    ;;\n  esac\n\n  cd ${INSTALL_DIR}/bin\n
    \ download-or-bust nodeup \"${NODEUP_HASH}\" \"${NODEUP_URL}\"\n\n  echo \"==
    Running nodeup ==\"\n  # We can't run in the foreground because of https://github.com/docker/docker/issues/23793\n
    \ ( cd ${INSTALL_DIR}/bin; ./nodeup --install-systemd-unit --conf=${INSTALL_DIR}/conf/kube_env.yaml
    --v=8  )\n}\n\n####################################################################################\n\n/bin/systemd-machine-id-setup
    || echo \"== Failed to initialize the machine ID; ensure machine-id configured
    ==\"\n\necho \"== nodeup node config starting ==\"\nensure-install-dir\n\ncat
    > conf/kube_env.yaml << '__EOF_KUBE_ENV'\nAPIServerIPs:\n- 10.20.0.10\nCloudProvider:
    aws\nClusterName: shop.example.com\nConfigServer:\n  CACertificates: |\n    -----BEGIN
    CERTIFICATE-----\n    MIIC7TCCAdWgAwIBAgIBATANBgkqhkiG9w0BAQsFADAYMRYwFAYDVQQDEw1rdWJl\n
    \   cm5ldGVzLWNhMB4XDTIwMDEwMTAwMDAwMFoXDTQwMDEwMTAwMDAwMFowGDEWMBQG\n    A1UEAxMNa3ViZXJuZXRlcy1jYTCCASIwDQYJKoZIhvcNAQEBBQADggEPADCCAQoC\n
    \   ggEBAKgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n
    \   AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAARzIAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n
    \   AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAE47ECAwEAAaNCMEAwDgYDVR0PAQH/BAQDAgEGMA8G\n
    \   A1UdEwEB/wQFMAMBAf8wHQYDVR0OBBYEFD8m8MABAIQpRvL3Vq4Utcsn1NmyMA0G\n    CSqGSIb3DQEBCwUAA4IBAQAtJa4og13Q06z1zDSDqgPzAIYzK2I1etEUqiEW91+I\n
    \   dnyIoU+hKIOQ0tHWCKcWGfENE198eJl5tgPfSHr4moMU79IEbr0w9n9i02Jyx682\n    Qj7W4YEAYmsspl1XODez14sqSUK1LPPLkiAF+bfIj0WSMLHEfsuvCtZ0j7uPtDyX\n
    \   Q56VgEdmWEHuksm/Gx6fZf8sufJatqg8glyKXCzSh2nidsLRcDgiqYDf4zQzjoA8\n    4p/04b9UW7inzEvyI/fBhYvS6MUjYnj1ZzxkvzQUxINUARGVoM8Ff3X5r1nXiz1c\n
    \   DOIe6NbdPiaxmkbpj2leHB9Rfq1Er418ShyO0UfNWXQZ\n    -----END CERTIFICATE-----\n
    \ servers:\n  - https://10.20.0.10:3988/\n  tlsServerName: kops-controller.internal.shop.example.com\nInstanceGroupName:
    general\nInstanceGroupRole: Node\nNodeupConfigHash: 4aTCaMwUG2uIIdmdj7gE81I2t4VSPSayTBAtDiLac78=\n\n__EOF_KUBE_ENV\n\ndownload-release\necho
    \"== nodeup node config done ==\"\n\r\n--MIMEBOUNDARY\r\nContent-Disposition:
    attachment; filename=\"ssh-keys.yaml\"\r\nContent-Transfer-Encoding: 7bit\r\nContent-Type:
    text/cloud-config\r\nMime-Version: 1.0\r\n\r\n#cloud-config\nmerge_how: list(append)+dict(no_replace,recurse_list)+str()\nssh_authorized_keys:\n-
    \"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
    admin\"\n\r\n--MIMEBOUNDARY--\r\n"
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
      - Unhealthy
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  limits:
    nodes: "20"
    pods: "2200"
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: general
        node-role.kubernetes.io/node: ""
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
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
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      - key: karpenter.k8s.aws/instance-cpu
        operator: Gte
        values:
        - "2"
      - key: karpenter.k8s.aws/instance-memory
        operator: Gte
        values:
        - "4096"
      - key: karpenter.k8s.aws/instance-gpu-count
        operator: DoesNotExist
      - key: karpenter.k8s.aws/instance-accelerator-count
        operator: DoesNotExist
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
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
    Name: ingress.shop.example.com
    k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
    k8s.io/cluster-autoscaler/node-template/label/tier: ingress
    k8s.io/cluster-autoscaler/node-template/taint/tier: ingress:NoSchedule
    k8s.io/role/node: "1"
    kops.k8s.io/instancegroup: ingress
  userData: "Content-Type: multipart/mixed; boundary=\"MIMEBOUNDARY\"\r\nMIME-Version:
    1.0\r\n\r\n--MIMEBOUNDARY\r\nContent-Disposition: attachment; filename=\"nodeup.sh\"\r\nContent-Transfer-Encoding:
    7bit\r\nContent-Type: text/x-shellscript\r\nMime-Version: 1.0\r\n\r\n#!/bin/bash\nset
    -o errexit\nset -o nounset\nset -o pipefail\n\nNODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz\nNODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed\nNODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz\nNODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516\n\nexport
    AWS_REGION=us-east-1\n\n\n\n\nsysctl -w net.core.rmem_max=16777216 || true\nsysctl
    -w net.core.wmem_max=16777216 || true\nsysctl -w net.ipv4.tcp_rmem='4096 87380
    16777216' || true\nsysctl -w net.ipv4.tcp_wmem='4096 87380 16777216' || true\n\n\nfunction
    ensure-install-dir() {\n  INSTALL_DIR=\"/opt/kops\"\n  # On ContainerOS, we install
    under /var/lib/toolbox; /opt is ro and noexec\n  if [[ -d /var/lib/toolbox ]];
    then\n    INSTALL_DIR=\"/var/lib/toolbox/kops\"\n  fi\n  mkdir -p ${INSTALL_DIR}/bin\n
    \ mkdir -p ${INSTALL_DIR}/conf\n  cd ${INSTALL_DIR}\n}\n\n# Retry until a compressed
    archive is downloaded, validated, and decompressed. args: name, sha, urls\ndownload-or-bust()
    {\n  echo \"== Downloading $1 with hash $2 from $3 ==\"\n  local -r file=\"$1\"\n
    \ local -r hash=\"$2\"\n  local -a urls\n  IFS=, read -r -a urls <<< \"$3\"\n\n
    \ while true; do\n    for url in \"${urls[@]}\"; do\n      echo \"== Downloading
    ${url} ==\"\n      rm -f \"${file}.xz\"\n      if ! curl -f -Lo \"${file}.xz\"
    --connect-timeout 20 --retry 6 --retry-delay 10 \"${url}\"; then\n        echo
    \"== Failed to download ${url} ==\"\n        rm -f \"${file}.xz\"\n      elif
    ! validate-hash \"${file}.xz\" \"${hash}\"; then\n        echo \"== Failed to
    validate compressed hash for ${url} ==\"\n        rm -f \"${file}.xz\"\n      elif
    ! xz -df \"${file}.xz\"; then\n        echo \"== Failed to decompress ${url} ==\"\n
    \       rm -f \"${file}\" \"${file}.xz\"\n      elif ! chmod +x \"${file}\"; then\n
    \       echo \"== Failed to make ${file} executable ==\"\n        rm -f \"${file}\"\n
    \     else\n        echo \"== Downloaded ${url}, validated hash ${hash} and decompressed
    ==\"\n        return 0\n      fi\n    done\n\n    echo \"== All downloads failed;
    sleeping before retrying ==\"\n    sleep 60\n  done\n}\n\nvalidate-hash() {\n
    \ local -r file=\"$1\"\n  local -r expected=\"$2\"\n  local actual\n\n  actual=$(sha256sum
    \"${file}\" | awk '{ print $1 }') || true\n  if [[ \"${actual}\" != \"${expected}\"
    ]]; then\n    echo \"== File ${file} is corrupted; hash ${actual} doesn't match
    expected ${expected} ==\"\n    return 1\n  fi\n}\n\nfunction download-release()
    {\n  case \"$(uname -m)\" in\n  x86_64*|i?86_64*|amd64*)\n    NODEUP_URL=\"${NODEUP_URL_AMD64}\"\n
    \   NODEUP_HASH=\"${NODEUP_HASH_AMD64}\"\n    ;;\n  aarch64*|arm64*)\n    NODEUP_URL=\"${NODEUP_URL_ARM64}\"\n
    \   NODEUP_HASH=\"${NODEUP_HASH_ARM64}\"\n    ;;\n  *)\n    echo \"Unsupported
    host arch: $(uname -m)\" >&2\n    exit 1\n    ;;\n  esac\n\n  cd ${INSTALL_DIR}/bin\n
    \ download-or-bust nodeup \"${NODEUP_HASH}\" \"${NODEUP_URL}\"\n\n  echo \"==
    Running nodeup ==\"\n  # We can't run in the foreground because of https://github.com/docker/docker/issues/23793\n
    \ ( cd ${INSTALL_DIR}/bin; ./nodeup --install-systemd-unit --conf=${INSTALL_DIR}/conf/kube_env.yaml
    --v=8  )\n}\n\n####################################################################################\n\n/bin/systemd-machine-id-setup
    || echo \"== Failed to initialize the machine ID; ensure machine-id configured
    ==\"\n\necho \"== nodeup node config starting ==\"\nensure-install-dir\n\ncat
    > conf/kube_env.yaml << '__EOF_KUBE_ENV'\nAPIServerIPs:\n- 10.20.0.10\nCloudProvider:
    aws\nClusterName: shop.example.com\nConfigServer:\n  CACertificates: |\n    -----BEGIN
    CERTIFICATE-----\n    MIIC7TCCAdWgAwIBAgIBATANBgkqhkiG9w0BAQsFADAYMRYwFAYDVQQDEw1rdWJl\n
    \   cm5ldGVzLWNhMB4XDTIwMDEwMTAwMDAwMFoXDTQwMDEwMTAwMDAwMFowGDEWMBQG\n    A1UEAxMNa3ViZXJuZXRlcy1jYTCCASIwDQYJKoZIhvcNAQEBBQADggEPADCCAQoC\n
    \   ggEBAKgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n
    \   AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAARzIAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n
    \   AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAE47ECAwEAAaNCMEAwDgYDVR0PAQH/BAQDAgEGMA8G\n
    \   A1UdEwEB/wQFMAMBAf8wHQYDVR0OBBYEFD8m8MABAIQpRvL3Vq4Utcsn1NmyMA0G\n    CSqGSIb3DQEBCwUAA4IBAQAtJa4og13Q06z1zDSDqgPzAIYzK2I1etEUqiEW91+I\n
    \   dnyIoU+hKIOQ0tHWCKcWGfENE198eJl5tgPfSHr4moMU79IEbr0w9n9i02Jyx682\n    Qj7W4YEAYmsspl1XODez14sqSUK1LPPLkiAF+bfIj0WSMLHEfsuvCtZ0j7uPtDyX\n
    \   Q56VgEdmWEHuksm/Gx6fZf8sufJatqg8glyKXCzSh2nidsLRcDgiqYDf4zQzjoA8\n    4p/04b9UW7inzEvyI/fBhYvS6MUjYnj1ZzxkvzQUxINUARGVoM8Ff3X5r1nXiz1c\n
    \   DOIe6NbdPiaxmkbpj2leHB9Rfq1Er418ShyO0UfNWXQZ\n    -----END CERTIFICATE-----\n
    \ servers:\n  - https://10.20.0.10:3988/\n  tlsServerName: kops-controller.internal.shop.example.com\nInstanceGroupName:
    ingress\nInstanceGroupRole: Node\nNodeupConfigHash: cuJQTKR1ghx/pMQ4n/ZoC5oe6ZY2Cnd47MKM4WQR6V0=\n\n__EOF_KUBE_ENV\n\ndownload-release\necho
    \"== nodeup node config done ==\"\n\r\n--MIMEBOUNDARY\r\nContent-Disposition:
    attachment; filename=\"ssh-keys.yaml\"\r\nContent-Transfer-Encoding: 7bit\r\nContent-Type:
    text/cloud-config\r\nMime-Version: 1.0\r\n\r\n#cloud-config\nmerge_how: list(append)+dict(no_replace,recurse_list)+str()\nssh_authorized_keys:\n-
    \"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
    admin\"\n\r\n--MIMEBOUNDARY--\r\n"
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
      - Unhealthy
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
  replicas: 1
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: ingress
        node-role.kubernetes.io/node: ""
        tier: ingress
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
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
        - c5.large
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
      taints:
      - effect: NoSchedule
        key: tier
        value: ingress
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
    kops-karpenter/instance-group: ingress
  name: ingress-us-east-1b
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
  replicas: 1
  template:
    metadata:
      labels:
        kops.k8s.io/instancegroup: ingress
        node-role.kubernetes.io/node: ""
        tier: ingress
    spec:
      expireAfter: Never
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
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
        - c5.large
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
      taints:
      - effect: NoSchedule
        key: tier
        value: ingress
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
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
      volumeSize: 64Gi
      volumeType: gp3
    rootVolume: true
  - deviceName: /dev/xvdd
    ebs:
      deleteOnTermination: true
      encrypted: true
      iops: 3000
      throughput: 125
      volumeSize: 50Gi
      volumeType: gp3
  instanceProfile: nodes.shop.example.com
  kubelet:
    evictionHard:
      imagefs.available: 10%
      imagefs.inodesFree: 5%
      memory.available: 100Mi
      nodefs.available: 10%
      nodefs.inodesFree: 5%
    kubeReserved:
      cpu: 200m
      ephemeral-storage: 2Gi
      memory: "0"
    maxPods: 50
  metadataOptions:
    httpEndpoint: enabled
    httpProtocolIPv6: disabled
    httpPutResponseHopLimit: 2
    httpTokens: required
  securityGroupSelectorTerms:
  - tags:
      KubernetesCluster: shop.example.com
      Name: nodes.shop.example.com
  subnetSelectorTerms:
  - tags:
      KubernetesCluster: shop.example.com
      Name: a.shop.example.com
  tags:
    KubernetesCluster: shop.example.com
    Name: tuned.shop.example.com
    k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/node: ""
    k8s.io/role/node: "1"
    kops.k8s.io/instancegroup: tuned
    team: shop
  userData: "Content-Type: multipart/mixed; boundary=\"MIMEBOUNDARY\"\r\nMIME-Version:
    1.0\r\n\r\n--MIMEBOUNDARY\r\nContent-Disposition: attachment; filename=\"nodeup.sh\"\r\nContent-Transfer-Encoding:
    7bit\r\nContent-Type: text/x-shellscript\r\nMime-Version: 1.0\r\n\r\n#!/bin/bash\nset
    -o errexit\nset -o nounset\nset -o pipefail\n\nNODEUP_URL_AMD64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/amd64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-amd64.xz\nNODEUP_HASH_AMD64=47e4f10ba1693cd8383acc1a9dc8e90f791170fca1fd6915e5219883b4019fed\nNODEUP_URL_ARM64=https://artifacts.k8s.io/binaries/kops/1.37.0/linux/arm64/nodeup.xz,https://github.com/kubernetes/kops/releases/download/v1.37.0/nodeup-linux-arm64.xz\nNODEUP_HASH_ARM64=c1e823ced685d6c10f660b5152b087e0e69541925361c05c5bde5b99e0154516\n\nexport
    AWS_REGION=us-east-1\n\n\n\n\nsysctl -w net.core.rmem_max=16777216 || true\nsysctl
    -w net.core.wmem_max=16777216 || true\nsysctl -w net.ipv4.tcp_rmem='4096 87380
    16777216' || true\nsysctl -w net.ipv4.tcp_wmem='4096 87380 16777216' || true\n\n\nfunction
    ensure-install-dir() {\n  INSTALL_DIR=\"/opt/kops\"\n  # On ContainerOS, we install
    under /var/lib/toolbox; /opt is ro and noexec\n  if [[ -d /var/lib/toolbox ]];
    then\n    INSTALL_DIR=\"/var/lib/toolbox/kops\"\n  fi\n  mkdir -p ${INSTALL_DIR}/bin\n
    \ mkdir -p ${INSTALL_DIR}/conf\n  cd ${INSTALL_DIR}\n}\n\n# Retry until a compressed
    archive is downloaded, validated, and decompressed. args: name, sha, urls\ndownload-or-bust()
    {\n  echo \"== Downloading $1 with hash $2 from $3 ==\"\n  local -r file=\"$1\"\n
    \ local -r hash=\"$2\"\n  local -a urls\n  IFS=, read -r -a urls <<< \"$3\"\n\n
    \ while true; do\n    for url in \"${urls[@]}\"; do\n      echo \"== Downloading
    ${url} ==\"\n      rm -f \"${file}.xz\"\n      if ! curl -f -Lo \"${file}.xz\"
    --connect-timeout 20 --retry 6 --retry-delay 10 \"${url}\"; then\n        echo
    \"== Failed to download ${url} ==\"\n        rm -f \"${file}.xz\"\n      elif
    ! validate-hash \"${file}.xz\" \"${hash}\"; then\n        echo \"== Failed to
    validate compressed hash for ${url} ==\"\n        rm -f \"${file}.xz\"\n      elif
    ! xz -df \"${file}.xz\"; then\n        echo \"== Failed to decompress ${url} ==\"\n
    \       rm -f \"${file}\" \"${file}.xz\"\n      elif ! chmod +x \"${file}\"; then\n
    \       echo \"== Failed to make ${file} executable ==\"\n        rm -f \"${file}\"\n
    \     else\n        echo \"== Downloaded ${url}, validated hash ${hash} and decompressed
    ==\"\n        return 0\n      fi\n    done\n\n    echo \"== All downloads failed;
    sleeping before retrying ==\"\n    sleep 60\n  done\n}\n\nvalidate-hash() {\n
    \ local -r file=\"$1\"\n  local -r expected=\"$2\"\n  local actual\n\n  actual=$(sha256sum
    \"${file}\" | awk '{ print $1 }') || true\n  if [[ \"${actual}\" != \"${expected}\"
    ]]; then\n    echo \"== File ${file} is corrupted; hash ${actual} doesn't match
    expected ${expected} ==\"\n    return 1\n  fi\n}\n\nfunction download-release()
    {\n  case \"$(uname -m)\" in\n  x86_64*|i?86_64*|amd64*)\n    NODEUP_URL=\"${NODEUP_URL_AMD64}\"\n
    \   NODEUP_HASH=\"${NODEUP_HASH_AMD64}\"\n    ;;\n  aarch64*|arm64*)\n    NODEUP_URL=\"${NODEUP_URL_ARM64}\"\n
    \   NODEUP_HASH=\"${NODEUP_HASH_ARM64}\"\n    ;;\n  *)\n    echo \"Unsupported
    host arch: $(uname -m)\" >&2\n    exit 1\n    ;;\n  esac\n\n  cd ${INSTALL_DIR}/bin\n
    \ download-or-bust nodeup \"${NODEUP_HASH}\" \"${NODEUP_URL}\"\n\n  echo \"==
    Running nodeup ==\"\n  # We can't run in the foreground because of https://github.com/docker/docker/issues/23793\n
    \ ( cd ${INSTALL_DIR}/bin; ./nodeup --install-systemd-unit --conf=${INSTALL_DIR}/conf/kube_env.yaml
    --v=8  )\n}\n\n####################################################################################\n\n/bin/systemd-machine-id-setup
    || echo \"== Failed to initialize the machine ID; ensure machine-id configured
    ==\"\n\necho \"== nodeup node config starting ==\"\nensure-install-dir\n\ncat
    > conf/kube_env.yaml << '__EOF_KUBE_ENV'\nAPIServerIPs:\n- 10.20.0.10\nCloudProvider:
    aws\nClusterName: shop.example.com\nConfigServer:\n  CACertificates: |\n    -----BEGIN
    CERTIFICATE-----\n    MIIC7TCCAdWgAwIBAgIBATANBgkqhkiG9w0BAQsFADAYMRYwFAYDVQQDEw1rdWJl\n
    \   cm5ldGVzLWNhMB4XDTIwMDEwMTAwMDAwMFoXDTQwMDEwMTAwMDAwMFowGDEWMBQG\n    A1UEAxMNa3ViZXJuZXRlcy1jYTCCASIwDQYJKoZIhvcNAQEBBQADggEPADCCAQoC\n
    \   ggEBAKgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n
    \   AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAARzIAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n
    \   AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n    AAAAAAAAAAAAAAAAAAAAAAAE47ECAwEAAaNCMEAwDgYDVR0PAQH/BAQDAgEGMA8G\n
    \   A1UdEwEB/wQFMAMBAf8wHQYDVR0OBBYEFD8m8MABAIQpRvL3Vq4Utcsn1NmyMA0G\n    CSqGSIb3DQEBCwUAA4IBAQAtJa4og13Q06z1zDSDqgPzAIYzK2I1etEUqiEW91+I\n
    \   dnyIoU+hKIOQ0tHWCKcWGfENE198eJl5tgPfSHr4moMU79IEbr0w9n9i02Jyx682\n    Qj7W4YEAYmsspl1XODez14sqSUK1LPPLkiAF+bfIj0WSMLHEfsuvCtZ0j7uPtDyX\n
    \   Q56VgEdmWEHuksm/Gx6fZf8sufJatqg8glyKXCzSh2nidsLRcDgiqYDf4zQzjoA8\n    4p/04b9UW7inzEvyI/fBhYvS6MUjYnj1ZzxkvzQUxINUARGVoM8Ff3X5r1nXiz1c\n
    \   DOIe6NbdPiaxmkbpj2leHB9Rfq1Er418ShyO0UfNWXQZ\n    -----END CERTIFICATE-----\n
    \ servers:\n  - https://10.20.0.10:3988/\n  tlsServerName: kops-controller.internal.shop.example.com\nInstanceGroupName:
    tuned\nInstanceGroupRole: Node\nNodeupConfigHash: fkXgK0d0e+GUDgUz21Rj05ZewaCXGKylCvsccv+cGv0=\n\n__EOF_KUBE_ENV\n\ndownload-release\necho
    \"== nodeup node config done ==\"\n\r\n--MIMEBOUNDARY\r\nContent-Disposition:
    attachment; filename=\"ready.sh\"\r\nContent-Transfer-Encoding: 7bit\r\nContent-Type:
    text/x-shellscript\r\nMime-Version: 1.0\r\n\r\n#!/bin/sh\necho ready\n\r\n--MIMEBOUNDARY\r\nContent-Disposition:
    attachment; filename=\"ssh-keys.yaml\"\r\nContent-Transfer-Encoding: 7bit\r\nContent-Type:
    text/cloud-config\r\nMime-Version: 1.0\r\n\r\n#cloud-config\nmerge_how: list(append)+dict(no_replace,recurse_list)+str()\nssh_authorized_keys:\n-
    \"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g
    admin\"\n\r\n--MIMEBOUNDARY--\r\n"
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
      - Unhealthy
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
        group: karpenter.k8s.aws
        kind: EC2NodeClass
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
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      - key: karpenter.k8s.aws/instance-cpu
        operator: Gte
        values:
        - "2"
      - key: karpenter.k8s.aws/instance-memory
        operator: Gte
        values:
        - "4096"
      - key: karpenter.k8s.aws/instance-gpu-count
        operator: DoesNotExist
      - key: karpenter.k8s.aws/instance-accelerator-count
        operator: DoesNotExist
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
      - Unhealthy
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
        group: karpenter.k8s.aws
        kind: EC2NodeClass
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
      - key: karpenter.sh/capacity-type
        operator: In
        values:
        - on-demand
      - key: karpenter.k8s.aws/instance-cpu
        operator: Gte
        values:
        - "2"
      - key: karpenter.k8s.aws/instance-memory
        operator: Gte
        values:
        - "4096"
      - key: karpenter.k8s.aws/instance-gpu-count
        operator: DoesNotExist
      - key: karpenter.k8s.aws/instance-accelerator-count
        operator: DoesNotExist
      startupTaints:
      - effect: NoSchedule
        key: node.cilium.io/agent-not-ready
      taints:
      - effect: NoSchedule
        key: a
        value: b
      terminationGracePeriod: 1h
