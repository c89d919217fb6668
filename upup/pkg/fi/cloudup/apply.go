package cloudup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"k8s.io/klog/v2"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
)

// Apply brings the cloud and the state store in line with a cluster's spec.
//
// Whatever can be refused is refused before the first write; the error is then a finding.List.
// Then it announces its plan, and locks the cluster against other runs.
// Stage 1 runs kOps's tasks, less those of the Karpenter groups. Stage 2 publishes these groups' configs and scripts,
// then the addon, then the channel. A cluster on another cloud that does not use Karpenter is left to kOps.
func Apply(ctx context.Context, options ApplyOptions) (*ApplyResult, error) {
	options.Target = cmp.Or(options.Target, stock.TargetDryRun)
	if options.Out == nil {
		options.Out = io.Discard
	}
	if options.Target == stock.TargetTerraform && options.GroupFilter != nil {
		return nil, errors.New("the terraform target cannot be limited to some groups: Terraform would delete the rest. Use terraform apply -target")
	}
	u, err := prepare(ctx, options)
	if err != nil {
		return nil, err
	}
	if u.graph == nil {
		return u.leaveToStock(ctx)
	}
	if err := u.checkLegacyAddon(); err != nil {
		return nil, err
	}
	if err := u.checkKubeletSkew(ctx); err != nil {
		return nil, err
	}
	if err := u.announcePlan(ctx, false); err != nil {
		return nil, err
	}
	release, err := u.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer release()

	target, err := u.newTarget()
	if err != nil {
		return nil, err
	}
	if err := u.runStage1(ctx, target); err != nil {
		return nil, err
	}
	changed, err := u.runStage2(ctx, target)
	if err != nil {
		return nil, err
	}
	if u.Target == stock.TargetDirect && u.graph.lifecycles.cluster != fi.LifecycleIgnore {
		if err := precreateDNS(ctx, u.graph.model.Cluster, u.Cloud); err != nil {
			klog.Warningf("The cluster may start slowly, because its DNS records could not be created ahead: %v", err)
		}
	}
	if err := target.Finish(u.graph.tasks); err != nil {
		return nil, fmt.Errorf("finishing the %s target: %w", u.Target, err)
	}
	if err := u.printReport(ctx); err != nil {
		return nil, err
	}
	return &ApplyResult{
		Findings: u.allFindings(), Objects: u.objects(), Changed: changed || hasChanges(target), Cloud: u.Cloud, TaskMap: u.graph.tasks,
		Plan: u.plan, Refusals: u.refusals,
	}, nil
}

func (u *update) runStage1(ctx context.Context, target fi.CloudupTarget) error {
	if target.DefaultCheckExisting() {
		if err := u.graph.findDeletions(ctx, u.Cloud); err != nil {
			return err
		}
	}
	return runTasks(u.taskContext(ctx, target, u.graph.tasks), u.patience(), nil)
}

func (u *update) leaveToStock(ctx context.Context) (*ApplyResult, error) {
	command := u.stockCommand(u.Cluster.DeepCopy(), deepCopies(u.InstanceGroups), u.Target)
	if _, err := command.Run(ctx); err != nil {
		return nil, err
	}
	return &ApplyResult{Changed: hasChanges(command.Target), Cloud: u.Cloud, TaskMap: command.TaskMap}, nil
}

func hasChanges(target fi.CloudupTarget) bool {
	dryRun, ok := target.(*fi.CloudupDryRunTarget)
	return ok && dryRun.HasChanges()
}
