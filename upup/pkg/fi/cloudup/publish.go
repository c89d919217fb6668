package cloudup

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// writesAddon reports whether this process writes the addon to the store, rather than Terraform or nobody.
func (u *update) writesAddon() bool {
	return u.publishes() && (u.Target == stock.TargetDirect || u.Target == stock.TargetTerraform && !featureflag.TerraformManagedFiles.Enabled())
}

// lock keeps other runs out until release, and makes sure that none has come between the plan and now.
func (u *update) lock(ctx context.Context) (release func(), err error) {
	if !u.writesAddon() {
		return func() {}, nil
	}
	if u.lease, err = published.Lock(ctx, u.base, u.graph.model.Cluster); err != nil {
		return nil, err
	}
	if err := u.lease.Confirm(ctx, u.previous); err != nil {
		u.lease.Release()
		return nil, err
	}
	return u.lease.Release, nil
}

// inspect compares the store with all that stage 2 would write but the channel.
func (u *update) inspect(ctx context.Context) error {
	files, err := u.ownFiles()
	if err != nil {
		return err
	}
	wanted := published.Update{Files: published.Files{api.RecordPath: nil}, Groups: u.managers()}
	for _, file := range files {
		wanted.Files[file.location] = file.contents
	}
	u.state, err = published.Inspect(ctx, u.base, u.previous, wanted)
	return err
}

// runStage2 publishes the addon. It reports whether a dry run found a file to change.
func (u *update) runStage2(ctx context.Context, target fi.CloudupTarget) (bool, error) {
	if u.addon == nil || u.addon.lifecycle == fi.LifecycleIgnore {
		return false, nil
	}
	if u.Target != stock.TargetDryRun {
		if err := u.catchUp(ctx); err != nil {
			return false, err
		}
	}
	files, err := u.addonFiles(ctx)
	if err != nil {
		return false, err
	}
	if !u.publishes() || u.Target == stock.TargetTerraform && !u.writesAddon() {
		return false, u.publishAsTasks(ctx, target, files)
	}
	u.state.WantChannel(files[len(files)-1].contents)
	if u.writesAddon() {
		return false, u.lease.Publish(ctx, u.state)
	}
	u.printFiles()
	return len(u.state.Changes) > 0, nil
}

// catchUp renders again after stage 1, which may have made the CA or a load balancer, and looks at the store under the lock.
func (u *update) catchUp(ctx context.Context) error {
	differs, err := u.renderAddon(ctx)
	if err != nil {
		return err
	}
	switch findings := u.allFindings(); {
	case findings.HasErrors():
		return findings
	case differs:
		return u.announcePlan(ctx, true)
	case u.writesAddon():
		return u.inspect(ctx)
	}
	return nil
}

// printFiles names the files that kOps's own report would show in full, user data and all.
func (u *update) printFiles() {
	if len(u.state.Changes) == 0 {
		return
	}
	fmt.Fprintln(u.Out, "Will update these files of the state store:")
	for _, path := range u.state.Changes.Paths() {
		if u.state.Changes[path] == nil {
			path += " (remove)"
		}
		fmt.Fprintln(u.Out, "  "+path)
	}
	fmt.Fprintln(u.Out)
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

// addonFile is a file of stage 2.
type addonFile struct {
	// task names its ManagedFile task.
	task, location string
	contents       []byte
}

// addonFiles returns the files in the order in which they must be written, the channel last. The other addons' tasks must have run.
func (u *update) addonFiles(ctx context.Context) ([]addonFile, error) {
	files, err := u.ownFiles()
	if err != nil {
		return nil, err
	}
	manifest := files[slices.IndexFunc(files, func(file addonFile) bool { return file.location == api.ManifestPath })]
	channel, err := u.channelWith(ctx, manifest.contents)
	if err != nil {
		return nil, fmt.Errorf("building the bootstrap channel: %w", err)
	}
	return append(slices.Clip(files), addonFile{*u.addon.channel.Name, api.ChannelPath, channel}), nil
}

// ownFiles returns the files that depend on no other addon. They are serialized once for each render.
func (u *update) ownFiles() ([]addonFile, error) {
	a := u.addon
	if u.serialized == a.manifest {
		return u.files, nil
	}
	var files []addonFile
	for _, ig := range a.nodes.groups {
		files = append(files,
			addonFile{configTaskName(ig.Name), api.ConfigPath(ig.Name), a.configs[ig.Name]},
			addonFile{scriptTaskName(ig.Name), api.ScriptPath(ig.Name), a.scripts[ig.Name]})
	}
	manifest, err := a.manifest.Bytes()
	if err != nil {
		return nil, err
	}
	files = append(files, addonFile{u.Cluster.Name + "-addons-" + api.AddonName + "-" + api.AddonID, api.ManifestPath, manifest})
	record, err := published.NewRecord(a.manifest).Bytes()
	if err != nil {
		return nil, err
	}
	if record != nil {
		files = append(files, addonFile{u.Cluster.Name + "-addons-kops-karpenter-record", api.RecordPath, record})
	}
	u.serialized, u.files = a.manifest, files
	return files, nil
}

func (u *update) channelWith(ctx context.Context, manifest []byte) ([]byte, error) {
	task := u.addon.channel
	if err := task.Normalize(u.taskContext(ctx, nil, u.graph.tasks)); err != nil {
		return nil, err
	}
	channel, err := fi.ResourceAsBytes(task.Contents)
	if err != nil {
		return nil, err
	}
	return published.WithEntry(channel, u.addon.manifest.Entry(u.provider.Traits().NodeClass), manifest)
}
