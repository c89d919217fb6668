package migrate

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func policy(g *kops.InstanceGroup) *kops.MixedInstancesPolicySpec {
	if g.Spec.MixedInstancesPolicy == nil {
		g.Spec.MixedInstancesPolicy = &kops.MixedInstancesPolicySpec{}
	}
	return g.Spec.MixedInstancesPolicy
}

func inferTypes(i *imported) {
	// A policy would take the choice of spot away from maxPrice.
	if types := i.TypedPool.In(corev1.LabelInstanceTypeStable); len(types) == 1 || len(types) > 1 && i.Base.Spec.MaxPrice != nil {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.MachineType = strings.Join(types, ",") }, "spec.machineType", "spec.rootVolumeType")
	} else if len(types) > 1 {
		i.Infer(func(g *kops.InstanceGroup) { policy(g).Instances = types },
			draft.PolicyField+".instances", draft.PolicyField+".image", "spec.machineType", "spec.rootVolumeType")
	}
}

// inferCapacityTypes keeps what the pool could buy. One that names no capacity type could buy any.
func inferCapacityTypes(i *imported) {
	const key = karpv1.CapacityTypeLabelKey
	switch spot, onDemand := i.TypedPool.Allows(key, provider.Spot), i.TypedPool.Allows(key, provider.OnDemand); {
	case spot && onDemand:
		i.Infer(func(g *kops.InstanceGroup) { policy(g).OnDemandAboveBase = new(int64(0)) }, draft.PolicyField+".onDemandAboveBase")
	case spot:
		i.restate(key, []string{provider.Spot})
	}
	// The group allows reserved capacity when its class selects any.
	if i.TypedPool.Allows(key, provider.OnDemand) && i.TypedPool.Allows(key, provider.Reserved) && !i.hasMinValues(key) {
		i.Forget(provider.RequirementPath(key))
	}
}

// inferArchitectures leaves the requirement to the group's images, unless the pool could launch others than those.
func (i *imported) inferArchitectures(rendered *draft.TypedPool) {
	const key = draft.ArchitectureKey
	allowed, ours := i.TypedPool.Allowed(key, draft.Architectures...), rendered.In(key)
	if len(i.TypedPool.Allowed(key, ours...)) == len(ours) && !i.AnyArchitecture && !i.hasMinValues(key) {
		i.Forget(provider.RequirementPath(key))
	} else if len(allowed) > 0 {
		i.restate(key, allowed)
	}
}

// restate gives a requirement the operator In, unless it has that, so that it takes the place of the group's own.
func (i *imported) restate(key string, values []string) {
	if i.TypedPool.In(key) != nil {
		return
	}
	i.Forget(provider.RequirementPath(key))
	entry := map[string]any{"key": key, "operator": string(corev1.NodeSelectorOpIn), "values": list(values)}
	draft.Set(i.Pool.Object, append(fieldpath.List(i.Pool.Object, requirementsPath), entry), fieldpath.Split(requirementsPath)...)
}

func (i *imported) hasMinValues(key string) bool {
	return slices.ContainsFunc(fieldpath.List(i.Pool.Object, requirementsPath), func(entry any) bool {
		return fieldpath.Text(entry, "key") == key && fieldpath.Get(entry, "minValues") != nil
	})
}

// inferInstanceRequirements takes the bounds and exclusions, less those that the group has without the field.
func (c *conversion) inferInstanceRequirements(i *imported, rendered *draft.TypedPool) {
	traits := c.driver.Traits()
	sizes := func(pool *draft.TypedPool) *kops.InstanceRequirementsSpec {
		return &kops.InstanceRequirementsSpec{CPU: bounds(pool, traits.CPULabel, ""), Memory: bounds(pool, traits.MemoryLabel, "Mi")}
	}
	wanted, excluded := sizes(&i.TypedPool), i.TypedPool.NotIn(corev1.LabelInstanceTypeStable)
	if text(wanted) == text(sizes(rendered)) {
		wanted = &kops.InstanceRequirementsSpec{}
	}
	if wanted.CPU == nil && wanted.Memory == nil {
		// The group keeps its least size, and the exclusions that go with that.
		excluded = slices.DeleteFunc(excluded, func(name string) bool { return slices.Contains(rendered.NotIn(corev1.LabelInstanceTypeStable), name) })
	}
	replaced := []string{provider.RequirementPath(corev1.LabelInstanceTypeStable + " NotIn")}
	catalog := provider.TypeTable{TypeNaming: traits.Types, CPULabel: traits.CPULabel, MemoryLabel: traits.MemoryLabel, FamilyLabel: traits.FamilyLabel}
	for _, key := range slices.Sorted(maps.Keys(c.migrator.Wildcards)) {
		var patterns []string
		values := i.TypedPool.NotIn(key)
		for _, value := range values {
			// t* also excludes the category trn, so it will do only if the pool excludes both.
			pattern := fmt.Sprintf(c.migrator.Wildcards[key], value)
			if matches := catalog.Expand(pattern); key == traits.FamilyLabel || len(matches) == 1 && matches[key].Has(value) && sets.New(values...).IsSuperset(matches[key]) {
				patterns = append(patterns, pattern)
			}
		}
		if len(patterns) == len(values) {
			excluded, replaced = append(excluded, patterns...), append(replaced, provider.RequirementPath(key+" NotIn"))
		}
	}
	wanted.ExcludedInstanceTypes = excluded
	i.Infer(func(g *kops.InstanceGroup) {
		if text(wanted) == "{}" {
			return
		}
		policy(g).InstanceRequirements, g.Spec.MaxPrice = wanted, nil
		// They take the place of machineType, and narrow a list.
		if g.Spec.MachineType != "" {
			g.Spec.MachineType, policy(g).Instances = "", strings.Split(g.Spec.MachineType, ",")
		}
	}, draft.PolicyField+".instanceRequirements").Replacing(replaced...)
}

// bounds reads the bounds on a numeric label, as inclusive ones.
func bounds(pool *draft.TypedPool, key, unit string) *kops.MinMaxSpec {
	bound := func(inclusive, exclusive corev1.NodeSelectorOperator, step int) *resource.Quantity {
		values := pool.Values(key, inclusive)
		if len(values) > 0 {
			step = 0
		} else {
			values = pool.Values(key, exclusive)
		}
		for _, value := range values {
			if n, err := strconv.Atoi(value); err == nil && n+step > 0 && n < math.MaxInt32 {
				return new(resource.MustParse(strconv.Itoa(n+step) + unit))
			}
		}
		return nil
	}
	return lo.EmptyableToPtr(kops.MinMaxSpec{
		Min: bound(karpv1.NodeSelectorOpGte, corev1.NodeSelectorOpGt, 1), Max: bound(karpv1.NodeSelectorOpLte, corev1.NodeSelectorOpLt, -1),
	})
}
