---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: defaults}
spec:
  role: Node
  image: ami-0123
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: scaled}
spec:
  role: Node
  image: ami-0123
  machineType: t3.large
  minSize: 2
  maxSize: 10
  nodeLabels: {kops.k8s.io/instancegroup: scaled}
  cpuCredits: unlimited
  suspendProcesses: [AZRebalance]
  warmPool: {minSize: 1}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: from-zero}
spec:
  role: Node
  image: ami-0123
  machineType: m5.large
  minSize: 0
  maxSize: 5
  maxPrice: "0.05"
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: mixed}
spec:
  role: Node
  image: ami-0123
  machineType: t3.medium
  minSize: 1
  maxSize: 10
  maxPrice: "0.05"
  mixedInstancesPolicy: {instances: [m5.large, m5a.large], onDemandBase: 3, onDemandAboveBase: 0, spotAllocationStrategy: capacity-optimized}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: mixed-fixed}
spec:
  role: Node
  image: ami-0123
  machineType: m5.large
  minSize: 4
  maxSize: 4
  mixedInstancesPolicy: {onDemandBase: 1, onDemandAboveBase: 0, instanceRequirements: {cpu: {min: "4"}}}
