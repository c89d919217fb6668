package kopsgraph

import (
	"context"
	"errors"
	"fmt"
	"io"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraform"
	"k8s.io/kops/upup/pkg/fi/cloudup/terraformWriter"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// NewTarget returns the target that the options name. A dry run writes its report to report.
func (g *Graph) NewTarget(report io.Writer) (fi.CloudupTarget, error) {
	direct, project, err := g.driver.Targets(g.Cloud)
	switch name := g.Options.Target; {
	case err != nil || name == stock.TargetDirect:
		return direct, err
	case name == stock.TargetDryRun:
		return fi.NewCloudupDryRunTarget(g.Assets, true, report), nil
	case name != stock.TargetTerraform:
		return nil, fmt.Errorf("unknown target %q", name)
	}
	outputs := map[string]string{"region": g.Cloud.Region(), "cluster_name": g.Model.Cluster.Name}
	if project != "" {
		outputs["project"] = project
	}
	target := terraform.NewTerraformTarget(g.Cloud, project, g.Options.OutDir, g.Model.Cluster.Spec.Target)
	for name, value := range outputs {
		err = errors.Join(err, target.AddOutputVariable(name, terraformWriter.LiteralFromStringValue(value)))
	}
	return target, err
}

// Lock is the right to write. Err answers from memory, and Check asks.
type Lock interface {
	Err() error
	Check(context.Context) error
}

// Run runs the graph's tasks, and those that delete what the spec no longer has. No task starts once the lock is lost.
func (g *Graph) Run(ctx context.Context, target fi.CloudupTarget, retries Retries, lock Lock) error {
	if target.DefaultCheckExisting() {
		if err := g.driver.FindDeletions(ctx, g.Graph); err != nil {
			return fmt.Errorf("looking for resources to delete: %w", err)
		}
	}
	return runTasks(g.TaskContext(ctx, target), g.driver, retries, lock, nil)
}

// Finish does what kOps does after its tasks have run.
func (g *Graph) Finish(ctx context.Context, target fi.CloudupTarget) error {
	if g.Options.Target == stock.TargetDirect && g.ClusterLifecycle != fi.LifecycleIgnore {
		if err := precreateDNS(ctx, g.Model.Cluster, g.Cloud); err != nil {
			progress.Say(ctx, "warning: The cluster may start slowly, because its DNS records could not be created ahead: %v", err)
		}
	}
	if err := target.Finish(g.Tasks); err != nil {
		return fmt.Errorf("finishing the %s target: %w", g.Options.Target, err)
	}
	return nil
}

// HasChanges reports whether the target is a dry run that found something to change.
func HasChanges(target fi.CloudupTarget) bool {
	dryRun, ok := target.(*fi.CloudupDryRunTarget)
	return ok && dryRun.HasChanges()
}
