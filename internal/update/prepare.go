package update

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/render"
)

// Prepared is all of an update that can be had without writing. Its Cluster and InstanceGroups stay as the user wrote them.
type Prepared struct {
	Request
	past
	// findings are those of the steps before the groups are rendered.
	findings finding.List

	// driver and graph are nil on a cloud that is left to kOps.
	driver cloud.Driver
	graph  *kopsgraph.Graph
	// addon is nil for a cluster without Karpenter.
	addon     *rendered
	publisher publisher
	// restored is nil but in a rollback, which runs no stage 1. It holds when each group's earlier version was replaced.
	restored map[string]time.Time
	// failure is set if the rollback follows a canary that has failed.
	failure *Failure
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
	request, found, err := read(ctx, request)
	if err != nil {
		return nil, err
	}
	return prepare(ctx, request, found)
}

func prepare(ctx context.Context, request Request, found past) (_ *Prepared, err error) {
	driver, unknown := request.Drivers.For(request.Cluster)
	if unknown != nil {
		if err := checkUnknownCloud(unknown, request.Cluster, request.InstanceGroups).Err(); err != nil {
			return nil, err
		}
		request.awaitAPI(ctx)
		request.Cloud, err = request.connect()
		return &Prepared{Request: request, past: found}, err
	}
	p, findings, err := build(ctx, request, driver, found)
	// An error is most likely a consequence of what the findings say.
	if err := cmp.Or(findings.Sorted().Err(), err); err != nil {
		return nil, err
	}
	return p, nil
}

