package lab

import (
	"context"
	"fmt"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/pki"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/yaml"
)

// keystore reads the cluster's keys from the state store.
type keystore struct{ lab *Lab }

func (k keystore) keyset(ctx context.Context, name string) (keyset v1alpha2.Keyset, err error) {
	data, err := k.lab.cloud.readState(ctx, ClusterName+"/pki/private/"+name+"/keyset.yaml")
	if err == nil {
		err = yaml.Unmarshal(data, &keyset)
	}
	return keyset, err
}

func (k keystore) primary(ctx context.Context, name string) (v1alpha2.KeysetItem, error) {
	keyset, err := k.keyset(ctx, name)
	if err != nil {
		return v1alpha2.KeysetItem{}, err
	}
	for _, item := range keyset.Spec.Keys {
		if item.Id == keyset.Spec.PrimaryID {
			return item, nil
		}
	}
	return v1alpha2.KeysetItem{}, fmt.Errorf("the state store has no primary key of %s", name)
}

// FindPrimaryKeypair implements pki.Keystore.
func (k keystore) FindPrimaryKeypair(ctx context.Context, name string) (*pki.Certificate, *pki.PrivateKey, error) {
	item, err := k.primary(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := pki.ParsePEMCertificate(item.PublicMaterial)
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.ParsePEMPrivateKey(item.PrivateMaterial)
	return certificate, key, err
}

// CA returns the keypair that signs the certificates of nodes and of the control plane.
func (l *Lab) CA() v1alpha2.KeysetItem {
	l.t.Helper()
	item, err := keystore{l}.primary(l.t.Context(), fi.CertificateIDCA)
	l.must(err)
	return item
}
