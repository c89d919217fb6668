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
  name: ec2nodeclasses.karpenter.k8s.aws
spec: sha256:fd5854b3bf37d0b9160fb61a885c2d2572471f8c0e5506fb28fcfaa2c0514c65
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: nodeclaims.karpenter.sh
spec: sha256:b38a35e82a0b66536647aa6ee65752df922dd751f17da07307b37baf99646b54
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: nodeoverlays.karpenter.sh
spec: sha256:eb1800c845f7b53b1b3da55823c2601862b9498da9d9a99dbb8cfbe78c69755a
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/managed-by: kops
    k8s-addon: karpenter.sh
  name: nodepools.karpenter.sh
spec: sha256:fe080a27f6fb1d04558575ea8c65ee8ce93dc027832455e5863c6d979d583aed
---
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
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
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
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - watch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - karpenter-leader-election
  resources:
  - leases
  verbs:
  - patch
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
    k8s-addon: karpenter.sh
  name: karpenter-dns
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - kube-dns
  resources:
  - services
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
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
rules:
- apiGroups:
  - karpenter.k8s.aws
  resources:
  - ec2nodeclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - karpenter.k8s.aws
  resources:
  - ec2nodeclasses
  - ec2nodeclasses/status
  verbs:
  - patch
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
    k8s-addon: karpenter.sh
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
  name: karpenter-admin
rules:
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  - nodepools/status
  - nodeclaims
  - nodeclaims/status
  verbs:
  - get
  - list
  - watch
  - create
  - delete
  - patch
- apiGroups:
  - karpenter.k8s.aws
  resources:
  - ec2nodeclasses
  verbs:
  - get
  - list
  - watch
  - create
  - delete
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
    k8s-addon: karpenter.sh
  name: karpenter-core
rules:
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  - nodepools/status
  - nodeclaims
  - nodeclaims/status
  - nodeoverlays
  - nodeoverlays/status
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - capacitybuffers
  - capacitybuffers/status
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - podtemplates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  - nodes
  - persistentvolumes
  - persistentvolumeclaims
  - replicationcontrollers
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  - csinodes
  - volumeattachments
  verbs:
  - get
  - watch
  - list
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - autoscaling.k8s.io
  resources:
  - verticalpodautoscalers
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
  - ""
  resources:
  - events
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaims
  - resourceslices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - karpenter.sh
  resources:
  - nodeclaims
  - nodeclaims/status
  verbs:
  - create
  - delete
  - update
  - patch
- apiGroups:
  - karpenter.sh
  resources:
  - nodepools
  - nodepools/status
  - nodeoverlays/status
  verbs:
  - update
  - patch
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
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - patch
  - delete
  - update
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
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
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: karpenter
subjects:
- kind: ServiceAccount
  name: karpenter
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
    k8s-addon: karpenter.sh
  name: karpenter-dns
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: karpenter-dns
subjects:
- kind: ServiceAccount
  name: karpenter
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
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
kind: ClusterRoleBinding
metadata:
  labels:
    addon.kops.k8s.io/name: karpenter.sh
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
    k8s-addon: karpenter.sh
  name: karpenter-core
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-core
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
    app.kubernetes.io/instance: karpenter
    app.kubernetes.io/managed-by: kops
    app.kubernetes.io/name: karpenter
    app.kubernetes.io/version: 1.15.1
    helm.sh/chart: karpenter-1.15.1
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
  type: ClusterIP
---
apiVersion: apps/v1
kind: Deployment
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
spec:
  replicas: 1
  revisionHistoryLimit: 10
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
        kops.k8s.io/managed-by: kops
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              - key: karpenter.sh/nodepool
                operator: DoesNotExist
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/instance: karpenter
                app.kubernetes.io/name: karpenter
            topologyKey: kubernetes.io/hostname
      automountServiceAccountToken: true
      containers:
      - env:
        - name: FEATURE_GATES
          value: ReservedCapacity=true,SpotToSpotConsolidation=false,NodeRepair=false,NodeOverlay=false,StaticCapacity=true
        - name: KUBERNETES_MIN_VERSION
          value: 1.19.0-0
        - name: KARPENTER_SERVICE
          value: karpenter
        - name: LOG_LEVEL
          value: debug
        - name: LOG_OUTPUT_PATHS
          value: stdout
        - name: LOG_ERROR_OUTPUT_PATHS
          value: stderr
        - name: METRICS_PORT
          value: "8080"
        - name: HEALTH_PROBE_PORT
          value: "8081"
        - name: SYSTEM_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: CPU_REQUESTS
          valueFrom:
            resourceFieldRef:
              containerName: controller
              divisor: 1m
              resource: requests.cpu
        - name: MEMORY_LIMIT
          valueFrom:
            resourceFieldRef:
              containerName: controller
              divisor: "0"
              resource: limits.memory
        - name: AWS_FEATURE_GATES
          value: NodeClassCEL=false,DRANVIDIAGPU=false,DRAEFA=false,RebootForRepair=false
        - name: BATCH_MAX_DURATION
          value: 10s
        - name: BATCH_IDLE_DURATION
          value: 1s
        - name: PREFERENCE_POLICY
          value: Respect
        - name: MIN_VALUES_POLICY
          value: Strict
        - name: CLUSTER_NAME
          value: shop.example.com
        - name: CLUSTER_ENDPOINT
          value: https://api.internal.shop.example.com
        - name: VM_MEMORY_OVERHEAD_PERCENT
          value: "0.075"
        - name: INTERRUPTION_QUEUE
          value: shop-example-com-nth
        - name: RESERVED_ENIS
          value: "0"
        - name: IGNORE_DRA_REQUESTS
          value: "true"
        - name: AMI_REFRESH_INTERVAL
          value: 1m
        - name: SUBNET_REFRESH_INTERVAL
          value: 1m
        - name: SECURITY_GROUP_REFRESH_INTERVAL
          value: 1m
        - name: AWS_REGION
          value: us-east-1
        - name: AWS_ROLE_ARN
          value: arn:aws:iam::123456789012:role/karpenter.kube-system.sa.shop.example.com
        - name: AWS_WEB_IDENTITY_TOKEN_FILE
          value: /var/run/secrets/amazonaws.com/token
        image: public.ecr.aws/karpenter/controller:1.15.3
        imagePullPolicy: IfNotPresent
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
            memory: 1Gi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          privileged: false
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
        volumeMounts:
        - mountPath: /var/run/secrets/amazonaws.com/
          name: token-amazonaws-com
          readOnly: true
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      schedulerName: default-scheduler
      securityContext:
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: karpenter
      tolerations:
      - key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/instance: karpenter
            app.kubernetes.io/name: karpenter
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - name: token-amazonaws-com
        projected:
          defaultMode: 420
          sources:
          - serviceAccountToken:
              audience: amazonaws.com
              expirationSeconds: 86400
              path: token
---
apiVersion: policy/v1
kind: PodDisruptionBudget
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
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: karpenter
      app.kubernetes.io/name: karpenter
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
    InstanceGroupName: general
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
    InstanceGroupName: ingress
    InstanceGroupRole: Node
    NodeupConfigHash: cuJQTKR1ghx/pMQ4n/ZoC5oe6ZY2Cnd47MKM4WQR6V0=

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
