package render

import (
	"fmt"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// sizes says which pools a group has. A pool is static, with a fixed number of nodes, or dynamic, with as many as the pods need.
type sizes struct {
	// static is the size of the static pool, and 0 for a group that has only a dynamic one.
	static int64
	// empty says that the group has a static pool of no nodes.
	empty bool
	// burst says that a dynamic pool stands beside the static one.
	burst bool
	// most is the group's maxSize.
	most *int64
	// onDemandBase is how many nodes must be on-demand.
	onDemandBase int64
}

func sizesOf(ig *kops.InstanceGroup, options settings.Group) sizes {
	s := sizes{
		static:       int64(max(fi.ValueOf(ig.Spec.MinSize), 0)),
		onDemandBase: fi.ValueOf(fi.ValueOf(ig.Spec.MixedInstancesPolicy).OnDemandBase),
	}
	if ig.Spec.MaxSize != nil {
		s.most = new(int64(*ig.Spec.MaxSize))
	}
	if options.Scaling == settings.ScalingFloor {
		s.static = max(s.static, s.onDemandBase)
		s.burst = s.static > 0 && (s.most == nil || *s.most > s.static)
	}
	return s
}

func (s sizes) hasStatic() bool { return s.static > 0 || s.empty }

func (s sizes) poolNames(group string) []string {
	if s.burst {
		return []string{group, group + api.BurstSuffix}
	}
	return []string{group}
}

func (s sizes) check(cluster *kops.Cluster, ig *kops.InstanceGroup, options settings.Group, report finding.Reporter) {
	for field, size := range map[string]int64{
		"spec.minSize": int64(fi.ValueOf(ig.Spec.MinSize)), "spec.maxSize": fi.ValueOf(s.most), onDemandBaseField: s.onDemandBase,
	} {
		if size < 0 {
			report.Error(field, "is negative", "Write 0 or more")
		}
	}
	if s.most != nil && int64(fi.ValueOf(ig.Spec.MinSize)) > *s.most {
		report.Error("spec.maxSize", "is below minSize", "Raise it, or lower minSize")
	}
	if s.most != nil && s.onDemandBase > *s.most {
		report.Error(onDemandBaseField, "is above maxSize", "Lower it, or raise maxSize")
	}
	if s.static == 0 {
		if options.Spread == settings.SpreadZones && options.SetBy("spread") == kindGroup+"/"+ig.Name && (s.most == nil || *s.most > 0) {
			report.Warning(settings.Field(api.SettingsAnnotation, "spread"), "has no effect on a group without static nodes",
				"Remove it, and give the pods topology spread constraints")
		}
		return
	}
	if gateIsOff(cluster, "StaticCapacity", true) {
		report.Error("spec.minSize", "makes a static pool, which launches nothing without the feature gate StaticCapacity",
			"Add StaticCapacity=true to the Cluster's spec.karpenter.featureGates")
	}
	if options.Scaling != settings.ScalingFloor && fi.ValueOf(s.most) > s.static {
		report.Warning("spec.maxSize", fmt.Sprintf("a group with a minSize has exactly that many nodes, %d, and will not grow to %d", s.static, *s.most),
			"Add the setting scaling: floor to let it grow, or remove minSize")
	}
}

const onDemandBaseField = "spec.mixedInstancesPolicy.onDemandBase"
