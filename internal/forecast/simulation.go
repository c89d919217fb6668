package forecast

import (
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// stance is how much a simulation counts on.
type stance int

const (
	// cautious counts on nothing that is in doubt, such as a node that has yet to join or a label that is a guess.
	cautious stance = iota
	// asItRuns counts on nodes that are joining, but like Karpenter not on a pool that is not ready.
	asItRuns
	// hopeful counts on all of these.
	hopeful
)

// simulation is a cluster from which nodes are taken, and in which pods are placed and nodes launched.
type simulation struct {
	*model
	stance
	// pick chooses among the nodes that take a pod. random is set if the run is one of many that differ by chance.
	pick   pick
	random *rand.Rand
	// only limits placements and launches to one group.
	only string

	// present holds the running nodes by name, then those that were launched. next is where the search for a node begins.
	present    []*placement
	next       int
	placements map[*node]*placement
	// moved holds the node of each pod that is not, or no longer, at home. It is nil for one that has none.
	moved map[*podInfo]*placement
	// usage is what each pool's nodes count against its limits.
	usage map[string]corev1.ResourceList
	// taken holds the volume that each unbound claim has taken.
	taken        map[*podVolume]volumeOffer
	takenVolumes sets.Set[*corev1.PersistentVolume]
	censuses

	// origin holds the node whose going made each pod move, and preempted the pod that each victim made room for.
	origin    map[*podInfo]*node
	preempted map[*podInfo]*podInfo
	launched  []*placement
	// unlaunchable holds the pods for which Karpenter would launch nothing however many others had a node.
	unlaunchable sets.Set[*rules]
}

// placement is a node in a simulation.
type placement struct {
	*node
	bound []*podInfo
	// whole is what it has for pods, room what those that belong to it leave, and free what all leave.
	whole, room, free amounts
}

// simulate starts from the nodes that stay. It returns the pods that wait for a node already, or soon will.
func (m *model) simulate(stance stance) (*simulation, []*podInfo) {
	s := &simulation{
		model: m, stance: stance, placements: make(map[*node]*placement, len(m.nodes)), moved: map[*podInfo]*placement{}, usage: map[string]corev1.ResourceList{},
		taken: map[*podVolume]volumeOffer{}, takenVolumes: sets.New[*corev1.PersistentVolume](), censuses: newCensuses(),
		origin: map[*podInfo]*node{}, preempted: map[*podInfo]*podInfo{}, unlaunchable: sets.New[*rules](),
	}
	for _, pod := range m.repellers {
		m.rulesOf(pod)
	}
	m.repellers = nil
	waiting := slices.Clone(m.pending)
	for _, n := range m.nodes {
		if n.leaving {
			waiting = append(waiting, predicates.Filter(n.pods, comesBack)...)
		} else {
			s.add(n)
		}
	}
	return s, waiting
}

// newPlacement gives a node that has yet to join the DaemonSets' pods that it will have.
func (m *model) newPlacement(n *node, stance stance) *placement {
	p := &placement{node: n, bound: slices.Clone(n.pods)}
	allocatable := n.Status.Allocatable
	switch {
	case n.launch != nil && stance == cautious:
		allocatable = n.launch.leastAllocatable
	case n.joining && stance == cautious, !n.joining && n.launch == nil && !live.NodeReady(n.Node):
		allocatable = nil
	}
	if n.launch != nil || n.joining {
		p.bound = append(p.bound, predicates.Filter(m.daemons, func(daemon *podInfo) bool {
			return m.rulesOf(daemon).accept(p) && !slices.ContainsFunc(n.pods, func(pod *podInfo) bool { return pod.workload == daemon.workload })
		})...)
	}
	p.whole = m.amountsOf(allocatable)
	p.room, p.free = p.whole.less(predicates.Filter(p.bound, isPerNode)), p.whole.less(p.bound)
	return p
}

func (s *simulation) add(n *node) *placement {
	s.work++
	p := s.newPlacement(n, s.stance)
	s.present, s.placements[n] = append(s.present, p), p
	s.countNode(p, 1)
	if pool := s.pools[n.poolName()]; pool != nil && len(pool.Spec.Limits) > 0 {
		s.usage[pool.Name] = resources.MergeInto(s.usage[pool.Name], n.counted())
	}
	return p
}

// counted is what a node counts against its pool's limits.
func (n *node) counted() corev1.ResourceList {
	return lo.Assign(n.Status.Capacity, corev1.ResourceList{resources.Node: *resource.NewQuantity(1, resource.DecimalSI)})
}

// drain takes a node away, and returns the pods that come back.
func (s *simulation) drain(p *placement) []*podInfo {
	s.countNode(p, -1)
	for _, pod := range p.bound {
		s.release(pod)
		if pod.home == p.node {
			s.origin[pod] = p.node
		}
	}
	is := func(other *placement) bool { return other == p }
	s.present, s.launched = slices.DeleteFunc(s.present, is), slices.DeleteFunc(s.launched, is)
	delete(s.placements, p.node)
	if usage := s.usage[p.poolName()]; usage != nil {
		s.usage[p.poolName()] = resources.Subtract(usage, p.counted())
	}
	return predicates.Filter(p.bound, comesBack)
}

func (s *simulation) bind(pod *podInfo, n *placement) {
	n.bound = append(n.bound, pod)
	n.free.add(pod.requests, -1)
	s.countPod(pod, n, 1)
	if pod.template {
		return
	}
	s.moved[pod] = n
	for _, v := range pod.volumes {
		if offer := s.offerAt(v, n); offer != nil && !lo.HasKey(s.taken, v) && pod.home != n.node {
			s.taken[v] = *offer
			s.takenVolumes.Insert(offer.PersistentVolume)
		}
	}
}

// unbind takes a pod off a node, which may be nil.
func (s *simulation) unbind(pod *podInfo, n *placement) {
	if n != nil {
		n.bound = slices.DeleteFunc(n.bound, func(other *podInfo) bool { return other == pod })
		n.free.add(pod.requests, 1)
		s.countPod(pod, n, -1)
		s.release(pod)
	}
}

// release notes that a pod has no node, and frees the volumes that only it has taken.
func (s *simulation) release(pod *podInfo) {
	s.moved[pod] = nil
	for _, v := range pod.volumes {
		if offer, is := s.taken[v]; is && len(s.unplaced(v.users)) == len(v.users) {
			delete(s.taken, v)
			s.takenVolumes.Delete(offer.PersistentVolume)
		}
	}
}

// nodeOf returns nil for a pod that has no node.
func (s *simulation) nodeOf(pod *podInfo) *placement {
	if n, moved := s.moved[pod]; moved {
		return n
	}
	return s.placements[pod.home]
}

// nodesOf is nodeOf for a pod that may be a template.
func (s *simulation) nodesOf(pod *podInfo) []*placement {
	if pod.template {
		return predicates.Filter(s.present, func(n *placement) bool { return slices.Contains(n.bound, pod) })
	}
	return lo.Compact([]*placement{s.nodeOf(pod)})
}

func (s *simulation) unplaced(pods []*podInfo) []*podInfo {
	return predicates.Filter(pods, func(pod *podInfo) bool { return s.nodeOf(pod) == nil })
}

func (s *simulation) canLaunch(p *pool) bool { return !p.notReady || s.stance == hopeful }

// withinLimits reports whether a pool may launch a node of that capacity.
func (s *simulation) withinLimits(p *pool, capacity corev1.ResourceList) bool {
	for name, limit := range p.Spec.Limits {
		total := s.usage[p.Name][name].DeepCopy()
		if total.Add(capacity[name]); total.Cmp(limit) > 0 {
			return false
		}
	}
	return true
}
