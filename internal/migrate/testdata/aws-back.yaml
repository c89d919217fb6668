---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes-karpenter}
spec:
  role: Node
  manager: Karpenter
  image: ami-0123
  machineType: m5.large
  minSize: 2
  maxSize: 3
  nodeLabels: {kops.k8s.io/instancegroup: nodes}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: busy, annotations: {kops-karpenter/nodepool: "spec: {weight: 5}"}}
spec:
  role: Node
  manager: Karpenter
  image: ami-0123
  maxInstanceLifetime: 1h
  mixedInstancesPolicy: {instances: [m5.large, c5.large], onDemandAboveBase: 0}
