package cloudup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
)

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
	world, options, err := simulate(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer world.Close()
	options.Target = stock.TargetDirect
	first, err := Apply(ctx, options)
	if err != nil {
		return nil, err
	}
	result := &SimulationResult{RenderResult: RenderResult{Objects: first.Objects, Findings: first.Findings}}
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
	options.Target, options.Out = stock.TargetDryRun, &report
	second, err := Apply(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("previewing a second update: %w", err)
	}
	if result.Settled = !second.Changed; second.Changed {
		result.Remaining = report.String()
	}
	result.StandIns = world.StandIns()
	return result, nil
}

// simulate starts a simulated cloud for the spec, and returns the options that apply to it. The caller closes the world.
func simulate(ctx context.Context, spec Spec) (*sim.World, ApplyOptions, error) {
	world, err := sim.Start(ctx, drivers.Simulators(), sim.Spec(spec))
	if err != nil {
		return nil, ApplyOptions{}, err
	}
	return world, ApplyOptions{
		Clientset: world.Clientset, Cloud: world.Cloud, Cluster: world.Cluster, InstanceGroups: world.InstanceGroups, IgnoreKubeletVersionSkew: true,
	}, nil
}
