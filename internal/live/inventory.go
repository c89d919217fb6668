package live

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Inventory is what the cloud and the API server know of Karpenter's nodes.
type Inventory struct {
	// Groups has an entry for every Karpenter group, by name.
	Groups map[string]*Group
	// Others belong to no group: their NodePool was written by hand, or its group is gone.
	Others []*Machine

	// live is nil when the API server was not asked.
	live  *objects
	pools map[string]*Pool
}

// Inventory reads the cloud and the API server, with a number of calls that grows only with the pages.
// It fails rather than answer from a part of any list.
func (f *Fleet) Inventory(ctx context.Context) (*Inventory, error) {
	return f.inventoryOf(ctx, f.groups)
}

func (f *Fleet) inventoryOf(ctx context.Context, groups []*kops.InstanceGroup) (*Inventory, error) {
	var nodes []*corev1.Node
	if f.API != nil {
		var err error
		if nodes, err = f.API.Nodes(ctx); err != nil {
			return nil, err
		}
	}
	return f.inventoryWithNodes(ctx, groups, nodes)
}

func (f *Fleet) inventoryWithNodes(ctx context.Context, groups []*kops.InstanceGroup, nodes []*corev1.Node) (*Inventory, error) {
	// A cluster without Karpenter costs no more calls, and needs no more rights, than with kOps.
	if !f.usesKarpenter(groups) {
		return join(nil, &objects{nodes: nodes}, nil, time.Now()), nil
	}
	// Instances come before claims, so that one launched meanwhile does not seem to lack its claim.
	instances, err := f.Launched.List(ctx)
	if err != nil {
		return nil, err
	}
	if f.API == nil {
		status := join(groups, nil, instances, time.Now())
		status.attachNodes(nodes)
		return status, nil
	}
	state, err := f.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	if state.claims, err = f.API.Claims(ctx); err != nil {
		return nil, err
	}
	state.nodes = nodes
	return join(groups, state, instances, time.Now()), nil
}

// join matches claims, instances and nodes by provider ID, and sorts them into groups.
func join(specs []*kops.InstanceGroup, state *objects, instances []provider.Instance, now time.Time) *Inventory {
	s := &Inventory{Groups: map[string]*Group{}, live: state, pools: map[string]*Pool{}}
	for _, spec := range predicates.Filter(specs, api.IsKarpenter) {
		s.Groups[spec.Name] = &Group{Spec: spec}
	}
	state = cmp.Or(state, &objects{})
	for _, pool := range state.pools {
		s.pools[pool.Name] = pool
		if group := s.Groups[published.OwnerOf(pool.Object)]; group != nil {
			group.Pools = append(group.Pools, pool)
		}
	}
	classes := map[string]*unstructured.Unstructured{}
	for _, class := range state.classes {
		classes[class.GetName()] = class
		if group := s.Groups[published.OwnerOf(class)]; group != nil {
			group.Class = class
		}
	}

	for _, m := range pair(state.claims, instances) {
		switch {
		case m.Claim != nil:
			m.Reason = claimReason(m.Claim, s.pools[m.PoolName()], classes)
		case s.live != nil && isStray(m.Instance, now):
			m.Reason = ReasonNoNodeClaim
		}
		if group := s.GroupOf(m); group != nil {
			group.Machines = append(group.Machines, m)
		} else {
			s.Others = append(s.Others, m)
		}
	}
	s.attachNodes(state.nodes)
	return s
}

// pair returns a machine for each claim, and for each instance that has none, oldest first.
func pair(claims []*karpv1.NodeClaim, instances []provider.Instance) []*Machine {
	machines := make([]*Machine, 0, max(len(claims), len(instances)))
	byProviderID := make(map[string]*Machine, len(claims))
	for _, claim := range claims {
		m := &Machine{Claim: claim}
		machines = append(machines, m)
		byProviderID[claim.Status.ProviderID] = m
	}
	for i := range instances {
		if m := byProviderID[instances[i].ProviderID]; m != nil {
			m.Instance = &instances[i]
		} else {
			machines = append(machines, &Machine{Instance: &instances[i]})
		}
	}
	slices.SortFunc(machines, func(a, b *Machine) int {
		if order := a.Created().Compare(b.Created()); order != 0 {
			return order
		}
		return cmp.Compare(a.ID(), b.ID())
	})
	return machines
}

// GroupOf goes by the pool, because a pool written by hand may borrow a group's NodeClass and with it the group's tag.
func (s *Inventory) GroupOf(m *Machine) *Group {
	name := m.PoolName()
	switch pool := s.pools[name]; {
	case pool != nil:
		return s.Groups[published.OwnerOf(pool.Object)]
	case name == "" && m.Instance != nil:
		return s.Groups[m.Instance.Group]
	}
	return cmp.Or(s.Groups[name], s.Groups[strings.TrimSuffix(name, api.BurstSuffix)])
}

