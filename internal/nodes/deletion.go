package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/instancegroups"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// groupToDelete finds the group of that name, and refuses the last of the control plane.
// It also finds a Karpenter group that is gone from the store but still published, as stock kOps leaves it.
func groupToDelete(ctx context.Context, f *live.Fleet, name string) (*kops.InstanceGroup, error) {
	spec, missing := f.Group(name)
	if missing != nil {
		manifest, err := published.ReadManifest(ctx, f.Base)
		if err != nil {
			return nil, err
		}
		if manifest.Groups[name] == nil {
			return nil, missing
		}
		return live.KarpenterGroup(name), nil
	}
	if spec.IsControlPlane() && len(predicates.Filter(f.Groups(), (*kops.InstanceGroup).IsControlPlane)) == 1 {
		return nil, errors.New("cannot delete the only control plane instance group")
	}
	return spec, nil
}

// DeleteGroup deletes a group from the cloud and the state store. An ordinary group goes as in kOps, with no drain.
// A Karpenter group is drained in steps, and stays in the store until its instances are gone, so that a rerun can finish.
func DeleteGroup(ctx context.Context, f *live.Fleet, name string, o ops.DrainOptions) error {
	spec, err := groupToDelete(ctx, f, name)
	if err != nil {
		return err
	}
	if !api.IsKarpenter(spec) {
		deleter := &instancegroups.DeleteInstanceGroup{Cluster: f.Cluster, Cloud: f.KopsCloud, Clientset: f.Clientset}
		return live.Interruptible(ctx, func() error {
			err := deleter.DeleteInstanceGroup(spec)
			// kOps deletes one zone's cloud group and then fails on the template, which the other zones still use.
			for zones := len(spec.Spec.Zones); err != nil && zones > 1 && f.Driver != nil && f.Driver.Profile().RegionalSubnets; zones-- {
				err = deleter.DeleteInstanceGroup(spec)
			}
			return err
		})
	}
	return removeGroup(ctx, f, spec, o, func() error {
		if !slices.Contains(f.Groups(), spec) {
			return nil
		}
		if err := f.Clientset.InstanceGroupsFor(f.Cluster).Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting InstanceGroup %q from the state store: %w", name, err)
		}
		return nil
	})
}

// removeGroup empties a Karpenter group and removes its objects and files. It then calls last, if there is one,
// while no update can publish the group again.
func removeGroup(ctx context.Context, f *live.Fleet, spec *kops.InstanceGroup, o ops.DrainOptions, last func() error) error {
	d := newDrainer(f, spec, o)
	status, err := f.InventoryWith(ctx, spec)
	if err != nil {
		return err
	}
	if err := checkUnshared(status, spec.Name); err != nil {
		return err
	}
	group := status.Groups[spec.Name]
	finish := func(ctx context.Context) error {
		lock, err := published.AcquireLock(ctx, f.Base, f.Cluster)
		if err != nil {
			return err
		}
		defer lock.Release()
		if err := live.MayWrite(ctx); err != nil {
			return err
		}
		// Unpublish only now. Sooner, channels would have pruned the pools and drained every node at once. Later, it would create the deleted objects again.
		if err := lock.RemoveGroup(ctx, spec.Name); err != nil {
			return err
		}
		if err := deleteRemains(ctx, d, status); err != nil || last == nil {
			return err
		}
		return last()
	}
	if f.API == nil {
		return finish(ctx)
	}
	return withLock(ctx, d.Operation, func(ctx context.Context, lock *groupLock) error {
		if err := lock.StopLaunches(ctx); err != nil {
			return err
		}
		strays := predicates.Filter(group.Machines, func(m *live.Machine) bool { return m.Reason == live.ReasonNoNodeClaim })
		if err := emptyKarpenter(ctx, d, strays); err != nil {
			return err
		}
		return live.AwaitLock(ctx, d.Reporter, func() error { return finish(ctx) })
	})
}

// checkUnshared refuses to delete a NodeClass that a pool outside the group launches from.
func checkUnshared(s *live.Inventory, name string) error {
	if s.Groups[name].Class == nil {
		return nil
	}
	for _, pool := range s.Pools() {
		if ref := pool.Spec.Template.Spec.NodeClassRef; ref != nil && ref.Name == name && s.Groups[name].Pool(pool.Name) == nil {
			return fmt.Errorf("NodePool %s is not part of the group but uses its NodeClass: delete that pool first, or give it another class", pool.Name)
		}
	}
	return nil
}

// deleteRemains deletes the group's pools, then its class, then whatever is left in the cloud.
func deleteRemains(ctx context.Context, d *Drainer, status *live.Inventory) error {
	if d.API != nil {
		err := d.Watch(ctx, d.Limit(), func(g *live.Group) (string, error) {
			objects := g.Objects()
			if g.Class != nil && len(g.Pools) > 0 {
				objects = objects[1:]
			}
			var left []string
			for _, object := range objects {
				if err := d.API.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
					return "", fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), err)
				}
				left = append(left, object.GetKind()+" "+object.GetName())
			}
			return words.Because("objects to go", append(left, sets.List(live.ClaimNames(g.Machines))...)), nil
		})
		if err != nil {
			return err
		}
	}
	err := d.Sweep(ctx, func(instance provider.Instance) bool {
		return status.GroupOf(&live.Machine{Instance: &instance}) == status.Groups[d.Spec.Name]
	})
	if err != nil {
		return err
	}
	_, err = d.Launched.DeleteLaunchTemplates(ctx, d.Spec.Name)
	return err
}

// emptyKarpenter removes the nodes of a group that can launch no more.
func emptyKarpenter(ctx context.Context, d *Drainer, strays []*live.Machine) error {
	return d.InSteps(ctx, func() ([]*live.Machine, error) {
		group, err := d.Observe(ctx, d.Spec)
		if err != nil {
			return nil, err
		}
		return slices.Concat(group.Machines, strays), nil
	}, func(machines []*live.Machine) error {
		strays = slices.DeleteFunc(strays, func(m *live.Machine) bool { return slices.Contains(machines, m) })
		return d.Retire(ctx, machines)
	})
}

// AnnounceDeletion finds the group of that name, and announces that it is to be deleted.
func AnnounceDeletion(ctx context.Context, f *live.Fleet, name string) (*kops.InstanceGroup, *ops.Deletion, error) {
	spec, err := groupToDelete(ctx, f, name)
	if err != nil {
		return nil, nil, err
	}
	deletion := &ops.Deletion{Group: name}
	if !api.IsKarpenter(spec) {
		return spec, deletion, f.Progress.Announce(deletion)
	}
	running, err := f.InventoryWith(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	deletion.Instances = new(len(running.Groups[name].Machines))
	return spec, deletion, cmp.Or(f.Progress.Announce(deletion), f.NotePauses(ctx))
}

// Cloud is the fleet's cloud, which can also delete a Karpenter group. Its methods take no context, so they use this one.
func Cloud(ctx context.Context, f *live.Fleet) fi.Cloud {
	return &groupCloud{Cloud: f.Cloud(ctx), ctx: ctx, fleet: f}
}

type groupCloud struct {
	fi.Cloud
	ctx   context.Context
	fleet *live.Fleet
}

func (c *groupCloud) DeleteGroup(group *cloudinstances.CloudInstanceGroup) error {
	if api.IsKarpenter(group.InstanceGroup) {
		return removeGroup(c.ctx, c.fleet, group.InstanceGroup, ops.DefaultDrainOptions(), nil)
	}
	return c.Cloud.DeleteGroup(group)
}
