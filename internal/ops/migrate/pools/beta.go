package pools

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// beta restates a v1beta1 pool and class. They differ from v1 in a few moved fields and defaults.
func (r *reader) beta(pool, class *unstructured.Unstructured) *Pair {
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
	if field, err := Decode(pool.Object, &view); err != nil {
		r.on(pool).Error(field, err.Error(), "")
		return nil
	}
	if _, ok := class.Object["spec"].(map[string]any); !ok {
		r.on(class).Error("spec", "the class has no spec", "")
		return nil
	}
	pair := &Pair{
		Version: V1Beta1,
		Pool:    restated(V1, api.KindNodePool, pool, pool.Object["spec"]),
		Class:   restated(awsV1, api.KindEC2NodeClass, class, class.Object["spec"]),
		class:   originOf(class),
		pool: originOf(pool,
			[2]string{"spec.template.spec.expireAfter", "spec.disruption.expireAfter"},
			[2]string{"spec.kubelet", "spec.template.spec.kubelet"}),
	}
	if len(view.Spec.Template.Spec.Resources) > 0 {
		r.on(pool).Error("spec.template.spec.resources", "a v1 pool cannot request resources", "Require a CPU or memory size instead")
	}
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "template", "spec", "resources")
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "template", "spec", "kubelet")
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "disruption", "expireAfter")

	old := view.Spec.Disruption
	if old.ExpireAfter == "" {
		old.ExpireAfter = "720h"
	}
	Set(pair.Pool.Object, old.ExpireAfter, "spec", "template", "spec", "expireAfter")
	if old.Budgets == nil {
		Set(pair.Pool.Object, []any{map[string]any{"nodes": "10%"}}, "spec", "disruption", "budgets")
	}
	switch old.ConsolidationPolicy {
	case "", "WhenUnderutilized":
		Set(pair.Pool.Object, "WhenEmptyOrUnderutilized", "spec", "disruption", "consolidationPolicy")
		if old.ConsolidateAfter == "" {
			Set(pair.Pool.Object, "0s", "spec", "disruption", "consolidateAfter")
		}
	case "WhenEmpty":
		if old.ConsolidateAfter == "" {
			r.on(pool).Error("spec.disruption.consolidateAfter", "the policy WhenEmpty needs it", "Set a duration")
		}
	default:
		r.on(pool).Error("spec.disruption.consolidationPolicy", "v1beta1 has only WhenEmpty and WhenUnderutilized", "")
	}
	r.finishLegacy(pair, view.Spec.Template.Spec.Kubelet)
	return pair
}

// finishLegacy does what v1alpha5 and v1beta1 pairs both need.
func (r *reader) finishLegacy(pair *Pair, kubelet map[string]any) {
	pool, class := pair.Pool.Object, pair.Class.Object
	if len(kubelet) > 0 {
		Set(class, restated(awsV1, "", pair.Class, kubelet).Object["spec"], "spec", "kubelet")
	}
	if Get(class, "spec", "metadataOptions", "httpPutResponseHopLimit") == nil && pair.LaunchTemplate == "" {
		Set(class, int64(2), "spec", "metadataOptions", "httpPutResponseHopLimit")
	}
	flagRootVolume(class)

	if annotations, ok := Get(pool, "spec", "template", "metadata", "annotations").(map[string]any); ok {
		const old = "karpenter.sh/do-not-consolidate"
		if annotations[old] == "true" {
			// Its successor, do-not-disrupt, would also hold back rolling updates.
			Set(pool, never, "spec", "disruption", "consolidateAfter")
		}
		delete(annotations, old)
	}
	if Get(pool, "spec", "template", "spec", "expireAfter") != never {
		r.findings = append(r.findings, pair.OnPool(finding.Warning, "spec.template.spec.expireAfter",
			"Karpenter v1 drains an expired node at once, without a replacement first and whatever the budgets say", "Protect the workloads with PodDisruptionBudgets"))
	}
	r.findings = append(r.findings, pair.OnPool(finding.Warning, "",
		"Karpenter v1 ignores the annotations karpenter.sh/do-not-evict on pods and karpenter.sh/do-not-consolidate on nodes", "Replace them with karpenter.sh/do-not-disrupt"))
}

// flagRootVolume marks the mapping of a usual root device. Without the mark v1 takes the last disk for the root.
func flagRootVolume(class map[string]any) {
	mappings, _ := Get(class, "spec", "blockDeviceMappings").([]any)
	var root map[string]any
	for _, item := range mappings {
		mapping, _ := item.(map[string]any)
		if mapping["rootVolume"] != nil {
			return
		}
		if name := mapping["deviceName"]; root == nil && (name == "/dev/xvda" || name == "/dev/sda1") {
			root = mapping
		}
	}
	if root != nil {
		root["rootVolume"] = true
	}
}

// Get returns the value at a path, or nil.
func Get(object map[string]any, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	return value
}

// Set puts a value at a path. It makes the mappings on the way, also in place of a null.
func Set(object map[string]any, value any, path ...string) {
	for _, key := range path[:len(path)-1] {
		next, ok := object[key].(map[string]any)
		if !ok || next == nil {
			next = map[string]any{}
			object[key] = next
		}
		object = next
	}
	object[path[len(path)-1]] = value
}
