package fleet

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// replacesAnnotation names, on a claim that we created, the claim that it replaces.
const replacesAnnotation = "kops-karpenter/replaces"

// cloudLabelDomains are the label domains whose values follow from the instance, and are set by the provider.
var cloudLabelDomains = []string{"karpenter.sh", "k8s.aws", "k8s.gcp", "gke.io", "cloud.google.com"}

func (m *Member) replaces() string {
	if m.Claim == nil {
		return ""
	}
	return m.Claim.Annotations[replacesAnnotation]
}

// replacementFor returns a claim of a dynamic pool that the old node's pods fit on, or nil if none of them needs a new home.
// It is like the old node in whatever the pods may depend on, as far as the pool still allows.
func replacementFor(pool *Pool, old *Member, pods []*corev1.Pod) *karpv1.NodeClaim {
	pods = filter(pods, func(pod *corev1.Pod) bool { return podutil.IsActive(pod) && !podutil.IsOwnedByNode(pod) })
	if !slices.ContainsFunc(pods, podutil.IsReschedulable) {
		return nil
	}
	claim := pool.Spec.Template.DeepCopy().ToNodeClaim()
	claim.GenerateName = pool.Name + "-"
	claim.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: poolKind.GroupVersion().String(), Kind: poolKind.Kind, Name: pool.Name, UID: pool.UID, BlockOwnerDeletion: new(true),
	}}
	claim.Annotations = labels.Merge(claim.Annotations, map[string]string{
		replacesAnnotation:                      old.Claim.Name,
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
	for _, pod := range filter(pods, podutil.IsReschedulable) {
		kept = kept.Union(scheduling.NewStrictPodRequirements(pod).Keys())
	}
	for key := range kept {
		value, ok := old.Claim.Labels[key]
		allowed := requirements.Get(key)
		if ok && allowed.Has(value) && allowed.MinValues() == nil && (requirements.Has(key) || isCloudLabel(key)) {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(requirements)) {
		// A claim without a value for one of the user's own keys has drifted from the start.
		if value := requirements[key].Any(); value != "" && !isCloudLabel(key) {
			claim.Labels[key] = value
		}
	}
	claim.Spec.Requirements = requirements.NodeSelectorRequirements()
	return claim
}

func isCloudLabel(key string) bool {
	domain := karpv1.GetLabelDomain(key)
	return karpv1.WellKnownLabels.Has(key) || slices.ContainsFunc(cloudLabelDomains, func(d string) bool {
		return domain == d || strings.HasSuffix(domain, "."+d)
	})
}
