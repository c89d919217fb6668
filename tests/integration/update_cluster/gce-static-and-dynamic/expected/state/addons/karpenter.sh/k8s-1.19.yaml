apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: capacitybuffers.autoscaling.x-k8s.io
spec: sha256:0638495455de8c95e1e04fc21b86f9b7aeea685f07f06ff072a65171cb0c5702
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: nodeclaims.karpenter.sh
spec: sha256:88b6b044a23d5cfce8dc6d15adbd77598e1a1f3b51d759d398b9f09e37a98536
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: nodeoverlays.karpenter.sh
spec: sha256:836898405bad4c735755b5ffca5342c4d6a3e39bd4c794205d4219f7fed02915
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: nodepools.karpenter.sh
spec: sha256:140d8af34e18fcf44085117e8a6032f2115d037a8be04056345313b865e862ab
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: gcenodeclasses.karpenter.k8s.gcp
spec: sha256:38deed07d3ecde13228f1a865efa49c4fc145db7575611effe34836234e05aaa
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: gcecustommachinetypes.karpenter.k8s.gcp
spec: sha256:a12beb95910c91092958b7ec15cdb0bd6a4d71932921c730f314767b546513e0
---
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
rules:
- apiGroups:
  - karpenter.k8s.gcp
  resources:
  - gcecustommachinetypes
  - gcecustommachinetypes/status
  - gcenodeclasses
  - gcenodeclasses/status
  verbs:
  - get
  - list
  - watch
  - update
  - patch
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  - nodepools/status
  - nodeoverlays
  - nodeoverlays/status
  verbs:
  - get
  - list
  - watch
  - update
  - patch
- apiGroups:
  - karpenter.sh
  resources:
  - nodeclaims
  - nodeclaims/status
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - namespaces
  - persistentvolumeclaims
  - persistentvolumes
  - replicationcontrollers
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - update
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - csinodes
  - storageclasses
  - volumeattachments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - capacitybuffers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - capacitybuffers/status
  verbs:
  - update
  - patch
- apiGroups:
  - ""
  resources:
  - podtemplates
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter
subjects:
- kind: ServiceAccount
  name: karpenter
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - karpenter-leader-election
  resources:
  - leases
  verbs:
  - update
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: karpenter
subjects:
- kind: ServiceAccount
  name: karpenter
  namespace: kube-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
spec:
  ports:
  - name: http-metrics
    port: 8080
    protocol: TCP
    targetPort: http-metrics
  selector:
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/name: karpenter
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: karpenter
      app.kubernetes.io/name: karpenter
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: karpenter
        app.kubernetes.io/name: karpenter
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/instance: karpenter
                app.kubernetes.io/name: karpenter
            topologyKey: kubernetes.io/hostname
      containers:
      - env:
        - name: PROVISION_MODE
          value: self-hosted
        - name: PROJECT_ID
          value: shop-project
        - name: CLUSTER_LOCATION
          value: us-central1
        - name: CLUSTER_NAME
          value: shop.example.com
        - name: DEFAULT_NODEPOOL_SERVICE_ACCOUNT
          value: node-shop-example-com@shop-project.iam.gserviceaccount.com
        - name: FEATURE_GATES
          value: ReservedCapacity=false,StaticCapacity=true
        - name: LOG_LEVEL
          value: info
        - name: KARPENTER_SERVICE
          value: karpenter
        - name: SYSTEM_NAMESPACE
          value: kube-system
        - name: LEADER_ELECTION_NAMESPACE
          value: kube-system
        - name: MEMORY_LIMIT
          valueFrom:
            resourceFieldRef:
              containerName: controller
              resource: limits.memory
        image: registry.example.com/karpenter-provider-gcp:self-hosted
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          initialDelaySeconds: 30
          timeoutSeconds: 30
        name: controller
        ports:
        - containerPort: 8080
          name: http-metrics
          protocol: TCP
        - containerPort: 8081
          name: http
          protocol: TCP
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          initialDelaySeconds: 5
          timeoutSeconds: 30
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 500m
            memory: 500Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
        node-role.kubernetes.io/control-plane: ""
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: karpenter
      tolerations:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: karpenter
  namespace: kube-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: karpenter
      app.kubernetes.io/name: karpenter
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
