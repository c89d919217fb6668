package render

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodelabels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// nodeLabels returns the labels of the pool's nodes. On some clouds nothing else sets the role and group labels.
func (r *Renderer) nodeLabels(g *provider.Group) map[string]string {
	labels := map[string]string{}
	if !g.Compatible {
		labels[kops.NodeLabelInstanceGroup] = g.InstanceGroup.Name
	}
	merged, _ := nodelabels.BuildNodeLabels(g.Cluster, g.InstanceGroup) // It fails only for a role that checkGroup refuses.
	maps.Copy(labels, merged)
	maps.DeleteFunc(labels, func(key, value string) bool { return labelFault(key, value) != "" || r.reservedLabel(key) })
	return labels
}

func labelFault(key, value string) string {
	if faults := validation.IsQualifiedName(key); len(faults) > 0 {
		return "the key is not a label's: " + faults[0]
	}
	if faults := validation.IsValidLabelValue(value); len(faults) > 0 {
		return "the value is not a label's: " + faults[0]
	}
	return ""
}

// reservedLabel reports whether Karpenter sets the label itself. The CRD tests the domain's end, without a dot.
func (r *Renderer) reservedLabel(key string) bool {
	domain, _, hasDomain := strings.Cut(key, "/")
	reserved := append([]string{"karpenter.sh", r.traits.NodeClass.Group}, r.traits.Fields.ReservedLabelDomains...)
	return key == corev1.LabelHostname || hasDomain && key != karpv1.CapacityTypeLabelKey &&
		slices.ContainsFunc(reserved, func(end string) bool { return strings.HasSuffix(domain, end) })
}

func (r *Renderer) checkLabels(field string, labels map[string]string, compatible bool, report finding.Reporter) {
	for key, value := range labels {
		at := field + "[" + key + "]"
		switch fault := labelFault(key, value); {
		case fault != "":
			report.Error(at, fault, "")
		case r.reservedLabel(key) && compatible:
			report.Warning(at, "Karpenter reserves this label, so it is left out of the NodePool", "Use another key")
		case r.reservedLabel(key):
			report.Error(at, "Karpenter reserves this label", "Use another key, or make it a requirement in the annotation kops-karpenter/nodepool")
		}
	}
}
