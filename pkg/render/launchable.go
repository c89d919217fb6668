package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const requirementsPath = "spec.template.spec.requirements"

// requirementsOf reads what a patched pool asks of a node. It returns nil for a list that is malformed or contradicts itself, which admission reports.
func requirementsOf(pool *unstructured.Unstructured) scheduling.Requirements {
	all := scheduling.NewLabelRequirements(fieldpath.Texts(pool.Object, "spec.template.metadata.labels"))
	for _, item := range fieldpath.List(pool.Object, requirementsPath) {
		var r requirement
		entry, _ := item.(map[string]any)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(entry, &r) != nil {
			return nil
		}
		switch r.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn, corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt, karpv1.NodeSelectorOpGte, karpv1.NodeSelectorOpLte:
			if _, err := strconv.Atoi(strings.Join(r.Values, " ")); err != nil {
				return nil
			}
		default:
			return nil
		}
		own := scheduling.NewRequirement(r.Key, r.Operator, r.Values...)
		if all.Add(own); all.Get(own.Key).Len() == 0 && r.Operator != corev1.NodeSelectorOpDoesNotExist {
			return nil
		}
	}
	return all
}

// site is what a group's NodeClass lets its pools launch.
type site struct {
	// architectures and zones are nil if a patch has chosen the images or the subnets. zones is also nil on a cloud whose subnets have none.
	architectures, zones []string
	// guessedZones says that an existing subnet's zone may be a stand-in.
	guessedZones bool
	reserved     bool
	offers       provider.Offers
	// field is where the user has chosen among the types.
	field string
}

// siteOf takes the paths of the class that its patches have changed.
func (r *Renderer) siteOf(g *provider.Group, class *provider.NodeClass, patched sets.Set[string], offers provider.Offers) site {
	s := site{reserved: class.Reserved, offers: offers, field: r.choosingField(g)}
	if !patched.Has(r.traits.Fields.Path("image")) {
		s.architectures = architectures(g)
	}
	ownZones := slices.ContainsFunc(class.Requirements, func(r requirement) bool { return r.Key == corev1.LabelTopologyZone })
	if ownZones || patched.Has(r.traits.Fields.Path("subnets")) {
		return s
	}
	subnets, _ := g.Model().GatherSubnets(g.InstanceGroup) // The provider has done the same.
	zones := sets.New[string]()
	for _, subnet := range subnets {
		zones.Insert(subnet.Zone)
		s.guessedZones = s.guessedZones || subnet.ID != "" && offers.ByName == nil
	}
	if zones.Len() > 0 && !zones.Has("") {
		s.zones = sets.List(zones)
	}
	return s
}

func (r *Renderer) choosingField(g *provider.Group) string {
	spec := &g.InstanceGroup.Spec
	switch policy := fi.ValueOf(spec.MixedInstancesPolicy); {
	case r.groups[g.InstanceGroup.Name].PatchesRequirements():
		return settings.Field(api.NodePoolAnnotation, requirementsPath)
	case policy.InstanceRequirements != nil:
		return instanceRequirementsField
	case len(policy.Instances) > 0:
		return "spec.mixedInstancesPolicy.instances"
	}
	return "spec.machineType"
}

// zonesOf returns the zones that a pool can launch in, and false if they are not known.
func (s site) zonesOf(wanted scheduling.Requirements) ([]string, bool) {
	zone := wanted.Get(corev1.LabelTopologyZone)
	if s.zones != nil {
		return slices.DeleteFunc(slices.Clone(s.zones), func(name string) bool { return !zone.Has(name) }), true
	}
	if zone.Operator() != corev1.NodeSelectorOpIn {
		return nil, false
	}
	return slices.Sorted(slices.Values(zone.Values())), true
}

// candidates returns the types to try a pool on. What the cloud has said of a type counts for more than its name.
func (r *Renderer) candidates(g *provider.Group, wanted scheduling.Requirements) []provider.Type {
	types := r.types.Candidates(wanted)
	if wanted.Get(corev1.LabelInstanceTypeStable).Operator() != corev1.NodeSelectorOpIn {
		return types
	}
	for i := range types {
		if machine, known := g.MachineTypes[types[i].Name]; known {
			types[i].Labels[corev1.LabelArchStable], types[i].GPU = machine.Architecture, machine.GPU
		}
	}
	return types
}

