package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/pkg/sshcredentials"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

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
