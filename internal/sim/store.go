package sim

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"sync"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/kubemanifest"
	"k8s.io/kops/pkg/pki"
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

// keystore has a certificate authority under every name. All that kOps keeps are such.
type keystore struct {
	world   *World
	keysets sync.Map
}

func (k *keystore) FindKeyset(_ context.Context, name string) (*fi.Keyset, error) {
	if keyset, ok := k.keysets.Load(name); ok {
		return keyset.(*fi.Keyset), nil
	}
	k.world.StandIn("the certificate authorities, whose key is public knowledge")
	key := openKey()
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name},
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	// PKCS #1 v1.5 signatures use no randomness.
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err == nil {
		template, err = x509.ParseCertificate(der)
	}
	if err != nil {
		return nil, fmt.Errorf("making the stand-in certificate %s: %w", name, err)
	}
	item := &fi.KeysetItem{
		Id:          "1",
		Certificate: &pki.Certificate{Subject: template.Subject, IsCA: true, Certificate: template, PublicKey: template.PublicKey},
		PrivateKey:  &pki.PrivateKey{Key: key},
	}
	keyset := &fi.Keyset{Items: map[string]*fi.KeysetItem{item.Id: item}, Primary: item}
	k.keysets.Store(name, keyset)
	return keyset, nil
}

func (k *keystore) StoreKeyset(_ context.Context, name string, keyset *fi.Keyset) error {
	k.keysets.Store(name, keyset)
	return nil
}

func (*keystore) MirrorTo(context.Context, vfs.Path) error { return nil }

func (*keystore) ListKeysets() (map[string]*fi.Keyset, error) {
	return nil, errors.New("the simulated key store makes its keys on demand, and cannot list them")
}

// openKey returns an RSA key of kOps's size, so that scripts have their real length, made from two primes that anyone can write down.
func openKey() *rsa.PrivateKey {
	prime := func(multiple, offset int64) *big.Int {
		n := new(big.Int).Lsh(big.NewInt(multiple), 1021)
		return n.Add(n, big.NewInt(offset))
	}
	p, q, one := prime(6, 1037), prime(7, 309), big.NewInt(1)
	key := &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: 65537}, Primes: []*big.Int{p, q}}
	totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
	key.D = new(big.Int).ModInverse(big.NewInt(int64(key.E)), totient)
	key.Precompute()
	return key
}
