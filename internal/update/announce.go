package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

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
	// newCA holds the groups whose nodes go once the control plane has rolled with other CA certificates.
	newCA sets.Set[string]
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
	advice, newCA, err := review(ctx, p, in.Old.Manifest)
	if err != nil {
		return current, err
	}
	current = planned{observed: seen, Result: *result, newCA: newCA}
	if p.history.Damaged != nil {
		seen.notes = append(seen.notes, fmt.Sprintf("The history starts anew, and no longer knows which versions were rolled back, as %v.", p.history.Damaged))
	}
	current.Notes = slices.Concat(seen.notes, advice.Notes, holdNotes(p, current), hibernationNotes(p, current), lo.Map(seen.edits, editNote))
	if seen.unchecked != nil {
		current.Unchecked = fmt.Sprintf("The NodePools and NodeClasses in the cluster were not compared with the published ones: %v", seen.unchecked)
		current.Notes = append(current.Notes, current.Unchecked+".")
	} else if p.API == nil && p.Tried != nil && seen.unreachable == nil && len(in.Old.Manifest.Groups) > 0 {
		current.Notes = append(current.Notes, fmt.Sprintf("Changes made in the cluster were not looked for: %v.", p.Tried))
	}
	current.Overwritten = seen.state.Record.Overwritten(p.stored, p.managers())

	isNews := earlier == nil || !sameEffect(earlier.Plan, current.Plan)
	current.Forecast(p.graph.Model.Cluster, p.InstanceGroups, func(change forecast.Change, losing ...string) ops.Forecasts {
		switch {
		case !isNews:
			return earlier.Forecasts()
		case p.NoCluster || p.failure != nil:
			return nil
		case seen.live == nil:
			return ops.UnknownForecasts(cmp.Or(seen.unreachable, errors.New("the API server was not asked")), losing...)
		}
		return forecast.OfCluster(ctx, &live.Fleet{Clientset: p.Clientset, Driver: p.driver, Cluster: change.Cluster, KopsCloud: p.Cloud, API: p.API}, change, losing...)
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
	refusals = append(refusals, checkRolledBack(p, in.Old.Manifest)...)
	current.refusals, p.findings = refusals, append(p.findings, warnings...)
	// A change that must wait for the control plane is only a note in a preview. An error would stop reconcile, which rolls the control plane first.
	if !p.dryRun() && len(refusals)+len(advice.TooEarly) > 0 {
		return current, slices.Concat(p.Findings(), refusals, advice.TooEarly)
	}
	return current, nil
}

// review asks the driver what the changes to the groups' classes need or cause elsewhere, and notes which groups are paused.
func review(ctx context.Context, p *Prepared, old *published.Manifest) (_ cloud.Advice, newCA sets.Set[string], _ error) {
	var changes []cloud.ClassChange
	newCA = sets.New[string]()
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
					return cloud.Advice{}, nil, err
				}
				was = trustedCA(was)
				change.CAChanges = was != "" && certificates != "" && was != certificates
			case was != is:
				was, is = trustedCA(was), trustedCA(is)
				change.CAChanges = was != "" && was != is
			}
		}
		if changes = append(changes, change); change.CAChanges {
			newCA.Insert(group.Name)
		}
	}
	advice, err := p.driver.ReviewChanges(ctx, p.graph.Graph, changes)
	advice.Notes = append(advice.Notes, p.addon.Manifest.PauseNotes()...)
	return advice, newCA, err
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

// newProfileNotes names the groups whose instance profile is new to the cluster. diff uses it in place of review, which needs a state store.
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

// fromOtherRelease returns planner.Input's OtherRelease.
func fromOtherRelease(ctx context.Context, p *Prepared, old *published.Manifest) (map[string][]string, error) {
	groups := lo.Filter(p.InstanceGroups, func(ig *kops.InstanceGroup, _ int) bool {
		before, after := old.Groups[ig.Name], p.addon.Manifest.Groups[ig.Name]
		return p.addon.Configs[ig.Name] != nil && before != nil && after != nil && before.NodeClass != nil && !before.WrittenByStock() &&
			api.RenderingOf(after.NodeClass) == api.Rendering && !slices.Contains([]string{api.Rendering, settings.CompatibilityKops137}, api.RenderingOf(before.NodeClass))
	})
	ours, _ := strconv.Atoi(api.Rendering)
	for _, ig := range groups {
		// A rendering that is no number is an old one.
		if theirs, _ := strconv.Atoi(api.RenderingOf(old.Groups[ig.Name].NodeClass)); theirs > ours {
			return nil, fmt.Errorf("a newer release of kops-karpenter has published group %s (rendering %d, and this release has %d). Use that release", ig.Name, theirs, ours)
		}
	}
	if len(groups) == 0 || p.restored != nil {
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
