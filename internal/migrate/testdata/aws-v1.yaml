---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec:
  role: Node
  image: ami-0123
  machineType: m5.large
  packages: [nfs-common]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: batch}
spec:
  limits: {cpu: "200"}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: kubernetes.io/os, operator: In, values: [linux]}
      - {key: kubernetes.io/arch, operator: In, values: [amd64]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiFamily: Custom
  amiSelectorTerms: [{ssmParameter: /images/current}]
  instanceProfile: nodes.shop.example.com
  subnetSelectorTerms: [{tags: {KubernetesCluster: shop.example.com}}]
  securityGroupSelectorTerms: [{tags: {KubernetesCluster: shop.example.com, Name: nodes.shop.example.com}}]
  tags: {KubernetesCluster: shop.example.com, kops.k8s.io/instancegroup: nodes, team: data}
  userData: |
    Content-Type: multipart/mixed; boundary="B"

    --B
    Content-Type: text/x-shellscript

    NODEUP_URL_AMD64=https://example.com/nodeup
    --B
    Content-Type: text/x-shellscript
    Content-Disposition: attachment; filename="warm.sh"

    #!/bin/sh
    echo warm
    --B--
