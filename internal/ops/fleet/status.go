package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Status is what the cloud and the API server know of Karpenter's nodes.
type Status struct {
	// Groups has an entry for every Karpenter group, by name.
	Groups map[string]*Group
	// Others belong to no group: their NodePool was written by hand, or its group is gone.
	Others []*Member

	// live is nil when the API server was not asked.
	live  *live
	pools map[string]*Pool
}

// Group is a Karpenter group as it runs.
type Group struct {
	Spec *kops.InstanceGroup
	// Pools and Class are the live objects. Either may be missing.
	Pools []*Pool
	Class *unstructured.Unstructured
	// Members are sorted oldest first.
	Members []*Member
}

// Pool is a live NodePool.
type Pool struct {
	*karpv1.NodePool
	// Object is the same pool as the API server sent it.
	Object *unstructured.Unstructured
}

// Status reads the cloud and the API server, with a number of calls that grows only with the pages.
// It fails rather than answer from a part of any list.
func (f *Fleet) Status(ctx context.Context) (*Status, error) { return f.statusOf(ctx, f.groups) }

func (f *Fleet) statusOf(ctx context.Context, groups []*kops.InstanceGroup) (*Status, error) {
	var nodes []*corev1.Node
	if f.api != nil {
		var err error
		if nodes, err = f.readNodes(ctx); err != nil {
			return nil, err
		}
	}
	return f.statusWith(ctx, groups, nodes)
}

func (f *Fleet) statusWith(ctx context.Context, groups []*kops.InstanceGroup, nodes []*corev1.Node) (*Status, error) {
	// A cluster without Karpenter costs no more calls, and needs no more rights, than with kOps.
	if spec := f.cluster.Spec.Karpenter; (spec == nil || !spec.Enabled) && !slices.ContainsFunc(groups, isKarpenter) {
		return join(nil, &live{nodes: nodes}, nil, time.Now()), nil
	}
	// Instances come before claims, so that one launched meanwhile does not seem to lack its claim.
	instances, err := f.instances.List(ctx)
	if err != nil {
		return nil, err
	}
	if f.api == nil {
		status := join(groups, nil, instances, time.Now())
		status.attachNodes(nodes)
		return status, nil
	}
	state, err := f.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	if state.claims, err = f.readClaims(ctx); err != nil {
		return nil, err
	}
	state.nodes = nodes
	return join(groups, state, instances, time.Now()), nil
}

// join matches claims, instances and nodes by provider ID, and sorts them into groups.
func join(specs []*kops.InstanceGroup, state *live, instances []provider.Instance, now time.Time) *Status {
	s := &Status{Groups: map[string]*Group{}, live: state, pools: map[string]*Pool{}}
	for _, spec := range filter(specs, isKarpenter) {
		s.Groups[spec.Name] = &Group{Spec: spec}
	}
	state = cmp.Or(state, &live{})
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
		if group := s.groupOf(m); group != nil {
			group.Members = append(group.Members, m)
		} else {
			s.Others = append(s.Others, m)
		}
	}
	s.attachNodes(state.nodes)
	return s
}

// pair returns a member for each claim, and for each instance that has none, oldest first.
func pair(claims []*karpv1.NodeClaim, instances []provider.Instance) []*Member {
	members := make([]*Member, 0, max(len(claims), len(instances)))
	byProviderID := make(map[string]*Member, len(claims))
	for _, claim := range claims {
		m := &Member{Claim: claim}
		members = append(members, m)
		byProviderID[claim.Status.ProviderID] = m
	}
	for i := range instances {
		if m := byProviderID[instances[i].ProviderID]; m != nil {
			m.Instance = &instances[i]
		} else {
			members = append(members, &Member{Instance: &instances[i]})
		}
	}
	slices.SortFunc(members, func(a, b *Member) int {
		if order := a.Created().Compare(b.Created()); order != 0 {
			return order
		}
		return cmp.Compare(a.ID(), b.ID())
	})
	return members
}

// groupOf goes by the pool, because a pool written by hand may borrow a group's NodeClass and with it the group's tag.
func (s *Status) groupOf(m *Member) *Group {
	name := m.PoolName()
	switch pool := s.pools[name]; {
	case pool != nil:
		return s.Groups[published.OwnerOf(pool.Object)]
	case name == "" && m.Instance != nil:
		return s.Groups[m.Instance.Group]
	}
	return cmp.Or(s.Groups[name], s.Groups[strings.TrimSuffix(name, api.BurstSuffix)])
}

func (s *Status) attachNodes(nodes []*corev1.Node) {
	byProviderID := make(map[string]*corev1.Node, len(nodes))
	for _, node := range nodes {
		byProviderID[node.Spec.ProviderID] = node
	}
	delete(byProviderID, "")
	attach := func(members []*Member) {
		for _, m := range members {
			if m.Node = byProviderID[m.providerID()]; m.Node == nil || m.Reason != "" {
				continue
			}
			if _, marked := m.Node.Annotations[needsUpdateAnnotation]; marked {
				m.Reason = ReasonAnnotated
			}
		}
	}
	attach(s.Others)
	for _, group := range s.Groups {
		attach(group.Members)
	}
}

func (g *Group) pool(name string) *Pool {
	if i := slices.IndexFunc(g.Pools, func(p *Pool) bool { return p.Name == name }); i >= 0 {
		return g.Pools[i]
	}
	return nil
}

func (g *Group) membersOf(pool string) []*Member {
	return filter(g.Members, func(m *Member) bool { return m.Claim != nil && m.PoolName() == pool })
}

// Sizes returns the fewest nodes that the group keeps, how many it wants now, and the most it may have.
// A group without a limit has a maximum of 0.
func (g *Group) Sizes() (minimum, target, maximum int) {
	if g.Spec.Spec.MaxSize != nil {
		maximum = int(*g.Spec.Spec.MaxSize)
	}
	if len(g.Pools) == 0 {
		if g.Spec.Spec.MinSize != nil {
			minimum = int(*g.Spec.Spec.MinSize)
		}
		return minimum, max(minimum, len(filter(g.Members, staying))), maximum
	}
	dynamic := false
	for _, pool := range g.Pools {
		if pool.Spec.Replicas == nil {
			dynamic = true
			target += len(filter(g.membersOf(pool.Name), staying))
			continue
		}
		minimum += pool.restingReplicas()
		target += int(*pool.Spec.Replicas)
	}
	if !dynamic {
		maximum = minimum
	}
	return minimum, target, maximum
}
