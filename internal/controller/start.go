package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// retryPeriod is the longest pause after a failure that may pass.
const retryPeriod = 3 * time.Second

// start adds the reconcilers to the running manager, once it is known what they are to watch and that can be watched.
func start(ctx context.Context, mgr manager.Manager, o Options, metrics *metrics) error {
	cluster, err := waitForCluster(ctx, o, metrics)
	if err != nil {
		return err
	}
	driver, err := o.Drivers.For(cluster)
	if err != nil {
		return fmt.Errorf("cluster %q: %w", cluster.Name, err)
	}
	classKind := driver.NodeClassKind()
	base := o.ConfigBase
	if base == nil {
		if base, err = o.Clientset.ConfigBaseFor(cluster); err != nil {
			return err
		}
	}
	kinds := []schema.GroupVersionKind{classKind, live.PoolKind}
	if err := waitForKinds(ctx, mgr, classKind, live.PoolKind, live.ClaimKind); err != nil {
		return err
	}

	source := &source{cluster: cluster.Name, base: base}
	if err := addPoolReconciler(mgr, source, kinds, o.Interval, metrics); err != nil {
		return err
	}
	keeper, needed := driver.(cloud.NodeKeeper)
	if !needed {
		return nil
	}
	instances := untilSuccess(func() (provider.Instances, error) { return keeper.OwnInstances(ctx, cluster) })
	if err := addSweeper(mgr, source, instances, o.Interval, metrics); err != nil {
		return err
	}
	return addNodeReconciler(ctx, mgr, source, keeper, cluster, metrics)
}

// waitForCluster outlasts a state store that is away, but not one that is there and holds only other clusters.
func waitForCluster(ctx context.Context, o Options, metrics *metrics) (cluster *kops.Cluster, err error) {
	err = wait.PollUntilContextCancel(ctx, retryPeriod, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		var err error
		if o.ConfigBase != nil {
			cluster, err = appliedCluster(ctx, o.ConfigBase)
		} else {
			cluster, err = o.Clientset.GetCluster(ctx, o.ClusterName)
		}
		switch {
		case err == nil && cluster.Name != o.ClusterName:
			return false, fmt.Errorf("the state store holds cluster %q where %q should be", cluster.Name, o.ClusterName)
		case err == nil:
			return true, nil
		case apierrors.IsNotFound(err) && holdsOnlyOthers(ctx, o.Clientset, o.ClusterName):
			return false, fmt.Errorf("cluster %q not found in the state store", o.ClusterName)
		}
		metrics.errors.WithLabelValues(stageRead).Inc()
		log.FromContext(ctx).Error(err, "Waiting for the state store", "cluster", o.ClusterName)
		return false, nil
	})
	return cluster, err
}

// appliedCluster reads the Cluster as the last update completed it.
func appliedCluster(ctx context.Context, base vfs.Path) (*kops.Cluster, error) {
	data, err := (&source{base: base}).read(ctx, registry.PathClusterCompleted)
	if err != nil {
		return nil, err
	}
	object, _, err := kopscodecs.Decode(data, nil)
	if err != nil {
		return nil, fmt.Errorf("parsing %s: %w", base.Join(registry.PathClusterCompleted), err)
	}
	cluster, ok := object.(*kops.Cluster)
	if !ok {
		return nil, fmt.Errorf("%s holds no Cluster", base.Join(registry.PathClusterCompleted))
	}
	return cluster, nil
}

func holdsOnlyOthers(ctx context.Context, clientset simple.Clientset, name string) bool {
	list, err := clientset.ListClusters(ctx, metav1.ListOptions{})
	return err == nil && len(list.Items) > 0 && !slices.ContainsFunc(list.Items, func(c kops.Cluster) bool { return c.Name == name })
}

func waitForKinds(ctx context.Context, mgr manager.Manager, kinds ...schema.GroupVersionKind) error {
	return wait.PollUntilContextCancel(ctx, retryPeriod, true, func(ctx context.Context) (bool, error) {
		for _, kind := range kinds {
			if _, err := mgr.GetRESTMapper().RESTMapping(kind.GroupKind(), kind.Version); err != nil {
				log.FromContext(ctx).Info("Waiting for the API server to serve Karpenter's CRDs", "kind", kind.Kind, "cause", err.Error())
				return false, nil
			}
		}
		return true, nil
	})
}
