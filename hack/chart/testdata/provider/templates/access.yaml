apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], verbs: [approve]}
