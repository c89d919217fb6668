package integration

import (
	"testing"
)

func TestHeadroom(t *testing.T) {
	const room = "headroom: {pods: 2, cpu: 1500m, memory: 2Gi}"
	field := "metadata.annotations[kops-karpenter/settings].headroom"
	for cloud, small := range map[string]string{"aws": "c5.large", "gce": "e2-standard-2"} {
		runCases(t, cloud, []renderCase{
			row("a dynamic group", `general: {`+setting(room)+`}`, has("CapacityBuffer/headroom-general replicas", "2")),
			row("a floor", `ingress: {`+setting("{scaling: floor, "+room+"}")+`, spec: {maxSize: 5}}`, has("CapacityBuffer/headroom-ingress podTemplateRef", "{name: headroom-ingress}")),
			row("a static group", `ingress: {`+setting(room)+`}`, fails(field, "cannot grow")),
			row("the Cluster's, which a static group passes over", `cluster: {`+setting(room)+`}`, has("CapacityBuffer/headroom-general replicas", "2")),
			row("a GPU", `general: {`+setting("headroom: {nvidia.com/gpu: 1}")+`, spec: {machineType: `+small+`}}`, fails(field, "has room for such a pod")),
			row("no size", `general: {`+setting("headroom: {pods: 2}")+`}`, fails(field, "how large a pod")),
			row("a misspelt resource", `general: {`+setting("headroom: {cpus: 2}")+`}`, fails(field+".cpus", "cpu")),
			row("half a pod", `general: {`+setting("headroom: {pods: 0.5, cpu: 1}")+`}`, fails(field+".pods", "whole number")),
			row("the gate turned off", `{general: {`+setting(room)+`}, cluster: {spec: {karpenter: {featureGates: CapacityBuffer=false}}}}`, fails("spec.karpenter.featureGates", "needs the feature gate")),
		})
	}
}
