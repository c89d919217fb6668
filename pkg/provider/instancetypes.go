package provider

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// Type is an instance type, or a family whose types are not known.
type Type struct {
	Name string
	// Labels holds those that are known, with "" for one that the type lacks. A family has no instance-type label.
	Labels map[string]string
	GPU    bool
	// Pods is how many pods Karpenter plans for where a NodeClass has no maxPods.
	Pods int32
}

// Meets reports whether the type may meet a requirement.
func (t Type) Meets(r *scheduling.Requirement) bool {
	value, known := t.Labels[r.Key]
	if known && value == "" {
		return r.Operator() == corev1.NodeSelectorOpNotIn || r.Operator() == corev1.NodeSelectorOpDoesNotExist
	}
	return !known || r.Has(value)
}

// Meeting returns the types that may meet all the requirements.
func Meeting(types []Type, requirements ...*scheduling.Requirement) []Type {
	var kept []Type
	for _, t := range types {
		if !slices.ContainsFunc(requirements, func(r *scheduling.Requirement) bool { return !t.Meets(r) }) {
			kept = append(kept, t)
		}
	}
	return kept
}

// TypeNaming is what one cloud's names of instance types tell. Every field is optional.
type TypeNaming struct {
	// Known lists the types, or else the families, that this release knows of.
	Known func() []string
	// Describe reads the name of a type or of a family.
	Describe func(name string) Type
	// CategoryLabel and SizeLabel are the requirement keys for the letters that start a family, and for the part that follows it.
	CategoryLabel, SizeLabel string
	// SharedCore lists the types whose CPUs are only a share of one.
	SharedCore []string
	// ReservedMilliCPU is what the Karpenter provider takes off every type for static pods, whatever the NodeClass says.
	ReservedMilliCPU int64
}

// TypeTable holds a cloud's known types.
type TypeTable struct {
	TypeNaming
	CPULabel, MemoryLabel, FamilyLabel string

	once     sync.Once
	types    []Type
	families sets.Set[string]
	// onSale holds each Type that OnSale has described, by its name and figures.
	onSale sync.Map
}

func (c *TypeTable) describe(name string) Type {
	if c.Describe == nil {
		return Type{Name: name, Labels: map[string]string{}}
	}
	return c.Describe(name)
}

func (c *TypeTable) known() []Type {
	c.once.Do(func() {
		c.families = sets.New[string]()
		if c.Known == nil {
			return
		}
		for _, name := range c.Known() {
			t := c.describe(name)
			c.types = append(c.types, t)
			c.families.Insert(t.Labels[c.FamilyLabel])
		}
	})
	return c.types
}

// Candidates returns the types to try a pool's requirements on: those that it lists, or else the known ones and the families that it names.
func (c *TypeTable) Candidates(requirements scheduling.Requirements) (types []Type) {
	if listed := requirements.Get(corev1.LabelInstanceTypeStable); listed.Operator() == corev1.NodeSelectorOpIn {
		for _, name := range slices.Sorted(slices.Values(listed.Values())) {
			types = append(types, c.describe(name))
		}
		return types
	}
	types = slices.Clip(c.known())
	if families := requirements.Get(c.FamilyLabel); families.Operator() == corev1.NodeSelectorOpIn {
		for _, name := range sets.List(sets.New(families.Values()...).Difference(c.families)) {
			types = append(types, c.describe(name))
		}
	}
	return types
}

// Offer is what a cloud says of a type in the cluster's region. A figure is 0 if it is not known.
type Offer struct {
	Zones           []string
	CPUs, MemoryMiB int64
}

// Offers is what a cloud sells.
type Offers struct {
	ByName map[string]Offer
	// All says that every type was asked for, and not only those that the groups list.
	All bool
}

// Seller is a Catalog that can tell what its cloud sells.
type Seller interface {
	// Offers describes the named types, or all if there is no name. It may return nothing, if it does not know.
	Offers(ctx context.Context, names []string) (map[string]Offer, error)
}

// OnSale returns every type that is offered, with its figures.
func (c *TypeTable) OnSale(offers Offers) (types []Type) {
	for _, name := range slices.Sorted(maps.Keys(offers.ByName)) {
		offer := offers.ByName[name]
		key := saleKey{name, offer.CPUs, offer.MemoryMiB}
		cached, _ := c.onSale.Load(key)
		t, described := cached.(Type)
		if !described {
			if t = c.describe(name); offer.CPUs > 0 {
				t.Labels[c.CPULabel], t.Labels[c.MemoryLabel] = strconv.FormatInt(offer.CPUs, 10), strconv.FormatInt(offer.MemoryMiB, 10)
			}
			c.onSale.Store(key, t)
		}
		types = append(types, t)
	}
	return types
}

type saleKey struct {
	name            string
	cpus, memoryMiB int64
}