// allowedTypes returns the known types that a pool may launch.
func (r *Renderer) allowedTypes(g *provider.Group, pool *unstructured.Unstructured) []provider.Type {
	wanted := requirementsOf(pool)
	if wanted == nil {
		return nil
	}
	return provider.Meeting(r.candidates(g, wanted), wanted.Values()...)
}

// checkLaunchable refuses a pool that Karpenter would call ready, though no type, zone and image satisfy it together.
func (r *Renderer) checkLaunchable(g *provider.Group, s site, pool string, wanted scheduling.Requirements) {
	refuse := func(cause, remedy string) {
		g.Report.Error(s.field, fmt.Sprintf("NodePool %s would never launch a node: %s", pool, cause), remedy)
	}
	if !s.reserved && needsReservation(wanted) {
		refuse("it allows only reserved capacity, and its NodeClass selects no reservation", r.reservationRemedy())
		return
	}
	if system := wanted.Get(corev1.LabelOSStable); !system.Has(string(corev1.Linux)) {
		refuse(fmt.Sprintf("it asks for %s, and kOps's nodes run Linux", system), "Remove that requirement")
		return
	}
	zones, zonesKnown := s.zonesOf(wanted)
	if zonesKnown && len(zones) == 0 && !s.guessedZones {
		refuse(fmt.Sprintf("it asks for %s, and the group's subnets are in %s", wanted.Get(corev1.LabelTopologyZone), strings.Join(s.zones, ", ")),
			"Add a subnet in that zone to spec.subnets, or change the requirement")
		return
	}

	types := r.candidates(g, wanted)
	if s.offers.All {
		types = r.types.OnSale(s.offers)
	}
	// The architecture comes last, so that the types which it shuts out can be named.
	var met []string
	for _, key := range sets.List(wanted.Keys().Delete(corev1.LabelArchStable)) {
		left := provider.Meeting(types, wanted.Get(key))
		if len(left) < len(types) {
			met = append(met, wanted.Get(key).String())
		}
		if len(left) == 0 && len(types) > 0 {
			refuse("no instance type has "+strings.Join(met, " and "), "Loosen one of these")
			return
		}
		types = left
	}
	bootable := []*scheduling.Requirement{wanted.Get(corev1.LabelArchStable)}
	if s.architectures != nil {
		bootable = append(bootable, scheduling.NewRequirement(corev1.LabelArchStable, corev1.NodeSelectorOpIn, s.architectures...))
	}
	left := provider.Meeting(types, bootable...)
	if len(left) == 0 && len(types) > 0 {
		if asked := provider.Meeting(types, bootable[0]); len(asked) > 0 {
			types = asked
		}
		architecture := types[0].Labels[corev1.LabelArchStable]
		if s.architectures == nil || slices.Contains(s.architectures, architecture) {
			refuse(fmt.Sprintf("its types, such as %s, are %s, and it asks for %s", types[0].Name, architecture, bootable[0]), "Change the requirement on the architecture")
		} else {
			refuse(fmt.Sprintf("its types, such as %s, are %s, and the image is %s", types[0].Name, architecture, strings.Join(s.architectures, " or ")),
				"Set spec.image to an "+architecture+" image, or choose other types")
		}
		return
	}
	if zonesKnown && len(left) > 0 && !slices.ContainsFunc(left, func(t provider.Type) bool {
		offer, asked := s.offers.ByName[t.Name]
		return !asked || sets.New(offer.Zones...).HasAny(zones...)
	}) {
		refuse(fmt.Sprintf("none of its types, such as %s, is on sale in %s", left[0].Name, strings.Join(zones, " or ")), "Choose other types or zones")
	}
}

func needsReservation(wanted scheduling.Requirements) bool {
	for key, r := range wanted {
		if strings.Contains(key, "/capacity-reservation-") && (r.Operator() == corev1.NodeSelectorOpIn || r.Operator() == corev1.NodeSelectorOpExists) {
			return true
		}
	}
	capacity := wanted.Get(karpv1.CapacityTypeLabelKey)
	return capacity.Has(provider.Reserved) && !capacity.Has(provider.OnDemand) && !capacity.Has(provider.Spot)
}

func (r *Renderer) reservationRemedy() string {
	const selector = "capacityReservationSelectorTerms"
	if source, _ := r.traits.Fields.Source([]string{"spec", selector}); source.Cause == "" {
		return "Allow on-demand or spot: Karpenter selects no reservations on this cloud"
	}
	return "Add spec." + selector + " in the annotation " + api.NodeClassAnnotation + ", or allow on-demand"
}
