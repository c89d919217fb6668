package render

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// poolValues are the values of the template nodepool.
type poolValues struct {
	Name, Group           string
	NodeClass             schema.GroupKind
	Replicas, MaxNodes    *int64
	Weight                int16
	ConsolidateAfter      string
	ExpireAfter           string
	Budgets               []budget
	Labels                map[string]string
	Requirements          []requirement
	Taints, StartupTaints []corev1.Taint

	// sizeFloor and noAccelerators are the last of Requirements. They keep a pool from the smallest types, and from those with an accelerator.
	sizeFloor, noAccelerators []requirement
}

// pools works out the group's pools.
func (r *Renderer) pools(g *provider.Group, options settings.Group, class *provider.NodeClass, wasStatic bool) []poolValues {
	ig := g.InstanceGroup
	size := sizesOf(ig, options)
	size.empty = wasStatic && size.most != nil && *size.most == 0
	drift := driftBudget(g, int(size.static))
	dynamic := poolValues{
		Name: ig.Name, Group: ig.Name, NodeClass: r.traits.NodeClass, MaxNodes: size.most, Weight: weight(g, size),
		ConsolidateAfter: consolidateAfter(g, size), ExpireAfter: expireAfter(g), Budgets: r.budgets(g, drift, options), Labels: r.nodeLabels(g),
	}
	dynamic.Taints, dynamic.StartupTaints = taints(g)
	common := joinExclusions(append(r.requirements(g), class.Requirements...))
	staticCapacity, dynamicCapacity := capacities(g, size, class)
	first := firstType(g, class, size.hasStatic() && !slices.Contains(staticCapacity.Values, provider.Spot))
	dynamic.noAccelerators = r.noAccelerators(g, common)
	if !size.hasStatic() || size.burst {
		dynamic.sizeFloor = r.dynamicSizeFloor(g, common)
	}
	dynamic.Requirements = slices.Concat(common, []requirement{dynamicCapacity}, dynamic.sizeFloor, dynamic.noAccelerators)
	if !size.hasStatic() {
		return []poolValues{dynamic}
	}

	static := dynamic
	static.Replicas, static.Weight, static.sizeFloor = &size.static, 0, r.sizeFloor(g, common)
	static.Requirements = slices.Concat(common, []requirement{staticCapacity}, static.sizeFloor, static.noAccelerators)
	for i, listed := range static.Requirements {
		if first != "" && listed.Key == corev1.LabelInstanceTypeStable && listed.Operator == corev1.NodeSelectorOpIn {
			static.Requirements[i] = provider.In(listed.Key, first)
		}
	}
	if size.most != nil {
		// Drift starts a replacement before it drains a node, and stalls for good if the limit leaves no room.
		static.MaxNodes = new(size.static + int64(nodesOf(drift, int(size.static))))
		if !size.burst {
			*static.MaxNodes = max(*static.MaxNodes, *size.most)
		}
	}
	if !size.burst {
		return []poolValues{static}
	}
	dynamic.Name += api.BurstSuffix
	// A percentage that had to become a number for the static pool is still a percentage of this one.
	if share := driftShare(g); share != nil {
		dynamic.Budgets = r.budgets(g, *share, options)
	}
	if size.most != nil {
		dynamic.MaxNodes = new(*size.most - size.static)
	}
	return []poolValues{static, dynamic}
}

// renderPool fills in the template, applies the user's patches, and adds what follows from the result.
// It adds to out the pools that the values stand for, and returns the types that those may launch.
func (r *Renderer) renderPool(g *provider.Group, v poolValues, s site, published, out *Output) (types []provider.Type, err error) {
	pool, err := addon.Object("nodepool", v)
	if err != nil {
		return nil, err
	}
	limited := v.Replicas == nil && v.MaxNodes != nil
	if limited {
		set(pool.Object, podLimitToCome, "spec.limits.pods")
	}
	out.Findings = append(out.Findings, r.groups[v.Group].PatchNodePool(r.traits.Fields, pool)...)
	dropPermanentStartupTaints(pool)
	// An exclusion that the user has written stays, whatever else the patches choose.
	ours := predicates.Filter(v.noAccelerators, func(ours requirement) bool {
		_, written := r.groups[v.Group].PatchedValues(ours.Key, ours.Operator)
		return !written
	})
	settleDefaults(pool, ours, choosesAccelerators)
	if settleDefaults(pool, v.sizeFloor, choosesSize) {
		r.dropSharedCores(pool)
		if v.Replicas != nil {
			g.Report.Note("spec.machineType", "is unset, so the static nodes are of the cheapest type with at least 2 CPUs and 4 GiB of memory",
				"Name a machine type or instanceRequirements to choose for yourself")
		}
	}
	types = r.allowedTypes(g, pool)
	pools := []*unstructured.Unstructured{pool}
	if v.Replicas == nil {
		r.limitPods(g, out.NodeClass, pool, limited, types, published)
	} else {
		pools = r.spread(g, s, pool, *v.Replicas)
	}
	for _, pool := range pools {
		// After another error, this one would most likely only repeat it.
		if wanted := requirementsOf(pool); wanted != nil && !out.Findings.HasErrors() {
			r.checkLaunchable(g, s, pool.GetName(), wanted)
		}
	}
	out.NodePools = append(out.NodePools, pools...)
	return types, nil
}

