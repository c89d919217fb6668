// Package sim is a simulated cloud and state store, made from kOps's cloudmock and seeded from a cluster's spec.
// It needs no credentials, opens no connection, and gives the same answers for the same spec.
package sim

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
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

// oneWorld is held while a World has the globals.
var oneWorld sync.Mutex

func (w *World) takeGlobals() {
	oneWorld.Lock()
	w.undo = append(w.undo, oneWorld.Unlock, w.forgetLookups)
	w.forgetLookups()

	swap(w, &vfs.Context, vfs.NewTestingVFSContext())
	swap(w, &http.DefaultClient, &http.Client{Transport: cloud.Transport(w.answerDownload)})
	if featureflag.ImageDigest.Enabled() {
		featureflag.ParseFlags("-ImageDigest")
		w.undo = append(w.undo, func() { featureflag.ParseFlags("+ImageDigest") })
	}
	// kOps would copy these into the control plane's manifests.
	for _, name := range []string{"S3_ENDPOINT", "S3_REGION", "S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY"} {
		if value, set := os.LookupEnv(name); set {
			_ = os.Unsetenv(name) // It fails only for a malformed name.
			w.undo = append(w.undo, func() { _ = os.Setenv(name, value) })
		}
	}
}

func (w *World) forgetLookups() {
	// A stand-in hash that reached a real update would leave its nodes unable to boot.
	kopsgraph.ForgetFileHashes()
	w.simulator.Forget()
}

func swap[T any](w *World, global *T, value T) {
	previous := *global
	*global = value
	w.undo = append(w.undo, func() { *global = previous })
}

// Request returns the request for an update in the World, in which nothing reaches beyond the simulation.
func (w *World) Request(drivers cloud.Registry, options ops.UpdateOptions) update.Request {
	r := update.NewRequest(drivers, options)
	r.Clientset, r.Cloud, r.Cluster, r.InstanceGroups, r.NoCluster = w.Clientset, w.Cloud, w.Cluster, w.InstanceGroups, true
	// kOps would look for its version mark at the real state store's address.
	r.AllowKopsDowngrade = true
	r.Now = func() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }
	// No failure heals by waiting.
	r.Retries = func(cloudup.Target) kopsgraph.Retries { return kopsgraph.Retries{} }
	r.Read, r.EditTasks, r.User = readLocal, keepInMemory, "simulation"
	r.Instances = func(context.Context, cloud.Driver, fi.Cloud, string) ([]provider.Instance, error) { return nil, nil }
	return r
}

func readLocal(context *vfs.VFSContext, location string) ([]byte, error) {
	if strings.Contains(location, "://") && !strings.HasPrefix(location, "file://") {
		return nil, update.ErrOffline
	}
	return update.ReadLocation(context, location)
}

// keepInMemory keeps the tasks from writing to any real address.
func keepInMemory(tasks map[string]fi.CloudupTask) {
	for key, task := range tasks {
		switch task := task.(type) {
		case *fitasks.MirrorKeystore, *fitasks.MirrorSecrets:
			delete(tasks, key)
		case *fitasks.ManagedFile:
			if task.Base != nil {
				task.Base = new(inMemory(*task.Base))
			}
		}
	}
}

// Render returns what an update would publish for a spec. Nothing but the spec can be at fault in a simulation, so the error is a finding.List.
func Render(ctx context.Context, drivers cloud.Registry, simulators []cloud.Simulator, spec ops.Spec, withFiles bool) (*ops.RenderResult, error) {
	w, err := Start(ctx, simulators, spec)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	var result *ops.RenderResult
	if err = w.AssumeLoadBalancer(ctx); err == nil {
		result, err = update.Render(ctx, w.Request(drivers, ops.UpdateOptions{IgnoreKubeletVersionSkew: true}), withFiles)
	}
	switch _, isFindings := errors.AsType[finding.List](err); {
	case ctx.Err() != nil || isFindings:
		return nil, cmp.Or(ctx.Err(), err)
	case err != nil:
		return nil, w.Refuse("spec", err.Error())
	}
	w.RestoreStores(result.Files)
	result.StandIns = w.StandIns()
	return result, nil
}

const kubernetesVersion = "1.35.0"

// answerDownload serves what kOps fetches while it builds a cluster: file hashes, the latest version and the release channel.
func (w *World) answerDownload(request *http.Request) (int, string) {
	switch path := request.URL.Path; {
	case strings.HasSuffix(path, ".sha256"):
		w.StandIn("the hashes of nodeup and of other files that kOps does not know by heart")
		return http.StatusOK, fmt.Sprintf("%x", sha256.Sum256([]byte("stand-in for "+path)))
	case strings.HasSuffix(path, ".txt"):
		w.StandIn("the Kubernetes version, %s", kubernetesVersion)
		return http.StatusOK, "v" + kubernetesVersion
	}
	w.StandIn("the release channel, with its default images and Kubernetes version")
	channel := "spec:\n  kopsVersions:\n  - {range: '>=1.0.0', kubernetesVersion: " + kubernetesVersion + "}\n  images:\n"
	for _, architecture := range []string{amd64, arm64} {
		channel += fmt.Sprintf("  - {name: stand-in/ubuntu-%s, providerID: %s, architectureID: %[1]s}\n", architecture, w.simulator.ID())
	}
	return http.StatusOK, channel
}
