package update

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func sameEffect(a, b *ops.Plan) bool {
	return slices.EqualFunc(a.Groups, b.Groups, func(a, b ops.GroupPlan) bool {
		return a.Name == b.Name && a.Action == b.Action && a.ReplacesNodes == b.ReplacesNodes && a.RemovesNodes == b.RemovesNodes && a.ByRelease == b.ByRelease
	})
}

// inspect compares the store with all that stage 2 would write but the channel.
func inspect(ctx context.Context, p *Prepared) (*published.State, error) {
	files, err := p.addon.files()
	if err != nil {
		return nil, err
	}
	return files.Inspect(ctx, p.graph.Base, p.stored, p.managers())
}

// planned is what an update has found out and announced about its effect. Plan is nil if it has none.
type planned struct {
	observed
	planner.Result
	refusals finding.List
}

// announce works out the plan, shows it, and fails if it needs consent that was not given.
// The first plan allows for what stage 1 is about to do. One that follows an earlier is shown only if its effect differs.
func announce(ctx context.Context, p *Prepared, earlier *planned) (current planned, err error) {
	if !p.publishes() {
		return current, nil
	}
	var before *observed
	if earlier != nil {
		before = &earlier.observed
	}
	seen, in, err := observe(ctx, p, before)
	if err != nil {
		return current, err
	}
	result, err := planner.Compute(in)
	if err != nil {
		return current, err
	}
	advice, err := review(ctx, p, in.Old.Manifest)
	if err != nil {
		return current, err
	}
	current = planned{observed: seen, Result: *result}
	current.Notes = slices.Concat(seen.notes, advice.Notes, lo.Map(seen.edits, editNote))
	current.Overwritten = seen.state.Record.Overwritten(p.stored, p.managers())

	isNews := earlier == nil || !sameEffect(earlier.Plan, current.Plan)
	current.Forecast(p.graph.Model.Cluster, p.InstanceGroups, func(change forecast.Change, losing ...string) ops.Forecasts {
		switch {
		case !isNews:
			return earlier.Forecasts()
		case p.NoCluster:
			return nil
		case seen.unreachable != nil:
			return ops.UnknownForecasts(errors.New("the cluster could not be asked"), losing...)
		}
		return forecast.OfCluster(ctx, &live.Fleet{Driver: p.driver, Cluster: change.Cluster, KopsCloud: p.Cloud, API: p.API}, change, losing...)
	})
	if err := ctx.Err(); err != nil {
		return current, err
	}
	if isNews {
		if earlier != nil {
			current.Notes = append(current.Notes, "This plan replaces the one above: the cloud resources are now up to date, and the nodes' scripts depend on them.")
		}
		if err := progress.From(ctx).Announce(current.Plan); err != nil {
			return current, err
		}
	}

	refusals, warnings := current.Refusals(p.Consent, func(name string) bool {
		ig := api.GroupNamed(p.addon.input.Nodes.Groups, name)
		return ig != nil && p.addon.input.Renderer.Compatible(ig)
	})
	current.refusals, p.findings = refusals, append(p.findings, warnings...)
	// A preview does not refuse what comes too early, and has the plan's note instead. Else it would stop reconcile, which keeps the order.
	if !p.dryRun() && len(refusals)+len(advice.TooEarly) > 0 {
		return current, slices.Concat(p.Findings(), refusals, advice.TooEarly)
	}
	return current, nil
}

// review asks the driver what the changes to the groups' classes need or cause elsewhere, and notes which groups are paused.
func review(ctx context.Context, p *Prepared, old *published.Manifest) (cloud.Advice, error) {
	var changes []cloud.ClassChange
	storedCA := sync.OnceValues(func() (string, error) { return caCertificates(ctx, p) })
	for _, group := range p.addon.Manifest.SortedGroups() {
		change := cloud.ClassChange{Group: group.Name, New: group.NodeClass}
		if before := old.Groups[group.Name]; before != nil {
			change.Old = before.NodeClass
			switch was, is := before.Script(), group.Script(); {
			case p.addon.Scripts[group.Name] == nil:
				// The update leaves the group out, and the control plane gets the new certificates all the same.
				certificates, err := storedCA()
				if err != nil {
					return cloud.Advice{}, err
				}
				was = trustedCA(was)
				change.CAChanges = was != "" && certificates != "" && was != certificates
			case was != is:
				was, is = trustedCA(was), trustedCA(is)
				change.CAChanges = was != "" && was != is
			}
		}
		changes = append(changes, change)
	}
	advice, err := p.driver.ReviewChanges(ctx, p.graph.Graph, changes)
	advice.Notes = append(advice.Notes, p.addon.Manifest.PauseNotes()...)
	return advice, err
}

