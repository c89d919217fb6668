// Package controller is the program that the command "controller" runs in a cluster. It keeps the NodeClasses and NodePools
// as the last update published them. On some clouds it also labels Karpenter's nodes, and deletes the stopped instances that Karpenter leaves.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/registry"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// name is what the operator's Lease and Events go by.
const name = "kops-karpenter"

// off, as an address, turns that server off.
const off = "0"

// Options configures Run.
type Options struct {
	Drivers     cloud.Registry
	ClusterName string
	// Clientset is the state store, whose Cluster tells where updates are published. It is not used if ConfigBase is set.
	Clientset simple.Clientset
	// ConfigBase is where updates are published. A pod may read that and nothing else.
	ConfigBase vfs.Path
	REST       *rest.Config
	// Interval is how often the state store is read when nothing else prompts it.
	Interval                     time.Duration
	LeaderElection               bool
	MetricsAddress, ProbeAddress string
}

// Run runs the operator until the context ends or leadership is lost.
func Run(ctx context.Context, o Options) error {
	config := rest.CopyConfig(o.REST)
	// The API server's own fairness paces the writes, which come in a burst if every pool is lost at once.
	config.QPS = -1
	mgr, err := manager.New(config, manager.Options{
		Cache:                         cache.Options{DefaultTransform: trim},
		LeaderElection:                o.LeaderElection,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       metav1.NamespaceSystem,
		LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress:        o.ProbeAddress,
		Metrics:                       metricsserver.Options{BindAddress: off},
	})
	if err != nil {
		return fmt.Errorf("setting up the controller: %w", err)
	}
	metrics := newMetrics()
	if err := serveMetrics(mgr, o.MetricsAddress, metrics.registry); err != nil {
		return fmt.Errorf("serving metrics: %w", err)
	}

	// A later outage of the state store leaves the pod ready: channels would take an unready one for a failed addon.
	var started atomic.Bool
	err = errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("started", func(*http.Request) error {
			if !started.Load() {
				return errors.New("waiting for the state store or for Karpenter's CRDs")
			}
			return nil
		}),
		mgr.Add(onEveryReplica(func(ctx context.Context) error {
			err := start(ctx, mgr, o, metrics)
			if ctx.Err() != nil {
				return nil
			}
			started.Store(err == nil)
			return err
		})),
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// serveMetrics stands in for the manager's own server, which does not tell which free port it took.
func serveMetrics(mgr manager.Manager, address string, registry prometheus.Gatherer) error {
	if address == off || address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(prometheus.Gatherers{registry, runtimemetrics.Registry}, promhttp.HandlerOpts{}))
	return mgr.Add(&manager.Server{Name: "metrics", Listener: listener, Server: &http.Server{Handler: mux, ReadHeaderTimeout: 30 * time.Second}})
}

// onEveryReplica is a manager.Runnable that does not wait for leadership.
type onEveryReplica func(context.Context) error

func (f onEveryReplica) Start(ctx context.Context) error { return f(ctx) }

func (onEveryReplica) NeedLeaderElection() bool { return false }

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

// trim cuts an object down to what the operator reads before it is cached. Whole, 5,000 nodes and their claims
// would take several times the memory of everything else.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		return &corev1.Node{ObjectMeta: trimMeta(o, identityLabels...), Spec: corev1.NodeSpec{ProviderID: o.Spec.ProviderID}}, nil
	case *karpv1.NodeClaim:
		claim := &karpv1.NodeClaim{ObjectMeta: trimMeta(o, karpv1.NodePoolLabelKey), Status: karpv1.NodeClaimStatus{ProviderID: o.Status.ProviderID}}
		if api.ClaimIs(o, karpv1.ConditionTypeDrifted) {
			claim.Status.Conditions = []status.Condition{{Type: karpv1.ConditionTypeDrifted, Status: metav1.ConditionTrue}}
		}
		return claim, nil
	case *unstructured.Unstructured:
		delete(o.Object, "status")
		managers := o.GetManagedFields()
		for i := range managers {
			managers[i] = metav1.ManagedFieldsEntry{Manager: managers[i].Manager, Operation: managers[i].Operation}
		}
		o.SetManagedFields(managers)
	}
	return object, nil
}

func trimMeta(o metav1.Object, labelKeys ...string) metav1.ObjectMeta {
	labels := map[string]string{}
	for _, k := range labelKeys {
		if value, found := o.GetLabels()[k]; found {
			labels[k] = value
		}
	}
	return metav1.ObjectMeta{Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(), Labels: labels}
}
