package teardown

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// stage repeats an attempt until it leaves nothing and meets no error.
func (t *Teardown) stage(ctx context.Context, title string, attempt func() (left []string, err error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	progress.From(ctx).Say(title)
	start := time.Now()
	fewest, idle := math.MaxInt, 0
	for {
		left, err := supervise(ctx, t, start, attempt)
		if len(left) == 0 && err == nil {
			return nil
		}
		if idle++; len(left) > 0 && len(left) < fewest {
			fewest, idle = len(left), 0
		}
		if len(left) > 0 {
			err = errors.Join(fmt.Errorf("%d left: %s", len(left), words.Brief(left, ", ")), err)
		}
		switch elapsed := time.Since(start); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errRefused):
			return fmt.Errorf("%s: %w", title, err)
		case t.Wait > 0 && elapsed+t.Interval > t.Wait:
			return fmt.Errorf("%s: not done within --wait=%s: %w", title, t.Wait, errors.Join(err, t.ledger.failures(left)))
		case t.Count > 0 && idle >= t.Count:
			return fmt.Errorf("%s: no progress in --count=%d attempts: %w", title, t.Count, errors.Join(err, t.ledger.failures(left)))
		default:
			progress.Say(ctx, "%s (%s): %v", title, elapsed.Round(time.Second), err)
		}
		if err := progress.Sleep(ctx, t.Interval); err != nil {
			return err
		}
	}
}

var errRefused = errors.New("the cloud keeps refusing requests")

func (t *Teardown) noteRetry(err error) {
	select {
	case t.retries <- err:
	default:
	}
}

// supervise runs work, in which the cloud's client may retry for minutes and heed no context. It says why the client retries,
// and abandons the work if that goes on beyond the time that the stage has had since start.
func supervise[T any](ctx context.Context, t *Teardown, start time.Time, work func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	var said time.Time
	for {
		select {
		case err := <-done:
			return result, err
		case <-ctx.Done():
			return none, ctx.Err()
		case err := <-t.retries:
			if t.Wait > 0 && time.Since(start) > t.Wait {
				return none, fmt.Errorf("not done within --wait=%s, as %w: %w", t.Wait, errRefused, err)
			}
			if time.Since(said) >= progress.ReminderInterval {
				said = time.Now()
				progress.Say(ctx, "A request to the cloud failed, and will be tried again: %v", err)
			}
		}
	}
}
