package lab

import (
	"context"
	"fmt"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/pki"
	"sigs.k8s.io/yaml"
)

// keystore reads the cluster's keys from the state store.
type keystore struct{ lab *Lab }

// FindPrimaryKeypair implements pki.Keystore.
func (k keystore) FindPrimaryKeypair(ctx context.Context, name string) (*pki.Certificate, *pki.PrivateKey, error) {
	data, err := k.lab.cloud.readState(ctx, ClusterName+"/pki/private/"+name+"/keyset.yaml")
	if err != nil {
		return nil, nil, err
	}
	var keyset v1alpha2.Keyset
	if err := yaml.Unmarshal(data, &keyset); err != nil {
		return nil, nil, err
	}
	for _, item := range keyset.Spec.Keys {
		if item.Id == keyset.Spec.PrimaryID {
			certificate, err := pki.ParsePEMCertificate(item.PublicMaterial)
			if err != nil {
				return nil, nil, err
			}
			key, err := pki.ParsePEMPrivateKey(item.PrivateMaterial)
			return certificate, key, err
		}
	}
	return nil, nil, fmt.Errorf("the state store has no primary key of %s", name)
}