// caCertificates returns the certificates that a script would trust if it were rendered now.
func caCertificates(ctx context.Context, p *Prepared) (string, error) {
	keys, err := p.Clientset.KeyStore(p.graph.Model.Cluster)
	if err != nil {
		return "", fmt.Errorf("opening the key store: %w", err)
	}
	keyset, err := keys.FindKeyset(ctx, fi.CertificateIDCA)
	if err != nil {
		return "", fmt.Errorf("reading the cluster's CA: %w", err)
	}
	certificates, err := cmp.Or(keyset, &fi.Keyset{}).ToCertificateBytes()
	return string(certificates), err
}

// newProfileNotes stands in for a part of review where there is no state store to ask. It names the groups whose instance profile is new to the cluster.
func newProfileNotes(before, after *Prepared) (notes []string) {
	if after.driver.Traits().Fields.Path("iam.profile") == "" {
		return nil
	}
	profileOf := func(ig *kops.InstanceGroup) string { return fi.ValueOf(fi.ValueOf(ig.Spec.IAM).Profile) }
	for _, ig := range api.KarpenterGroups(after.InstanceGroups) {
		if !slices.ContainsFunc(before.InstanceGroups, func(old *kops.InstanceGroup) bool { return old.Spec.Role.HasNode() && profileOf(old) == profileOf(ig) }) {
			notes = append(notes, fmt.Sprintf(`The control plane must roll before the group %s, unless kops-controller admits the role of its instance profile already. `+
				`"reconcile cluster --yes" keeps that order.`, ig.Name))
		}
	}
	return notes
}

func trustedCA(script string) string {
	return fi.ValueOf(published.ParseBootConfig(script).ConfigServer).CACertificates
}

// driftDelay is how long channels and Karpenter may take to mark the nodes that a change has put out of date.
const driftDelay = 5 * time.Minute

// keepHistory adds to what stage 2 writes the specs of this update, and the running version of each group whose nodes it replaces.
func keepHistory(ctx context.Context, p *Prepared, current planned) (err error) {
	h := published.History{Manifest: p.addon.Manifest, Sources: map[string]published.Source{}, Replacing: current.WouldReplace(), Now: p.Now()}
	cluster, err := kopscodecs.ToVersionedJSON(p.Cluster)
	for _, ig := range p.InstanceGroups {
		if err == nil && p.addon.Configs[ig.Name] != nil {
			source := published.Source{Cluster: cluster}
			source.InstanceGroup, err = kopscodecs.ToVersionedJSON(ig)
			h.Sources[ig.Name] = source
		}
	}
	if err != nil {
		return fmt.Errorf("keeping the spec for a rollback: %w", err)
	}
	h.RolledOut = func(group string, replaced time.Time) bool {
		// Where the nodes cannot be seen, the version that is known to have run is the safer one to keep.
		return current.live != nil && !slices.ContainsFunc(current.live.Claims, func(claim *karpv1.NodeClaim) bool {
			unmarked := claim.CreationTimestamp.Time.Before(replaced) && h.Now.Sub(replaced) < driftDelay
			return claim.DeletionTimestamp == nil && fi.ValueOf(claim.Spec.NodeClassRef).Name == group &&
				(unmarked || api.ClaimIs(claim, karpv1.ConditionTypeDrifted))
		})
	}
	return current.state.WantHistory(ctx, p.graph.Base, h)
}

