// Package edit changes the objects of one cluster in the state store: it checks all of a change before it writes any.
package edit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/state/store"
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
	return findGroup(s.Groups, name)
}

func findGroup(groups []*kops.InstanceGroup, name string) *kops.InstanceGroup {
	if i := slices.IndexFunc(groups, func(g *kops.InstanceGroup) bool { return g.Name == name }); i >= 0 {
		return groups[i]
	}
	return nil
}

// Change is a set of objects to store. Each is created, or replaces the stored one of its name.
type Change struct {
	Stored Stored

	// Cluster is nil to keep the stored one.
	Cluster        *kops.Cluster
	Groups         []*kops.InstanceGroup
	SSHCredentials []*kops.SSHCredential
	Additional     []*unstructured.Unstructured

	clientset simple.Clientset
	cloud     fi.Cloud
	status    *kops.ClusterStatus
}

// Open reads a cluster, which need not exist, and returns an empty change of it.
func Open(ctx context.Context, clientset simple.Clientset, clusterName string) (*Change, error) {
	cluster, err := clientset.GetCluster(ctx, clusterName)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading cluster %q: %w", clusterName, err)
	}
	r := &Change{clientset: clientset}
	if err == nil {
		r.Stored.Cluster = cluster
	} else {
		// An interrupted run may have left groups without their Cluster.
		cluster = &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: clusterName}}
	}
	if r.Stored.Groups, err = store.Groups(ctx, clientset, cluster); err != nil {
		return nil, err
	}
	if r.Stored.Cluster == nil {
		return r, nil
	}
	if addons := clientset.AddonsFor(cluster); addons != nil {
		if r.Stored.Additional, err = addons.List(ctx); err != nil {
			return nil, fmt.Errorf("reading the additional objects of %s: %w", clusterName, err)
		}
	}
	return r, nil
}

// Cloud connects to the cluster's cloud, once.
func (r *Change) Cloud() (fi.Cloud, error) {
	if r.cloud == nil {
		cloud, err := cloudup.BuildCloud(r.result().Cluster)
		if err != nil {
			return nil, fmt.Errorf("connecting to the cloud: %w", err)
		}
		r.cloud = cloud
	}
	return r.cloud, nil
}

// result is what the state store will hold.
func (r *Change) result() Stored {
	result := Stored{Cluster: r.Stored.Cluster, Groups: slices.Clone(r.Groups), Additional: slices.Clone(r.Stored.Additional)}
	if r.Cluster != nil {
		result.Cluster = r.Cluster
	}
	for _, group := range r.Stored.Groups {
		if findGroup(r.Groups, group.Name) == nil {
			result.Groups = append(result.Groups, group)
		}
	}
	for _, u := range r.Additional {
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
	for _, r := range changes {
		steps = append(steps, r.steps()...)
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

func undo(ctx context.Context, done []step, cause error) error {
	var errs []error
	for _, s := range slices.Backward(done) {
		if s.undo != nil {
			errs = append(errs, s.undo(ctx))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w\nThe state store holds a part of the change, because taking it back failed too: %w", cause, err)
	}
	return fmt.Errorf("%w\nNo Cluster or InstanceGroup was changed", cause)
}

func (r *Change) steps() []step {
	result := r.result()
	var steps []step
	if r.Cluster != nil {
		steps = append(steps, r.clusterStep())
	}
	for _, group := range r.Groups {
		steps = append(steps, r.groupStep(result.Cluster, group))
	}
	if len(r.Additional) > 0 {
		addons := r.clientset.AddonsFor(result.Cluster)
		steps = append(steps, step{
			do:   func(context.Context) error { return addons.Replace(result.Additional) },
			undo: func(context.Context) error { return addons.Replace(r.Stored.Additional) },
		})
	}
	// Keys come last, because kOps cannot remove just one of them.
	for _, credential := range r.SSHCredentials {
		steps = append(steps, step{do: func(ctx context.Context) error {
			keys, err := r.clientset.SSHCredentialStore(result.Cluster)
			if err != nil {
				return err
			}
			return keys.AddSSHPublicKey(ctx, []byte(credential.Spec.PublicKey))
		}})
	}
	return steps
}

func (r *Change) clusterStep() step {
	if old := r.Stored.Cluster; old != nil {
		return step{
			do:   func(ctx context.Context) error { return store.UpdateCluster(ctx, r.clientset, r.Cluster, r.status) },
			undo: func(ctx context.Context) error { return store.UpdateCluster(ctx, r.clientset, old, nil) },
		}
	}
	return step{
		do: func(ctx context.Context) error { return store.CreateCluster(ctx, r.clientset, r.Cluster) },
		// The clientset's DeleteCluster would also remove etcd backups and keys that an earlier cluster left there.
		undo: func(ctx context.Context) error {
			folder, err := store.Folder(r.clientset, r.Cluster.Name)
			if err != nil {
				return err
			}
			return folder.Join(registry.PathCluster).Remove(ctx)
		},
	}
}

func (r *Change) groupStep(cluster *kops.Cluster, group *kops.InstanceGroup) step {
	if old := r.Stored.Group(group.Name); old != nil {
		return step{
			do:   func(ctx context.Context) error { return store.UpdateGroup(ctx, r.clientset, cluster, group) },
			undo: func(ctx context.Context) error { return store.UpdateGroup(ctx, r.clientset, cluster, old) },
		}
	}
	return step{
		do: func(ctx context.Context) error { return store.CreateGroup(ctx, r.clientset, cluster, group) },
		undo: func(ctx context.Context) error {
			return r.clientset.InstanceGroupsFor(cluster).Delete(ctx, group.Name, metav1.DeleteOptions{})
		},
	}
}
