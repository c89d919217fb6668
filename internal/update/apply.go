// Package update is "update cluster" as a pipeline: prepare, observe, plan, announce, and then write in two stages.
// Each step is a function that takes the earlier results and returns its own.
package update

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Apply brings the cloud and the state store in line with a cluster's spec. cloudup.Apply describes it.
func Apply(ctx context.Context, request Request) (*ops.UpdateResult, error) {
	if request.Target == stock.TargetTerraform && request.GroupFilter != nil {
		return nil, errors.New("the terraform target cannot be limited to some groups: Terraform would delete the rest. Use terraform apply -target")
	}
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	prepared, err := Prepare(ctx, request.readingAhead(reading))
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
	addDeletions := prepared.graph.FindDeletions(ctx)
	planned, err := announce(ctx, prepared, nil)
	if err := cmp.Or(err, addDeletions()); err != nil {
		return nil, err
	}
	if !request.dryRun() {
		stopReading()
	} else if prepared.publisher == laterRun {
		planned.state.LookForPublic(ctx, prepared.graph.Base)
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
			if undone := undo(context.WithoutCancel(ctx)); undone != nil {
				// As text, so that the findings do not hide the failure.
				err = fmt.Errorf("%s\nThe stored specs could not be put back: %w", err.Error(), undone)
			}
		}
		return nil, err
	}
	if prepared, planned, err = withHolds(ctx, prepared, planned); err != nil {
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
		Changed: len(files)+len(report.Specs) > 0 || request.dryRun() && (len(planned.edits) > 0 || prepared.carriesOn()) || kopsgraph.HasChanges(target),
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
	public, err := state.WantPrivate(ctx, p.graph.Base)
	if err != nil {
		return nil, err
	}
	for _, name := range public {
		progress.Say(ctx, "warning: anyone can read %s in the state store, so the update makes it private again.", name)
	}
	if p.publisher == laterRun {
		return lo.Map(state.Changes.Paths(), func(path string, _ int) ops.FileChange {
			return ops.FileChange{Path: path, Old: state.File(path), New: state.Changes[path]}
		}), nil
	}
	if p.Target == stock.TargetDirect {
		if err := keepVersions(ctx, p, current); err != nil {
			return nil, err
		}
		noteUpdate(p, current)
	}
	if err := lock.Publish(ctx, state); err != nil {
		return nil, err
	}
	return nil, setBack(ctx, p, current.edits)
}

// addressPause is the time between two looks at a load balancer that has no address yet.
const addressPause = 3 * time.Second

// awaitAddress renders the addon for the cloud as stage 1 has left it. Without DNS a script must hold the address of the API's
// load balancer, which a new one may be slow to get.
func awaitAddress(ctx context.Context, p *Prepared) (*rendered, error) {
	deadline := time.Now().Add(p.Retries(p.Target).NotReady)
	for current := p.addon; ; {
		var err error
		if current, err = current.refreshed(ctx); err != nil || !p.publishes() || !lacksAddress(p, current) {
			return current, err
		}
		switch {
		case p.Target != stock.TargetDirect && len(p.stored.Groups) == 0:
			return withoutGroups(current), nil
		case p.Target != stock.TargetDirect:
			return nil, errors.New("the API's load balancer has no private address, so no node could join from the scripts. " +
				"Make the load balancer in an apply of its own, before topology.dns.type becomes None")
		case time.Now().After(deadline):
			return nil, errors.New("the API's load balancer has no private address, so no node could join from the scripts, and they were not published. " +
				"Run the update again once it has one")
		}
		progress.Say(ctx, "Waiting for the API's load balancer to get an address")
		if err := progress.Sleep(ctx, addressPause); err != nil {
			return nil, err
		}
	}
}

// beforeLoadBalancer leaves the groups out of a first run for Terraform, so that its plan does not promise them.
func beforeLoadBalancer(p *Prepared) *Prepared {
	if p.Target != stock.TargetTerraform || !p.publishes() || len(p.stored.Groups) > 0 || !lacksAddress(p, p.addon) {
		return p
	}
	next := *p
	next.addon = withoutGroups(p.addon)
	return &next
}

