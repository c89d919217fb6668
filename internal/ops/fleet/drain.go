package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// ordinaryMembers returns the group's instances that have joined, the cordoned ones first.
func (f *Fleet) ordinaryMembers(ctx context.Context, spec *kops.InstanceGroup) ([]*Member, error) {
	nodes, err := f.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := f.ordinaryGroups([]*kops.InstanceGroup{spec}, &Status{live: &live{nodes: nodes}}, false)
	var cordoned, rest []*Member
	for _, group := range groups {
		for _, instance := range slices.Concat(group.NeedUpdate, group.Ready) {
			if instance.Node == nil {
				continue
			}
			m := &Member{Node: instance.Node, Instance: &provider.Instance{ID: instance.ID, ProviderID: instance.Node.Spec.ProviderID}}
			if m.Node.Spec.Unschedulable {
				cordoned = append(cordoned, m)
			} else {
				rest = append(rest, m)
			}
		}
	}
	return append(cordoned, rest...), err
}

// emptyKarpenter removes the nodes of a group that can launch no more.
func (s *session) emptyKarpenter(ctx context.Context, strays []*Member, o DrainOptions) error {
	return s.inSteps(ctx, o, func() ([]*Member, error) {
		group, err := s.observe(ctx, s.spec)
		if err != nil {
			return nil, err
		}
		return slices.Concat(group.Members, strays), nil
	}, func(members []*Member) error {
		strays = slices.DeleteFunc(strays, func(m *Member) bool { return slices.Contains(members, m) })
		return s.retire(ctx, members, o)
	})
}

// inSteps calls empty for a few of the remaining members at a time, until none remains.
func (s *session) inSteps(ctx context.Context, o DrainOptions, remaining func() ([]*Member, error), empty func([]*Member) error) (err error) {
	tainted := map[string]bool{}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.untaint(ctx, tainted))
		}
	}()
	atOnce := 0
	for {
		var members, next []*Member
		err := s.until(ctx, o.limit(), func() (waitingFor string, err error) {
			if members, err = remaining(); err != nil {
				return "", err
			}
			if s.total = s.done + len(members); atOnce == 0 {
				atOnce = paceOf(s.cluster, s.spec, len(members)).atOnce
			}
			// Those that are draining already come first, and those that never joined have nothing to drain.
			if next = filter(members, func(m *Member) bool { return !staying(m) || m.Node == nil }); len(next) > 0 {
				return "", nil
			}
			var blocked []obstacle
			if next, blocked, err = s.unblocked(ctx, members, atOnce, o.Overrule); len(next) > 0 {
				return "", nil
			}
			return because("a node that can be drained", blocked), err
		})
		if err != nil || len(members) == 0 {
			return err
		}
		for _, m := range members {
			if m.Node != nil {
				tainted[m.Node.Name] = true
			}
		}
		if err := s.setTaint(ctx, members, drainTaint, true); err != nil {
			return err
		}
		s.say("emptying %s", brief(next, ", "))
		if err := empty(next); err != nil {
			return err
		}
		s.done += len(next)
		s.say("emptied %s", brief(next, ", "))
	}
}

// untaint lets the named nodes take pods again, even after an interrupt.
func (s *session) untaint(ctx context.Context, names map[string]bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	var members []*Member
	for name := range names {
		node := &corev1.Node{}
		if err := s.api.Get(ctx, client.ObjectKey{Name: name}, node); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the taint %s: %w", drainTaint.Key, err)
		}
		members = append(members, &Member{Node: node})
	}
	return s.setTaint(ctx, members, drainTaint, false)
}
