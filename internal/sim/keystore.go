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
	"sync"
	"time"

	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/vfs"
)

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
