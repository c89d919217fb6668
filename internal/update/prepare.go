package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// Prepared is all of an update that can be had without writing. Its Cluster and InstanceGroups stay as the user wrote them.
type Prepared struct {
	Request
	// stored is the addon as it was published when the update began.
	stored *published.Manifest
	// findings are those of the steps before the groups are rendered.
	findings finding.List

	// driver and graph are nil on a cloud that is left to kOps.
	driver cloud.Driver
	graph  *kopsgraph.Graph
	// addon is nil for a cluster without Karpenter.
	addon     *rendered
	publisher publisher
	// addonOnly says that stage 1 will not run.
	addonOnly bool
}

// rendered is the addon, and what it takes to render it again.
type rendered struct {
	*Addon
	input renderInput
	// files serializes the addon once, if that is needed.
	files     func() (addonFiles, error)
	channel   *kopsgraph.Channel
	lifecycle fi.Lifecycle
}

// Prepare checks the spec, has kOps build its graph, and renders and admits the addon. For bad input the error is a finding.List.
func Prepare(ctx context.Context, request Request) (*Prepared, error) {
	request, stored, err := read(ctx, request)
	if err != nil {
		return nil, err
	}
	driver, unknown := request.Drivers.For(request.Cluster)
	if unknown != nil {
		if err := checkUnknownCloud(unknown, request.Cluster, request.InstanceGroups).Err(); err != nil {
			return nil, err
		}
		request.Cloud, err = cloud.Connect(request.Cloud, request.Cluster)
		return &Prepared{Request: request, stored: stored}, err
	}
	p, findings, err := build(ctx, request, driver, stored)
	// An error is most likely a consequence of what the findings say.
	if err := cmp.Or(findings.Sorted().Err(), err); err != nil {
		return nil, err
	}
	return p, nil
}

// build goes as far as it can, so that all findings come at once.
func build(ctx context.Context, r Request, driver cloud.Driver, stored *published.Manifest) (*Prepared, finding.List, error) {
	renderer, findings := checkSpec(driver, r.Cluster, r.InstanceGroups)
	if renderer == nil && findings.HasErrors() {
		return nil, findings, nil
	}
	client, err := cloud.Connect(r.Cloud, r.Cluster)
	if err != nil {
		return nil, findings, err
	}
	r.Cloud = driver.WrapCloud(client)

	found, err := lookUp(ctx, lookupInput{
		Driver: driver, Cloud: r.Cloud, VFS: r.Clientset.VFSContext(), Renderer: renderer,
		Cluster: r.Cluster, InstanceGroups: r.InstanceGroups, Selects: r.Selects,
	})
	findings = slices.Concat(findings, checkDisabling(r.Cluster, stored), checkFilter(r.Cluster, r.InstanceGroups, r.GroupFilter), found.Findings)
	if err != nil {
		return nil, findings, err
	}
	findings = joinFindings(findings, checkGroups(driver, r.Cloud, r.Cluster, found.Groups))

	graph, err := kopsgraph.Build(ctx, driver, r.Options, r.Cluster, found.Groups)
	if err != nil {
		return nil, findings, err
	}
	if r.EditTasks != nil {
		r.EditTasks(graph.Tasks)
	}
	if r.Cluster.Spec.Karpenter.IsEnabled() && stored.Raw == nil {
		issuer, err := checkIssuer(ctx, graph.Model.Cluster, graph.Base)
		if findings = append(findings, issuer...); err != nil {
			return nil, findings, err
		}
	}
	p := &Prepared{Request: r, stored: stored, findings: findings, driver: driver, graph: graph}
	if r.Cluster.Spec.Karpenter.IsEnabled() {
		p.addon, findings, err = buildAddon(ctx, p, renderer, found)
		p.findings = append(p.findings, findings...)
	}
	return p, p.Findings(), err
}

// buildAddon takes the Karpenter groups out of the graph, and renders the addon for the cloud as it is now.
func buildAddon(ctx context.Context, p *Prepared, renderer *render.Renderer, found lookups) (_ *rendered, findings finding.List, err error) {
	a := rendered{input: renderInput{
		Driver: p.driver, Cluster: p.Cluster, Completed: p.graph.Model.Cluster, InstanceGroups: p.InstanceGroups, Filter: p.GroupFilter,
		Renderer: renderer, Facts: found.Facts, Stored: p.stored, Static: p.Static,
	}}
	if a.channel, err = p.graph.TakeChannel(); err != nil {
		return nil, nil, err
	}
	if a.lifecycle, err = p.graph.AddonLifecycle(); err != nil {
		return nil, nil, err
	}
	p.publisher = choosePublisher(p.Target, a.lifecycle)
	if a.input.Nodes, err = p.graph.TakeNodes(ctx, found.Groups, renderer.Compatible); err != nil {
		return nil, nil, err
	}
	if a.input.Controllers, findings, err = buildControllers(ctx, p.graph, p.driver, p.Cluster, p.Read); err != nil {
		return nil, findings, err
	}
	if a.input.Validator, err = NewValidator(a.input.Controllers); err != nil {
		return nil, findings, fmt.Errorf("reading the addon's CRDs: %w", err)
	}
	current, err := a.refreshed(ctx)
	if err != nil {
		return nil, findings, err
	}
	p.driver.GrantKarpenter(p.graph.Graph, current.Manifest.NodeClasses())
	return current, findings, nil
}

// refreshed returns the addon for the cloud and the key store as they are now. It returns a itself if nothing can differ.
func (a *rendered) refreshed(ctx context.Context) (*rendered, error) {
	stale, err := a.input.Nodes.Refresh(ctx)
	if err != nil || !stale && a.Addon != nil {
		return a, err
	}
	current, err := renderAddon(a.input)
	return a.with(current), err
}

// with returns a copy that publishes another addon.
func (a *rendered) with(other *Addon) *rendered {
	next := *a
	next.Addon = other
	next.files = sync.OnceValues(func() (addonFiles, error) { return serialize(a.input.Cluster.Name, other) })
	return &next
}

// read takes the published addon before the groups, so that a run that read an older spec also saw an older addon.
func read(ctx context.Context, r Request) (Request, *published.Manifest, error) {
	if r.Clientset == nil || r.Cluster == nil {
		return r, nil, errors.New("the options need a Clientset and a Cluster")
	}
	base, err := r.Clientset.ConfigBaseFor(r.Cluster)
	if err != nil {
		return r, nil, fmt.Errorf("finding the cluster's folder in the state store: %w", err)
	}
	stored, err := published.ReadManifest(ctx, base)
	if err == nil && !r.dryRun() && r.SpecDigest == "" {
		r.SpecDigest, err = store.Digest(ctx, r.Clientset, r.Cluster.Name)
	}
	if err == nil && r.InstanceGroups == nil {
		r.InstanceGroups, err = store.Groups(ctx, r.Clientset, r.Cluster)
	}
	return r, stored, err
}
