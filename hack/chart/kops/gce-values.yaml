# "update cluster" replaces each set-on-update with the cluster's own value.
controller:
  replicaCount: 1
  settings:
    provisionMode: self-hosted
    projectID: set-on-update
    clusterLocation: set-on-update
    clusterName: set-on-update
  featureGates:
    staticCapacity: true
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}
# The controller acts as the control plane's service account, so there is no key to mount.
credentials:
  enabled: false
# A lone replica must not block the drain of its node.
podDisruptionBudget:
  minAvailable: null
  maxUnavailable: 1
