package aws

import (
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// capacityTypes buys what an autoscaling group would: with a mixedInstancesPolicy the split decides, else maxPrice does.
func capacityTypes(g *provider.Group) []string {
	spec := &g.InstanceGroup.Spec
	capped := fi.ValueOf(spec.MaxPrice) != ""
	spot := spec.SpotDurationInMinutes != nil || capped && spec.MixedInstancesPolicy == nil
	if g.Compatible && spec.MaxPrice != nil {
		spot = true
		if !capped || spec.MixedInstancesPolicy != nil {
			g.Report.Warning("spec.maxPrice", "makes every node spot under compatibility: kops-1.37, whatever the on-demand split says",
				"Drop the compatibility setting when the nodes may be replaced")
		}
	}
	types := []string{provider.Spot}
	if !spot {
		types = g.CapacityTypes()
	}
	switch {
	case capped && len(types) == 1 && !spot:
		g.Report.Warning("spec.maxPrice", "has no effect, since the mixedInstancesPolicy keeps every node on-demand",
			"Remove it, or set onDemandAboveBase to 0 for spot")
	case capped:
		g.Report.Warning("spec.maxPrice", "Karpenter has no price cap, so spot nodes may cost up to the on-demand price",
			"Bound the cost with the instance types and maxSize")
	}
	return types
}

func tenancy(g *provider.Group) []corev1.NodeSelectorRequirement {
	switch tenancy := g.InstanceGroup.Spec.Tenancy; {
	case tenancy == "" || tenancy == "default":
	case tenancy != "dedicated":
		g.Report.Error("spec.tenancy", "Karpenter cannot launch with the tenancy "+tenancy, "Use dedicated, or an ordinary group")
	case !g.IgnoresForCompatibility("spec.tenancy"):
		for name := range g.MachineTypes {
			if strings.HasPrefix(name, "t2.") {
				g.Report.Error("spec.tenancy", "EC2 sells no dedicated "+name, "Use another machine type")
			}
		}
		return []corev1.NodeSelectorRequirement{provider.In(awsv1.LabelInstanceTenancy, tenancy)}
	}
	return nil
}
