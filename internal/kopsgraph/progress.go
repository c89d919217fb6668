package kopsgraph

import (
	"context"

	"k8s.io/klog/v2"
)

// Progress is told how many of a graph's tasks are done. When the run ends, for whatever reason, done is total.
type Progress func(done, total int)

type progressKey struct{}

// WithProgress has the runs under a context tell their progress to report, in place of the log.
func WithProgress(ctx context.Context, report Progress) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

func progressOf(ctx context.Context) Progress {
	if report, ok := ctx.Value(progressKey{}).(Progress); ok {
		return report
	}
	return func(done, total int) {
		if done < total {
			klog.Infof("Tasks: %d of %d done", done, total)
		}
	}
}
