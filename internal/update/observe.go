package update

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func listInstances(ctx context.Context, driver cloud.Driver, client fi.Cloud, clusterName string) ([]provider.Instance, error) {
	source, err := driver.Instances(ctx, client, clusterName)
	if err != nil {
		return nil, err
	}
	return source.List(ctx)
}

// caBundles guesses how Karpenter sees the cluster's CA: as the kubeconfig has it, or as the nodes do.
func caBundles(config *rest.Config, manifest *published.Manifest) []string {
	bundles := []string{base64.StdEncoding.EncodeToString(config.CAData)}
	for _, group := range manifest.Groups {
		if ca := trustedCA(group.Script()); ca != "" {
			return append(bundles, base64.StdEncoding.EncodeToString([]byte(ca)))
		}
	}
	return bundles
}

// observed is what a plan starts from: the state store, the cloud and the cluster as they are.
type observed struct {
	state *published.State
	// edits are the objects of this update that someone has changed in the cluster.
	edits []live.Comparison
	// live is nil if the nodes were not seen, and unreachable is why.
	live        *planner.Live
	unreachable error
	facts       cloud.PlanFacts
	// notes say what could not be seen, and unchecked why the objects in the cluster were not compared with the published ones.
	notes     []string
	unchecked error
}

// observe gathers the planner's input. After stage 1 it is given what it found before, so as not to ask again what cannot have changed.
func observe(ctx context.Context, p *Prepared, earlier *observed) (seen observed, in planner.Input, err error) {
	if earlier != nil {
		seen.facts, seen.unreachable = earlier.facts, earlier.unreachable
	}
	if seen.state, err = inspect(ctx, p); err != nil {
		return seen, in, err
	}
	running := seen.state.Baseline()
	if p.API != nil && len(running.Groups) > 0 {
		seen.edits, seen.unchecked = findEdits(ctx, p, running)
	}
	in = planner.Input{
		Driver: p.driver, Default: p.addon.input.Validator.Default, CannotJoin: seen.state.CannotJoin, OldIsUnannounced: seen.state.Announced == nil,
		Old: planner.Side{Manifest: withEdits(running, seen.edits).WithoutHolds(), Configs: seen.state.Configs}, New: p.side(),
		Rollouts: lo.Ternary(p.restored == nil, p.addon.input.rollouts(), nil), Restored: p.restored,
	}
	// A hold is no part of a change.
	in.New.Manifest = in.New.Manifest.WithoutHolds()
	if seen.facts, err = p.driver.PlanFacts(ctx, p.Cloud, planner.Ask(p.driver, in.Old.Manifest, in.New.Manifest), seen.facts); err != nil {
		return seen, in, err
	}
	if in.OtherRelease, err = fromOtherRelease(ctx, p, running); err != nil {
		return seen, in, err
	}
	if earlier == nil && p.restored == nil && len(running.Groups) > 0 && p.Target != stock.TargetTerraform {
		if in.AddressesChange, err = p.driver.AddressesWillChange(ctx, p.graph.Graph); err != nil {
			return seen, in, err
		}
	}
	claims, instances := in.Needs()
	if claims && p.API != nil {
		seen.readClaims(ctx, p, running)
	}
	if instances || claims && seen.live == nil && !p.NoCluster {
		in.Instances = seen.countInstances(ctx, p)
	}
	if mayRun := in.Instances == nil || len(in.Instances) > 0; claims && p.API == nil && seen.unreachable == nil && mayRun {
		if seen.unreachable = errors.New("there is no way to reach the API server"); p.Reach != nil {
			p.API, seen.unreachable = p.Reach()
		}
		seen.readClaims(ctx, p, running)
	}
	in.Facts, in.Live = seen.facts, seen.live
	return seen, in, nil
}

func (o *observed) readClaims(ctx context.Context, p *Prepared, running *published.Manifest) {
	if o.unreachable == nil {
		var claims []*karpv1.NodeClaim
		if claims, o.unreachable = p.API.Claims(ctx); o.unreachable == nil && len(claims) == 0 {
			// A context that leads to another cluster must not pass for a cluster without nodes.
			o.unreachable = p.API.Serves(ctx, live.ClaimKind)
		}
		if o.unreachable == nil {
			o.live = &planner.Live{Claims: claims, CABundles: caBundles(p.API.Config, running), Now: time.Now()}
		}
	}
	if o.unreachable != nil && !p.NoCluster {
		o.notes = append(o.notes, fmt.Sprintf("Nodes were not counted: %v.", o.unreachable))
	}
}

