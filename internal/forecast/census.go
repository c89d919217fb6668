package forecast

// census counts pods or nodes by the value of a term's label. It holds no zeros.
type census struct {
	*term
	counts map[string]int
}

func (c *census) add(n *placement, count int) {
	if domain, labelled := n.Labels[c.key]; labelled && (c.among == nil || c.among.passes(n)) {
		if c.counts[domain] += count; c.counts[domain] == 0 {
			delete(c.counts, domain)
		}
	}
}

func (c *census) at(n *placement) (count int, labelled bool) {
	domain, labelled := n.Labels[c.key]
	if !labelled {
		return 0, false
	}
	return c.counts[domain], true
}

// censuses are taken when a pod first needs them, and from then on kept up to date.
type censuses struct {
	ofMatching, ofRepelling map[*term]*census
	ofNodes                 map[termID]*census
}

func newCensuses() censuses {
	return censuses{map[*term]*census{}, map[*term]*census{}, map[termID]*census{}}
}

func (s *simulation) count(t *term, pods []*podInfo) *census {
	c := &census{t, map[string]int{}}
	for _, pod := range pods {
		for _, n := range s.nodesOf(pod) {
			c.add(n, 1)
		}
	}
	return c
}

// matching counts the pods that a term selects.
func (s *simulation) matching(t *term) *census {
	return shared(s.ofMatching, t, func() *census { return s.count(t, s.index.podsMatching(t.podSelector)) })
}

// repelling counts the pods that have a term as their anti-affinity.
func (s *simulation) repelling(t *term) *census {
	return shared(s.ofRepelling, t, func() *census { return s.count(t, t.repelledBy) })
}

// domains counts the nodes that a spread takes into account.
func (s *simulation) domains(t *term) *census {
	return shared(s.ofNodes, termID{key: t.key, among: t.among}, func() *census {
		c := &census{t, map[string]int{}}
		for _, n := range s.present {
			c.add(n, 1)
		}
		return c
	})
}

func (s *simulation) countPod(pod *podInfo, n *placement, count int) {
	if len(s.ofMatching) > 0 {
		for _, t := range s.index.termsMatching(pod) {
			if c := s.ofMatching[t]; c != nil {
				c.add(n, count)
			}
		}
	}
	if pod.rules != nil {
		for _, t := range pod.rules.antiAffinity {
			if c := s.ofRepelling[t]; c != nil {
				c.add(n, count)
			}
		}
	}
}

func (s *simulation) countNode(n *placement, count int) {
	for _, c := range s.ofNodes {
		c.add(n, count)
	}
	for _, pod := range n.bound {
		s.countPod(pod, n, count)
	}
}
