package fleet

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/validation"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// roller replaces the nodes of one Karpenter group.
type roller struct {
	*session
	o *RollOptions
	// known are the claims that the group had at the start, and targets those of them that have needed replacing.
	known, targets sets.Set[string]
	// proven is set once a node that is up to date has joined. Until then, nodes are replaced one at a time.
	proven bool
}

func (f *Fleet) rollKarpenter(ctx context.Context, group *Group, o *RollOptions) error {
	r := &roller{session: f.session(group.Spec), o: o, targets: sets.New[string]()}
	pace := paceOf(f.cluster, group.Spec, len(group.Members))
	old := filter(group.Members, outdated)
	marked := slices.ContainsFunc(group.Pools, (*Pool).marked)
	if pace.disabled && len(old) > 0 {
		r.say("not replacing %d nodes, as rollingUpdate.drainAndTerminate is false", len(old))
		old = nil
	}
	switch {
	case len(old) == 0 && !marked:
		return nil
	case f.api == nil:
		return r.rollCloudOnly(ctx, old, pace)
	case len(group.Pools) == 0:
		return fmt.Errorf("the cluster has no NodePool to replace %s from", brief(old, ", "))
	}
	return r.holding(ctx, func() error {
		for _, name := range r.pools {
			// A deletion that was killed leaves the pool unable to launch.
			err := r.editPool(ctx, name, func(pool *unstructured.Unstructured) error {
				restoreFields(pool, fieldLimits)
				return nil
			})
			if err != nil {
				return err
			}
		}
		if pace.disabled {
			return nil
		}
		if strays := filter(old, func(m *Member) bool { return m.Claim == nil }); len(strays) > 0 {
			r.say("removing %s, which no NodeClaim owns", brief(strays, ", "))
			if err := r.retire(ctx, strays, o.drain()); err != nil {
				return err
			}
		}
		return r.run(ctx, pace)
	})
}

func (r *roller) run(ctx context.Context, pace pace) error {
	for count := min(r.o.ValidateCount, 1); ; count = r.o.ValidateCount {
		waiting, err := r.settle(ctx)
		if err != nil || len(r.targets) == 0 {
			return err
		}
		if err := r.awaitRefill(ctx); err != nil {
			return err
		}
		if err := r.check(ctx, count); err != nil {
			return err
		}
		if len(waiting) == 0 {
			// Drift may have been found meanwhile, or a replacement may have it.
			if waiting, err = r.settle(ctx); err != nil {
				return err
			}
			if len(waiting) == 0 {
				r.say("every node is up to date")
				return nil
			}
		}
		if r.done > 0 {
			if err := r.confirm(); err != nil {
				return err
			}
		}
		if err := r.step(ctx, pace); err != nil {
			return err
		}
	}
}

// confirm asks whether to go on, in an interactive run.
func (r *roller) confirm() error {
	if r.o.Confirm == nil {
		return nil
	}
	again, err := r.o.Confirm(fmt.Sprintf("%d of %d nodes of %s", r.done, r.total, r.spec.Name))
	if !again {
		r.o.Confirm = nil
	}
	return err
}

// waiting returns the members that are still to be replaced, and brings the counts up to date.
func (r *roller) waiting(g *Group) ([]*Member, error) {
	if r.known == nil {
		r.known = claimNames(g.Members)
	}
	old := filter(g.Members, outdated)
	for _, m := range old {
		// Replacing it in turn might never end.
		if !r.known.Has(m.Claim.Name) && staying(m) {
			return nil, permanent{fmt.Errorf("%s was launched during this run and already needs updating (%s). If the spec has changed meanwhile, run the command again", m, m.Reason)}
		}
		r.targets.Insert(m.Claim.Name)
	}
	r.total, r.done = len(r.targets), len(r.targets)-len(old)
	r.proven = r.proven || slices.ContainsFunc(g.Members, func(m *Member) bool { return m.Ready() && !outdated(m) })
	return old, nil
}

// settle sees through what Karpenter or an earlier run has begun, so that no more nodes are out than the pace allows.
func (r *roller) settle(ctx context.Context) (waiting []*Member, err error) {
	for {
		var leaving []*Member
		err := r.watch(ctx, r.o.ValidationTimeout, func(g *Group) (waitingFor string, err error) {
			if waiting, err = r.waiting(g); err != nil {
				return "", err
			}
			var begun []*Member
			if leaving, begun = g.underWay(waiting); len(begun) == 0 {
				return "", nil
			}
			return "Karpenter, which has begun to replace " + brief(begun, ", ") + holdups(g), nil
		})
		if err != nil || len(leaving) == 0 {
			return waiting, err
		}
		if err := r.retire(ctx, leaving, r.o.drain()); err != nil {
			return nil, err
		}
	}
}

// underWay returns what must be seen through before the next step: the members to finish removing,
// or failing those the waiting ones that Karpenter has begun to replace.
func (g *Group) underWay(waiting []*Member) (leaving, begun []*Member) {
	// One that has not joined holds no pods, and may be stuck on the very setting that has been mended.
	leaving = filter(waiting, func(m *Member) bool { return !staying(m) || !m.claimIs(karpv1.ConditionTypeRegistered) })
	if len(leaving) > 0 || len(waiting) == 0 {
		return leaving, nil
	}
	// One that is leaving still counts against a static pool's limit.
	leaving = filter(g.Members, func(m *Member) bool {
		pool := g.pool(m.PoolName())
		return !staying(m) && pool != nil && pool.Spec.Replicas != nil
	})
	if len(leaving) > 0 {
		return leaving, nil
	}
	return nil, filter(waiting, disrupted)
}