// countInstances returns the cloud's instances by pool, or nil if they cannot be listed.
func (o *observed) countInstances(ctx context.Context, p *Prepared) map[string]int {
	instances, err := p.Instances(ctx, p.driver, p.Cloud, p.Cluster.Name)
	if err != nil {
		o.notes = append(o.notes, fmt.Sprintf("The cloud's instances were not counted: %v.", err))
		return nil
	}
	return lo.CountValuesBy(predicates.Filter(instances, provider.Instance.Alive), func(i provider.Instance) string { return i.NodePool })
}

// successor returns what this update publishes in place of an object, or nil if it drops the object or leaves its group alone.
func (p *Prepared) successor(old *unstructured.Unstructured) *unstructured.Unstructured {
	if group := published.OwnerOf(old); p.addon.Configs[group] != nil {
		for _, object := range p.addon.Manifest.Groups[group].Objects() {
			if published.Key(object) == published.Key(old) {
				return object
			}
		}
	}
	return nil
}

// setBack undoes the edits. Channels would not: it applies an addon only when that changes, and then keeps the fields that others have added.
func setBack(ctx context.Context, p *Prepared, edits []live.Comparison) error {
	if p.Target != stock.TargetDirect {
		return nil
	}
	for _, edit := range edits {
		want := p.successor(edit.Published)
		if err := holdLive(ctx, p, p.addon.Manifest.Groups[published.OwnerOf(want)]); err != nil {
			return err
		}
		// Karpenter writes the object's status all the time.
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			seen, err := p.API.Object(ctx, want.GroupVersionKind(), want.GetName())
			// Somebody may have set it aside while the cloud resources were updated.
			if err == nil && !isSetAside(seen) {
				_, err = live.Restore(ctx, p.API, want, seen, p.addon.input.Validator.SpecOf(want))
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("the update is published, but %s could not be set back in the cluster: %w", published.Key(want), err)
		}
	}
	return nil
}

// findEdits returns the objects of this update that have been changed in the cluster, less those that a user or a run has set aside.
// It returns none while channels has yet to apply the running manifest, as it will then set them itself.
func findEdits(ctx context.Context, p *Prepared, running *published.Manifest) ([]live.Comparison, error) {
	if installed, err := live.InstalledAddon(ctx, p.API); err != nil || installed.ManifestHash != published.HashOfManifest(running.Raw) {
		return nil, err
	}
	var have []*unstructured.Unstructured
	for _, kind := range []schema.GroupVersionKind{live.PoolKind, p.driver.NodeClassKind()} {
		objects, err := p.API.Objects(ctx, kind)
		if err == nil && len(objects) == 0 {
			err = p.API.Serves(ctx, kind)
		}
		if err != nil {
			return nil, err
		}
		have = append(have, objects...)
	}
	return predicates.Filter(live.Compare(running.GroupObjects(), have, p.addon.input.Validator.SpecOf), func(c live.Comparison) bool {
		if c.Published == nil || p.successor(c.Published) == nil {
			return false
		}
		return c.Live == nil || len(c.Fields) > 0 && !published.Overridden(c.Published) && !isSetAside(c.Live)
	}), nil
}

// isSetAside reports whether a user or a run has asked for a live object to stay as it is. The object may be nil.
func isSetAside(object *unstructured.Unstructured) bool {
	return object != nil && (live.AnnotatedUntil(object).After(time.Now()) || published.Overridden(object))
}

// withEdits returns a copy of the manifest in which each edited object has its live spec.
func withEdits(manifest *published.Manifest, edits []live.Comparison) *published.Manifest {
	objects := manifest.GroupObjects()
	for _, edit := range edits {
		if edit.Live != nil {
			object := edit.Published.DeepCopy()
			object.Object["spec"] = edit.Live.Object["spec"]
			objects[slices.Index(objects, edit.Published)] = object
		}
	}
	return published.NewManifest(slices.Concat(objects, manifest.Headroom(), manifest.Controller))
}

func editNote(edit live.Comparison, _ int) string {
	if edit.Live == nil {
		return published.Key(edit.Published) + " was deleted from the cluster, and is made again."
	}
	return fmt.Sprintf("%s was changed in the cluster (%s), and is set back.", published.Key(edit.Published), strings.Join(edit.Fields, ", "))
}
