package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/pkg/sshcredentials"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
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
	c := &Change{env: env}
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

// Pending is the state store as it will be after a change, so that an update can be planned before the change is written.
type Pending struct {
	// Clientset differs from the real one in the SSH keys and the additional objects.
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	Groups    []*kops.InstanceGroup
	// Changes says, a line an object, what the change writes.
	Changes []string
}

// KeepAssignments gives the Cluster what kOps assigned when it was created, and files usually leave out. Call it before Check.
func (c *Change) KeepAssignments() error {
	old := c.Stored.Cluster
	if old == nil || c.Cluster == nil || c.Cluster.GetCloudProvider() != old.GetCloudProvider() {
		return nil
	}
	// These would not come out the same a second time.
	spec := &c.Cluster.Spec
	spec.KubernetesVersion = cmp.Or(spec.KubernetesVersion, old.Spec.KubernetesVersion)
	spec.Networking.NetworkCIDR = cmp.Or(spec.Networking.NetworkCIDR, old.Spec.Networking.NetworkCIDR)
	for i := range spec.Networking.Subnets {
		for _, was := range old.Spec.Networking.Subnets {
			if subnet := &spec.Networking.Subnets[i]; subnet.Name == was.Name && subnet.ID == was.ID {
				subnet.CIDR = cmp.Or(subnet.CIDR, was.CIDR)
			}
		}
	}
	cloud, err := c.Cloud()
	if err != nil {
		return err
	}
	// A Cluster that "replace" stored has no assignments, and gaining them now could replace its nodes.
	assigned := old.DeepCopy()
	if cloudup.PerformAssignments(assigned, c.env.Clientset.VFSContext(), cloud) != nil || !equality.Semantic.DeepEqual(assigned.Spec, old.Spec) {
		return nil
	}
	if err := cloudup.PerformAssignments(c.Cluster, c.env.Clientset.VFSContext(), cloud); err != nil {
		return clusterError(c.Cluster, err)
	}
	return nil
}

// Pending drops from a change that has passed Check what is stored already, and returns its outcome.
func (c *Change) Pending() (*Pending, error) {
	p := &Pending{}
	if c.Cluster != nil {
		if differs, err := note(p, api.KindCluster, c.Stored.Cluster, c.Cluster, func(c *kops.Cluster) any { return c.Spec }); err != nil {
			return nil, err
		} else if !differs {
			c.Cluster = nil
		}
	}
	var groups []*kops.InstanceGroup
	for _, group := range c.Groups {
		if differs, err := note(p, api.KindInstanceGroup, c.Stored.Group(group.Name), group, func(g *kops.InstanceGroup) any { return g.Spec }); err != nil {
			return nil, err
		} else if differs {
			groups = append(groups, group)
		}
	}
	c.Groups = groups
	c.Additional = slices.DeleteFunc(slices.Clone(c.Additional), func(object *unstructured.Unstructured) bool {
		return slices.ContainsFunc(c.Stored.Additional, func(old *kubemanifest.Object) bool { return sameJSON(old.ToUnstructured(), object) })
	})
	for _, object := range c.Additional {
		p.Changes = append(p.Changes, "~ "+object.GetKind()+"/"+object.GetName())
	}

	result := c.result()
	keys, err := c.pendingKeys(p, result.Cluster)
	if err != nil {
		return nil, err
	}
	p.Clientset = pendingClientset{c.env.Clientset, keys, result.Additional}
	// Writing changes an object's metadata, and must not reach those that were planned.
	p.Cluster = result.Cluster.DeepCopy()
	for _, group := range result.Groups {
		p.Groups = append(p.Groups, group.DeepCopy())
	}
	slices.SortFunc(p.Groups, func(a, b *kops.InstanceGroup) int { return strings.Compare(a.Name, b.Name) })
	return p, nil
}

