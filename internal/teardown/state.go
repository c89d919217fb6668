package teardown

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/util/pkg/vfs/acls"
)

// Unregister removes the cluster from the state store. If that fails midway the Cluster object stays, so that a rerun finds the rest.
func Unregister(ctx context.Context, clientset simple.Clientset, cluster *kops.Cluster) error {
	base, err := clientset.ConfigBaseFor(cluster)
	if err != nil {
		return err
	}
	file := base.Join(registry.PathCluster)
	// A state store that is an API server has no such file.
	content, err := file.ReadFile(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	if err = clientset.DeleteCluster(ctx, cluster); err == nil {
		return nil
	}
	err = fmt.Errorf("removing the cluster from the state store: %w", err)
	if content == nil {
		return err
	}
	// kOps removes the files in no particular order.
	ctx = context.WithoutCancel(ctx)
	acl, restoreErr := acls.GetACL(ctx, file, cluster)
	if restoreErr == nil {
		restoreErr = file.CreateFile(ctx, bytes.NewReader(content), acl)
	}
	if restoreErr != nil && !errors.Is(restoreErr, fs.ErrExist) {
		return fmt.Errorf("%w; restoring %s: %w", err, file, restoreErr)
	}
	return err
}
