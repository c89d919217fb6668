package integration

import (
	"strings"
	"testing"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

func TestHeadroomDoesNotStopARollback(t *testing.T) {
	w := startStored(t, "aws", "general: {spec: {machineType: c5.large}}")
	w.change(`general: {` + setting("headroom: {nvidia.com/gpu: 1}") + `, spec: {machineType: g4dn.xlarge}}`)
	if findings := must(w.rollBack()).Findings.Error(); !strings.Contains(findings, "and so does its stored spec, in spec.machineType") {
		t.Errorf("the findings are %s", findings)
	}
}

func TestHeadroomUnderCompatibilitySelectsItsPool(t *testing.T) {
	runCases(t, "aws", []renderCase{row("without the group's label", `general: {`+setting("{compatibility: kops-1.37, headroom: {cpu: 1}}")+`}`, func(o outcome) error {
		template, _ := lo.Find(o.objects, func(object *unstructured.Unstructured) bool { return object.GetKind() == api.KindPodTemplate })
		return sameAsYAML("its selector", fieldpath.Lookup(template.Object, fieldpath.Split("template.spec.nodeSelector")), "{karpenter.sh/nodepool: general}")
	})})
}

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
