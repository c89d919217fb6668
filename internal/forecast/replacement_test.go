package forecast_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

func TestAReplacementStaysInItsZoneUnlessThePoolWantsSeveral(t *testing.T) {
	pods := []*corev1.Pod{{Status: corev1.PodStatus{Phase: corev1.PodRunning}}}
	for want, minValues := range map[int]*int{1: nil, 2: new(2)} {
		pool := scheduling.NewRequirements(scheduling.NewRequirementWithFlexibility(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, minValues, zoneA, zoneB))
		claim, _ := forecast.Replacement(pool, map[string]string{corev1.LabelTopologyZone: zoneA}, pods, karpv1.WellKnownLabels.Has)
		if zones := claim.Get(corev1.LabelTopologyZone); zones.Len() != want || !zones.Has(zoneA) {
			t.Errorf("got %s, want %d zones", zones, want)
		}
	}
	if claim, _ := forecast.Replacement(scheduling.NewRequirements(), nil, nil, karpv1.WellKnownLabels.Has); claim != nil {
		t.Errorf("a node without pods gets the replacement %s", claim)
	}
}
