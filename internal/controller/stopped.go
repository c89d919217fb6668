package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	// sweep is the action of deleting a stopped instance.
	sweep action = "sweep"
	// intervalsPerSweep spares the cloud's quota: by default the instances are listed once a minute.
	intervalsPerSweep = 6
	sweepTimeout      = 5 * time.Minute
)

// sweeper deletes the stopped instances that Karpenter has given up. Their disks would be billed for good.
type sweeper struct {
	// cache holds the nodes and claims, and reader asks the API server.
	cache, reader client.Reader
	source        *source
	instances     func() (provider.Instances, error)
	metrics       *metrics
	// abandoned holds the provider IDs that the last pass found abandoned.
	abandoned sets.Set[string]
}

func addSweeper(mgr manager.Manager, source *source, instances func() (provider.Instances, error), interval time.Duration, metrics *metrics) error {
	s := &sweeper{cache: mgr.GetCache(), reader: mgr.GetAPIReader(), source: source, instances: instances, metrics: metrics}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
			defer cancel()
			if err := s.pass(ctx); err != nil && !errors.Is(err, context.Canceled) {
				metrics.errors.WithLabelValues(stageSweep).Inc()
				log.FromContext(ctx).Error(err, "Looking for stopped instances to delete")
			}
		}, intervalsPerSweep*interval)
		return nil
	}))
}

// pass deletes what the pass before found abandoned too, since an instance also counts as stopped while the cloud deletes it.
func (s *sweeper) pass(ctx context.Context) error {
	earlier := s.abandoned
	s.abandoned = sets.New[string]()
	instances, err := s.instances()
	if err != nil {
		return err
	}
	found, err := s.findAbandoned(ctx, instances)
	for _, instance := range found {
		s.abandoned.Insert(instance.ProviderID)
	}
	doomed := slices.DeleteFunc(found, func(instance provider.Instance) bool { return !earlier.Has(instance.ProviderID) })
	if err != nil || len(doomed) == 0 {
		return err
	}
	if err := s.source.confirmCluster(ctx, s.reader); err != nil {
		return err
	}
	for _, instance := range doomed {
		log.FromContext(ctx).Info("Deleting a stopped instance that has no NodeClaim and no Node", "instance", instance.ID, "group", instance.Group)
	}
	if err := instances.Delete(ctx, doomed); err != nil {
		return err
	}
	s.metrics.writes.WithLabelValues(string(sweep)).Add(float64(len(doomed)))
	return nil
}

// findAbandoned returns the stopped instances of the published groups that no NodeClaim and no Node stands for.
func (s *sweeper) findAbandoned(ctx context.Context, instances provider.Instances) ([]provider.Instance, error) {
	published := s.source.last.Load()
	if published == nil {
		return nil, nil
	}
	all, err := instances.List(ctx)
	if err != nil {
		return nil, err
	}
	claims, nodes := &karpv1.NodeClaimList{}, &corev1.NodeList{}
	if err := errors.Join(s.cache.List(ctx, claims, client.UnsafeDisableDeepCopy), s.cache.List(ctx, nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, fmt.Errorf("listing each NodeClaim and Node: %w", err)
	}
	known := sets.New[string]()
	for i := range claims.Items {
		known.Insert(claims.Items[i].Status.ProviderID)
	}
	for i := range nodes.Items {
		known.Insert(nodes.Items[i].Spec.ProviderID)
	}
	return slices.DeleteFunc(all, func(instance provider.Instance) bool {
		return instance.State != provider.InstanceStopped || published.groups[instance.Group] == nil || known.Has(instance.ProviderID)
	}), nil
}
