apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata: {name: arm}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      kubelet: {maxPods: 50}
      requirements:
      - {key: kubernetes.io/arch, operator: In, values: [arm64]}
---
apiVersion: karpenter.k8s.aws/v1beta1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiFamily: Ubuntu
  amiSelectorTerms: [{name: "ubuntu-*-arm64", owner: "123456789012"}]
  role: nodes.shop.example.com
  subnetSelectorTerms: [{tags: {tier: nodes}}]
  securityGroupSelectorTerms: [{id: sg-01}]
  userData: echo hello
