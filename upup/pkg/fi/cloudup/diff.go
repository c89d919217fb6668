package cloudup

import (
	"bytes"
	"context"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// DiffResult is the plan for a change of spec.
type DiffResult struct {
	Plan *Plan
	// Findings holds the warnings and notes about the new spec.
	Findings finding.List
	// Refusals holds the errors with which an update would ask for consent.
	Refusals finding.List
}

// OldSpecError is the error of Diff when the fault is in the spec that it starts from.
type OldSpecError struct{ Err error }

func (e *OldSpecError) Error() string { return "in the old spec: " + e.Err.Error() }
func (e *OldSpecError) Unwrap() error { return e.Err }

// Diff returns the plan for updating a cluster from one spec to another, without knowing its nodes. It runs as Render does.
// The new spec is admitted as an update of the old one, so a change that an update would refuse is an error.
func Diff(ctx context.Context, from, to Spec) (*DiffResult, error) {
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
	after, err := prepareSimulated(ctx, to, before.Manifest(), nil)
	if err != nil {
		return nil, err
	}
	p, err := update.Compare(ctx, before, after)
	if err != nil {
		return nil, err
	}
	return &DiffResult{Plan: p, Findings: after.Findings(), Refusals: p.Refusals(planner.Consent{}, func(string) bool { return false })}, nil
}

// prepareSimulated prepares an update on a simulated cloud whose store holds the manifest, if there is one.
func prepareSimulated(ctx context.Context, spec Spec, stored *published.Manifest, static map[string]bool) (*update.Prepared, error) {
	world, options, err := simulate(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer world.Close()
	if err := world.AssumeLoadBalancer(ctx); err != nil {
		return nil, err
	}
	if stored != nil && len(stored.Groups) > 0 {
		data, err := addon.MarshalObjects(stored.GroupObjects())
		if err != nil {
			return nil, err
		}
		base, err := world.Clientset.ConfigBaseFor(world.Cluster)
		if err == nil {
			err = base.Join(api.ManifestPath).WriteFile(ctx, bytes.NewReader(data), nil)
		}
		if err != nil {
			return nil, fmt.Errorf("filling the simulated state store: %w", err)
		}
	}
	options.Target = stock.TargetDryRun
	request := requestFor(options)
	request.Static = static
	return update.Prepare(ctx, request)
}
