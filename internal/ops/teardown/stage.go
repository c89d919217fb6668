package teardown

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

// Retry says how long each stage of a deletion keeps trying.
type Retry struct {
	// Wait is the time for a stage. Zero means no limit.
	Wait time.Duration
	// Count is how many attempts in a row may get no further. Zero means no limit.
	Count int
	// Interval is the pause between attempts.
	Interval time.Duration
}

func (p Retry) pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(p.Interval):
		return nil
	}
}

// stage repeats an attempt until it leaves nothing and meets no error.
func (t *Teardown) stage(ctx context.Context, title string, attempt func() (left []string, err error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	fmt.Fprintln(t.Progress, title)
	start := time.Now()
	fewest, idle := math.MaxInt, 0
	for {
		left, err := attempt()
		if len(left) == 0 && err == nil {
			return nil
		}
		if idle++; len(left) > 0 && len(left) < fewest {
			fewest, idle = len(left), 0
		}
		if len(left) > 0 {
			err = errors.Join(fmt.Errorf("%d left: %s", len(left), abridge(left)), err)
		}
		switch elapsed := time.Since(start); {
		case ctx.Err() != nil:
			return ctx.Err()
		case t.Wait > 0 && elapsed+t.Interval > t.Wait:
			return fmt.Errorf("%s: not done within --wait=%s: %w", title, t.Wait, errors.Join(err, t.ledger.failures(left)))
		case t.Count > 0 && idle >= t.Count:
			return fmt.Errorf("%s: no progress in --count=%d attempts: %w", title, t.Count, errors.Join(err, t.ledger.failures(left)))
		default:
			fmt.Fprintf(t.Progress, "%s (%s): %v\n", title, elapsed.Round(time.Second), err)
		}
		if err := t.pause(ctx); err != nil {
			return err
		}
	}
}

func abridge(names []string) string {
	const most = 8
	if len(names) > most {
		return strings.Join(names[:most], ", ") + ", ..."
	}
	return strings.Join(names, ", ")
}
