// Package controller is the program that the command "controller" runs in a cluster. It keeps the NodeClasses and NodePools
// as the last update published them. On some clouds it also labels Karpenter's nodes, and deletes the stopped instances that Karpenter leaves.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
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
