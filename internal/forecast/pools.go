package forecast

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// pool is a NodePool with what it can launch.
type pool struct {
	*karpv1.NodePool
	group string
	// class is nil if the pool's NodeClass does not exist.
	class *cloud.NodeClass
	// requirements are those of every node that it launches.
	requirements scheduling.Requirements
	// notReady says that Karpenter launches nothing from the pool as it is now.
	notReady bool

	// admitted and examples cache what is asked for pod after pod.
	admitted    map[nodeRules]bool
	examplesFor map[*nodeTest][]*placement
	examples    map[string][]*placement

	// The rest is filled in by resolve.
	resolved bool
	// types is sorted by price.
	types cloudprovider.InstanceTypes
	// alike holds, under the cheapest of them, the types that no pod can tell apart. The scheduler sees only those first ones, which are distinct.
	alike    map[*instanceType]cloudprovider.InstanceTypes
	distinct []*instanceType
	// sizes holds what each of those has for pods.
	sizes map[*instanceType]amounts
	// unknown is a clause that says why it may launch more than types.
	unknown string
}

func (p *pool) hibernation() *ops.Hibernation { return published.HibernationOf(p) }

func (p *pool) isStatic() bool { return p.Spec.Replicas != nil }

// setPools lays a change's objects over the live ones.
func (m *model) setPools(change Change) error {
	classes, pools, notReady := map[string]*cloud.NodeClass{}, map[string]*karpv1.NodePool{}, map[string]bool{}
	for _, class := range m.NodeClasses {
		classes[class.Name] = class
	}
	for _, p := range m.NodePools {
		if p.DeletionTimestamp == nil {
			pools[p.Name], notReady[p.Name] = p, api.Condition(p.Status.Conditions, status.ConditionReady).Status == metav1.ConditionFalse
		}
	}
	for _, g := range change.Groups {
		if g.Objects == nil && !g.Deleted {
			continue
		}
		running := classes[g.Name]
		delete(classes, g.Name)
		maps.DeleteFunc(pools, func(_ string, p *karpv1.NodePool) bool { return published.OwnerOf(p) == g.Name })
		for _, object := range g.Objects {
			var err error
			if object.GetKind() == api.KindNodePool {
				pools[object.GetName()], err = api.As[karpv1.NodePool](object)
			} else {
				classes[object.GetName()], err = ReadNodeClass(m.driver, object, change.Cluster, running)
			}
			if err != nil {
				return fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
			}
		}
	}
	m.pools = map[string]*pool{}
	for name, object := range pools {
		m.pools[name] = newPool(object, classes[object.Spec.Template.Spec.NodeClassRef.Name], notReady[name])
	}
	m.poolsByWeight = slices.SortedFunc(maps.Values(m.pools), byWeight)
	return nil
}

func newPool(object *karpv1.NodePool, class *cloud.NodeClass, notReady bool) *pool {
	p := &pool{NodePool: object.DeepCopy(), group: published.OwnerOf(object), class: class, notReady: notReady, admitted: map[nodeRules]bool{}, examples: map[string][]*placement{}, examplesFor: map[*nodeTest][]*placement{}}
	require := func(key string, operator corev1.NodeSelectorOperator, values ...string) {
		if spec := &p.Spec.Template.Spec; len(values) > 0 {
			spec.Requirements = append(spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: operator, Values: values})
		}
	}
	if class != nil {
		require(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, class.Zones...)
		require(corev1.LabelArchStable, corev1.NodeSelectorOpIn, class.Architectures...)
		for _, key := range class.TypeLabels {
			// The scheduler refuses a label that is neither well known nor named by the pool. This names it and rules nothing out.
			require(key, corev1.NodeSelectorOpNotIn, "-")
		}
	}
	p.requirements = provisioning.NewNodeClaimTemplate(p.NodePool).Requirements
	return p
}

// resolve works out a pool's types, once. Most pools are never asked.
func (m *model) resolve(ctx context.Context, p *pool) *pool {
	if p.resolved || p.class == nil {
		return p
	}
	p.resolved = true
	switch {
	case m.Catalog == nil:
		p.unknown = "the instance types could not be read (" + m.Unread[PartCatalog] + ")"
		return p
	case p.class.Unknown != "":
		p.unknown = p.class.Unknown
		return p
	case p.class.Reserved:
		p.unknown = "it can launch into capacity reservations, which a forecast does not see"
	}
	all, err := m.typesOf(ctx, p.class, p.requirements.Get(corev1.LabelInstanceTypeStable))
	if err != nil {
		p.unknown = "its instance types could not be worked out (" + err.Error() + ")"
		return p
	}

	static := m.staticPods(p.group)
	if p.class.ReservesStaticPods {
		// No class can reserve their places under maxPods.
		static = corev1.ResourceList{corev1.ResourcePods: static[corev1.ResourcePods]}
	}
	memories, prices := m.knownMemory(), map[string]float64{}
	for _, t := range all {
		offerings := t.Offerings.Compatible(p.requirements)
		if len(offerings) == 0 || t.Requirements.Intersects(p.requirements) != nil {
			continue
		}
		// The scheduler counts a new node against limits.nodes only if its type says that it is one.
		capacity := lo.Assign(t.Capacity, corev1.ResourceList{resources.Node: resource.MustParse("1")})
		if actual, known := memories[t.Name]; known {
			capacity[corev1.ResourceMemory] = actual
		}
		overhead := *t.Overhead
		overhead.SystemReserved = resources.Merge(overhead.SystemReserved, static)
		prices[t.Name] = offerings.Cheapest().Price
		p.types = append(p.types, &instanceType{Name: t.Name, Requirements: t.Requirements, Offerings: offerings, Capacity: capacity, Overhead: &overhead})
	}
	if len(p.types) == 0 && len(m.Catalog.Prices.Missing) > 0 && m.Catalog.Prices.Currency != "" {
		p.unknown = cmp.Or(p.unknown, "none of its instance types is known to have a price, without which Karpenter does not launch one")
	}
	slices.SortStableFunc(p.types, func(a, b *cloudprovider.InstanceType) int { return cmp.Compare(prices[a.Name], prices[b.Name]) })
	m.groupAlike(p)
	return p
}

