package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Stored is what the state store holds of a cluster.
type Stored struct {
	// Cluster is nil if there is no such cluster.
	Cluster    *kops.Cluster
	Groups     []*kops.InstanceGroup
	Additional kubemanifest.ObjectList
}

// Group returns the group of that name, or nil.
func (s Stored) Group(name string) *kops.InstanceGroup {
	return api.GroupNamed(s.Groups, name)
}

// Change is a set of objects to store. Each is created, or replaces the stored one of its name.
type Change struct {
	Stored Stored

	// The stored Cluster stays if Objects has none.
	ops.Objects

	env    Env
	cloud  fi.Cloud
	status *kops.ClusterStatus
}

// Env is what a change needs from the program around it.
type Env struct {
	Clusters
	// Cloud is built from the Cluster if it is nil.
	Cloud fi.Cloud
	// Validate renders a cluster offline, and returns the findings on its use of Karpenter. It is nil if an update is about to check more.
	Validate func(context.Context, Stored) finding.List
}

// Open reads a cluster, which need not exist, and returns an empty change of it.
func Open(ctx context.Context, env Env, clusterName string) (*Change, error) {
	clientset := env.Clientset
	cluster, err := clientset.GetCluster(ctx, clusterName)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading cluster %q: %w", clusterName, err)
	}
	c := &Change{env: env, cloud: env.Cloud}
	if err == nil {
		c.Stored.Cluster = cluster
	} else {
		// An interrupted run may have left groups without their Cluster.
		cluster = &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: clusterName}}
	}
	if c.Stored.Groups, err = Groups(ctx, clientset, cluster); err != nil {
		return nil, err
	}
	if c.Stored.Cluster == nil {
		return c, nil
	}
	if addons := clientset.AddonsFor(cluster); addons != nil {
		if c.Stored.Additional, err = addons.List(ctx); err != nil {
			return nil, fmt.Errorf("reading the additional objects of %s: %w", clusterName, err)
		}
	}
	return c, nil
}

// Cloud connects to the cluster's cloud, once.
func (c *Change) Cloud() (_ fi.Cloud, err error) {
	c.cloud, err = cloud.Connect(c.cloud, c.result().Cluster)
	return c.cloud, err
}

// result is what the state store will hold.
func (c *Change) result() Stored {
	result := Stored{Cluster: c.Stored.Cluster, Groups: slices.Clone(c.Groups), Additional: slices.Clone(c.Stored.Additional)}
	if c.Cluster != nil {
		result.Cluster = c.Cluster
	}
	for _, group := range c.Stored.Groups {
		if api.GroupNamed(c.Groups, group.Name) == nil {
			result.Groups = append(result.Groups, group)
		}
	}
	for _, u := range c.Additional {
		object := kubemanifest.NewObject(u.Object)
		i := slices.IndexFunc(result.Additional, func(old *kubemanifest.Object) bool {
			return old.GroupVersionKind().GroupKind() == u.GroupVersionKind().GroupKind() &&
				old.GetNamespace() == u.GetNamespace() && old.GetName() == u.GetName()
		})
		if i >= 0 {
			result.Additional[i] = object
		} else {
			result.Additional = append(result.Additional, object)
		}
	}
	return result
}

// step is one write, and the write that takes it back.
type step struct {
	do, undo func(context.Context) error
}

// Write stores changes that have passed Check. If a write fails or the context ends, it takes the earlier ones back.
func Write(ctx context.Context, changes ...*Change) error {
	var steps []step
	for _, c := range changes {
		steps = append(steps, c.steps()...)
	}
	// A write that is cut off may or may not have happened, so the context is only heeded between two.
	steady := context.WithoutCancel(ctx)
	for i, s := range steps {
		err := context.Cause(ctx)
		if err == nil {
			err = s.do(steady)
		}
		if err != nil {
			return undo(steady, steps[:i], err)
		}
	}
	return nil
}

// Undo takes back a change that has been written, but for its SSH keys.
func (c *Change) Undo(ctx context.Context) error { return takeBack(ctx, c.steps()) }

