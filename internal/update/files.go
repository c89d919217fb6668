package update

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	channels "k8s.io/kops/channels/pkg/api"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// addonFile is a file of the addon in the state store.
type addonFile struct {
	// Task names its ManagedFile task.
	Task, Location string
	Contents       []byte
}

// addonFiles holds files in the order in which they must be written.
type addonFiles []addonFile

// serialize returns the files that depend on no other addon: all but the channel.
func serialize(clusterName string, a *Addon) (addonFiles, error) {
	var files addonFiles
	for _, name := range slices.Sorted(maps.Keys(a.Configs)) {
		files = append(files,
			addonFile{kopsgraph.ConfigTaskName(name), api.ConfigPath(name), a.Configs[name]},
			addonFile{kopsgraph.ScriptTaskName(name), api.ScriptPath(name), a.Scripts[name]})
	}
	manifest, err := a.Manifest.Bytes()
	if err != nil {
		return nil, err
	}
	files = append(files, addonFile{clusterName + "-addons-" + api.AddonName + "-" + api.AddonID, api.ManifestPath, manifest})
	record, err := published.NewRecord(a.Manifest).Bytes()
	if record != nil {
		files = append(files, addonFile{clusterName + "-addons-kops-karpenter-record", api.RecordPath, record})
	}
	return files, err
}

// WithChannel adds the bootstrap channel, which lists the addon by its entry. The other addons' tasks must have run.
func (f addonFiles) WithChannel(ctx context.Context, channel *kopsgraph.Channel, entry *channels.AddonSpec) (addonFiles, error) {
	contents, err := channel.Bytes(ctx)
	if err == nil {
		contents, err = published.WithEntry(contents, entry, f.ByLocation()[api.ManifestPath])
	}
	if err != nil {
		return nil, fmt.Errorf("building the bootstrap channel: %w", err)
	}
	return append(slices.Clip(f), addonFile{channel.TaskName(), api.ChannelPath, contents}), nil
}

// ByLocation returns the files' contents by their place in the cluster's folder.
func (f addonFiles) ByLocation() published.Files {
	contents := published.Files{}
	for _, file := range f {
		contents[file.Location] = file.Contents
	}
	return contents
}

// Inspect compares the store with the files. managers tells for each group whether Karpenter manages it.
func (f addonFiles) Inspect(ctx context.Context, base vfs.Path, stored *published.Manifest, managers map[string]bool) (*published.State, error) {
	// A record that is not among the files is removed.
	wanted := published.Files{api.RecordPath: nil}
	maps.Copy(wanted, f.ByLocation())
	return published.Inspect(ctx, base, stored, published.Update{Files: wanted, Groups: managers})
}

// AsTasks runs a ManagedFile task for each file, for a target or a lifecycle that leaves the writing to another.
func (f addonFiles) AsTasks(ctx context.Context, g *kopsgraph.Graph, target fi.CloudupTarget, lifecycle fi.Lifecycle) error {
	// The groups' files come first, then the manifest and its record, and last the channel.
	steps := make([][]*fitasks.ManagedFile, 3)
	for _, file := range f {
		step := map[string]int{api.ManifestPath: 1, api.RecordPath: 1, api.ChannelPath: 2}[file.Location]
		steps[step] = append(steps[step], &fitasks.ManagedFile{
			Name: &file.Task, Location: &file.Location, Lifecycle: lifecycle, Contents: fi.NewBytesResource(bytes.Clone(file.Contents)),
		})
	}
	return g.RunFiles(ctx, target, steps)
}
