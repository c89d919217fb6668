package forecast

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// Replacement returns what a rolling update asks of the node that it launches before it drains one of a dynamic pool: room for
// the old node's pods, and the old node's value of each label that they may depend on, as far as the pool still allows that.
// It returns nil if no pod needs the node. setByCloud tells the labels that a node has although its pool does not name them.
func Replacement(pool scheduling.Requirements, old map[string]string, pods []*corev1.Pod, setByCloud func(key string) bool) (scheduling.Requirements, corev1.ResourceList) {
	pods = predicates.Filter(pods, func(pod *corev1.Pod) bool { return podutils.IsActive(pod) && !podutils.IsOwnedByNode(pod) })
	moving := predicates.Filter(pods, podutils.IsReschedulable)
	if len(moving) == 0 {
		return nil, nil
	}
	// Volumes tie pods to a zone, and images to an architecture.
	claim, keys := scheduling.NewRequirements(pool.Values()...), sets.New(corev1.LabelTopologyZone, corev1.LabelArchStable)
	for _, pod := range moving {
		keys = keys.Union(scheduling.NewStrictPodRequirements(pod).Keys())
	}
	for key := range keys.Delete(corev1.LabelHostname) {
		// A requirement with minValues must keep several values.
		if value, has := old[key]; has && claim.Get(key).Has(value) && claim.Get(key).MinValues() == nil && (claim.Has(key) || setByCloud(key)) {
			claim.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value))
		}
	}
	return claim, resources.RequestsForPods(pods...)
}
