package cloudup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/state/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// update is one run of Apply. Its Cluster and InstanceGroups stay as the user wrote them.
type update struct {
	ApplyOptions
	// simulated says that nothing may be fetched, and that no failure heals by waiting.
	simulated bool

	provider cloud.Driver
	renderer *render.Renderer
	facts    provider.Facts
	findings finding.List

	base     vfs.Path
	keystore fi.Keystore
	secrets  fi.SecretStore
	// previous is the addon as it was published when the update began.
	previous *published.Manifest

	// graph is nil on a cloud that is left to kOps, and addon is nil for a cluster without Karpenter.
	graph *graph
	addon *addon
	// report holds what a dry run's target wrote, until its secrets are taken out.
	report bytes.Buffer

	planning
}

// prepare does all that an update can do without writing: it checks the spec, builds the graph, and renders and admits the addon.
func prepare(ctx context.Context, options ApplyOptions) (*update, error) {
	if options.Clientset == nil || options.Cluster == nil {
		return nil, errors.New("the options need a Clientset and a Cluster")
	}
	u := &update{ApplyOptions: options, simulated: sim.IsSimulated(options.Cloud), provider: providerFor(options.Cluster)}
	if err := u.read(ctx); err != nil {
		return nil, err
	}
	if u.renderer, u.findings = checkSpec(u.provider, u.Cluster, u.InstanceGroups); u.renderer == nil && u.findings.HasErrors() {
		return nil, u.allFindings()
	}
	if err := u.connect(); err != nil {
		return nil, u.explain(err)
	}
	if u.provider == nil {
		return u, nil
	}
	u.checkDisabling()
	if u.GroupFilter != nil && !slices.ContainsFunc(u.InstanceGroups, u.selected) {
		u.reportCluster().Warning("", "the update is limited to groups that the cluster does not have", "Check the names and roles")
	}
	views, err := u.groupViews(ctx)
	if err == nil {
		err = u.buildGraph(ctx, views)
	}
	if err == nil && u.Cluster.Spec.Karpenter.IsEnabled() {
		err = u.buildAddon(ctx, views)
	}
	if err != nil {
		return nil, u.explain(err)
	}
	if findings := u.allFindings(); findings.HasErrors() {
		return nil, findings
	}
	return u, nil
}

// read takes the published addon before the groups, so that a run that read an older spec also saw an older addon.
func (u *update) read(ctx context.Context) (err error) {
	if u.base, err = u.Clientset.ConfigBaseFor(u.Cluster); err != nil {
		return fmt.Errorf("finding the cluster's folder in the state store: %w", err)
	}
	if u.previous, err = published.ReadManifest(ctx, u.base); err != nil {
		return err
	}
	if u.InstanceGroups == nil {
		if u.InstanceGroups, err = store.Groups(ctx, u.Clientset, u.Cluster); err != nil {
			return err
		}
	}
	if u.keystore, err = u.Clientset.KeyStore(u.Cluster); err != nil {
		return fmt.Errorf("opening the key store: %w", err)
	}
	if u.secrets, err = u.Clientset.SecretStore(u.Cluster); err != nil {
		return fmt.Errorf("opening the secret store: %w", err)
	}
	return nil
}

func (u *update) connect() (err error) {
	if u.Cloud == nil {
		if u.Cloud, err = stock.BuildCloud(u.Cluster); err != nil {
			return fmt.Errorf("connecting to the cloud: %w", err)
		}
	}
	u.Cloud = remembering(u.Cloud)
	return nil
}

// explain prefers the findings to an error that is most likely their consequence.
func (u *update) explain(err error) error {
	if findings := u.allFindings(); findings.HasErrors() {
		return findings
	}
	return err
}

// checkDisabling refuses to turn Karpenter off under its pools: channels uninstalls nothing, so they would run on unseen.
func (u *update) checkDisabling() {
	if u.Cluster.Spec.Karpenter.IsEnabled() {
		return
	}
	for name := range u.previous.Groups {
		u.reportCluster().Error("spec.karpenter.enabled", "is off, while the NodePool of the group "+name+" is still published and its nodes would run on",
			"Turn it back on, remove the group and update, and then turn it off")
	}
}

func (u *update) selected(ig *kops.InstanceGroup) bool {
	return u.GroupFilter == nil || u.GroupFilter(ig)
}

func (u *update) reportCluster() finding.Reporter { return u.findings.For(kindCluster, u.Cluster.Name) }

func (u *update) allFindings() finding.List {
	if u.addon == nil {
		return u.findings.Sorted()
	}
	return withoutRepeats(u.findings, u.addon.findings).Sorted()
}

func (u *update) objects() []*unstructured.Unstructured {
	if u.addon == nil {
		return nil
	}
	return u.addon.manifest.GroupObjects()
}

// withoutRepeats joins two lists, less the errors of the second about a field that has one in the first.
func withoutRepeats(first, second finding.List) finding.List {
	type place struct{ object, field string }
	refused := map[place]bool{}
	for _, f := range first {
		if f.Severity == finding.Error {
			refused[place{f.Object, f.Field}] = true
		}
	}
	return slices.Concat(first, slices.DeleteFunc(slices.Clone(second), func(f finding.Finding) bool { return refused[place{f.Object, f.Field}] }))
}
