package sim

import (
	"context"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/secrets"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// clientset keeps a cluster's folder in memory, whatever its address.
type clientset struct {
	simple.Clientset
	base    vfs.Path
	keys    *keystore
	secrets fi.SecretStore
}

func (w *World) openStore(ctx context.Context, spec ops.Spec) error {
	root, err := vfs.Context.BuildVfsPath("memfs://state")
	if err != nil {
		return err
	}
	base := root.Join(w.Cluster.Name)
	if strings.HasPrefix(w.Cluster.Spec.ConfigStore.Base, "memfs://") {
		if base, err = vfs.Context.BuildVfsPath(w.Cluster.Spec.ConfigStore.Base); err != nil {
			return err
		}
	}
	store := &clientset{
		Clientset: vfsclientset.NewVFSClientset(vfs.Context, root), base: base,
		keys: &keystore{world: w}, secrets: secretStore{secrets.NewVFSSecretStore(w.Cluster, base.Join("secrets"))},
	}
	w.Clientset = store

	sshKeys, _ := store.SSHCredentialStore(w.Cluster)
	for _, key := range spec.SSHPublicKeys {
		if err := sshKeys.AddSSHPublicKey(ctx, key); err != nil {
			return err
		}
	}
	// kOps insists on the secrets that these features need.
	for name, needed := range map[string]bool{
		"encryptionconfig": fi.ValueOf(w.Cluster.Spec.EncryptionConfig),
		"ciliumpassword":   fi.ValueOf(w.Cluster.Spec.Networking.Cilium).EnableEncryption,
	} {
		if needed {
			w.StandIn("the secret %s", name)
			if _, _, err := store.secrets.GetOrCreateSecret(ctx, name, &fi.Secret{Data: []byte("keys: stand-in")}); err != nil {
				return err
			}
		}
	}
	var objects kubemanifest.ObjectList
	for _, object := range spec.AdditionalObjects {
		objects = append(objects, kubemanifest.NewObject(object.DeepCopy().Object))
	}
	if len(objects) == 0 {
		return nil
	}
	return store.AddonsFor(w.Cluster).Replace(objects)
}

func (c *clientset) ConfigBaseFor(*kops.Cluster) (vfs.Path, error)     { return c.base, nil }
func (c *clientset) KeyStore(*kops.Cluster) (fi.CAStore, error)        { return c.keys, nil }
func (c *clientset) SecretStore(*kops.Cluster) (fi.SecretStore, error) { return c.secrets, nil }

func (c *clientset) SSHCredentialStore(cluster *kops.Cluster) (fi.SSHCredentialStore, error) {
	return fi.NewVFSSSHCredentialStore(cluster, c.base.Join("pki")), nil
}

// secretStore hides where the secrets are, so that kOps takes them to be in the cluster's folder.
type secretStore struct{ fi.SecretStore }

func (secretStore) MirrorTo(context.Context, vfs.Path) error { return nil }

// Files returns what is in the cluster's folder, keys and secrets aside.
func (w *World) Files(ctx context.Context) (map[string][]byte, error) {
	base := w.Clientset.(*clientset).base
	paths, err := base.ReadTree(ctx)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, path := range paths {
		location := strings.TrimPrefix(path.Path(), base.Path()+"/")
		// The listing also has every path that was ever asked for.
		if data, err := path.ReadFile(ctx); err == nil && !strings.HasPrefix(location, "pki/") && !strings.HasPrefix(location, "secrets/") {
			files[location] = data
		}
	}
	w.RestoreStores(files)
	return files, nil
}
