# The parts of a Karpenter v0.x installation that a migration has to deal with.
apiVersion: karpenter.k8s.aws/v1alpha1
kind: AWSNodeTemplate
metadata: {name: legacy}
spec:
  launchTemplate: legacy.shop.example.com
  subnetSelector: {kops.k8s.io/instance-group/legacy: "*", kubernetes.io/cluster/shop.example.com: "*"}
---
apiVersion: karpenter.sh/v1alpha5
kind: Provisioner
metadata: {name: legacy}
spec:
  providerRef: {name: legacy}
  labels: {tier: legacy}
  ttlSecondsAfterEmpty: 3600
  requirements:
  - {key: node.kubernetes.io/instance-type, operator: In, values: [c5.large]}
  - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: karpenter
  namespace: kube-system
  labels: {app.kubernetes.io/name: karpenter, app.kubernetes.io/version: 0.31.3}
spec:
  # It differs from v1's and cannot be changed, so the new addon cannot be applied over this one.
  selector: {matchLabels: {karpenter: webhook}}
  template:
    metadata: {labels: {app.kubernetes.io/name: karpenter, karpenter: webhook}}
    spec:
      # The lab would run the v1 controller for this pod.
      schedulingGates: [{name: example.com/never}]
      containers: [{name: controller, image: example.com/karpenter:v0.31.3}]
---
apiVersion: v1
kind: Secret
metadata:
  name: karpenter-cert
  namespace: kube-system
  labels: {app.kubernetes.io/name: karpenter, app.kubernetes.io/version: 0.31.3}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validation.webhook.karpenter.sh
  labels: {app.kubernetes.io/name: karpenter, app.kubernetes.io/version: 0.31.3}
webhooks:
# Nothing answers, so it refuses every change to the old objects for as long as it is there.
- name: validation.webhook.karpenter.sh
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: {url: "https://127.0.0.1:1"}
  rules:
  - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [provisioners, nodepools], operations: [UPDATE, DELETE]}
# Not in the addon.
apiVersion: karpenter.k8s.aws/v1beta1
kind: EC2NodeClass
metadata: {name: beta, finalizers: [karpenter.k8s.aws/termination]}
spec:
  amiFamily: Custom
  amiSelectorTerms: [{id: ami-0aaaaaaaaaaaaaaa1}]
  role: nodes.shop.example.com
  subnetSelectorTerms: [{tags: {KubernetesCluster: shop.example.com}}]
  securityGroupSelectorTerms: [{tags: {Name: nodes.shop.example.com}}]
---
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata: {name: beta}
spec:
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 1h}
  template:
    metadata: {labels: {tier: legacy}}
    spec:
      nodeClassRef: {name: beta}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [c5.large]}]
