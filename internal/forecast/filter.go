package forecast

import (
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
)

// This file says whether a pod may run on a node. It restates kube-scheduler's filters, which cannot be imported, and
// TestForecastAgreesWithScheduler holds it to them. Karpenter's own checks differ from them, and cost far more.

// hurdle is what keeps a pod off a node. The later it is listed, the nearer the node comes to taking the pod.
type hurdle int

const (
	noNodes hurdle = iota
	wrongLabels
	tainted
	awayFromVolume
	tooSmall
	full
	portTaken
	attachLimit
	claimInUse
	skewed
	noCompanion
	antiAffinity
	repelled
	// inDoubt is a node that may turn out not to have a label that the pod depends on.
	inDoubt
	cleared
)

// attempt is a pod with the counts of other pods that its rules depend on. It holds until a pod comes or goes.
type attempt struct {
	*simulation
	pod   *podInfo
	rules *rules
	// most holds, for each spread rule, how many pods a domain may have already.
	most []int
	// The rules' pods by domain. repelling counts the pods whose anti-affinity selects this one.
	spread, affinity, antiAffinity, repelling []*census
	// isFirst says that no pod meets the affinity but this one, which may then start anywhere.
	isFirst bool

	// check notes here which term, volume or port was the hurdle.
	term   *term
	volume *podVolume
	port   int32
}

func (s *simulation) attempt(pod *podInfo) *attempt {
	s.work++
	a := &attempt{simulation: s, pod: pod, rules: s.rulesOf(pod)}
	for _, rule := range a.rules.spread {
		counted, least := s.matching(rule.term), 0
		if domains := len(s.domains(rule.term).counts); domains > 0 && len(counted.counts) == domains && domains >= rule.minDomains {
			least = math.MaxInt
			for _, n := range counted.counts {
				least = min(least, n)
			}
		}
		a.spread, a.most = append(a.spread, counted), append(a.most, least+rule.maxSkew-rule.self)
	}
	for _, t := range a.rules.affinity {
		a.affinity = append(a.affinity, s.matching(t))
	}
	a.isFirst = lo.EveryBy(a.affinity, func(c *census) bool { return len(c.counts) == 0 && c.matches(pod.Pod) })
	for _, t := range a.rules.antiAffinity {
		a.antiAffinity = append(a.antiAffinity, s.matching(t))
	}
	for _, t := range s.index.termsMatching(pod) {
		if len(t.repelledBy) > 0 {
			a.repelling = append(a.repelling, s.repelling(t))
		}
	}
	return a
}

// check returns the first hurdle, but full for a node that is too small.
func (a *attempt) check(n *placement) hurdle {
	switch {
	case !a.rules.selects.passes(n):
		return wrongLabels
	case !a.rules.tolerates.passes(n):
		return tainted
	case len(a.pod.volumes) > 0 && !a.reachesVolumes(n):
		return awayFromVolume
	case !a.pod.requests.fits(n.free):
		return full
	case len(a.pod.ports) > 0 && a.portIsTaken(n):
		return portTaken
	}
	for _, v := range a.pod.volumes {
		if a.volume = v; v.onePod && a.otherUser(v) != nil {
			return claimInUse
		}
		if limit, limited := n.attachLimits[v.driver]; limited && a.exceedsLimit(n, v.driver, limit) {
			return attachLimit
		}
	}
	return a.checkNeighbours(n)
}

// hurdleAt is check, but tells a node that is too small from one that is full.
func (a *attempt) hurdleAt(n *placement) hurdle {
	h := a.check(n)
	if h == full && !a.pod.requests.fits(n.room) {
		return tooSmall
	}
	return h
}

func (a *attempt) checkNeighbours(n *placement) hurdle {
	for i, c := range a.spread {
		if count, labelled := c.at(n); !labelled || count > a.most[i] {
			a.term = c.term
			return skewed
		}
	}
	for _, c := range a.affinity {
		if count, labelled := c.at(n); !labelled || count == 0 && !a.isFirst {
			a.term = c.term
			return noCompanion
		}
	}
	for i, counted := range [][]*census{a.antiAffinity, a.repelling} {
		for _, c := range counted {
			if count, _ := c.at(n); count > 0 {
				a.term = c.term
				return [...]hurdle{antiAffinity, repelled}[i]
			}
		}
	}
	if a.stance == cautious && a.guessAt(n) != "" {
		return inDoubt
	}
	return cleared
}

// guessAt says why a new node may not have a label that the pod depends on, or nothing.
func (a *attempt) guessAt(n *placement) string {
	if n.launch == nil || len(n.launch.guessed) == 0 {
		return ""
	}
	keys := slices.Clone(a.rules.keys)
	for _, c := range a.repelling {
		keys = append(keys, c.key)
	}
	for _, v := range a.pod.volumes {
		for _, need := range v.needs {
			keys = append(keys, keysOf(need.terms)...)
		}
	}
	if keys = predicates.Filter(keys, func(key string) bool { return n.launch.guessed[key] != "" }); len(keys) == 0 {
		return ""
	}
	return n.launch.guessed[slices.Min(keys)]
}

func (a *attempt) portIsTaken(n *placement) bool {
	for _, other := range n.bound {
		for _, port := range other.ports {
			if a.port = port.Port; slices.ContainsFunc(a.pod.ports, port.Matches) {
				return true
			}
		}
	}
	return false
}

func (a *attempt) reachesVolumes(n *placement) bool {
	return lo.EveryBy(a.pod.volumes, func(v *podVolume) bool {
		if a.volume = v; !v.unbound {
			return meets(n, v.needs)
		}
		// The first of the pods that share a claim decides where its volume is.
		if taken, is := a.taken[v]; is && a.otherUser(v) != nil {
			return meets(n, taken.needs)
		} else if first := a.otherUser(v); first != nil {
			return meets(n, v.needs) && first.Labels[corev1.LabelTopologyZone] == n.Labels[corev1.LabelTopologyZone]
		}
		return !v.static && meets(n, v.needs) || a.offerAt(v, n) != nil
	})
}

// otherUser returns the node of another pod that uses the volume.
func (a *attempt) otherUser(v *podVolume) *placement {
	for _, user := range v.users {
		if n := a.nodeOf(user); n != nil && user != a.pod {
			return n
		}
	}
	return nil
}

// offerAt returns the smallest free volume that a claim could take on a node.
func (s *simulation) offerAt(v *podVolume, n *placement) *volumeOffer {
	for i, offer := range v.offers {
		if meets(n, offer.needs) && !s.takenVolumes.Has(offer.PersistentVolume) {
			return &v.offers[i]
		}
	}
	return nil
}

// exceedsLimit passes a pod whose volumes are all attached already.
func (a *attempt) exceedsLimit(n *placement, driver string, limit int) bool {
	var attached []*podVolume
	attach := func(pod *podInfo) {
		for _, v := range pod.volumes {
			if v.driver == driver && !slices.Contains(attached, v) {
				attached = append(attached, v)
			}
		}
	}
	for _, pod := range n.bound {
		attach(pod)
	}
	before := len(attached)
	attach(a.pod)
	return len(attached) > max(limit, before)
}
