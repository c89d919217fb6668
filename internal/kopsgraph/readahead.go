package kopsgraph

import (
	"context"
	"sync"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// ReadAhead starts the reads that kOps makes in turn, and more than once, as it builds its graph.
func ReadAhead(ctx context.Context, store simple.Clientset, cluster *kops.Cluster) *Stored {
	r := &Stored{
		Clientset: store,
		addons: progress.Start(func() ([]byte, error) {
			objects, err := store.AddonsFor(cluster).List(ctx)
			if err != nil {
				return nil, err
			}
			return objects.ToYAML()
		}),
		sshKeys: progress.Start(func() ([]*kops.SSHCredential, error) {
			keys, err := store.SSHCredentialStore(cluster)
			if err != nil {
				return nil, err
			}
			return keys.FindSSHPublicKeys()
		}),
	}
	if secrets, err := r.SecretStore(cluster); err == nil && cluster.Spec.Networking.Cilium != nil {
		go secrets.Secret("ciliumpassword") //nolint:errcheck // The templates get the answer.
	}
	return r
}

// Stored is the state store for one Build. The tasks must not be given its stores: they tell kOps's own by their type.
type Stored struct {
	simple.Clientset
	// addons is text, because kOps changes the objects that it is given.
	addons  func() ([]byte, error)
	sshKeys func() ([]*kops.SSHCredential, error)
	secrets sync.Map
}

func (r *Stored) AddonsFor(cluster *kops.Cluster) simple.AddonsClient {
	return readAddons{r.Clientset.AddonsFor(cluster), r}
}

type readAddons struct {
	simple.AddonsClient
	*Stored
}

func (r readAddons) List(context.Context) (kubemanifest.ObjectList, error) {
	text, err := r.addons()
	if err != nil || len(text) == 0 {
		return nil, err
	}
	return kubemanifest.LoadObjectsFrom(text)
}

func (r *Stored) SSHCredentialStore(cluster *kops.Cluster) (fi.SSHCredentialStore, error) {
	store, err := r.Clientset.SSHCredentialStore(cluster)
	return readSSHKeys{store, r}, err
}

type readSSHKeys struct {
	fi.SSHCredentialStore
	*Stored
}

func (r readSSHKeys) FindSSHPublicKeys() ([]*kops.SSHCredential, error) { return r.sshKeys() }

func (r *Stored) SecretStore(cluster *kops.Cluster) (fi.SecretStore, error) {
	store, err := r.Clientset.SecretStore(cluster)
	if path, has := store.(fi.HasVFSPath); has {
		store = readSecrets{store, path, &r.secrets}
	}
	return store, err
}

type readSecrets struct {
	fi.SecretStore
	fi.HasVFSPath
	read *sync.Map
}

// Secret is what each addon's template calls. The tasks that make secrets call FindSecret.
func (r readSecrets) Secret(id string) (*fi.Secret, error) {
	read, _ := r.read.LoadOrStore(id, sync.OnceValues(func() (*fi.Secret, error) { return r.SecretStore.Secret(id) }))
	return read.(func() (*fi.Secret, error))()
}
