package cloudup

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Spec is a whole cluster as the user wrote it.
type Spec struct {
	Cluster        *kops.Cluster
	InstanceGroups []*kops.InstanceGroup
	SSHPublicKeys  [][]byte
	// AdditionalObjects are the other objects that kOps would store with the cluster.
	AdditionalObjects []*unstructured.Unstructured
}

// RenderResult is what an update would publish.
type RenderResult struct {
	// Objects are the NodeClasses and NodePools, by group.
	Objects []*unstructured.Unstructured
	// Findings holds the warnings and notes.
	Findings finding.List
	// StandIns describes the values that the simulated cloud made up.
	StandIns []string
	// Files holds the files by their place in the cluster's folder, less keys, secrets and what only a rollback reads. Render leaves it nil.
	Files map[string][]byte
}

// Render returns the NodeClasses and NodePools of a spec. It runs the code of Apply on a simulated cloud,
// with no credentials and no network, and gives the same bytes for the same spec. For bad input the error is a finding.List.
//
// kOps keeps its HTTP client and its file systems in globals, which the simulation takes over while it runs.
// So Render must not run at the same time as other code that uses kOps or http.DefaultClient.
func Render(ctx context.Context, spec Spec) (*RenderResult, error) {
	return renderSimulated(ctx, spec, false)
}

// RenderFiles is Render, and also returns every file that an update would write to the state store.
func RenderFiles(ctx context.Context, spec Spec) (*RenderResult, error) {
	return renderSimulated(ctx, spec, true)
}

// RenderCluster is RenderFiles for a cluster in a real state store and cloud. It writes to neither.
func RenderCluster(ctx context.Context, options ApplyOptions) (*RenderResult, error) {
	return renderWith(ctx, options, true)
}

// Validate returns all the findings about a spec that can be made without its cloud. It runs as Render does.
func Validate(ctx context.Context, spec Spec) finding.List {
	if spec.Cluster == nil {
		return finding.List{{Severity: finding.Error, Cause: sim.ErrNoCluster.Error(), Remedy: "Set Spec.Cluster"}}
	}
	if !spec.Cluster.Spec.Karpenter.IsEnabled() && !slices.ContainsFunc(spec.InstanceGroups, api.IsKarpenter) {
		return nil
	}
	result, err := Render(ctx, spec)
	if err != nil {
		return asFindings(spec.Cluster, err)
	}
	return result.Findings
}

// asFindings blames the spec for a failure in the simulation, where nothing else can be at fault.
func asFindings(cluster *kops.Cluster, err error) finding.List {
	var findings finding.List
	if !errors.As(err, &findings) {
		findings.For(api.KindCluster, cluster.Name).Error("spec", err.Error(), "")
	}
	return findings
}

func renderSimulated(ctx context.Context, spec Spec, withFiles bool) (*RenderResult, error) {
	world, options, err := simulate(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer world.Close()
	if err := world.AssumeLoadBalancer(ctx); err != nil {
		return nil, err
	}
	result, err := renderWith(ctx, options, withFiles)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, asFindings(spec.Cluster, err)
	}
	world.RestoreStores(result.Files)
	result.StandIns = world.StandIns()
	return result, nil
}

func renderWith(ctx context.Context, options ApplyOptions, withFiles bool) (*RenderResult, error) {
	options.Target = stock.TargetDryRun
	prepared, err := update.Prepare(ctx, requestFor(options))
	if err != nil {
		return nil, err
	}
	result := &RenderResult{Objects: prepared.Objects(), Findings: prepared.Findings()}
	if withFiles {
		result.Files, err = prepared.Files(ctx)
	}
	return result, err
}
