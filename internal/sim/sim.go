// Package sim is a simulated cloud and state store, made from kOps's cloudmock and seeded from a cluster's spec.
// It needs no credentials, opens no connection, and gives the same answers for the same spec.
package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// World is a simulated cloud that holds only what the spec says already exists, and an empty state store.
type World struct {
	Cloud     cloud.Simulated
	Clientset simple.Clientset
	// Cluster and InstanceGroups are copies of the spec's, with stand-ins for what could not be simulated. The groups are sorted.
	Cluster        *kops.Cluster
	InstanceGroups []*kops.InstanceGroup

	simulator cloud.Simulator
	// architectures holds what the spec tells of each image's architecture.
	architectures map[string]string
	// renamed holds the user's address of each store that was moved, by its stand-in.
	renamed map[string]string
	undo    []func()

	mutex    sync.Mutex
	standIns map[string]bool
}

// ErrNoCluster is the error for a Spec without a Cluster.
var ErrNoCluster = errors.New("the spec has no Cluster")

// Start builds a World. It takes over globals of kOps's and of net/http until Close, so a second call waits for that.
func Start(ctx context.Context, simulators []cloud.Simulator, spec ops.Spec) (_ *World, err error) {
	if spec.Cluster == nil {
		return nil, ErrNoCluster
	}
	w := &World{Cluster: spec.Cluster, architectures: map[string]string{}, renamed: map[string]string{}, standIns: map[string]bool{}}
	if w.simulator, err = cloud.ByID(simulators, spec.Cluster.GetCloudProvider()); err != nil {
		return nil, w.Refuse("spec.cloudProvider", err.Error())
	}
	w.takeGlobals()
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	w.Load(spec.Cluster, spec.InstanceGroups)
	if w.Cloud, err = w.simulator.NewCloud(ctx, w); err != nil {
		return nil, err
	}
	w.assign()
	if err := w.openStore(ctx, spec); err != nil {
		return nil, fmt.Errorf("filling the simulated state store: %w", err)
	}
	return w, nil
}

// Load replaces the World's Cluster and groups, as an edit of the spec would. The cloud and the state store stay as they are.
func (w *World) Load(cluster *kops.Cluster, groups []*kops.InstanceGroup) {
	w.Cluster, w.InstanceGroups = cluster.DeepCopy(), make([]*kops.InstanceGroup, len(groups))
	for i, ig := range groups {
		w.InstanceGroups[i] = ig.DeepCopy()
	}
	slices.SortFunc(w.InstanceGroups, func(a, b *kops.InstanceGroup) int { return strings.Compare(a.Name, b.Name) })
	w.moveStores()
	w.fillNetwork()
	w.guessArchitectures()
	if w.Cloud != nil {
		w.assign()
	}
}

// assign fills in the ranges and the version that kOps picks when it stores a Cluster.
func (w *World) assign() {
	// What fails here fails again in the update, once the checks that can name the field have had their turn.
	_ = cloudup.PerformAssignments(w.Cluster, vfs.Context, w.Cloud)
}

// Close gives the globals back.
func (w *World) Close() {
	for _, undo := range slices.Backward(w.undo) {
		undo()
	}
	w.undo = nil
}

// AssumeLoadBalancer makes the API's load balancer exist, with the addresses that an update would give it.
// It serves a caller that wants the final scripts without running the cloud's tasks.
func (w *World) AssumeLoadBalancer(ctx context.Context) error {
	if w.Cluster.Spec.API.LoadBalancer == nil {
		return nil
	}
	return w.Cloud.AssumeLoadBalancer(ctx)
}

// StandIns describes the values that the World has made up so far.
func (w *World) StandIns() []string {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.Sorted(maps.Keys(w.standIns))
}

func (w *World) Spec() *kops.Cluster { return w.Cluster }

func (w *World) Groups() []*kops.InstanceGroup { return w.InstanceGroups }

func (w *World) Refuse(field, cause string) error {
	var findings finding.List
	findings.For(api.KindCluster, w.Cluster.Name).Error(field, cause, "")
	return findings
}

func (w *World) StandIn(format string, args ...any) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.standIns[fmt.Sprintf(format, args...)] = true
}

// AssumePublished puts an addon with those objects, if there are any, into the state store.
func (w *World) AssumePublished(ctx context.Context, objects []*unstructured.Unstructured) error {
	data, err := addon.MarshalObjects(objects)
	if err != nil || len(objects) == 0 {
		return err
	}
	return w.Clientset.(*clientset).base.Join(api.ManifestPath).WriteFile(ctx, bytes.NewReader(data), nil)
}
