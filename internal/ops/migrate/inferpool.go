package migrate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodelabels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func (c *conversion) inferPool(i *imported) {
	var pool pools.View
	if field, err := pools.Decode(i.Pool.Object, &pool); err != nil {
		i.ReportPool(finding.Error, field, err.Error(), "")
		return
	}
	template := &pool.Spec.Template
	i.Infer(func(g *kops.InstanceGroup) {
		for key, value := range template.Metadata.Labels {
			if key != nodelabels.RoleLabelNode16 && (key != kops.NodeLabelInstanceGroup || value != g.Name) {
				draft.SetLabel(g, key, value)
			}
		}
	}, "spec.nodeLabels")
	i.Infer(func(g *kops.InstanceGroup) {
		for _, taint := range template.Spec.Taints {
			if !slices.Contains(g.Spec.Taints, taint.ToString()) && !slices.Contains(g.Spec.Taints, fmt.Sprintf("%s=%s:%s", taint.Key, taint.Value, taint.Effect)) {
				g.Spec.Taints = append(g.Spec.Taints, taint.ToString())
			}
		}
	}, "spec.taints")
	if lifetime, err := time.ParseDuration(template.Spec.ExpireAfter); err == nil && lifetime > 0 {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.MaxInstanceLifetime = &metav1.Duration{Duration: lifetime} }, "spec.maxInstanceLifetime")
	}
	c.inferSize(i, &pool)
	c.inferTypes(i, &pool)
	c.inferBudgets(i, &pool)
}

func (c *conversion) inferSize(i *imported, pool *pools.View) {
	if replicas := pool.Spec.Replicas; replicas != nil {
		if *replicas <= 0 {
			i.ReportPool(finding.Error, "spec.replicas", "a group with no static nodes is a dynamic one", "Raise it, or remove it")
		}
		i.Base.Spec.MinSize = replicas
		if c.Settings(i.Base).Scaling != settings.ScalingFixed {
			draft.SetSetting(i.Base, "scaling", settings.ScalingFixed)
		}
	}
	if limit, err := strconv.ParseInt(fmt.Sprint(pool.Spec.Limits.Nodes), 10, 32); err == nil && limit > 0 {
		// A static pool's limit is only room for replacements, and not a size that it grows to.
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.MaxSize = cmp.Or(pool.Spec.Replicas, new(int32(limit))) }, "spec.maxSize")
	}
}

func (c *conversion) inferTypes(i *imported, pool *pools.View) {
	policy := func(g *kops.InstanceGroup) *kops.MixedInstancesPolicySpec {
		if g.Spec.MixedInstancesPolicy == nil {
			g.Spec.MixedInstancesPolicy = &kops.MixedInstancesPolicySpec{}
		}
		return g.Spec.MixedInstancesPolicy
	}
	if types := pool.In(corev1.LabelInstanceTypeStable); len(types) == 1 {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.MachineType = types[0] }, "spec.machineType", "spec.rootVolumeType")
	} else if len(types) > 1 {
		i.Infer(func(g *kops.InstanceGroup) { policy(g).Instances = types }, draft.PolicyField+".instances", draft.PolicyField+".image", "spec.machineType", "spec.rootVolumeType")
	}

	traits := c.driver.Traits()
	if cpu, memory := bounds(pool, traits.CPULabel, ""), bounds(pool, traits.MemoryLabel, "Mi"); cpu != nil || memory != nil {
		i.Infer(func(g *kops.InstanceGroup) {
			policy(g).InstanceRequirements = &kops.InstanceRequirementsSpec{CPU: cpu, Memory: memory}
		}, draft.PolicyField+".instanceRequirements")
	}

	if capacity := pool.In(karpv1.CapacityTypeLabelKey); slices.Contains(capacity, provider.Spot) && slices.Contains(capacity, provider.OnDemand) {
		i.Infer(func(g *kops.InstanceGroup) { policy(g).OnDemandAboveBase = new(int64(0)) }, draft.PolicyField+".onDemandAboveBase")
	}
}

// bounds reads the inclusive bounds on a numeric label.
func bounds(p *pools.View, key, unit string) *kops.MinMaxSpec {
	bound := func(operator corev1.NodeSelectorOperator) *resource.Quantity {
		for _, value := range p.Values(key, operator) {
			if n, err := strconv.Atoi(value); err == nil && n > 0 && n < math.MaxInt32 {
				return new(resource.MustParse(strconv.Itoa(n) + unit))
			}
		}
		return nil
	}
	if bounds := (kops.MinMaxSpec{Min: bound(karpv1.NodeSelectorOpGte), Max: bound(karpv1.NodeSelectorOpLte)}); bounds != (kops.MinMaxSpec{}) {
		return &bounds
	}
	return nil
}

func (c *conversion) inferBudgets(i *imported, pool *pools.View) {
	rollout, paced := settings.RolloutDrift, false
	drift := []string{string(karpv1.DisruptionReasonDrifted)}
	for _, budget := range pool.Spec.Disruption.Budgets {
		switch {
		case budget.Schedule != "" || len(budget.Reasons) > 0 && !slices.Equal(budget.Reasons, drift):
		case budget.Nodes == "0" && len(budget.Reasons) > 0:
			rollout = settings.RolloutManual
		case !paced && !slices.Contains([]string{"", "0", "0%"}, budget.Nodes):
			paced = true
			i.Infer(func(g *kops.InstanceGroup) {
				if budget.Nodes != "1" || g.Spec.RollingUpdate != nil {
					g.Spec.RollingUpdate = &kops.RollingUpdate{MaxUnavailable: new(intstr.Parse(budget.Nodes))}
				}
			}, "spec.rollingUpdate")
		}
	}
	if i.Version != pools.V1Alpha5 && c.Settings(i.Base).Rollout != rollout {
		draft.SetSetting(i.Base, "rollout", rollout)
	}
}
