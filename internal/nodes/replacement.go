package nodes

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// replacementFor returns a claim of a dynamic pool that the old node's pods fit on, or nil if none of them needs a new home.
// It is like the old node in whatever the pods may depend on, as far as the pool still allows.
func replacementFor(pool *live.Pool, old *live.Machine, pods []*corev1.Pod, labelDomains []string) *karpv1.NodeClaim {
	pods = predicates.Filter(pods, func(pod *corev1.Pod) bool { return podutil.IsActive(pod) && !podutil.IsOwnedByNode(pod) })
	if !slices.ContainsFunc(pods, podutil.IsReschedulable) {
		return nil
	}
	claim := pool.Spec.Template.DeepCopy().ToNodeClaim()
	claim.GenerateName = pool.Name + "-"
	claim.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: live.PoolKind.GroupVersion().String(), Kind: live.PoolKind.Kind, Name: pool.Name, UID: pool.UID, BlockOwnerDeletion: new(true),
	}}
	claim.Annotations = labels.Merge(claim.Annotations, map[string]string{
		api.ReplacesAnnotation:                  old.Claim.Name,
		karpv1.NodePoolHashAnnotationKey:        pool.Annotations[karpv1.NodePoolHashAnnotationKey],
		karpv1.NodePoolHashVersionAnnotationKey: pool.Annotations[karpv1.NodePoolHashVersionAnnotationKey],
	})
	claim.Labels = labels.Merge(claim.Labels, map[string]string{
		karpv1.NodePoolLabelKey: pool.Name,
		karpv1.NodeClassLabelKey(claim.Spec.NodeClassRef.GroupKind()): claim.Spec.NodeClassRef.Name,
	})
	claim.Spec.Resources.Requests = resources.RequestsForPods(pods...)

	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	requirements.Add(scheduling.NewLabelRequirements(claim.Labels).Values()...)
	// Volumes tie pods to a zone, and images to an architecture.
	kept := sets.New(corev1.LabelTopologyZone, corev1.LabelArchStable)
	for _, pod := range predicates.Filter(pods, podutil.IsReschedulable) {
		kept = kept.Union(scheduling.NewStrictPodRequirements(pod).Keys())
	}
	for key := range kept {
		value, ok := old.Claim.Labels[key]
		allowed := requirements.Get(key)
		if ok && allowed.Has(value) && allowed.MinValues() == nil && (requirements.Has(key) || isCloudLabel(key, labelDomains)) {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(requirements)) {
		// A claim without a value for one of the user's own keys has drifted from the start.
		if value := requirements[key].Any(); value != "" && !isCloudLabel(key, labelDomains) {
			claim.Labels[key] = value
		}
	}
	claim.Spec.Requirements = requirements.NodeSelectorRequirements()
	return claim
}

// isCloudLabel reports whether the label's value follows from the instance, and is set by the provider.
func isCloudLabel(key string, labelDomains []string) bool {
	domain := karpv1.GetLabelDomain(key)
	return karpv1.WellKnownLabels.Has(key) || slices.ContainsFunc(append([]string{live.PoolKind.Group}, labelDomains...), func(d string) bool {
		return domain == d || strings.HasSuffix(domain, "."+d)
	})
}
