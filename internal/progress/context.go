package progress

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"k8s.io/klog/v2"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

type progressKey struct{}

// With returns a context under which all progress goes to p, unless that is nil.
func With(ctx context.Context, p ops.Progress) context.Context {
	if p == nil {
		return ctx
	}
	return context.WithValue(ctx, progressKey{}, p)
}

// From returns where progress goes under a context. By default that is klog, as in kOps.
func From(ctx context.Context) ops.Progress {
	if p, ok := ctx.Value(progressKey{}).(ops.Progress); ok {
		return p
	}
	return logged{}
}

// Say tells people a line.
func Say(ctx context.Context, format string, args ...any) {
	From(ctx).Say(fmt.Sprintf(format, args...))
}

type logged struct{}

func (logged) Say(line string)             { klog.Info(line) }
func (logged) Tasks(done, total int)       { klog.Infof("Tasks: %d of %d done", done, total) }
func (logged) Announce(fmt.Stringer) error { return nil }

func (logged) Findings(findings finding.List) {
	for _, f := range findings {
		klog.Warning(f)
	}
}

// Printing returns a context under which all that is announced is printed to out, which may be nil. If onPlan is set, it gets the plans instead.
func Printing(ctx context.Context, out io.Writer, onPlan func(*ops.Plan) error) context.Context {
	return With(ctx, printer{From(ctx), cmp.Or(out, io.Discard), onPlan})
}

type printer struct {
	ops.Progress
	out    io.Writer
	onPlan func(*ops.Plan) error
}

func (p printer) Announce(intent fmt.Stringer) error {
	if plan, isPlan := intent.(*ops.Plan); isPlan && p.onPlan != nil {
		return p.onPlan(plan)
	}
	_, err := fmt.Fprint(p.out, intent)
	return err
}
