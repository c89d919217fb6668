package forecast

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// pick is a way to choose among the nodes that take a pod.
type pick int

const (
	// emptiest is much as kube-scheduler does.
	emptiest pick = iota
	// first packs tightly, as Karpenter does.
	first
	// byChance stands for whatever else kube-scheduler's scores may lead to.
	byChance
)

// sampleSize is how many of the nodes that take a pod are compared. kube-scheduler also stops early in a large cluster.
const sampleSize = 100

// choose returns the node that a pod would land on, or nil.
func (s *simulation) choose(pod *podInfo) (best *placement) {
	a, found, bestScore := s.attempt(pod), 0, 0.0
	if pod.volumeProblem() != nil {
		return nil
	}
	start := lo.Ternary(s.pick == first || len(s.present) <= sampleSize, 0, s.next%max(len(s.present), 1))
	for _, nodes := range [][]*placement{s.present[start:], s.present[:start]} {
		for _, n := range nodes {
			if !pod.requests.fits(n.free) || s.only != "" && n.group != s.only || a.check(n) != cleared {
				continue
			}
			score := float64(n.free[cpu])/float64(max(n.whole[cpu], 1)) + float64(n.free[memory])/float64(max(n.whole[memory], 1))
			if s.pick == byChance {
				score = s.random.Float64()
			} else if s.random != nil {
				score += s.random.Float64() / 10
			}
			if best == nil || score > bestScore {
				best, bestScore = n, score
			}
			if found++; found == sampleSize || s.pick == first {
				return best
			}
		}
	}
	return best
}

// place puts each pod in turn on a node that is there, and returns those that none takes.
func (s *simulation) place(pods []*podInfo) []*podInfo {
	return s.placeWith(pods, s.choose)
}

// placeOn is place for pods that each have one node to go to, or none.
func (s *simulation) placeOn(pods []*podInfo, target func(*podInfo) *placement) []*podInfo {
	return s.placeWith(pods, func(pod *podInfo) *placement {
		if n := target(pod); n != nil && s.attempt(pod).check(n) == cleared {
			return n
		}
		return nil
	})
}

func (s *simulation) placeWith(pods []*podInfo, choose func(*podInfo) *placement) []*podInfo {
	// A pod that an affinity or a spread holds back may follow once others are placed.
	for trying, placed := pods, true; placed; {
		placed = false
		trying = predicates.Filter(trying, func(pod *podInfo) bool {
			n := choose(pod)
			if n != nil {
				s.bind(pod, n)
				placed = true
			}
			return n == nil && s.rulesOf(pod).waitsForOthers()
		})
	}
	return s.unplaced(pods)
}

// settle places pods, launches nodes for the rest, and lets those that are still left preempt others. It returns the pods that end without a node.
func (s *simulation) settle(ctx context.Context, pods []*podInfo) ([]*podInfo, error) {
	for {
		pods = s.place(pods)
		left, err := s.launchFor(ctx, pods)
		if err != nil {
			return nil, err
		}
		victims := lo.FlatMap(left, func(pod *podInfo, _ int) []*podInfo { return s.preempt(pod, s.present) })
		if left = s.unplaced(left); len(left) == len(pods) {
			return pods, ctx.Err()
		}
		pods = lo.Uniq(append(left, predicates.Filter(victims, comesBack)...))
	}
}

// preempt puts a pod on one of the nodes in the place of pods of a lower priority, and returns those. Like kube-scheduler, it evicts the least important that it can.
func (s *simulation) preempt(pod *podInfo, nodes []*placement) []*podInfo {
	if !s.mayPreempt(pod) {
		return nil
	}
	var best *placement
	var fewest []*podInfo
	found := 0
	for _, n := range nodes {
		victims := s.victimsOn(pod, n)
		if len(victims) == 0 {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(victims[0].priority, fewest[0].priority), cmp.Compare(len(victims), len(fewest))) < 0 {
			best, fewest = n, victims
		} else if s.random != nil && s.random.IntN(found+1) == 0 {
			best, fewest = n, victims
		}
		if found++; found == preemptionSample {
			break
		}
	}
	for _, victim := range fewest {
		s.unbind(victim, best)
		s.preempted[victim], s.origin[victim] = pod, cmp.Or(s.origin[victim], s.origin[pod])
	}
	if best != nil {
		s.bind(pod, best)
	}
	return fewest
}

func (m *model) mayPreempt(pod *podInfo) bool {
	return pod.priority > m.leastPriority && fi.ValueOf(pod.Spec.PreemptionPolicy) != corev1.PreemptNever && pod.volumeProblem() == nil
}

// preemptionSample is how many nodes are compared for a preemption.
const preemptionSample = 10

// victimsOn returns the pods that must leave a node to make room for one, the most important first. It leaves the node as it was.
func (s *simulation) victimsOn(pod *podInfo, n *placement) (victims []*podInfo) {
	if !s.mayPreempt(pod) || !s.rulesOf(pod).accept(n) {
		return nil
	}
	// A cautious run does not count it as a place if a DaemonSet's pod loses its own.
	lower := predicates.Filter(n.bound, func(other *podInfo) bool {
		return other.priority < pod.priority && (!other.perNode || s.stance != cautious && !podutils.IsOwnedByNode(other.Pod))
	})
	freed := slices.Clone(n.free)
	for _, other := range lower {
		freed.add(other.requests, 1)
	}
	if len(lower) == 0 || !pod.requests.fits(freed) {
		return nil
	}
	if s.random != nil {
		lower = shuffled(s.random, lower)
	}
	slices.SortStableFunc(lower, func(a, b *podInfo) int { return cmp.Compare(b.priority, a.priority) })
	for _, other := range lower {
		s.unbind(other, n)
	}
	helps := s.attempt(pod).check(n) == cleared
	for _, other := range lower {
		if s.bind(other, n); helps && s.attempt(pod).check(n) != cleared {
			s.unbind(other, n)
			victims = append(victims, other)
		}
	}
	for _, victim := range victims {
		s.bind(victim, n)
	}
	return victims
}

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// volumeProblem returns a volume of the pod that cannot be used or judged.
func (pod *podInfo) volumeProblem() *podVolume {
	v, _ := lo.Find(pod.volumes, func(v *podVolume) bool { return v.problem != "" })
	return v
}