func (s *Inventory) attachNodes(nodes []*corev1.Node) {
	byProviderID := make(map[string]*corev1.Node, len(nodes))
	for _, node := range nodes {
		byProviderID[node.Spec.ProviderID] = node
	}
	delete(byProviderID, "")
	attach := func(machines []*Machine) {
		for _, m := range machines {
			if m.Node = byProviderID[m.ProviderID()]; m.Node == nil || m.Reason != "" {
				continue
			}
			if _, marked := m.Node.Annotations[api.NeedsUpdateAnnotation]; marked {
				m.Reason = ReasonAnnotated
			}
		}
	}
	attach(s.Others)
	for _, group := range s.Groups {
		attach(group.Machines)
	}
}

// InventoryWith is the status with that group in it, whether or not the store has it.
func (f *Fleet) InventoryWith(ctx context.Context, spec *kops.InstanceGroup) (*Inventory, error) {
	return f.inventoryOf(ctx, append(predicates.Filter(f.groups, func(g *kops.InstanceGroup) bool { return g.Name != spec.Name }), spec))
}

// Pools returns every live NodePool, whether or not it is a group's.
func (s *Inventory) Pools() []*Pool { return cmp.Or(s.live, &objects{}).pools }

// objects is what the API server holds.
type objects struct {
	pools   []*Pool
	classes []*unstructured.Unstructured
	claims  []*karpv1.NodeClaim
	nodes   []*corev1.Node
}

// ObserveObjects reads the NodePools and the NodeClass of every Karpenter group, and none of the machines.
func (f *Fleet) ObserveObjects(ctx context.Context) (map[string]*Group, error) {
	state, err := f.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	return join(f.groups, state, nil, time.Now()).Groups, nil
}

func (l *objects) addPools(objects ...*unstructured.Unstructured) error {
	for _, object := range objects {
		pool := &Pool{NodePool: &karpv1.NodePool{}, Object: object}
		if err := api.Decode(object.Object, pool.NodePool); err != nil {
			return fmt.Errorf("decoding NodePool %s: %w", object.GetName(), err)
		}
		l.pools = append(l.pools, pool)
	}
	return nil
}

// Observe reads one group from the API server alone, which is cheap enough to poll. Its machines have no Instance.
func (f *Fleet) Observe(ctx context.Context, spec *kops.InstanceGroup) (*Group, error) {
	// Stock kOps labels no pool, and one that has gone may have left claims.
	names := sets.New(spec.Name)
	if burst := spec.Name + api.BurstSuffix; len(validation.IsValidLabelValue(burst)) == 0 {
		names.Insert(burst)
	}
	pools, err := f.API.Objects(ctx, PoolKind, client.MatchingLabels{api.GroupLabel: spec.Name})
	if err == nil && len(pools) == 0 {
		var pool *unstructured.Unstructured
		if pool, err = f.API.Object(ctx, PoolKind, spec.Name); pool != nil {
			pools = append(pools, pool)
		}
	}
	state := &objects{}
	if err := cmp.Or(err, state.addPools(pools...)); err != nil {
		return nil, err
	}
	for _, pool := range pools {
		names.Insert(pool.GetName())
	}
	class, err := f.API.Object(ctx, f.Driver.NodeClassKind(), spec.Name)
	if err != nil {
		return nil, err
	}
	if class != nil {
		state.classes = append(state.classes, class)
	}

	inPools, err := labels.NewRequirement(karpv1.NodePoolLabelKey, selection.In, sets.List(names))
	if err != nil {
		return nil, progress.Permanent(fmt.Errorf("%q cannot name a NodePool: %w", spec.Name, err))
	}
	selector := client.MatchingLabelsSelector{Selector: labels.NewSelector().Add(*inPools)}
	if state.claims, err = f.API.Claims(ctx, selector); err != nil {
		return nil, err
	}
	if state.nodes, err = f.API.Nodes(ctx, selector); err != nil {
		return nil, err
	}
	// Another group may bear the burst pool's name.
	specs := append(predicates.Filter(f.groups, func(g *kops.InstanceGroup) bool { return g.Name == spec.Name+api.BurstSuffix }), spec)
	return join(specs, state, nil, time.Now()).Groups[spec.Name], nil
}

// readObjects reads every NodePool and NodeClass.
func (f *Fleet) readObjects(ctx context.Context) (*objects, error) {
	readClasses := progress.Start(func() ([]*unstructured.Unstructured, error) { return f.API.Objects(ctx, f.Driver.NodeClassKind()) })
	pools, err := f.API.Objects(ctx, PoolKind)
	classes, classesErr := readClasses()
	state := &objects{classes: classes}
	return state, cmp.Or(err, classesErr, state.addPools(pools...))
}
