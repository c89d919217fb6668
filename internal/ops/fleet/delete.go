package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/instancegroups"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// DeleteInstance drains an instance that FindInstance returned, and deletes it. With surge, its replacement comes first.
func (f *Fleet) DeleteInstance(ctx context.Context, instance *Instance, surge bool, o RollOptions) error {
	if instance.ordinary != nil {
		roller, err := f.kopsRoller(ctx, &o)
		if err != nil {
			return err
		}
		return interruptible(ctx, func() error { return roller.UpdateSingleInstance(ctx, instance.ordinary, surge) })
	}
	m, group := instance.member, instance.group
	if group == nil {
		// A pool that is not ours is only watched, under its own name.
		group = &Group{Spec: karpenterGroup(m.PoolName())}
	}
	r := &roller{session: f.session(group.Spec), o: &o}
	old := []*Member{m}
	if f.api == nil {
		return r.sweep(ctx, isOneOf(old))
	}
	if o.FailOnDrainError && staying(m) {
		// Naming the instance outweighs its node's own do-not-disrupt, as it does for Karpenter.
		err := r.until(ctx, o.drain().limit(), func() (string, error) {
			budgets, err := f.readBudgets(ctx)
			if err != nil {
				return "", err
			}
			found, err := f.obstacles(ctx, budgets, m.Node)
			return because("the node to be free to drain", found), err
		})
		if err != nil {
			return err
		}
	}
	if !surge || m.Claim == nil || m.Node == nil || !staying(m) || group.pool(m.PoolName()) == nil {
		return r.retire(ctx, old, o.drain())
	}
	return r.holding(ctx, func() error {
		group, leaving, err := r.awaitRoom(ctx, m)
		if err != nil {
			return err
		}
		if leaving {
			return r.retire(ctx, old, o.drain())
		}
		one := pace{atOnce: 1, surge: 1}
		next, err := group.nextStep(old, one)
		if err != nil {
			return err
		}
		r.announce(next, one)
		return r.replace(ctx, next, o.ValidationTimeout, o.drain(), func() error {
			if !m.Ready() {
				return nil // the cluster cannot validate until it has gone
			}
			return r.check(ctx, o.ValidateCount)
		})
	})
}

// awaitRoom waits while the pool is at its limits with nodes on their way out, unless m itself is leaving.
func (r *roller) awaitRoom(ctx context.Context, m *Member) (group *Group, leaving bool, err error) {
	old := []*Member{m}
	err = r.watch(ctx, r.o.ValidationTimeout, func(g *Group) (string, error) {
		group, leaving = g, !slices.ContainsFunc(g.claimed(claimNames(old)), staying)
		pool := g.pool(m.PoolName())
		if leaving || pool == nil || g.room(pool, old) > 0 {
			return "", nil
		}
		return because("room for the replacement, which nodes on their way out take up", filter(g.membersOf(pool.Name), going)), nil
	})
	if isTimeout(err) {
		err = fmt.Errorf("%w. With --surge=false, the instance goes before its replacement comes", err)
	}
	return group, leaving, err
}

func karpenterGroup(name string) *kops.InstanceGroup {
	return &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       kops.InstanceGroupSpec{Manager: kops.InstanceManagerKarpenter, Role: kops.InstanceGroupRoleNode},
	}
}

// GroupToDelete finds the group of that name, and refuses the last of the control plane.
// It also finds a Karpenter group that is gone from the store but still published, as stock kOps leaves it.
func (f *Fleet) GroupToDelete(ctx context.Context, name string) (*kops.InstanceGroup, error) {
	spec, missing := f.group(name)
	if missing != nil {
		manifest, err := published.ReadManifest(ctx, f.base)
		if err != nil {
			return nil, err
		}
		if manifest.Groups[name] == nil {
			return nil, missing
		}
		return karpenterGroup(name), nil
	}
	if spec.IsControlPlane() && len(filter(f.groups, (*kops.InstanceGroup).IsControlPlane)) == 1 {
		return nil, errors.New("cannot delete the only control plane instance group")
	}
	return spec, nil
}

