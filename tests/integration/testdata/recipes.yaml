# What the recipes of docs/operate/recipes.md must render, among other things.
kind: NodePool
metadata: {name: spot}
spec:
  template:
    spec:
      requirements:
      - {key: karpenter.k8s.aws/instance-cpu, operator: Gte, values: ["4"]}
      - {key: karpenter.k8s.aws/instance-cpu, operator: Lte, values: ["16"]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
---
kind: NodePool
metadata: {name: web}
spec:
  replicas: 2
  template:
    spec:
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}
---
kind: NodePool
metadata: {name: web-us-east-1b}
spec:
  replicas: 1
---
kind: NodePool
metadata: {name: web-burst}
spec:
  limits: {nodes: "17"}
  weight: 10
  template:
    spec:
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
---
kind: NodePool
metadata: {name: office}
spec:
  disruption:
    budgets:
    - {nodes: "2", reasons: [Drifted]}
    - {nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h, reasons: [Drifted, Underutilized]}
---
kind: NodePool
metadata: {name: gpu}
spec:
  limits: {nvidia.com/gpu: "8"}
  template:
    metadata:
      labels: {kops.k8s.io/gpu: "1"}
    spec:
      taints:
      - {key: nvidia.com/gpu, effect: NoSchedule}
---
kind: NodePool
metadata: {name: mixed}
spec:
  template:
    spec:
      requirements:
      - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
---
kind: EC2NodeClass
metadata: {name: fresh}
spec:
  amiSelectorTerms:
  - {ssmParameter: /images/nodes/current}
---
kind: EC2NodeClass
metadata: {name: reserved}
spec:
  capacityReservationSelectorTerms:
  - tags: {team: shop}
---
kind: NodePool
metadata: {name: reserved}
spec:
  template:
    spec:
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, reserved]}
---
kind: EC2NodeClass
metadata: {name: scratch}
spec:
  instanceStorePolicy: RAID0
---
kind: NodePool
metadata: {name: scratch}
spec:
  template:
    spec:
      requirements:
      - {key: karpenter.k8s.aws/instance-local-nvme, operator: Gte, values: ["100"]}
