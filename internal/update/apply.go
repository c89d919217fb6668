// Package update is "update cluster" as a pipeline: prepare, observe, plan, announce, and then write in two stages.
// Each step is a function that takes the earlier results and returns its own.
package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Apply brings the cloud and the state store in line with a cluster's spec. cloudup.Apply describes it.
func Apply(ctx context.Context, request Request) (*ops.UpdateResult, error) {
	if request.Target == stock.TargetTerraform && request.GroupFilter != nil {
		return nil, errors.New("the terraform target cannot be limited to some groups: Terraform would delete the rest. Use terraform apply -target")
	}
	prepared, err := Prepare(ctx, request)
	if err != nil {
		return nil, err
	}
	if prepared.graph == nil && request.Store == nil {
		return leaveToKops(ctx, prepared.Request)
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
	lock, err := takeLock(ctx, prepared)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	undo := func(context.Context) error { return nil }
	if request.Store != nil {
		// The specs go first, so that whatever stage 1 makes can be found again if the run dies.
		if undo, err = request.Store(ctx); err != nil {
			return nil, err
		}
	}
	// Stage 1 is kOps's tasks, less those of the Karpenter groups. A dry run's target writes a report, with secrets in it.
	var text strings.Builder
	target, err := prepared.graph.NewTarget(&text)
	if err == nil {
		err = prepared.graph.Run(ctx, target, prepared.Retries(prepared.Target), lock)
	}
	if err != nil {
		return nil, err
	}
	if prepared, planned, err = catchUp(ctx, prepared, planned); err != nil {
		if _, refused := errors.AsType[finding.List](err); refused {
			err = cmp.Or(undo(context.WithoutCancel(ctx)), err)
		}
		return nil, err
	}
	files, err := runStage2(ctx, prepared, planned, lock, target)
	if err != nil {
		return nil, err
	}
	if err := prepared.graph.Finish(ctx, target); err != nil {
		return nil, err
	}
	report, err := ops.ParseReport(text.String(), func(task string) ([]string, error) { return prepared.graph.FileVersions(ctx, task) })
	if err != nil {
		return nil, fmt.Errorf("printing the preview: %w", err)
	}
	report.Files, report.Specs = files, request.specChanges
	return &ops.UpdateResult{
		Findings: prepared.Findings(), Objects: prepared.Objects(), Plan: planned.Plan, Refusals: planned.refusals,
		Changed: len(files)+len(report.Specs) > 0 || request.dryRun() && len(planned.edits) > 0 || kopsgraph.HasChanges(target),
		Cluster: prepared.Cluster, Cloud: prepared.Cloud, TaskMap: prepared.graph.Tasks,
	}, progress.From(ctx).Announce(report)
}

func leaveToKops(ctx context.Context, r Request) (*ops.UpdateResult, error) {
	command := r.Command(r.Cluster.DeepCopy(), kopsgraph.DeepCopies(r.InstanceGroups))
	if _, err := command.Run(ctx); err != nil {
		return nil, err
	}
	return &ops.UpdateResult{Changed: kopsgraph.HasChanges(command.Target), Cluster: r.Cluster, Cloud: r.Cloud, TaskMap: command.TaskMap}, nil
}

// checkPublished refuses an addon that must not take the place of the published one.
func checkPublished(ctx context.Context, p *Prepared) (err error) {
	var findings finding.List
	if p.publishes() {
		findings = checkLegacyAddon(p.Cluster, p.InstanceGroups, p.stored)
	}
	if len(findings) == 0 && p.publisher != nobody && !p.IgnoreKubeletVersionSkew && p.ControlPlaneRunningVersion == "" {
		findings, err = checkKubeletSkew(ctx, p.Cluster, p.graph.Base, p.stored, p.addon.Configs)
	}
	if err != nil {
		return err
	}
	return slices.Concat(p.Findings(), findings).Sorted().Err()
}

// takeLock keeps other runs out, and makes sure that none has come between the plan and now. A run that writes neither addon nor spec gets a nil lock.
func takeLock(ctx context.Context, p *Prepared) (*published.Lock, error) {
	if p.publisher != thisProcess && p.Store == nil {
		return nil, nil
	}
	lock, err := published.AcquireLock(ctx, p.graph.Base, p.graph.Model.Cluster)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(lock.Confirm(ctx, p.stored), store.Unchanged(ctx, p.Clientset, p.Cluster.Name, p.SpecDigest)); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

// catchUp renders again after stage 1, which may have made the CA or a load balancer, and looks at the store under the lock.
func catchUp(ctx context.Context, p *Prepared, earlier planned) (*Prepared, planned, error) {
	if p.publisher == nobody || p.dryRun() {
		return p, earlier, nil
	}
	next, current := *p, earlier
	var err error
	if next.addon, err = awaitAddress(ctx, p); err != nil {
		return nil, current, err
	}
	switch err = next.Findings().Err(); {
	case err != nil:
	case next.addon != p.addon:
		current, err = announce(ctx, &next, &earlier)
	case p.publisher == thisProcess:
		current.state, err = inspect(ctx, p)
	}
	return &next, current, err
}

// runStage2 publishes the addon. A dry run returns the files that would change.
func runStage2(ctx context.Context, p *Prepared, current planned, lock *published.Lock, target fi.CloudupTarget) ([]ops.FileChange, error) {
	if p.publisher == nobody {
		return nil, nil
	}
	files, err := p.addonFiles(ctx)
	if err != nil {
		return nil, err
	}
	if p.publisher == kopsChecks || p.publisher == terraform {
		return nil, files.AsTasks(ctx, p.graph, target, p.addon.lifecycle)
	}
	state := current.state
	state.WantChannel(files.ByLocation()[api.ChannelPath])
	if p.publisher == laterRun {
		return lo.Map(state.Changes.Paths(), func(path string, _ int) ops.FileChange {
			return ops.FileChange{Path: path, Old: state.File(path), New: state.Changes[path]}
		}), nil
	}
	if p.Target == stock.TargetDirect {
		if err := keepHistory(ctx, p, current); err != nil {
			return nil, err
		}
	}
	if err := lock.Publish(ctx, state); err != nil {
		return nil, err
	}
	return nil, setBack(ctx, p, current.edits)
}