// build goes as far as it can, so that all findings come at once.
func build(ctx context.Context, r Request, driver cloud.Driver, before past) (*Prepared, finding.List, error) {
	renderer, findings := checkSpec(driver, r.Cluster, r.InstanceGroups)
	if renderer == nil && findings.HasErrors() {
		return nil, findings, nil
	}
	stored := kopsgraph.ReadAhead(ctx, r.Clientset, r.Cluster)
	client, err := r.connect()
	if err != nil {
		return nil, findings, err
	}
	r.Cloud = driver.WrapCloud(client)

	found, err := lookUp(ctx, lookupInput{
		Driver: driver, Cloud: r.Cloud, VFS: r.Clientset.VFSContext(), Renderer: renderer,
		Cluster: r.Cluster, InstanceGroups: r.InstanceGroups, Selects: r.Selects,
	})
	findings = slices.Concat(findings, checkDisabling(r.Cluster, before.stored), checkFilter(r.Cluster, r.InstanceGroups, r.GroupFilter), found.Findings)
	if err != nil {
		return nil, findings, err
	}
	findings = joinFindings(findings, checkGroups(driver, r.Cloud, r.Cluster, found.Groups))

	r.awaitAPI(ctx)
	graph, err := kopsgraph.Build(ctx, driver, r.Options, stored, r.Cluster, found.Groups)
	if err != nil {
		return nil, findings, err
	}
	if r.EditTasks != nil {
		r.EditTasks(graph.Tasks)
	}
	if r.Cluster.Spec.Karpenter.IsEnabled() && before.stored.Raw == nil {
		issuer, err := checkIssuer(ctx, graph.Model.Cluster, graph.Base)
		if findings = append(findings, issuer...); err != nil {
			return nil, findings, err
		}
	}
	p := &Prepared{Request: r, past: before, findings: findings, driver: driver, graph: graph}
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
		Renderer: renderer, Facts: found.Facts, Stored: p.stored, Static: p.Static, GoingBack: p.goingBack, NoCanary: p.Target == stock.TargetTerraform,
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
	// A rollback changes no rights, so those that an earlier version needs have to stay.
	p.driver.GrantKarpenter(p.graph.Graph, append(current.Manifest.NodeClasses(), p.classes()...))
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

// Findings returns all findings, the gravest first.
func (p *Prepared) Findings() finding.List {
	if p.addon == nil {
		return p.findings.Sorted()
	}
	return joinFindings(p.findings, p.addon.Findings).Sorted()
}

// Manifest returns what the update publishes, which is nothing for a cluster without Karpenter.
func (p *Prepared) Manifest() *published.Manifest { return p.side().Manifest }

// Objects returns the NodeClasses and NodePools, by group, and then the headroom.
func (p *Prepared) Objects() []*unstructured.Unstructured {
	return append(p.Manifest().GroupObjects(), p.Manifest().Headroom()...)
}

// Files returns every file that the update would write to the cluster's folder, keys and secrets aside.
func (p *Prepared) Files(ctx context.Context) (map[string][]byte, error) {
	if p.graph == nil {
		return nil, nil
	}
	files, err := p.graph.Files(ctx, p.Retries(p.Target))
	if err != nil || p.addon == nil {
		return files, err
	}
	own, err := p.addonFiles(ctx)
	maps.Copy(files, own.ByLocation())
	return files, err
}

// addonFiles returns the files of stage 2. The other addons' tasks must have run.
func (p *Prepared) addonFiles(ctx context.Context) (addonFiles, error) {
	files, err := p.addon.files()
	if err != nil {
		return nil, err
	}
	return files.WithChannel(ctx, p.addon.channel, p.addon.Manifest.Entry(p.driver.Traits().NodeClass))
}

func (p *Prepared) side() planner.Side {
	if p.addon == nil {
		return planner.Side{Manifest: &published.Manifest{}}
	}
	return planner.Side{Manifest: p.addon.Manifest, Configs: p.addon.Configs}
}

// managers tells for each group whether Karpenter manages it. One that a partial update keeps counts as managed.
func (p *Prepared) managers() map[string]bool {
	managed := map[string]bool{}
	for _, ig := range p.InstanceGroups {
		managed[ig.Name] = api.IsKarpenter(ig)
	}
	for name := range p.addon.Manifest.Groups {
		managed[name] = true
	}
	return managed
}

// publisher is who brings the addon in line with the spec.
type publisher int

const (
	// nobody: there is no addon, or the phase skips it.
	nobody publisher = iota
	// kopsChecks: a lifecycle leaves the addon as it is, and kOps's tasks only compare it.
	kopsChecks
	// terraform writes the files that the tasks hand to it.
	terraform
	// laterRun: this one is a dry run.
	laterRun
	thisProcess
)

func choosePublisher(target stock.Target, lifecycle fi.Lifecycle) publisher {
	switch {
	case lifecycle == fi.LifecycleIgnore:
		return nobody
	case lifecycle != fi.LifecycleSync:
		return kopsChecks
	case target == stock.TargetDryRun:
		return laterRun
	case target == stock.TargetTerraform && featureflag.TerraformManagedFiles.Enabled():
		return terraform
	}
	return thisProcess
}

// publishes reports whether the addon changes with the spec, so that there is a plan.
func (p *Prepared) publishes() bool { return p.publisher >= terraform }

// Render returns what an update would publish, and writes nothing.
func Render(ctx context.Context, r Request, withFiles bool) (*ops.RenderResult, error) {
	r.Target = stock.TargetDryRun
	prepared, err := Prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	result := &ops.RenderResult{Objects: prepared.Objects(), Findings: prepared.Findings()}
	if withFiles {
		result.Files, err = prepared.Files(ctx)
	}
	return result, err
}

// Assets returns kOps's list of the container images and the files that a cluster downloads, with those of the addon.
func Assets(ctx context.Context, request Request) ([]*assets.ImageAsset, []*assets.FileAsset, error) {
	request.Target = stock.TargetDryRun
	// Without a mirror, since the files whose hashes are needed may not have been copied to it yet.
	mirrored := request.Cluster.DeepCopy()
	if request.Cluster = mirrored.DeepCopy(); mirrored != nil {
		request.Cluster.Spec.Assets = nil
	}
	p, err := Prepare(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	command := p.Command(mirrored, kopsgraph.DeepCopies(p.InstanceGroups))
	if p.driver != nil {
		command.Cluster, command.InstanceGroups = p.driver.KopsCluster(mirrored), kopsgraph.KopsGroups(p.driver, p.InstanceGroups)
	}
	command.GetAssets = true
	results, err := command.Run(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("listing kOps's assets: %w", err)
	}
	if p.graph != nil {
		// These are the images that kOps does not know of.
		for _, image := range slices.Clone(p.graph.Assets.ImageAssets()) {
			results.AssetBuilder.RemapImage(image.CanonicalLocation)
		}
	}
	return results.AssetBuilder.ImageAssets(), results.AssetBuilder.FileAssets(), nil
}
