package cloudup

import (
	"bytes"
	"context"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"
)

// runStage2 publishes the addon. It reports whether a dry run found a file to change.
func (u *update) runStage2(ctx context.Context, target fi.CloudupTarget) (bool, error) {
	if u.addon == nil || u.addon.lifecycle == fi.LifecycleIgnore {
		return false, nil
	}
	if u.Target == stock.TargetDirect || u.Target == stock.TargetTerraform {
		if _, err := u.renderAddon(ctx); err != nil {
			return false, err
		}
		if findings := u.allFindings(); findings.HasErrors() {
			return false, findings
		}
	}
	files, err := u.addonFiles(ctx)
	if err != nil {
		return false, err
	}
	return false, u.publishAsTasks(ctx, target, files)
}

// publishAsTasks runs a ManagedFile task for each file, in order, and adds it to the graph for the target to finish.
func (u *update) publishAsTasks(ctx context.Context, target fi.CloudupTarget, files []addonFile) error {
	for _, file := range files {
		key := "ManagedFile/" + file.task
		u.graph.tasks[key] = &fitasks.ManagedFile{
			Name: &file.task, Location: &file.location, Lifecycle: u.addon.lifecycle, Contents: fi.NewBytesResource(bytes.Clone(file.contents)),
		}
		if err := runTask(u.taskContext(ctx, target, u.graph.tasks), u.graph.tasks[key]); err != nil {
			return err
		}
	}
	return nil
}
