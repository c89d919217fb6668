package cloudup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/update/redact"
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
	task := u.graph.tasks[key]
	location, contents, _ := fileOf(task)
	if location == nil {
		return nil, nil
	}
	wanted, err := fi.ResourceAsString(contents)
	if err != nil {
		return nil, err
	}
	base := u.base
	if file, ok := task.(*fitasks.ManagedFile); ok && fi.ValueOf(file.Base) != "" {
		if base, err = u.Clientset.VFSContext().BuildVfsPath(*file.Base); err != nil {
			return nil, err
		}
	}
	stored, err := base.Join(*location).ReadFile(ctx)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return []string{string(stored), wanted}, nil
}