// fromOtherRelease returns plan.Input's OtherRelease.
func fromOtherRelease(ctx context.Context, p *Prepared, old *published.Manifest) (map[string][]string, error) {
	groups := lo.Filter(p.InstanceGroups, func(ig *kops.InstanceGroup, _ int) bool {
		before, after := old.Groups[ig.Name], p.addon.Manifest.Groups[ig.Name]
		return p.addon.Configs[ig.Name] != nil && before != nil && after != nil && before.NodeClass != nil && !before.WrittenByStock() &&
			api.RenderingOf(after.NodeClass) == api.Rendering && !slices.Contains([]string{api.Rendering, settings.CompatibilityKops137}, api.RenderingOf(before.NodeClass))
	})
	if len(groups) == 0 || p.addonOnly {
		return nil, nil
	}
	sources, err := published.ReadSources(ctx, p.graph.Base, old)
	if err != nil {
		return nil, err
	}
	edited := map[string][]string{}
	for _, ig := range groups {
		ofGroup, groupErr := changedSince(sources[ig.Name].InstanceGroup, ig)
		ofCluster, clusterErr := changedSince(sources[ig.Name].Cluster, p.Cluster)
		if err := errors.Join(groupErr, clusterErr); err != nil {
			return nil, err
		}
		edited[ig.Name] = slices.Concat(ofGroup, ofCluster)
	}
	return edited, nil
}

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
	// notes say what could not be seen.
	notes []string
}

// observe gathers the planner's input. After stage 1 it is given what it found before, so as not to ask again what cannot have changed.
func observe(ctx context.Context, p *Prepared, earlier *observed) (seen observed, in planner.Input, err error) {
	if earlier != nil {
		seen.facts, seen.unreachable = earlier.facts, earlier.unreachable
	} else if p.API == nil {
		seen.unreachable = errors.New("there is no way to reach the cluster")
	}
	if seen.state, err = inspect(ctx, p); err != nil {
		return seen, in, err
	}
	running := seen.state.Baseline()
	if seen.unreachable == nil && len(running.Groups) > 0 {
		if seen.edits, err = findEdits(ctx, p, running); err != nil {
			klog.V(2).Infof("Planning without the cluster's NodePools and NodeClasses: %v", err)
		}
	}
	in = planner.Input{
		Driver: p.driver, Default: p.addon.input.Validator.Default, CannotJoin: seen.state.CannotJoin, OldIsUnannounced: seen.state.Announced == nil,
		Old: planner.Side{Manifest: withEdits(running, seen.edits), Configs: seen.state.Configs}, New: p.side(),
	}
	if seen.facts, err = p.driver.PlanFacts(ctx, p.Cloud, planner.Ask(p.driver, in.Old.Manifest, in.New.Manifest), seen.facts); err != nil {
		return seen, in, err
	}
	if in.OtherRelease, err = fromOtherRelease(ctx, p, running); err != nil {
		return seen, in, err
	}
	if earlier == nil && !p.addonOnly && len(running.Groups) > 0 && p.Target != stock.TargetTerraform {
		if in.AddressesChange, err = p.driver.AddressesWillChange(ctx, p.graph.Graph); err != nil {
			return seen, in, err
		}
	}
	claims, instances := in.Needs()
	if claims {
		seen.readClaims(ctx, p, running)
	}
	if instances {
		in.Instances = seen.countInstances(ctx, p)
	}
	in.Facts, in.Live = seen.facts, seen.live
	return seen, in, nil
}

func (o *observed) readClaims(ctx context.Context, p *Prepared, running *published.Manifest) {
	if o.unreachable == nil {
		var claims []*karpv1.NodeClaim
		if claims, o.unreachable = p.API.Claims(ctx); o.unreachable == nil {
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
		// Karpenter writes the object's status all the time.
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			seen, err := p.API.Object(ctx, want.GroupVersionKind(), want.GetName())
			if err == nil {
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
	pools, poolsErr := p.API.Objects(ctx, live.PoolKind)
	classes, err := p.API.Objects(ctx, p.driver.NodeClassKind())
	if err := cmp.Or(poolsErr, err); err != nil {
		return nil, err
	}
	return predicates.Filter(live.Compare(running.GroupObjects(), append(pools, classes...), p.addon.input.Validator.SpecOf), func(c live.Comparison) bool {
		if c.Published == nil || p.successor(c.Published) == nil {
			return false
		}
		return c.Live == nil || len(c.Fields) > 0 && !live.AnnotatedUntil(c.Live).After(time.Now()) && !published.Overridden(c.Published) && !published.Overridden(c.Live)
	}), nil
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
	return published.NewManifest(append(objects, manifest.Controller...))
}

func editNote(edit live.Comparison, _ int) string {
	if edit.Live == nil {
		return published.Key(edit.Published) + " was deleted from the cluster, and is made again."
	}
	return fmt.Sprintf("%s was changed in the cluster (%s), and is set back.", published.Key(edit.Published), strings.Join(edit.Fields, ", "))
}
