package kopsgraph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// Retries is how long a failing task is tried again, by the kind of its failure. The zero value tries once.
type Retries struct {
	// NotReady is for a task that says that it waits for the cloud.
	NotReady time.Duration
	// Refused is for a lack of rights, which heals only while a new grant spreads.
	Refused time.Duration
	// Other covers a new resource that the cloud does not show yet.
	Other time.Duration
}

// RetriesFor returns the Retries for a target on a real cloud.
func RetriesFor(target stock.Target) Retries {
	const short = 15 * time.Second
	if target == stock.TargetDirect {
		return Retries{NotReady: 10 * time.Minute, Refused: short, Other: 3 * time.Minute}
	}
	return Retries{NotReady: short, Refused: short, Other: short}
}

// These go by the text, because kOps wraps most errors with %v.
var (
	refusal  = regexp.MustCompile(`(StatusCode:|Error) 40[13]\b|AccessDenied|UnauthorizedOperation|permission denied|read-only file system`)
	hopeless = regexp.MustCompile(`Field cannot be changed|Field is required|TagLimitExceeded|lifecycle set to ExistsAndValidates`)
)

func (p Retries) of(err error) time.Duration {
	var later *fi.TryAgainLaterError
	var invalid *field.Error
	switch {
	case errors.As(err, &later):
		return p.NotReady
	case errors.As(err, &invalid) || errors.Is(err, errPanic) || hopeless.MatchString(err.Error()):
		return 0
	// GCE answers 403 when it throttles.
	case refusal.MatchString(err.Error()) && !strings.Contains(err.Error(), "ateLimitExceeded"):
		return p.Refused
	}
	return p.Other
}

// noLock serves tasks that write nothing.
type noLock struct{}

func (noLock) Err() error { return nil }

func (noLock) Check(context.Context) error { return nil }

// runTasks runs a graph in waves, less the tasks to skip. kOps's own executor starts every task at once,
// tries any failure again for ten minutes, and does not stop when its context ends.
func runTasks(c *fi.CloudupContext, hooks cloud.Hooks, retries Retries, lock Lock, skip func(fi.CloudupTask) bool) error {
	tasks := c.AllTasks()
	needs, pending := fi.FindTaskDependencies(tasks), maps.Clone(tasks)
	maps.DeleteFunc(pending, func(_ string, task fi.CloudupTask) bool { return skip != nil && skip(task) })
	for key, task := range pending {
		if early, ok := task.(fi.TaskPreRun[fi.CloudupSubContext]); ok {
			if err := early.PreRun(c); err != nil {
				return fmt.Errorf("preparing %s: %w", key, err)
			}
		}
	}
	report := progress.From(c.Context())
	defer report.Tasks(len(tasks), len(tasks))
	failingSince := map[string]time.Time{}
	for pause := time.Second / 2; len(pending) > 0; {
		wave := slices.DeleteFunc(slices.Sorted(maps.Keys(pending)), func(key string) bool {
			return slices.ContainsFunc(needs[key], func(need string) bool { return pending[need] != nil })
		})
		if len(wave) == 0 {
			return fmt.Errorf("tasks depend on each other in a cycle: %s", strings.Join(slices.Sorted(maps.Keys(pending)), ", "))
		}
		// A store that cannot be asked is for the tasks to report, and the lock expires by itself.
		if err := lock.Check(c.Context()); err != nil && lock.Err() != nil {
			return err
		}
		report.Tasks(len(tasks)-len(pending), len(tasks))
		before := len(pending)
		for i, err := range runWave(c, hooks, lock, wave) {
			key := wave[i]
			if err == nil {
				delete(pending, key)
				continue
			}
			if failingSince[key].IsZero() {
				failingSince[key] = time.Now()
			}
			stopped := cmp.Or(c.Context().Err(), lock.Err())
			if stopped != nil && !errors.Is(err, stopped) {
				// The task began just before the run had to stop, and failed for a reason of its own.
				err = fmt.Errorf("%w: %w", stopped, err)
			}
			if stopped != nil || time.Since(failingSince[key]) >= retries.of(err) {
				return fmt.Errorf("%s: %w", key, err)
			}
			progress.Say(c.Context(), "warning: %s will be tried again: %v", key, err)
		}
		if len(pending) == before {
			pause = min(2*pause, 5*time.Second)
			_ = progress.Sleep(c.Context(), pause) // The next wave reports a context that has ended.
		}
	}
	return nil
}

func runWave(c *fi.CloudupContext, hooks cloud.Hooks, lock Lock, keys []string) []error {
	results := make([]error, len(keys))
	failed := hooks.BeforeTasks(c, keys)
	var running errgroup.Group
	running.SetLimit(cloud.TasksAtOnce)
	for i, key := range keys {
		if results[i] = failed[key]; results[i] != nil {
			continue
		}
		running.Go(func() error {
			if results[i] = lock.Err(); results[i] == nil {
				results[i] = runTask(c, hooks, c.AllTasks()[key])
			}
			return nil
		})
	}
	_ = running.Wait() // The errors are in results.
	return results
}

var errPanic = errors.New("the task panicked")

func runTask(c *fi.CloudupContext, hooks cloud.Hooks, task fi.CloudupTask) (err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%w: %v", errPanic, failure)
		}
	}()
	if err := c.Context().Err(); err != nil {
		return err
	}
	if normalizer, ok := task.(fi.CloudupTaskNormalize); ok {
		if err := normalizer.Normalize(c); err != nil {
			return err
		}
	}
	if err = task.Run(c); err != nil && hooks.RepairTask(c, task) {
		err = task.Run(c)
	}
	if missing := (*fi.ExistsAndWarnIfChangesError)(nil); errors.As(err, &missing) {
		progress.Say(c.Context(), "warning: %v", err)
		return nil
	}
	return err
}
