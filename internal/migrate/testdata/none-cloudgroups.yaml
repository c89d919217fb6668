---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec:
  role: Node
  image: images/one
  minSize: 1
  maxSize: 3
  subnets: [main]
  zones: [europe-west1-c]
  nodeLabels: {tier: web}
  maxInstanceLifetime: 48h