// typesOf asks the driver about those of the catalog's types that a pool names.
func (m *model) typesOf(ctx context.Context, class *cloud.NodeClass, names *scheduling.Requirement) (types []*cloudprovider.InstanceType, err error) {
	key := fmt.Sprint(string(class.Spec), class.Zones, names.NodeSelectorRequirement().Operator, slices.Sorted(slices.Values(names.Values())))
	if types, known := m.classTypes[key]; known {
		return types, nil
	}
	// A provider trusts the cloud's descriptions and the CRD's checks, and a snapshot may have been edited.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v", fault)
		}
	}()
	catalog := *m.Catalog
	catalog.Types = predicates.Filter(catalog.Types, func(t cloud.InstanceType) bool { return names.Has(t.Name) })
	if types, err = m.driver.InstanceTypes(ctx, &catalog, class, m.Settings); err == nil {
		m.classTypes[key] = types
	}
	return types, err
}

// knownMemory is the least memory that a running node of each type has. As in the provider, it replaces the estimate.
func (m *model) knownMemory() map[string]resource.Quantity {
	known := map[string]resource.Quantity{}
	for _, n := range m.nodes {
		name, actual := n.Labels[corev1.LabelInstanceTypeStable], n.Status.Capacity[corev1.ResourceMemory]
		if least, seen := known[name]; !n.joining && !actual.IsZero() && (!seen || actual.Cmp(least) < 0) {
			known[name] = actual
		}
	}
	return known
}

// groupAlike spares the scheduler most of a region's types, each of which it would try for every pod.
func (m *model) groupAlike(p *pool) {
	p.alike, p.sizes = map[*instanceType]cloudprovider.InstanceTypes{}, map[*instanceType]amounts{}
	names := sets.List(sets.New(m.resources...).Union(sets.KeySet(p.Spec.Limits)))
	keys, leaders := sets.List(m.labelsInUse), map[string]*instanceType{}
	for _, t := range p.types {
		var likeness strings.Builder
		if p.requirements.HasMinValues() {
			likeness.WriteString(t.Name)
		}
		for _, name := range names {
			amount := t.Allocatable()[name]
			fmt.Fprintln(&likeness, amount.MilliValue())
		}
		for _, key := range keys {
			if t.Requirements.Has(key) {
				fmt.Fprintln(&likeness, key, slices.Sorted(slices.Values(t.Requirements.Get(key).Values())))
			}
		}
		for _, offering := range t.Offerings {
			fmt.Fprintln(&likeness, offering.Zone(), offering.CapacityType())
		}
		leader := shared(leaders, likeness.String(), func() *instanceType {
			p.distinct, p.sizes[t] = append(p.distinct, t), m.amountsOf(t.Allocatable())
			return t
		})
		p.alike[leader] = append(p.alike[leader], t)
	}
}

// byWeight puts pools in the order in which Karpenter tries them.
func byWeight(a, b *pool) int {
	return cmp.Or(cmp.Compare(lo.FromPtr(b.Spec.Weight), lo.FromPtr(a.Spec.Weight)), strings.Compare(b.Name, a.Name))
}

// cheapestPrice ranks a type for a NodeClaim.
func cheapestPrice(t *cloudprovider.InstanceType, claim scheduling.Requirements) float64 {
	if offering := t.Offerings.Compatible(claim).Cheapest(); offering != nil {
		return offering.Price
	}
	return math.MaxFloat64
}

// ReadNodeClass returns what scheduling needs of a NodeClass, as cloud.Forecasts describes.
func ReadNodeClass(driver cloud.Forecasts, object *unstructured.Unstructured, cluster *kops.Cluster, running *cloud.NodeClass) (*cloud.NodeClass, error) {
	class, err := driver.ReadNodeClass(object, cluster, running)
	if err == nil {
		// Stock kOps, groups that are rendered as it would, and v0.1 leave static pods out.
		_, unnumbered := strconv.Atoi(api.RenderingOf(object))
		class.ReservesStaticPods = unnumbered == nil
	}
	return class, err
}
