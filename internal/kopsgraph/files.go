package kopsgraph

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"
	"k8s.io/kops/upup/pkg/fi/fitasks"
)

// Files runs the tasks that compute the state store's files against a target that neither looks nor writes.
func (g *Graph) Files(ctx context.Context, retries Retries) (map[string][]byte, error) {
	target := fi.NewCloudupDryRunTarget(g.Assets, false, io.Discard)
	err := runTasks(g.TaskContext(ctx, target), g.driver, retries, noLock{}, func(task fi.CloudupTask) bool {
		switch task.(type) {
		case *fitasks.Keypair, *model.BootstrapScript, *nvidiaDefaults:
			return false
		}
		_, _, isFile := fileOf(task)
		return !isFile
	})
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, task := range g.Tasks {
		if location, contents, ok := fileOf(task); ok {
			if files[*location], err = fi.ResourceAsBytes(contents); err != nil {
				return nil, fmt.Errorf("computing %s: %w", *location, err)
			}
		}
	}
	return files, nil
}

// fileOf says what file a task writes, if any, and whether that is in the cluster's folder.
func fileOf(task fi.CloudupTask) (location *string, contents fi.Resource, inFolder bool) {
	switch task := task.(type) {
	case *fitasks.ManagedFile:
		return task.Location, task.Contents, task.Base == nil
	case *bootstrapchannelbuilder.AddonManifest:
		return task.Location, task.Contents, true
	case *bootstrapchannelbuilder.BootstrapChannel:
		return task.Location, task.Contents, true
	}
	return nil, nil, false
}

// FileVersions returns the stored and the wanted text of a task's file.
func (g *Graph) FileVersions(ctx context.Context, key string) ([]string, error) {
	task := g.Tasks[key]
	location, contents, _ := fileOf(task)
	if location == nil {
		return nil, nil
	}
	wanted, err := fi.ResourceAsString(contents)
	if err != nil {
		return nil, err
	}
	base := g.Base
	if file, ok := task.(*fitasks.ManagedFile); ok && fi.ValueOf(file.Base) != "" {
		if base, err = g.Options.Clientset.VFSContext().BuildVfsPath(*file.Base); err != nil {
			return nil, err
		}
	}
	stored, err := base.Join(*location).ReadFile(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return []string{string(stored), wanted}, nil
}
