package aws

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// restateBeta restates a v1beta1 pool and class. They differ from v1 in a few moved fields and defaults.
func restateBeta(r *draft.Reader, pool *unstructured.Unstructured) *draft.Pair {
	class := r.ClassOf(pool)
	if class == nil {
		return nil
	}
	var view struct {
		Spec struct {
			Disruption struct {
				ConsolidationPolicy string `json:"consolidationPolicy"`
				ConsolidateAfter    string `json:"consolidateAfter"`
				ExpireAfter         string `json:"expireAfter"`
				Budgets             []any  `json:"budgets"`
			} `json:"disruption"`
			Template struct {
				Spec struct {
					Kubelet   map[string]any `json:"kubelet"`
					Resources map[string]any `json:"resources"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	if !draft.Decode(pool.Object, &view, r.On(pool).Error) {
		return nil
	}
	if _, ok := class.Object["spec"].(map[string]any); !ok {
		r.On(class).Error("spec", "the class has no spec", "")
		return nil
	}
	pair := &draft.Pair{
		Version:     draft.V1Beta1,
		Pool:        restated(draft.V1, api.KindNodePool, pool, pool.Object["spec"]),
		Class:       restated(classVersion, classKind, class, class.Object["spec"]),
		ClassOrigin: draft.OriginOf(class),
		PoolOrigin: draft.OriginOf(pool,
			[2]string{"spec.template.spec.expireAfter", "spec.disruption.expireAfter"},
			[2]string{"spec.kubelet", "spec.template.spec.kubelet"}),
	}
	if len(view.Spec.Template.Spec.Resources) > 0 {
		r.On(pool).Error("spec.template.spec.resources", "a v1 pool cannot request resources", "Require a CPU or memory size instead")
	}
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "template", "spec", "resources")
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "template", "spec", "kubelet")
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "disruption", "expireAfter")

	old := view.Spec.Disruption
	if old.ExpireAfter == "" {
		old.ExpireAfter = "720h"
	}
	draft.Set(pair.Pool.Object, old.ExpireAfter, "spec", "template", "spec", "expireAfter")
	if old.Budgets == nil {
		draft.Set(pair.Pool.Object, []any{map[string]any{"nodes": "10%"}}, "spec", "disruption", "budgets")
	}
	switch old.ConsolidationPolicy {
	case "", "WhenUnderutilized":
		draft.Set(pair.Pool.Object, "WhenEmptyOrUnderutilized", "spec", "disruption", "consolidationPolicy")
		if old.ConsolidateAfter == "" {
			draft.Set(pair.Pool.Object, "0s", "spec", "disruption", "consolidateAfter")
		}
	case "WhenEmpty":
		if old.ConsolidateAfter == "" {
			r.On(pool).Error("spec.disruption.consolidateAfter", "the policy WhenEmpty needs it", "Set a duration")
		}
	default:
		r.On(pool).Error("spec.disruption.consolidationPolicy", "v1beta1 has only WhenEmpty and WhenUnderutilized", "")
	}
	finishLegacy(r, pair, view.Spec.Template.Spec.Kubelet)
	return pair
}

// finishLegacy does what v1alpha5 and v1beta1 pairs both need.
func finishLegacy(r *draft.Reader, pair *draft.Pair, kubelet map[string]any) {
	pool, class := pair.Pool.Object, pair.Class.Object
	if len(kubelet) > 0 {
		draft.Set(class, restated(classVersion, "", pair.Class, kubelet).Object["spec"], "spec", "kubelet")
	}
	if fieldpath.Get(class, "spec.metadataOptions.httpPutResponseHopLimit") == nil && launchTemplate(pair) == "" {
		draft.Set(class, int64(2), "spec", "metadataOptions", "httpPutResponseHopLimit")
	}

	if annotations, ok := fieldpath.Get(pool, "spec.template.metadata.annotations").(map[string]any); ok {
		const old = "karpenter.sh/do-not-consolidate"
		if annotations[old] == "true" {
			// Its successor, do-not-disrupt, would also hold back rolling updates.
			draft.Set(pool, never, "spec", "disruption", "consolidateAfter")
		}
		delete(annotations, old)
	}
	if fieldpath.Get(pool, "spec.template.spec.expireAfter") != never {
		r.Findings = append(r.Findings, pair.OnPool(finding.Warning, "spec.template.spec.expireAfter",
			"Karpenter v1 drains an expired node at once, without a replacement first and whatever the budgets say", "Protect the workloads with PodDisruptionBudgets"))
	}
	r.Findings = append(r.Findings, pair.OnPool(finding.Warning, "",
		"Karpenter v1 ignores the annotations karpenter.sh/do-not-evict on pods and karpenter.sh/do-not-consolidate on nodes", "Replace them with karpenter.sh/do-not-disrupt"))
}
