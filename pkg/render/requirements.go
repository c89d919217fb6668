package render

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

type requirement = corev1.NodeSelectorRequirement

const (
	instanceRequirementsField = "spec.mixedInstancesPolicy.instanceRequirements"
	mebibyte                  = 1 << 20
)

// MachineTypes returns the instance types that a group may launch, each with the field that lists it. None means any.
func (r *Renderer) MachineTypes(ig *kops.InstanceGroup) map[string]string {
	types := map[string]string{}
	add := func(field, list string) {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); name != "" {
				types[name] = field
			}
		}
	}
	for i, list := range fi.ValueOf(ig.Spec.MixedInstancesPolicy).Instances {
		add(fmt.Sprintf("spec.mixedInstancesPolicy.instances[%d]", i), list)
	}
	if !r.ignoresMachineType(ig) {
		add("spec.machineType", ig.Spec.MachineType)
	}
	return types
}

// ignoresMachineType follows an autoscaling group, where instanceRequirements take the place of the machine type.
func (r *Renderer) ignoresMachineType(ig *kops.InstanceGroup) bool {
	return fi.ValueOf(ig.Spec.MixedInstancesPolicy).InstanceRequirements != nil && !r.Compatible(ig)
}

// bootableTypes returns the listed types that one of the group's images can boot, and reports the others.
func (r *Renderer) bootableTypes(g *provider.Group, facts provider.Facts) map[string]provider.MachineType {
	bootable, others := map[string]provider.MachineType{}, map[string]string{}
	for name, field := range r.MachineTypes(g.InstanceGroup) {
		switch machine, known := facts.MachineTypes[name]; {
		case !known:
		case slices.Contains(architectures(g), machine.Architecture):
			bootable[name] = machine
		default:
			others[name] = field
		}
	}
	severity := finding.Warning
	if len(bootable) == 0 {
		severity = finding.Error
	}
	for name, field := range others {
		architecture := facts.MachineTypes[name].Architecture
		g.Report.Add(severity, field, fmt.Sprintf("%s is %s and the image is %s, so it is never launched", name, architecture, g.Images[0].Architecture),
			"Remove the type, or add an image with the setting images: {"+architecture+": ...}")
	}
	return bootable
}

func architectures(g *provider.Group) []string {
	var names []string
	for _, image := range g.Images {
		names = append(names, image.Architecture)
	}
	return slices.Sorted(slices.Values(names))
}

// requirements returns those that every cloud shares, the capacity type aside.
func (r *Renderer) requirements(g *provider.Group) []requirement {
	ig := g.InstanceGroup
	// Karpenter's scheduler does not look at the image's architecture.
	requirements := []requirement{provider.In(corev1.LabelOSStable, "linux"), provider.In(corev1.LabelArchStable, architectures(g)...)}
	if types := r.MachineTypes(ig); len(types) > 0 {
		requirements = append(requirements, provider.In(corev1.LabelInstanceTypeStable, slices.Sorted(maps.Keys(types))...))
	}
	if ig.Spec.MachineType != "" && r.ignoresMachineType(ig) {
		g.Report.Warning("spec.machineType", "is not used, since instanceRequirements choose the types", "Remove one of the two")
	}

	spec := fi.ValueOf(fi.ValueOf(ig.Spec.MixedInstancesPolicy).InstanceRequirements)
	requirements = slices.Concat(requirements, bounds(r.traits.CPULabel, spec.CPU, 1), bounds(r.traits.MemoryLabel, spec.Memory, mebibyte))
	return append(requirements, r.exclusions(g, spec.ExcludedInstanceTypes)...)
}

// bounds rounds inwards, so that no type outside the range is let in.
func bounds(key string, limits *kops.MinMaxSpec, unit int64) []requirement {
	var requirements []requirement
	if least := fi.ValueOf(limits).Min; usable(least, unit) {
		requirements = append(requirements, bound(key, karpv1.NodeSelectorOpGte, (least.Value()+unit-1)/unit))
	}
	if most := fi.ValueOf(limits).Max; usable(most, unit) {
		requirements = append(requirements, bound(key, karpv1.NodeSelectorOpLte, most.Value()/unit))
	}
	return requirements
}

