package controller

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// The stages at which errors are counted.
const (
	stageRead     = "read"
	stageWrite    = "write"
	stageIdentify = "identify"
	stageSweep    = "sweep"
)

type metrics struct {
	registry                                     *prometheus.Registry
	groups, heldGroups, blockedObjects, lastSync prometheus.Gauge
	driftedNodes                                 *prometheus.GaugeVec
	errors, writes                               *prometheus.CounterVec
	// drifted is what driftedNodes was last set to.
	drifted map[string]int
}

func newMetrics() *metrics {
	const prefix = "kops_karpenter_"
	m := &metrics{registry: prometheus.NewRegistry()}
	factory := promauto.With(m.registry)
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	// Each series starts at zero, so that its first rise shows in a rate.
	counter := func(name, help, label string, values ...string) *prometheus.CounterVec {
		counters := factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{label})
		for _, value := range values {
			counters.WithLabelValues(value)
		}
		return counters
	}
	m.groups = gauge("groups", "Karpenter groups that the last update published.")
	m.heldGroups = gauge("held_groups", "Groups that are left to a rolling update or a deletion.")
	m.blockedObjects = gauge("blocked_objects", "Objects that cannot be made as published. A warning Event on each says why.")
	m.lastSync = gauge("last_successful_sync_timestamp_seconds", "When a pass last read the state store and ran to its end.")
	m.driftedNodes = factory.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "drifted_nodes", Help: "NodeClaims that Karpenter marks as drifted."}, []string{"group"})
	m.errors = counter("errors_total", "Failures, by the stage that failed.", "stage", stageRead, stageWrite, stageIdentify, stageSweep)
	m.writes = counter("writes_total", "Objects changed, by what was done.", "action", string(create), string(restore), string(prune), string(label), string(sweep))
	return m
}

// countDrifted sets driftedNodes for each group that has a pool among the live objects.
func (m *metrics) countDrifted(ctx context.Context, cache client.Reader, live map[key]*unstructured.Unstructured) error {
	claims := &karpv1.NodeClaimList{}
	if err := cache.List(ctx, claims, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing each NodeClaim: %w", err)
	}
	byPool, byGroup := map[string]int{}, map[string]int{}
	for i := range claims.Items {
		if claim := &claims.Items[i]; api.ClaimIs(claim, karpv1.ConditionTypeDrifted) {
			byPool[claim.Labels[karpv1.NodePoolLabelKey]]++
		}
	}
	for k, object := range live {
		if k.kind == api.KindNodePool && hasAddonLabels(object) {
			byGroup[published.OwnerOf(object)] += byPool[k.name]
		}
	}
	for group := range m.drifted {
		if _, found := byGroup[group]; !found {
			m.driftedNodes.DeleteLabelValues(group)
		}
	}
	for group, count := range byGroup {
		m.driftedNodes.WithLabelValues(group).Set(float64(count))
	}
	m.drifted = byGroup
	return nil
}