func sameJSON(a, b *unstructured.Unstructured) bool {
	first, _ := a.MarshalJSON()
	second, err := b.MarshalJSON()
	return err == nil && slices.Equal(first, second)
}

// note reports whether an object differs from the stored one, which may be nil.
// It gives it the metadata that the store will, since kOps copies that into files of its own.
func note[T interface {
	*kops.Cluster | *kops.InstanceGroup
	metav1.Object
	runtime.Object
}](p *Pending, kind string, old, object T, spec func(T) any) (bool, error) {
	name := kind + "/" + object.GetName()
	if old == nil {
		object.SetCreationTimestamp(metav1.NewTime(time.Now().Truncate(time.Second)))
		p.Changes = append(p.Changes, "+ "+name)
		return true, nil
	}
	object.SetCreationTimestamp(old.GetCreationTimestamp())
	object.SetGeneration(old.GetGeneration())
	if !equality.Semantic.DeepEqual(spec(old), spec(object)) {
		object.SetGeneration(old.GetGeneration() + 1)
	}
	fields, err := input.Differences(old, object)
	if len(fields) > 0 {
		p.Changes = append(p.Changes, "~ "+name+": "+words.Brief(fields, ", "))
	}
	return len(fields) > 0, err
}

// pendingKeys returns the stored and the new SSH keys in the order of the store, on which the nodes' user data depends.
func (c *Change) pendingKeys(p *Pending, cluster *kops.Cluster) (fi.SSHCredentialStore, error) {
	store, err := c.env.Clientset.SSHCredentialStore(cluster)
	if err != nil || len(c.SSHCredentials) == 0 {
		return store, err
	}
	stored, err := store.FindSSHPublicKeys()
	if err != nil {
		return nil, fmt.Errorf("reading the SSH keys: %w", err)
	}
	byID := map[string]*kops.SSHCredential{}
	var added []*kops.SSHCredential
	for i, credential := range slices.Concat(stored, c.SSHCredentials) {
		key := strings.TrimSpace(credential.Spec.PublicKey)
		id, err := sshcredentials.Fingerprint(key)
		if err != nil {
			return nil, fmt.Errorf("reading the SSH keys: %w", err)
		}
		if i >= len(stored) && fi.ValueOf(byID[id]).Spec.PublicKey != key {
			added, p.Changes = append(added, credential), append(p.Changes, "+ SSHCredential/"+id)
		}
		byID[id] = &kops.SSHCredential{ObjectMeta: metav1.ObjectMeta{Name: fi.SecretNameSSHPrimary}, Spec: kops.SSHCredentialSpec{PublicKey: key}}
	}
	c.SSHCredentials = added
	keys := pendingKeyStore{SSHCredentialStore: store}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		keys.keys = append(keys.keys, byID[id])
	}
	return keys, nil
}

type pendingKeyStore struct {
	fi.SSHCredentialStore
	keys []*kops.SSHCredential
}

func (s pendingKeyStore) FindSSHPublicKeys() ([]*kops.SSHCredential, error) { return s.keys, nil }

type pendingClientset struct {
	simple.Clientset
	keys       fi.SSHCredentialStore
	additional kubemanifest.ObjectList
}

func (c pendingClientset) SSHCredentialStore(*kops.Cluster) (fi.SSHCredentialStore, error) {
	return c.keys, nil
}

func (c pendingClientset) AddonsFor(cluster *kops.Cluster) simple.AddonsClient {
	return pendingAddons{c.Clientset.AddonsFor(cluster), c.additional}
}

type pendingAddons struct {
	simple.AddonsClient
	objects kubemanifest.ObjectList
}

// List returns copies, as kOps labels the objects that it is given.
func (a pendingAddons) List(context.Context) (objects kubemanifest.ObjectList, _ error) {
	for _, object := range a.objects {
		objects = append(objects, kubemanifest.NewObject(object.ToUnstructured().DeepCopy().Object))
	}
	return objects, nil
}