// capacities returns what the static and the dynamic pool may buy.
func capacities(g *provider.Group, size sizes, class *provider.NodeClass) (static, dynamic requirement) {
	staticTypes, dynamicTypes := class.CapacityTypes, class.CapacityTypes
	switch {
	case size.onDemandBase <= 0 || !slices.Contains(dynamicTypes, provider.Spot):
	case g.Compatible || size.static == 0 || size.static > size.onDemandBase && !size.burst:
		g.Report.Warning(onDemandBaseField, "one pool cannot keep some of its nodes on-demand, so all of them may be spot",
			"Add the setting scaling: floor, and leave maxSize above minSize")
	default:
		staticTypes = []string{provider.OnDemand}
		if size.static > size.onDemandBase {
			g.Report.Note(onDemandBaseField, fmt.Sprintf("all %d nodes of the static pool are on-demand", size.static), "")
		}
	}
	if class.Reserved {
		if gateIsOff(g.Cluster, "ReservedCapacity", false) {
			g.Report.Error(settings.Field(api.NodeClassAnnotation, "spec.capacityReservationSelectorTerms"),
				"has no effect while the feature gate ReservedCapacity is off", "Turn it on in the Cluster's spec.karpenter.featureGates")
		}
		staticTypes, dynamicTypes = append(slices.Clone(staticTypes), provider.Reserved), append(slices.Clone(dynamicTypes), provider.Reserved)
	}
	return provider.In(karpv1.CapacityTypeLabelKey, staticTypes...), provider.In(karpv1.CapacityTypeLabelKey, dynamicTypes...)
}

func weight(g *provider.Group, size sizes) int16 {
	spec, grows := &g.InstanceGroup.Spec, !size.hasStatic() || size.burst
	if spec.Autoscale != nil && !*spec.Autoscale && grows {
		g.Report.Warning("spec.autoscale", "is for the cluster autoscaler: Karpenter still scales this group", "Set minSize, without scaling: floor, for a fixed size")
	}
	switch priority := spec.AutoscalePriority; {
	case priority == 0:
	case !grows:
		g.Report.Warning("spec.autoscalePriority", "has no effect on a group of fixed size", "Remove it")
	case priority < 1 || priority > 100:
		g.Report.Warning("spec.autoscalePriority", "has no effect: it becomes the NodePool's weight, which runs from 1 to 100", "Choose a value in that range")
	default:
		return priority
	}
	return 0
}

func consolidateAfter(g *provider.Group, size sizes) string {
	if !fi.ValueOf(g.InstanceGroup.Spec.InstanceProtection) {
		return "1m"
	}
	if size.static == 0 || size.burst {
		g.Report.Note("spec.instanceProtection", "turns consolidation off, so the group never shrinks; drift and expiry still replace nodes", "")
	}
	return karpv1.Never
}

func expireAfter(g *provider.Group) string {
	const field = "spec.maxInstanceLifetime"
	lifetime := fi.ValueOf(g.InstanceGroup.Spec.MaxInstanceLifetime).Duration
	if g.Compatible {
		// Stock leaves the field to the CRD's default, and it is hashed.
		const stock = 720 * time.Hour
		if lifetime == 0 {
			g.Report.Note(field, "under compatibility: kops-1.37, nodes expire after 30 days, whatever the budgets say", "")
		} else if lifetime != stock {
			g.IgnoresForCompatibility(field)
		}
		return formatDuration(stock)
	}
	if lifetime <= 0 {
		return karpv1.Never
	}
	g.Report.Note(field, "expiry ignores disruption budgets, so nodes that were launched together are drained together", "")
	return formatDuration(lifetime)
}

// formatDuration writes 48h for 48h0m0s. The CRD takes no fraction of a second.
func formatDuration(d time.Duration) string {
	text := max(d.Round(time.Second), time.Second).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
