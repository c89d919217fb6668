# "update cluster" replaces each set-on-update with the cluster's own value.
replicas: 1
settings:
  clusterName: set-on-update
  clusterEndpoint: set-on-update
  interruptionQueue: set-on-update
  featureGates:
    staticCapacity: true
controller:
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}
# The control plane may be in one zone.
topologySpreadConstraints: []
