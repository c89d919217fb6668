// Package progress waits for things to happen in a cluster, and tells people what it is waiting for.
package progress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	// PollInterval is the first pause between two polls. It grows to maxPollInterval as a wait drags on.
	PollInterval    = time.Second
	maxPollInterval = 10 * time.Second
	// quietTime is how long a wait lasts before it is announced, and the least time between two lines about it.
	quietTime = 10 * time.Second
	// ReminderInterval is how often a wait that has not changed is announced again.
	ReminderInterval = 30 * time.Second
	// Forever stands for a timeout of zero where kOps takes that as no limit.
	Forever = 100 * 365 * 24 * time.Hour
	// RetryTimeout is how long a single call is repeated before its failure counts.
	RetryTimeout = time.Minute
	// ParallelCalls bounds the requests in flight to the state store and the API server.
	ParallelCalls = 16
)

// Reporter tells people how far a job is, and what it waits for.
type Reporter struct {
	// Done and Total count the job's nodes.
	Done, Total int

	out     ops.Progress
	subject string
	start   time.Time
	// awaited is the last wait that was announced, and when.
	awaited   string
	awaitedAt time.Time
	last      atomic.Value
}

// New returns a Reporter whose lines start with the subject. With a nil out it says nothing.
func New(out ops.Progress, subject string) *Reporter {
	return &Reporter{out: out, subject: subject, start: time.Now()}
}

// Say writes a line.
func (p *Reporter) Say(format string, args ...any) {
	line, count := fmt.Sprintf(format, args...), ""
	p.last.Store(line)
	if p.Total > 0 {
		count = fmt.Sprintf("%d/%d, ", p.Done, p.Total)
	}
	if p.out != nil {
		p.out.Say(fmt.Sprintf("%s [%s%s] %s", p.subject, count, time.Since(p.start).Round(time.Second), line))
	}
}

// WaitingFor announces a wait once it is long, then when it changes, and now and then while it lasts. Under -v no wait is too short.
func (p *Reporter) WaitingFor(what string, waited time.Duration) {
	p.last.Store("waiting for " + what)
	quiet, sinceLast := lo.Ternary(klog.V(1).Enabled(), 0, quietTime), time.Since(p.awaitedAt)
	if waited >= quiet && (what != p.awaited && sinceLast >= quiet || sinceLast >= ReminderInterval) {
		p.Say("waiting for %s", what)
		p.awaited, p.awaitedAt = what, time.Now()
	}
}

// Permanent marks an error that will not pass with waiting.
func Permanent(err error) error { return permanent{err} }

type permanent struct{ error }

func (e permanent) Unwrap() error { return e.error }

// TimeoutError is a wait that was given up.
type TimeoutError struct {
	Timeout    time.Duration
	WaitingFor string
}

func (e TimeoutError) Error() string {
	return fmt.Sprintf("gave up after %s waiting for %s", e.Timeout, e.WaitingFor)
}

// IsTimeout reports whether a wait was given up.
func IsTimeout(err error) bool { return errors.As(err, &TimeoutError{}) }

// Until calls check, at least once, until it has nothing left to wait for.
// Its errors are waited out too, unless they are permanent: the API server comes and goes while the control plane rolls.
func (p *Reporter) Until(ctx context.Context, timeout time.Duration, check func() (waitingFor string, err error)) error {
	start := time.Now()
	for {
		waitingFor, err := check()
		switch {
		case err == nil && waitingFor == "":
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.As(err, &permanent{}), apierrors.IsForbidden(err), apierrors.IsInvalid(err):
			return err
		case err != nil:
			waitingFor = "another try, after this error: " + err.Error()
		}
		waited := time.Since(start)
		if waited >= timeout {
			if err != nil {
				return fmt.Errorf("gave up after %s: %w", timeout, err)
			}
			return TimeoutError{timeout, waitingFor}
		}
		p.WaitingFor(waitingFor, waited)
		if err := Sleep(ctx, min(max(PollInterval, waited/20), maxPollInterval, timeout-waited)); err != nil {
			return err
		}
	}
}

// Retry repeats a call that is safe to repeat.
func (p *Reporter) Retry(ctx context.Context, call func() error) error {
	return p.Until(ctx, RetryTimeout, func() (string, error) { return "", call() })
}

// Sleep pauses, or returns why the context ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// Each runs a call that is safe to repeat for every item, several at a time.
func Each[T any](ctx context.Context, p *Reporter, items []T, call func(T) error) error {
	return p.Retry(ctx, func() error {
		var calls errgroup.Group
		calls.SetLimit(ParallelCalls)
		for _, item := range items {
			calls.Go(func() error { return client.IgnoreNotFound(call(item)) })
		}
		return calls.Wait()
	})
}

// Every repeats each job in the background until stop is called.
func Every(ctx context.Context, interval time.Duration, jobs ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() {
			for Sleep(ctx, interval) == nil {
				job(ctx)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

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

// Last returns the last line, without its subject. Any goroutine may call it.
func (p *Reporter) Last() string {
	line, _ := p.last.Load().(string)
	return line
}

// Start does work in the background, and returns a function that waits for its result.
func Start[T any](work func() (T, error)) func() (T, error) {
	result := sync.OnceValues(work)
	go result() //nolint:errcheck // The caller gets it.
	return result
}
