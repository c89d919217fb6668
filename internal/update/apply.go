// Package update is "update cluster" as a pipeline. Each step is a function that takes the earlier results and returns its own,
// and the steps that compute have a package each below this one.
package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Apply brings the cloud and the state store in line with a cluster's spec. cloudup.Apply describes it.
func Apply(ctx context.Context, request Request) (*Result, error) {
	if request.Target == stock.TargetTerraform && request.GroupFilter != nil {
		return nil, errors.New("the terraform target cannot be limited to some groups: Terraform would delete the rest. Use terraform apply -target")
	}
	prepared, err := Prepare(ctx, request)
	if err != nil {
		return nil, err
	}
	if prepared.graph == nil && request.Store == nil {
		return leaveToKops(ctx, prepared.Options)
	}
	if prepared.graph == nil {
		return nil, fmt.Errorf("specs cannot be stored and applied in one step on %s: store them with replace -f first", request.Cluster.GetCloudProvider())
	}
	if err := checkPublished(ctx, prepared); err != nil {
		return nil, err
	}
	prepared = beforeLoadBalancer(prepared)
	planned, err := announce(ctx, prepared, nil)
	if err != nil {
		return nil, err
	}

	// Nothing has been written so far.
	lease, err := lock(ctx, prepared)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	undo := func(context.Context) error { return nil }
	if request.Store != nil {
		// The specs go first, so that whatever stage 1 makes can be found again if the run dies.
		if undo, err = request.Store(ctx); err != nil {
			return nil, err
		}
	}
	ran, err := runStage1(ctx, prepared, lease)
	if err != nil {
		return nil, err
	}
	if prepared, planned, err = catchUp(ctx, prepared, planned); err != nil {
		if _, refused := errors.AsType[finding.List](err); refused {
			err = cmp.Or(undo(context.WithoutCancel(ctx)), err)
		}
		return nil, err
	}
	files, err := runStage2(ctx, prepared, planned, lease, ran.target)
	if err != nil {
		return nil, err
	}
	if err := finish(ctx, prepared, ran, files); err != nil {
		return nil, err
	}
	return &Result{
		Findings: prepared.Findings(), Objects: prepared.Objects(), Plan: planned.plan, Refusals: planned.refusals,
		Changed: len(files) > 0 || request.Target == stock.TargetDryRun && len(planned.edits) > 0 || kopsgraph.HasChanges(ran.target), Cloud: prepared.Cloud, TaskMap: prepared.graph.Tasks,
	}, nil
}

func leaveToKops(ctx context.Context, o Options) (*Result, error) {
	command := o.graphOptions().Command(o.Cluster.DeepCopy(), kopsgraph.DeepCopies(o.InstanceGroups))
	if _, err := command.Run(ctx); err != nil {
		return nil, err
	}
	return &Result{Changed: kopsgraph.HasChanges(command.Target), Cloud: o.Cloud, TaskMap: command.TaskMap}, nil
}

// checkPublished refuses an addon that must not take the place of the published one.
func checkPublished(ctx context.Context, p *Prepared) (err error) {
	var findings finding.List
	if p.publishes() {
		findings = checkLegacyAddon(p.Cluster, p.InstanceGroups, p.stored)
	}
	if len(findings) == 0 && p.touchesAddon() && !p.IgnoreKubeletVersionSkew && p.ControlPlaneRunningVersion == "" {
		findings, err = checkKubeletSkew(ctx, p.Cluster, p.graph.Base, p.stored, p.addon.Configs)
	}
	if err != nil {
		return err
	}
	return slices.Concat(p.Findings(), findings).Sorted().Err()
}
