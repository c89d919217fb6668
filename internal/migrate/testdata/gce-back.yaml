---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: busy}
spec:
  role: Node
  manager: Karpenter
  image: images/one
  maxSize: 20
  zones: [us-central1-a]
  mixedInstancesPolicy: {instances: [n2-standard-2, e2-standard-2]}
