package cloudup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/migrate"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

type (
	// Spec is a whole cluster as the user wrote it.
	Spec = ops.Spec
	// RenderResult is what an update would publish.
	RenderResult = ops.RenderResult
	// DiffResult is the plan for a change of spec.
	DiffResult = ops.DiffResult
)

// Render returns the NodeClasses and NodePools of a spec. It runs the code of Apply on a simulated cloud,
// with no credentials and no network, and gives the same bytes for the same spec. For bad input the error is a finding.List.
//
// kOps keeps its HTTP client and its file systems in globals, which the simulation takes over while it runs.
// So Render must not run at the same time as other code that uses kOps or http.DefaultClient.
func Render(ctx context.Context, spec Spec) (*RenderResult, error) {
	return sim.Render(ctx, drivers.All(), drivers.Simulators(), spec, false)
}

// RenderFiles is Render, and also returns every file that an update would write to the state store.
func RenderFiles(ctx context.Context, spec Spec) (*RenderResult, error) {
	return sim.Render(ctx, drivers.All(), drivers.Simulators(), spec, true)
}

// Validate returns all the findings about a spec that can be made without its cloud. It runs as Render does.
func Validate(ctx context.Context, spec Spec) (findings finding.List) {
	if spec.Cluster == nil {
		return finding.List{{Severity: finding.Error, Cause: sim.ErrNoCluster.Error(), Remedy: "Set Spec.Cluster"}}
	}
	if !spec.Cluster.Spec.Karpenter.IsEnabled() && !slices.ContainsFunc(spec.InstanceGroups, api.IsKarpenter) {
		return nil
	}
	result, err := Render(ctx, spec)
	if err == nil {
		return result.Findings
	}
	if !errors.As(err, &findings) {
		findings.For(api.KindCluster, spec.Cluster.Name).Error("spec", err.Error(), "")
	}
	return findings
}

// simulate starts a simulated cloud for the spec, and returns the request for a dry run on it. The caller closes the world.
func simulate(ctx context.Context, spec Spec) (*sim.World, update.Request, error) {
	world, err := sim.Start(ctx, drivers.Simulators(), spec)
	if err != nil {
		return nil, update.Request{}, err
	}
	return world, world.Request(drivers.All(), ops.UpdateOptions{IgnoreKubeletVersionSkew: true}), nil
}

// OldSpecError is the error of Diff when the fault is in the spec that it starts from.
type OldSpecError struct{ Err error }

func (e *OldSpecError) Error() string { return "in the old spec: " + e.Err.Error() }
func (e *OldSpecError) Unwrap() error { return e.Err }

// Diff returns the plan for updating a cluster from one spec to another, without knowing its nodes. It runs as Render does.
// The new spec is admitted as an update of the old one, so a change that an update would refuse is an error.
func Diff(ctx context.Context, from, to Spec) (*DiffResult, error) { return diff(ctx, from, to, nil) }

func diff(ctx context.Context, from, to Spec, snapshot *forecast.Snapshot) (*DiffResult, error) {
	if from.Cluster != nil && to.Cluster != nil && (from.Cluster.Name != to.Cluster.Name || from.Cluster.GetCloudProvider() != to.Cluster.GetCloudProvider()) {
		return nil, fmt.Errorf("the specs are of different clusters: %s on %s, and %s on %s",
			from.Cluster.Name, from.Cluster.GetCloudProvider(), to.Cluster.Name, to.Cluster.GetCloudProvider())
	}
	// Whether a group with no room for nodes has a static pool depends on its past, so it is taken to be of the kind that it is to have.
	static := lo.SliceToMap(to.InstanceGroups, func(ig *kops.InstanceGroup) (string, bool) { return ig.Name, fi.ValueOf(ig.Spec.MinSize) > 0 })
	before, err := prepareSimulated(ctx, from, nil, static)
	if err != nil {
		return nil, &OldSpecError{err}
	}
	after, err := prepareSimulated(ctx, to, before.Objects(), nil)
	if err != nil {
		return nil, err
	}
	return update.Compare(ctx, before, after, snapshot)
}

// prepareSimulated prepares an update on a simulated cloud, for which those objects have been published.
func prepareSimulated(ctx context.Context, spec Spec, objects []*unstructured.Unstructured, static map[string]bool) (*update.Prepared, error) {
	world, request, err := simulate(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer world.Close()
	if err := cmp.Or(world.AssumeLoadBalancer(ctx), world.AssumePublished(ctx, objects)); err != nil {
		return nil, err
	}
	request.Static = static
	return update.Prepare(ctx, request)
}

// SimulationResult is what an update made on the simulated cloud.
type SimulationResult struct {
	RenderResult
	// Resources names what kOps's tasks made in the cloud, as in "AutoscalingGroup/nodes.example.com".
	Resources []string
	// Settled reports that a second update found nothing to change. If it did, Remaining is its report.
	Settled   bool
	Remaining string
}

// Simulate applies a spec to an empty simulated cloud with the direct target, and then previews it again. It runs as Render does.
// kOps's mocks cover less than Render needs: of existing resources they have only the network and its subnets.
func Simulate(ctx context.Context, spec Spec) (*SimulationResult, error) {
	world, preview, err := simulate(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer world.Close()
	direct := preview
	direct.Target = stock.TargetDirect
	first, err := update.Apply(ctx, direct)
	if err != nil {
		return nil, err
	}
	result := &SimulationResult{Objects: first.Objects, Findings: first.Findings}
	for _, key := range slices.Sorted(maps.Keys(first.TaskMap)) {
		// kOps has a package of tasks for each cloud, named after it.
		if strings.HasPrefix(fmt.Sprintf("%T", first.TaskMap[key]), "*"+string(first.Cloud.ProviderID())+"tasks.") {
			result.Resources = append(result.Resources, key)
		}
	}
	if result.Files, err = world.Files(ctx); err != nil {
		return nil, err
	}
	var report strings.Builder
	second, err := update.Apply(progress.Printing(ctx, &report, nil), preview)
	if err != nil {
		return nil, fmt.Errorf("previewing a second update: %w", err)
	}
	result.Settled, result.Remaining, result.StandIns = !second.Changed, lo.Ternary(second.Changed, report.String(), ""), world.StandIns()
	return result, nil
}

// Convert returns the groups that would take over from the pools among the objects or, if there are none, from the cloud groups.
// Of the options it reads the Choice and Pools. It runs as Render does.
func Convert(ctx context.Context, objects ops.Objects, o ops.MigrateOptions) (_ *ops.Migration, err error) {
	if err := o.Complete(); err != nil {
		return nil, err
	}
	request := migrate.Request{Cluster: objects.Cluster, Groups: objects.Groups, Choice: o.Choice, Drivers: drivers.All()}
	request.Render = func(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*RenderResult, error) {
		return Render(ctx, Spec{Cluster: cluster, InstanceGroups: groups})
	}
	switch {
	case len(o.Pools) > 0:
		if request.Objects, err = draft.NamedPools(objects.Additional, o.Pools); err != nil {
			return nil, err
		}
	case o.To == "":
		request.Objects = objects.Additional
		if !slices.ContainsFunc(request.Objects, func(o *unstructured.Unstructured) bool { return strings.HasPrefix(o.GetAPIVersion(), "karpenter.") }) {
			request.To = kops.InstanceManagerKarpenter
		}
	}
	moves, findings, err := migrate.Convert(ctx, request)
	if err != nil {
		return nil, err
	}
	return &ops.Migration{Groups: lo.Map(moves, func(m migrate.Move, _ int) *kops.InstanceGroup { return m.Group }), Findings: findings}, nil
}