func bound(key string, operator corev1.NodeSelectorOperator, value int64) requirement {
	return requirement{Key: key, Operator: operator, Values: []string{strconv.FormatInt(value, 10)}}
}

func usable(q *resource.Quantity, unit int64) bool {
	return q != nil && q.Sign() >= 0 && q.CmpInt64(math.MaxInt32*unit) <= 0
}

func checkInstanceRequirements(ig *kops.InstanceGroup, report finding.Reporter) {
	spec := fi.ValueOf(fi.ValueOf(ig.Spec.MixedInstancesPolicy).InstanceRequirements)
	checkBounds(instanceRequirementsField+".cpu", fi.ValueOf(spec.CPU), 1, report)
	checkBounds(instanceRequirementsField+".memory", fi.ValueOf(spec.Memory), mebibyte, report)
}

func checkBounds(field string, limits kops.MinMaxSpec, unit int64, report finding.Reporter) {
	for name, value := range map[string]*resource.Quantity{"min": limits.Min, "max": limits.Max} {
		if value != nil && !usable(value, unit) {
			report.Error(field+"."+name, value.String()+" is negative or too large", "")
		}
	}
	if !usable(limits.Max, unit) {
		return
	}
	if limits.Max.CmpInt64(unit) < 0 {
		report.Error(field+".max", "no instance type is as small as "+limits.Max.String(), "Give memory a unit, as in 16Gi, and CPUs as a whole number")
	} else if limits.Min != nil && limits.Min.Cmp(*limits.Max) > 0 {
		report.Error(field+".max", "is below min", "")
	}
}

// settleDefaults withdraws our default requirements from a pool whose patches make that choice, and reports whether the pool keeps them.
func settleDefaults(pool *unstructured.Unstructured, defaults []requirement, chooses func(requirement) bool) bool {
	items := fieldpath.List(pool.Object, requirementsPath)
	var others []any
	var chosen bool
	for _, item := range items {
		var r requirement
		fields, _ := item.(map[string]any)
		// A malformed requirement stays, for admission to report.
		if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &r) == nil &&
			slices.ContainsFunc(defaults, func(ours requirement) bool { return reflect.DeepEqual(ours, r) }) {
			continue
		}
		others, chosen = append(others, item), chosen || chooses(r)
	}
	if chosen {
		set(pool.Object, others, requirementsPath)
	}
	return !chosen && len(others) < len(items)
}

// joinExclusions leaves one requirement NotIn for each key, since a patch finds a requirement by its key and its operator.
func joinExclusions(requirements []requirement) (joined []requirement) {
	for _, r := range requirements {
		if i := slices.IndexFunc(joined, func(other requirement) bool { return other.Key == r.Key && other.Operator == r.Operator }); i >= 0 && r.Operator == corev1.NodeSelectorOpNotIn {
			joined[i].Values = sets.List(sets.New(joined[i].Values...).Insert(r.Values...))
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// firstType returns the one type of a group's static nodes under the strategy prioritized, or "". Karpenter itself would take the cheapest.
func firstType(g *provider.Group, class *provider.NodeClass, staticOnDemand bool) string {
	if !class.Prioritized {
		return ""
	}
	for _, list := range g.InstanceGroup.Spec.MixedInstancesPolicy.Instances {
		name, _, _ := strings.Cut(list, ",")
		if name = strings.TrimSpace(name); lo.HasKey(g.MachineTypes, name) && staticOnDemand && !g.Compatible {
			return name
		}
	}
	g.Report.Warning("spec.mixedInstancesPolicy.onDemandAllocationStrategy", "has no effect: Karpenter buys the cheapest on-demand type that fits", "Remove it")
	return ""
}
