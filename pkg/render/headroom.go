package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// headroom renders the PodTemplate and the CapacityBuffer that keep room in a group. types are those that its dynamic pool may launch.
func (r *Renderer) headroom(g *provider.Group, options settings.Group, pools []*unstructured.Unstructured, types []provider.Type, in Input) ([]*unstructured.Unstructured, error) {
	wanted, name, field := options.Headroom, g.InstanceGroup.Name, settings.Field(api.SettingsAnnotation, "headroom")
	if wanted == nil {
		return nil, nil
	}
	pool, err := api.As[karpv1.NodePool](pools[len(pools)-1])
	if err != nil {
		return nil, nil // Admission reports a pool that a patch has broken.
	}
	if limit, limited := api.NodeLimit(pool); pool.Spec.Replicas != nil || limited && limit == 0 {
		// The Cluster's setting is for the groups that can use it.
		if options.SetBy("headroom") == kindGroup+"/"+name {
			g.Report.Error(field, "the group cannot grow, so Karpenter would launch no node for it", "Remove minSize or add the setting scaling: floor, and let maxSize exceed minSize")
		}
		return nil, nil
	}
	if len(types) > 0 && !slices.ContainsFunc(types, func(t provider.Type) bool { return mayHold(t, in.Facts.Offers.ByName[t.Name], wanted.Resources) }) {
		lo.Ternary(in.GoingBack, g.Report.Warning, g.Report.Error)(field, fmt.Sprintf("none of the group's types, such as %s, has room for such a pod", types[0].Name), "Ask for more and smaller pods, or allow a larger type")
	}
	template := pool.Spec.Template
	selector := lo.PickByKeys(template.Labels, []string{kops.NodeLabelInstanceGroup})
	if len(selector) == 0 {
		// Under compatibility the nodes may lack that label.
		selector[karpv1.NodePoolLabelKey] = pool.Name
	}
	return addon.Objects("headroom", struct {
		Name                 string
		Pods                 int64
		Resources            corev1.ResourceList
		Labels, NodeSelector map[string]string
		Tolerations          []corev1.Toleration
	}{
		Name: "headroom-" + name, Pods: wanted.Pods, Resources: wanted.Resources, Labels: map[string]string{api.GroupLabel: name},
		NodeSelector: selector,
		Tolerations: lo.Map(template.Spec.Taints, func(t corev1.Taint, _ int) corev1.Toleration {
			return corev1.Toleration{Key: t.Key, Value: t.Value, Effect: t.Effect}
		}),
	})
}

// mayHold is false if a type is known to be too small. A node never has all of its CPUs or memory for one pod.
func mayHold(t provider.Type, offer provider.Offer, requests corev1.ResourceList) bool {
	wantsGPU := slices.ContainsFunc(lo.Keys(requests), func(name corev1.ResourceName) bool { return strings.HasSuffix(string(name), ".com/gpu") })
	return (t.GPU || !wantsGPU) && (offer.CPUs == 0 || requests.Cpu().MilliValue() < 1000*offer.CPUs && requests.Memory().Value() < offer.MemoryMiB*mebibyte)
}
