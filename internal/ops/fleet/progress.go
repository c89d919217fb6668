package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// Polls start at the first interval and slow to the second as a wait drags on.
	pollInterval    = time.Second
	maxPollInterval = 10 * time.Second
	// reminderInterval is how often a wait that has not changed is announced again.
	reminderInterval = 30 * time.Second
	// forever stands for a timeout of zero where kOps takes that as no limit.
	forever = 100 * 365 * 24 * time.Hour
	// retryTimeout is how long a single call is repeated before its failure counts.
	retryTimeout = time.Minute
	// maxListed keeps a message about thousands of nodes readable.
	maxListed = 5
)

// progress tells people how far a job is, and what it waits for.
type progress struct {
	out         io.Writer
	subject     string
	start       time.Time
	done, total int
	// awaited is the last wait that was announced, and when.
	awaited   string
	awaitedAt time.Time
}

func (f *Fleet) newProgress(subject string) *progress {
	return &progress{out: f.log, subject: subject, start: time.Now()}
}

func (p *progress) say(format string, args ...any) {
	count := ""
	if p.total > 0 {
		count = fmt.Sprintf("%d/%d, ", p.done, p.total)
	}
	fmt.Fprintf(p.out, "%s [%s%s] %s\n", p.subject, count, time.Since(p.start).Round(time.Second), fmt.Sprintf(format, args...))
}

// waitingFor announces a wait when it changes, and now and then while it lasts.
func (p *progress) waitingFor(what string) {
	if what != p.awaited || time.Since(p.awaitedAt) >= reminderInterval {
		p.say("waiting for %s", what)
		p.awaited, p.awaitedAt = what, time.Now()
	}
}

// permanent marks an error that waiting cannot mend.
type permanent struct{ error }

func (e permanent) Unwrap() error { return e.error }

type timeoutError struct {
	timeout    time.Duration
	waitingFor string
}

func (e timeoutError) Error() string {
	return fmt.Sprintf("gave up after %s waiting for %s", e.timeout, e.waitingFor)
}

func isTimeout(err error) bool { return errors.As(err, &timeoutError{}) }

// until calls check, at least once, until it has nothing left to wait for.
// Its errors are waited out too, unless they are permanent: the API server comes and goes while the control plane rolls.
func (p *progress) until(ctx context.Context, timeout time.Duration, check func() (waitingFor string, err error)) error {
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
			waitingFor = "an error to pass: " + err.Error()
		}
		waited := time.Since(start)
		if waited >= timeout {
			if err != nil {
				return fmt.Errorf("gave up after %s: %w", timeout, err)
			}
			return timeoutError{timeout, waitingFor}
		}
		p.waitingFor(waitingFor)
		if err := sleep(ctx, min(max(pollInterval, waited/20), maxPollInterval, timeout-waited)); err != nil {
			return err
		}
	}
}

// retry repeats a call that is safe to repeat.
func (p *progress) retry(ctx context.Context, call func() error) error {
	return p.until(ctx, retryTimeout, func() (string, error) { return "", call() })
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// brief joins the first few items, and counts the rest.
func brief[T any](items []T, separator string) string {
	var parts []string
	for _, item := range items[:min(len(items), maxListed)] {
		parts = append(parts, fmt.Sprint(item))
	}
	if len(items) > maxListed {
		parts = append(parts, fmt.Sprintf("and %d more", len(items)-maxListed))
	}
	return strings.Join(parts, separator)
}

// because returns a goal with what stands in its way, or nothing if nothing does.
func because[T any](goal string, causes []T) string {
	if len(causes) == 0 {
		return ""
	}
	return goal + ": " + brief(causes, "; ")
}