// withoutGroups returns the addon with Karpenter's controller alone. None of the groups may have been published, or its pools would be pruned.
func withoutGroups(a *rendered) *rendered {
	bare := *a.Addon
	bare.Manifest = &published.Manifest{Controller: a.Manifest.Controller}
	bare.Configs, bare.Scripts, bare.Findings = nil, nil, slices.Clone(a.Findings)
	bare.Findings.For(api.KindCluster, a.input.Cluster.Name).Warning("spec.topology.dns.type",
		"is None and the API's load balancer does not exist yet, so no node could join. This output leaves out the Karpenter groups: "+
			strings.Join(slices.Sorted(maps.Keys(a.Manifest.Groups)), ", "),
		"Run terraform apply, and then the update and terraform apply once more")
	return a.with(&bare)
}

func lacksAddress(p *Prepared, a *rendered) bool {
	if !p.graph.Model.Cluster.UsesLoadBalancerForKopsController() || len(cloud.AddressTasks(p.graph.Tasks)) == 0 {
		return false
	}
	// All scripts hold the same addresses.
	for _, script := range a.Scripts {
		return len(published.ParseBootConfig(string(script)).APIServerIPs) == 0
	}
	return false
}

// ApplyObjects is Apply for a request with Objects. If the update writes, it stores them under its lock.
func ApplyObjects(ctx context.Context, r Request, clusterName string) (*ops.UpdateResult, error) {
	change, err := store.Open(ctx, store.Env{Clientset: r.Clientset, Drivers: r.Drivers, Cloud: r.Cloud}, clusterName)
	if err == nil {
		err = change.SetObjects(clusterName, *r.Objects)
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(change.CheckNames(clusterName, true, true).Err(), change.KeepAssignments()); err != nil {
		return nil, err
	}
	findings, err := change.Check(ctx, store.AsWritten)
	if err := cmp.Or(findings.Err(), err); err != nil {
		return nil, err
	}
	findings = append(findings, change.ErasedAnnotations(r.ShowSecrets)...)
	for _, name := range lo.Without(api.NamesOf(change.Stored.Groups), api.NamesOf(change.Groups)...) {
		findings.For(api.KindInstanceGroup, name).Warning("", "it is stored but not in the files, and stays",
			fmt.Sprintf("To remove it: kops-karpenter delete instancegroup %s --name %s --yes", words.Shell(name), clusterName))
	}
	pending, err := change.Pending()
	if err != nil {
		return nil, err
	}
	r.Clientset, r.Cluster, r.InstanceGroups, r.specChanges = pending.Clientset, pending.Cluster, pending.Groups, pending.Changes
	if r.Cloud, err = change.Cloud(); err != nil {
		return nil, err
	}
	if err := progress.From(ctx).Announce(ops.SpecChanges(pending.Changes)); err != nil {
		return nil, err
	}
	r.AskRunningVersion(ctx)

	stored := false
	undo := func(ctx context.Context) error {
		// Without its Cluster, what has been made for a new one could not be deleted.
		if change.Stored.Cluster == nil {
			return nil
		}
		stored = false
		progress.Say(ctx, "The cloud resources have been updated, but the Karpenter groups are refused, so the stored specs are put back.")
		return change.Undo(ctx)
	}
	if !r.dryRun() {
		r.Store = func(ctx context.Context) (func(context.Context) error, error) {
			err := store.Write(ctx, change)
			stored = err == nil && len(pending.Changes) > 0
			return undo, err
		}
	}
	result, err := Apply(ctx, r)
	if err != nil {
		if stored {
			progress.Say(ctx, "The specs are stored, but not all is applied. Mend the cause and run the command again.")
		}
		return nil, err
	}
	result.Findings = append(result.Findings, findings...)
	return result, nil
}