func takeBack(ctx context.Context, done []step) error {
	var errs []error
	for _, s := range slices.Backward(done) {
		if s.undo != nil {
			errs = append(errs, s.undo(ctx))
		}
	}
	return errors.Join(errs...)
}

func undo(ctx context.Context, done []step, cause error) error {
	if err := takeBack(ctx, done); err != nil {
		return fmt.Errorf("%w\nThe state store holds a part of the change, because taking it back failed too: %w", cause, err)
	}
	return fmt.Errorf("%w\nNo Cluster or InstanceGroup was changed", cause)
}

func (c *Change) steps() []step {
	result := c.result()
	var steps []step
	if c.Cluster != nil {
		steps = append(steps, c.clusterStep())
	}
	for _, group := range c.Groups {
		steps = append(steps, c.groupStep(result.Cluster, group))
	}
	if len(c.Additional) > 0 {
		addons := c.env.Clientset.AddonsFor(result.Cluster)
		steps = append(steps, step{
			do:   func(context.Context) error { return addons.Replace(result.Additional) },
			undo: func(context.Context) error { return addons.Replace(c.Stored.Additional) },
		})
	}
	// Keys come last, because kOps cannot remove just one of them.
	for _, credential := range c.SSHCredentials {
		steps = append(steps, step{do: func(ctx context.Context) error {
			keys, err := c.env.Clientset.SSHCredentialStore(result.Cluster)
			if err != nil {
				return err
			}
			return keys.AddSSHPublicKey(ctx, []byte(credential.Spec.PublicKey))
		}})
	}
	return steps
}

func (c *Change) clusterStep() step {
	if old := c.Stored.Cluster; old != nil {
		return step{
			do:   func(ctx context.Context) error { return c.env.Update(ctx, c.Cluster, c.status) },
			undo: func(ctx context.Context) error { return c.env.Update(ctx, old, nil) },
		}
	}
	return step{
		do: func(ctx context.Context) error { return c.env.Create(ctx, c.Cluster) },
		// The clientset's DeleteCluster would also remove etcd backups and keys that an earlier cluster left there.
		undo: func(ctx context.Context) error {
			folder, err := Folder(c.env.Clientset, c.Cluster.Name)
			if err != nil {
				return err
			}
			return folder.Join(registry.PathCluster).Remove(ctx)
		},
	}
}

func (c *Change) groupStep(cluster *kops.Cluster, group *kops.InstanceGroup) step {
	if old := c.Stored.Group(group.Name); old != nil {
		return step{
			do:   func(ctx context.Context) error { return UpdateGroup(ctx, c.env.Clientset, cluster, group) },
			undo: func(ctx context.Context) error { return UpdateGroup(ctx, c.env.Clientset, cluster, old) },
		}
	}
	return step{
		do: func(ctx context.Context) error { return CreateGroup(ctx, c.env.Clientset, cluster, group) },
		undo: func(ctx context.Context) error {
			return c.env.Clientset.InstanceGroupsFor(cluster).Delete(ctx, group.Name, metav1.DeleteOptions{})
		},
	}
}

// SetObjects makes copies of the objects the content of the change. They must be of the named cluster, which must exist or be among them.
func (c *Change) SetObjects(clusterName string, objects ops.Objects) error {
	c.Objects = objects
	c.Cluster, c.Groups = objects.Cluster.DeepCopy(), nil
	names := []string{cmp.Or(c.Cluster, &kops.Cluster{}).Name}
	for _, group := range objects.Groups {
		group = group.DeepCopy()
		names = append(names, group.Labels[kops.LabelClusterName])
		metav1.SetMetaDataLabel(&group.ObjectMeta, kops.LabelClusterName, clusterName)
		c.Groups = append(c.Groups, group)
	}
	if others := lo.Without(names, "", clusterName); len(others) > 0 {
		return fmt.Errorf("the objects describe cluster %q, not %q", others[0], clusterName)
	}
	if c.Cluster == nil && c.Stored.Cluster == nil && len(c.Groups)+len(c.SSHCredentials) == 0 {
		return fmt.Errorf("cluster %q not found in the state store", clusterName)
	}
	return input.CheckName(clusterName)
}
