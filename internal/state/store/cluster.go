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
	"k8s.io/kops/util/pkg/vfs"
	"k8s.io/kops/util/pkg/vfs/acls"
)

// CheckCluster runs the checks that kOps makes before it stores a Cluster.
// For a new Cluster, old and status are nil.
func CheckCluster(vfsContext *vfs.VFSContext, cluster, old *kops.Cluster, status *kops.ClusterStatus) field.ErrorList {
	view := cluster.DeepCopy()
	if refusedByStock(view) {
		view.Spec.Karpenter = nil
	}
	// kOps's check of karpenter.enabled panics without this section.
	if view.Spec.Karpenter.IsEnabled() && view.Spec.IAM == nil {
		view.Spec.IAM = &kops.IAMSpec{}
	}
	if old == nil {
		return validation.ValidateCluster(view, false, vfsContext)
	}
	return validation.ValidateClusterUpdate(view, status, old, vfsContext)
}

// refusedByStock reports whether kOps's clientset would hold the Cluster to rules that make sense on AWS alone.
func refusedByStock(cluster *kops.Cluster) bool {
	return cluster.Spec.Karpenter.IsEnabled() && cluster.Spec.CloudProvider.GCE != nil
}

// CreateCluster stores a new Cluster.
func CreateCluster(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster) error {
	if err := putCluster(ctx, clientset, cluster, nil, nil); err != nil {
		return fmt.Errorf("creating cluster %q: %w", cluster.Name, err)
	}
	return nil
}

// UpdateCluster replaces a stored Cluster. The status, which may be nil, tells which etcd clusters exist in the cloud.
func UpdateCluster(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster, status *kops.ClusterStatus) error {
	old, err := clientset.GetCluster(ctx, cluster.Name)
	if err == nil {
		err = putCluster(ctx, clientset, cluster, old, status)
	}
	if err != nil {
		return fmt.Errorf("replacing cluster %q: %w", cluster.Name, err)
	}
	return nil
}

func putCluster(ctx context.Context, clientset simple.Clientset, cluster, old *kops.Cluster, status *kops.ClusterStatus) (err error) {
	if errs := CheckCluster(clientset.VFSContext(), cluster, old, status); len(errs) > 0 {
		return errs.ToAggregate()
	}
	_, files := clientset.(*vfsclientset.VFSClientset)
	switch {
	case files && refusedByStock(cluster):
		err = writeClusterFile(ctx, clientset, cluster, old)
	case old == nil:
		_, err = clientset.CreateCluster(ctx, cluster)
	default:
		_, err = clientset.UpdateCluster(ctx, cluster, status)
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