// holdups says which claims are not ready, as the end of a sentence.
func holdups(g *Group) string {
	var causes []string
	for _, m := range filter(g.Members, func(m *Member) bool { return staying(m) && !m.claimIs(karpv1.ConditionTypeInitialized) }) {
		causes = append(causes, m.holdup())
	}
	return because("", causes)
}

// awaitRefill waits for the nodes that Karpenter launches in place of those that went without a replacement.
// It does not heed --fail-on-validate-error, which would let a bad spec empty the group.
func (r *roller) awaitRefill(ctx context.Context) error {
	if r.done == 0 {
		return nil
	}
	err := r.watch(ctx, r.o.ValidationTimeout, func(g *Group) (string, error) {
		if _, err := r.waiting(g); err != nil {
			return "", err
		}
		joining := slices.ContainsFunc(g.Members, func(m *Member) bool {
			return staying(m) && !r.known.Has(m.Claim.Name) && !m.claimIs(karpv1.ConditionTypeInitialized)
		})
		if joining && !r.proven || len(g.short(r.proven)) > 0 {
			return "new nodes" + holdups(g), nil
		}
		// A claim that cannot launch at all is deleted too soon to be seen.
		for _, pool := range g.Pools {
			if failing := pool.launchHealth(); failing != "" && !r.proven {
				return "a new node of NodePool " + pool.Name + failing, nil
			}
		}
		return "", nil
	})
	if isTimeout(err) {
		return fmt.Errorf("new nodes fail to join: %w", err)
	}
	return err
}

// check validates the cluster by kOps's rule: failures of other worker groups do not count.
func (r *roller) check(ctx context.Context, count int) error {
	return r.tolerate(r.awaitValid(ctx, r.o.ValidationTimeout, count, func(e *validation.ValidationError) bool {
		return e.InstanceGroup == nil || e.InstanceGroup == r.spec || e.InstanceGroup.IsControlPlane()
	}), r.o)
}

// step replaces the next nodes that nothing protects, or none if the group must settle again.
func (r *roller) step(ctx context.Context, pace pace) error {
	var next step
	var waiting []*Member
	err := r.watch(ctx, r.o.drain().limit(), func(g *Group) (waitingFor string, err error) {
		next = step{}
		if waiting, err = r.waiting(g); err != nil {
			return "", err
		}
		// Karpenter still acts on what it decided just before the pause.
		if leaving, begun := g.underWay(waiting); len(leaving)+len(begun) > 0 {
			return "", nil
		}
		most := pace.atOnce
		if !r.proven || r.o.Confirm != nil {
			most = 1
		}
		free, blocked, err := r.unblocked(ctx, waiting, most, !r.o.FailOnDrainError)
		if err != nil || len(free) == 0 {
			return because("a node that can be drained", blocked), err
		}
		next, err = g.nextStep(free, pace)
		return "", err
	})
	if err != nil || len(next.old) == 0 {
		return asDrainError(err)
	}

	if err := r.setTaint(ctx, waiting, updateTaint, true); err != nil {
		return err
	}
	r.announce(next, pace)
	if err := r.replace(ctx, next, r.o.ValidationTimeout, r.o.drain(), func() error { return r.check(ctx, min(r.o.ValidateCount, 1)) }); err != nil {
		return err
	}
	r.done += len(next.old)
	r.say("removed %s", brief(next.old, ", "))
	return sleep(ctx, r.o.NodeInterval)
}

// nextStep takes from the members as many of the first one's pool as the pace allows.
func (g *Group) nextStep(members []*Member, pace pace) (step, error) {
	pool := g.pool(members[0].PoolName())
	if pool == nil {
		return step{}, permanent{fmt.Errorf("the cluster has no NodePool %s to replace %s from", members[0].PoolName(), members[0])}
	}
	members = filter(members, func(m *Member) bool { return m.PoolName() == pool.Name })
	// A spare takes no further room.
	nodes, surge := pace.step(len(members), g.room(pool, members)+len(g.spares(pool, members)))
	if nodes == 0 {
		return step{}, permanent{fmt.Errorf("NodePool %s is at its limits and maxUnavailable is 0, so no node can be replaced: raise maxSize or maxUnavailable", pool.Name)}
	}
	return step{pool: pool, old: members[:nodes], surge: surge}, nil
}

func (s *session) announce(st step, pace pace) {
	for i, m := range st.old {
		order := "new node first"
		switch {
		case i >= st.surge && i < pace.surge:
			order = "old node first, as the pool is at its limits"
		case i >= st.surge:
			order = "old node first"
		}
		if outdated(m) {
			order = m.Reason + "; " + order
		}
		s.say("replacing %s (%s)", m, order)
	}
}

// rollCloudOnly deletes instances with no drain and no wait for their replacements, as kOps does.
func (r *roller) rollCloudOnly(ctx context.Context, old []*Member, pace pace) error {
	old = filter(old, staying)
	r.total = len(old)
	for len(old) > 0 {
		n := min(pace.atOnce, len(old))
		if r.o.Confirm != nil {
			n = 1
		}
		if err := r.instances.Delete(ctx, instancesOf(old[:n])); err != nil {
			return err
		}
		r.done += n
		r.say("deleted %s without a drain", brief(old[:n], ", "))
		if err := sleep(ctx, r.o.NodeInterval); err != nil {
			return err
		}
		if old = old[n:]; len(old) > 0 {
			if err := r.confirm(); err != nil {
				return err
			}
		}
	}
	return nil
}
