package nodes

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// replacementFor returns the NodeClaim of a forecast.Replacement, or nil if none of the old node's pods needs a new home.
func replacementFor(pool *live.Pool, old *live.Machine, pods []*corev1.Pod, labelDomains []string) *karpv1.NodeClaim {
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
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	allowed.Add(scheduling.NewLabelRequirements(claim.Labels).Values()...)
	requirements, requests := forecast.Replacement(allowed, old.Claim.Labels, pods, func(key string) bool { return isCloudLabel(key, labelDomains) })
	if requirements == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(requirements)) {
		// A claim without a value for one of the user's own keys has drifted from the start.
		if value := requirements[key].Any(); value != "" && !isCloudLabel(key, labelDomains) {
			claim.Labels[key] = value
		}
	}
	claim.Spec.Requirements, claim.Spec.Resources.Requests = requirements.NodeSelectorRequirements(), requests
	return claim
}

// isCloudLabel reports whether the label's value follows from the instance, and is set by the provider.
func isCloudLabel(key string, labelDomains []string) bool {
	domain := karpv1.GetLabelDomain(key)
	return karpv1.WellKnownLabels.Has(key) || slices.ContainsFunc(append([]string{live.PoolKind.Group}, labelDomains...), func(d string) bool {
		return domain == d || strings.HasSuffix(domain, "."+d)
	})
}
