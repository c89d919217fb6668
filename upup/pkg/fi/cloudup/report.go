package cloudup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/redact"
)

// printReport prints what a dry run's target wrote, less what may be secret.
func (u *update) printReport(ctx context.Context) error {
	report, err := redact.Report(u.report.String(), func(task string) ([]string, error) { return u.fileVersions(ctx, task) })
	if err == nil {
		_, err = io.WriteString(u.Out, report)
	}
	if err != nil {
		return fmt.Errorf("printing the preview: %w", err)
	}
	return nil
}

// fileVersions returns the stored and the wanted text of a task's file.
func (u *update) fileVersions(ctx context.Context, key string) ([]string, error) {
	var file *fitasks.ManagedFile
	switch task := u.graph.tasks[key].(type) {
	case *fitasks.ManagedFile:
		file = task
	case *bootstrapchannelbuilder.AddonManifest:
		file = &fitasks.ManagedFile{Location: task.Location, Contents: task.Contents}
	default:
		return nil, nil
	}
	wanted, err := fi.ResourceAsString(file.Contents)
	if err != nil {
		return nil, err
	}
	base := u.base
	if location := fi.ValueOf(file.Base); location != "" {
		if base, err = u.Clientset.VFSContext().BuildVfsPath(location); err != nil {
			return nil, err
		}
	}
	stored, err := base.Join(fi.ValueOf(file.Location)).ReadFile(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return []string{string(stored), wanted}, nil
}
