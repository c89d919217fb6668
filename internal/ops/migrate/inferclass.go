package migrate

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// inferClass reads what every cloud's class has. The cloud has checked the types of its fields.
func (c *conversion) inferClass(i *imported) {
	rules := c.migrator.Class
	tags, _, _ := unstructured.NestedStringMap(i.Class.Object, "spec", rules.Tags)
	script, _, _ := unstructured.NestedString(i.Class.Object, "spec", rules.Script)
	c.inferCloudLabels(i, tags)
	c.inferKubelet(i, rules.Kubelet)
	i.inferScript(rules.Script, script)
}

func (c *conversion) inferCloudLabels(i *imported, tags map[string]string) {
	maps.DeleteFunc(tags, func(key, value string) bool {
		inherited, ok := c.Cluster.Spec.CloudLabels[key]
		return c.migrator.Class.KopsTag.MatchString(key) || ok && inherited == value && i.Base.Spec.CloudLabels[key] == ""
	})
	if len(tags) == 0 {
		return
	}
	i.Infer(func(g *kops.InstanceGroup) {
		if g.Spec.CloudLabels == nil {
			g.Spec.CloudLabels = map[string]string{}
		}
		maps.Copy(g.Spec.CloudLabels, tags)
	}, "spec.cloudLabels")
}

// inferKubelet gives the nodes the figures that Karpenter plans with. In the class they would never reach the kubelet.
func (c *conversion) inferKubelet(i *imported, field string) {
	written, _ := pools.Get(i.Class.Object, "spec", field).(map[string]any)
	inherited := fi.ValueOf(c.Cluster.Spec.Kubelet)
	for _, key := range slices.Sorted(maps.Keys(written)) {
		var set func(k *kops.KubeletConfigSpec)
		switch figures := nonZeroFigures(written[key]); key {
		case "maxPods":
			if pods, ok := written[key].(int64); ok && int32(pods) != fi.ValueOf(inherited.MaxPods) && (pods != 110 || inherited.MaxPods != nil) {
				set = func(k *kops.KubeletConfigSpec) { k.MaxPods = new(int32(pods)) }
			}
		case "kubeReserved":
			if len(figures) > 0 && !maps.Equal(figures, inherited.KubeReserved) {
				set = func(k *kops.KubeletConfigSpec) { k.KubeReserved = figures }
			}
		case "systemReserved":
			if len(figures) > 0 && !maps.Equal(figures, inherited.SystemReserved) {
				set = func(k *kops.KubeletConfigSpec) { k.SystemReserved = figures }
			}
		case "evictionHard":
			// kOps's field replaces all of its thresholds, and a class holds only those that bear on scheduling.
		default:
			i.ReportClass(finding.Warning, "spec."+field+"."+key, "in a class it only informs Karpenter's scheduler, and never reaches the kubelet",
				"Set it in the new group's spec.kubelet too")
		}
		if set != nil {
			i.Infer(func(g *kops.InstanceGroup) {
				g.Spec.Kubelet = new(fi.ValueOf(g.Spec.Kubelet))
				set(g.Spec.Kubelet)
			}, "spec.kubelet."+key)
		}
	}
}

func nonZeroFigures(value any) map[string]string {
	written, _ := value.(map[string]any)
	figures := map[string]string{}
	for name, figure := range written {
		if figure := fmt.Sprint(figure); figure != "0" {
			figures[name] = figure
		}
	}
	return figures
}
