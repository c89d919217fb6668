package store

import (
	"bytes"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/util/pkg/vfs/acls"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// Clusters stores Clusters, also those that kOps refuses only because it has no Karpenter on their cloud.
type Clusters struct {
	Clientset simple.Clientset
	Drivers   cloud.Registry
}

// Check runs the checks that kOps makes before it stores a Cluster. For a new Cluster, old and status are nil.
func (s Clusters) Check(cluster, old *kops.Cluster, status *kops.ClusterStatus) field.ErrorList {
	cluster = cluster.DeepCopy()
	if s.refusedByKops(cluster) {
		cluster.Spec.Karpenter = nil
	}
	// kOps's check of karpenter.enabled panics without this section.
	if cluster.Spec.Karpenter.IsEnabled() && cluster.Spec.IAM == nil {
		cluster.Spec.IAM = &kops.IAMSpec{}
	}
	if old == nil {
		return validation.ValidateCluster(cluster, false, s.Clientset.VFSContext())
	}
	return validation.ValidateClusterUpdate(cluster, status, old, s.Clientset.VFSContext())
}

// refusedByKops reports whether kOps's clientset would hold the Cluster to the rules for Karpenter on another cloud.
func (s Clusters) refusedByKops(cluster *kops.Cluster) bool {
	driver, err := s.Drivers.For(cluster)
	return err == nil && cluster.Spec.Karpenter.IsEnabled() && !driver.Traits().InStock
}

// Create stores a new Cluster.
func (s Clusters) Create(ctx context.Context, cluster *kops.Cluster) error {
	if err := s.put(ctx, cluster, nil, nil); err != nil {
		return fmt.Errorf("creating cluster %q: %w", cluster.Name, err)
	}
	return nil
}

// Update replaces a stored Cluster. The status, which may be nil, tells which etcd clusters exist in the cloud.
func (s Clusters) Update(ctx context.Context, cluster *kops.Cluster, status *kops.ClusterStatus) error {
	old, err := s.Clientset.GetCluster(ctx, cluster.Name)
	if err == nil {
		err = s.put(ctx, cluster, old, status)
	}
	if err != nil {
		return fmt.Errorf("replacing cluster %q: %w", cluster.Name, err)
	}
	return nil
}

func (s Clusters) put(ctx context.Context, cluster, old *kops.Cluster, status *kops.ClusterStatus) (err error) {
	if errs := s.Check(cluster, old, status); len(errs) > 0 {
		return errs.ToAggregate()
	}
	_, files := s.Clientset.(*vfsclientset.VFSClientset)
	switch {
	case files && s.refusedByKops(cluster):
		err = writeClusterFile(ctx, s.Clientset, cluster, old)
	case old == nil:
		_, err = s.Clientset.CreateCluster(ctx, cluster)
	default:
		_, err = s.Clientset.UpdateCluster(ctx, cluster, status)
	}
	return err
}

// writeClusterFile writes the bytes that kOps's clientset would, had it accepted the Cluster.
func writeClusterFile(ctx context.Context, clientset simple.Clientset, cluster, old *kops.Cluster) error {
	if old == nil && cluster.CreationTimestamp.IsZero() {
		cluster.CreationTimestamp = metav1.Now()
	}
	if old != nil && !equality.Semantic.DeepEqual(old.Spec, cluster.Spec) {
		cluster.Generation = old.Generation + 1
	}
	data, err := kopscodecs.ToVersionedYamlWithVersion(cluster, vfsclientset.StoreVersion)
	if err != nil {
		return err
	}

	folder, err := Folder(clientset, cluster.Name)
	if err != nil {
		return err
	}
	file := folder.Join(registry.PathCluster)
	acl, err := acls.GetACL(ctx, file, cluster)
	if err != nil {
		return err
	}
	if old == nil {
		return file.CreateFile(ctx, bytes.NewReader(data), acl)
	}
	return file.WriteFile(ctx, bytes.NewReader(data), acl)
}