// DeleteGroup deletes a group from the cloud and the state store. An ordinary group goes as in kOps, with no drain.
// A Karpenter group is drained in steps, and stays in the store until its instances are gone, so that a rerun can finish.
func (f *Fleet) DeleteGroup(ctx context.Context, name string, o DrainOptions) error {
	spec, err := f.GroupToDelete(ctx, name)
	if err != nil {
		return err
	}
	if isOrdinary(spec) {
		deleter := &instancegroups.DeleteInstanceGroup{Cluster: f.cluster, Cloud: f.cloud, Clientset: f.clientset}
		return interruptible(ctx, func() error {
			err := deleter.DeleteInstanceGroup(spec)
			// On GCE, kOps deletes one zone's managed group and then fails on the template, which the other zones still use.
			for zones := len(spec.Spec.Zones); err != nil && zones > 1 && f.cluster.GetCloudProvider() == kops.CloudProviderGCE; zones-- {
				err = deleter.DeleteInstanceGroup(spec)
			}
			return err
		})
	}
	return f.removeGroup(ctx, spec, o, func() error {
		if !slices.Contains(f.groups, spec) {
			return nil
		}
		if err := f.clientset.InstanceGroupsFor(f.cluster).Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting InstanceGroup %q from the state store: %w", name, err)
		}
		return nil
	})
}

// removeGroup empties a Karpenter group and removes its objects and files. It then calls last, if there is one,
// while no update can publish the group again.
func (f *Fleet) removeGroup(ctx context.Context, spec *kops.InstanceGroup, o DrainOptions, last func() error) error {
	s := f.session(spec)
	status, err := f.statusAround(ctx, spec)
	if err != nil {
		return err
	}
	if err := status.checkUnshared(spec.Name); err != nil {
		return err
	}
	group := status.Groups[spec.Name]
	finish := func() error {
		lease, err := published.Lock(ctx, f.base, f.cluster)
		if err != nil {
			return err
		}
		defer lease.Release()
		// Published objects would come back, and unpublishing them sooner would have drained every node at once.
		if err := lease.RemoveGroup(ctx, spec.Name); err != nil {
			return err
		}
		if err := s.deleteRemains(ctx, status, o); err != nil || last == nil {
			return err
		}
		return last()
	}
	if f.api == nil {
		return finish()
	}
	return s.holding(ctx, func() error {
		if err := s.stopLaunches(ctx, s.pools...); err != nil {
			return err
		}
		strays := filter(group.Members, func(m *Member) bool { return m.Reason == ReasonNoNodeClaim })
		if err := s.emptyKarpenter(ctx, strays, o); err != nil {
			return err
		}
		return finish()
	})
}

// statusAround is the status with that group in it, whether or not the store has it.
func (f *Fleet) statusAround(ctx context.Context, spec *kops.InstanceGroup) (*Status, error) {
	return f.statusOf(ctx, append(filter(f.groups, func(g *kops.InstanceGroup) bool { return g.Name != spec.Name }), spec))
}

// Members returns the members of a Karpenter group that GroupToDelete returned.
func (f *Fleet) Members(ctx context.Context, spec *kops.InstanceGroup) ([]*Member, error) {
	status, err := f.statusAround(ctx, spec)
	if err != nil {
		return nil, err
	}
	return status.Groups[spec.Name].Members, nil
}

// checkUnshared refuses to delete a NodeClass that a pool outside the group launches from.
func (s *Status) checkUnshared(name string) error {
	if s.live == nil || s.Groups[name].Class == nil {
		return nil
	}
	for _, pool := range s.live.pools {
		if ref := pool.Spec.Template.Spec.NodeClassRef; ref != nil && ref.Name == name && s.Groups[name].pool(pool.Name) == nil {
			return fmt.Errorf("NodePool %s is not part of the group but uses its NodeClass: delete that pool first, or give it another class", pool.Name)
		}
	}
	return nil
}

// deleteRemains deletes the group's pools, then its class, then whatever is left in the cloud.
func (s *session) deleteRemains(ctx context.Context, status *Status, o DrainOptions) error {
	if s.api != nil {
		err := s.watch(ctx, o.limit(), func(g *Group) (string, error) {
			objects := g.objects()
			if g.Class != nil && len(g.Pools) > 0 {
				objects = objects[1:]
			}
			var left []string
			for _, object := range objects {
				if err := s.api.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
					return "", fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), err)
				}
				left = append(left, object.GetKind()+" "+object.GetName())
			}
			return because("objects to go", append(left, sets.List(claimNames(g.Members))...)), nil
		})
		if err != nil {
			return err
		}
	}
	err := s.sweep(ctx, func(instance provider.Instance) bool {
		return status.groupOf(&Member{Instance: &instance}) == status.Groups[s.spec.Name]
	})
	if err != nil {
		return err
	}
	_, err = s.instances.DeleteLaunchTemplates(ctx, s.spec.Name)
	return err
}
