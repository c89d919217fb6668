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

	"github.com/kops-karpenter/kops-karpenter/internal/ops/migrate/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

const zoneLabel = corev1.LabelTopologyZone

// poolView is the part of a NodePool that a group has fields for. Karpenter's own type would fail
// on a bad duration or quantity without naming the field, where admission names it.
type poolView struct {
	Spec struct {
		Replicas *int32 `json:"replicas"`
		Limits   struct {
			Nodes any `json:"nodes"`
		} `json:"limits"`
		Disruption struct {
			Budgets []struct {
				Nodes    string   `json:"nodes"`
				Schedule string   `json:"schedule"`
				Reasons  []string `json:"reasons"`
			} `json:"budgets"`
		} `json:"disruption"`
		Template struct {
			Metadata karpv1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
				Taints       []corev1.Taint                   `json:"taints"`
				ExpireAfter  string                           `json:"expireAfter"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

func (p *poolView) values(key string, operator corev1.NodeSelectorOperator) []string {
	for _, r := range p.Spec.Template.Spec.Requirements {
		if r.Key == key && r.Operator == operator {
			return r.Values
		}
	}
	return nil
}

func (p *poolView) in(key string) []string { return p.values(key, corev1.NodeSelectorOpIn) }

func (c *conversion) inferPool(i *imported) {
	var pool poolView
	if field, err := pools.Decode(i.Pool.Object, &pool); err != nil {
		c.add(i.OnPool(finding.Error, field, err.Error(), ""))
		return
	}
	template := &pool.Spec.Template
	i.infer(func(g *kops.InstanceGroup) {
		for key, value := range template.Metadata.Labels {
			if key != nodelabels.RoleLabelNode16 && (key != kops.NodeLabelInstanceGroup || value != g.Name) {
				setLabel(&g.Spec, key, value)
			}
		}
	}, "spec.nodeLabels")
	i.infer(func(g *kops.InstanceGroup) {
		for _, taint := range template.Spec.Taints {
			if !slices.Contains(g.Spec.Taints, taint.ToString()) && !slices.Contains(g.Spec.Taints, fmt.Sprintf("%s=%s:%s", taint.Key, taint.Value, taint.Effect)) {
				g.Spec.Taints = append(g.Spec.Taints, taint.ToString())
			}
		}
	}, "spec.taints")
	if lifetime, err := time.ParseDuration(template.Spec.ExpireAfter); err == nil && lifetime > 0 {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.MaxInstanceLifetime = &metav1.Duration{Duration: lifetime} }, "spec.maxInstanceLifetime")
	}
	c.inferSize(i, &pool)
	c.inferTypes(i, &pool)
	c.inferBudgets(i, &pool)
	if c.onGCE() {
		c.inferZones(i, &pool)
	} else if slices.Equal(pool.in("karpenter.k8s.aws/instance-tenancy"), []string{"dedicated"}) {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.Tenancy = "dedicated" }, "spec.tenancy")
	}
}

func (c *conversion) inferSize(i *imported, pool *poolView) {
	if replicas := pool.Spec.Replicas; replicas != nil {
		if *replicas <= 0 {
			c.add(i.OnPool(finding.Error, "spec.replicas", "a group with no static nodes is a dynamic one", "Raise it, or remove it"))
		}
		i.base.Spec.MinSize = replicas
		if c.settingsOf(i.base).Scaling != settings.ScalingFixed {
			setSetting(i.base, "scaling", settings.ScalingFixed)
		}
	}
	if limit, err := strconv.ParseInt(fmt.Sprint(pool.Spec.Limits.Nodes), 10, 32); err == nil && limit > 0 {
		// A static pool's limit is only room for replacements, and not a size that it grows to.
		i.infer(func(g *kops.InstanceGroup) { g.Spec.MaxSize = cmp.Or(pool.Spec.Replicas, new(int32(limit))) }, "spec.maxSize")
	}
}

func (c *conversion) inferTypes(i *imported, pool *poolView) {
	policy := func(g *kops.InstanceGroup) *kops.MixedInstancesPolicySpec {
		if g.Spec.MixedInstancesPolicy == nil {
			g.Spec.MixedInstancesPolicy = &kops.MixedInstancesPolicySpec{}
		}
		return g.Spec.MixedInstancesPolicy
	}
	if types := pool.in(corev1.LabelInstanceTypeStable); len(types) == 1 {
		i.infer(func(g *kops.InstanceGroup) { g.Spec.MachineType = types[0] }, "spec.machineType", "spec.rootVolumeType")
	} else if len(types) > 1 {
		i.infer(func(g *kops.InstanceGroup) { policy(g).Instances = types }, policyField+".instances", policyField+".image", "spec.machineType", "spec.rootVolumeType")
	}

	traits := aws.Provider{}.Traits()
	if c.onGCE() {
		traits = gce.Provider{}.Traits()
	}
	if cpu, memory := pool.bounds(traits.CPULabel, ""), pool.bounds(traits.MemoryLabel, "Mi"); cpu != nil || memory != nil {
		i.infer(func(g *kops.InstanceGroup) {
			policy(g).InstanceRequirements = &kops.InstanceRequirementsSpec{CPU: cpu, Memory: memory}
		}, policyField+".instanceRequirements")
	}

	// On AWS the field for spot alone is a price cap, which the pool does not have. The annotation says that.
	switch capacity := pool.in(karpv1.CapacityTypeLabelKey); {
	case !slices.Contains(capacity, provider.Spot):
	case slices.Contains(capacity, provider.OnDemand):
		i.infer(func(g *kops.InstanceGroup) { policy(g).OnDemandAboveBase = new(int64(0)) }, policyField+".onDemandAboveBase")
	case c.onGCE():
		i.infer(func(g *kops.InstanceGroup) { g.Spec.GCPProvisioningModel = new("SPOT") }, "spec.gcpProvisioningModel")
	}
}

// bounds reads the inclusive bounds on a numeric label.
func (p *poolView) bounds(key, unit string) *kops.MinMaxSpec {
	bound := func(operator corev1.NodeSelectorOperator) *resource.Quantity {
		for _, value := range p.values(key, operator) {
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

func (c *conversion) inferBudgets(i *imported, pool *poolView) {
	rollout, paced := settings.RolloutDrift, false
	drift := []string{string(karpv1.DisruptionReasonDrifted)}
	for _, budget := range pool.Spec.Disruption.Budgets {
		switch {
		case budget.Schedule != "" || len(budget.Reasons) > 0 && !slices.Equal(budget.Reasons, drift):
		case budget.Nodes == "0" && len(budget.Reasons) > 0:
			rollout = settings.RolloutManual
		case !paced && !slices.Contains([]string{"", "0", "0%"}, budget.Nodes):
			paced = true
			i.infer(func(g *kops.InstanceGroup) {
				if budget.Nodes != "1" || g.Spec.RollingUpdate != nil {
					g.Spec.RollingUpdate = &kops.RollingUpdate{MaxUnavailable: new(intstr.Parse(budget.Nodes))}
				}
			}, "spec.rollingUpdate")
		}
	}
	if i.Version != pools.V1Alpha5 && c.settingsOf(i.base).Rollout != rollout {
		setSetting(i.base, "rollout", rollout)
	}
}

// inferZones gives a GCE group the zones that kOps demands. If the pool names none, the annotation lifts the restriction.
func (c *conversion) inferZones(i *imported, pool *poolView) {
	if zones := pool.in(zoneLabel); len(zones) > 0 {
		i.base.Spec.Zones = zones
	}
	if len(i.base.Spec.Zones) > 0 {
		return
	}
	if c.Cluster == nil && regionOfPair(i.Pair) == "" {
		c.add(i.OnPool(finding.Error, requirementsPath, "a group on GCE needs a zone, and nothing here names a region", "Give the Cluster too"))
	} else if len(c.controlPlane) > 0 {
		i.base.Spec.Zones = c.controlPlane[0].Spec.Zones
	}
}
