package kopsgraph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/pkg/predicates"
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

// runTasks runs a graph in waves, less the tasks to skip. kOps's own executor starts every task of a wave at once,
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
	_, readsOnly := c.Target.(*fi.CloudupDryRunTarget)
	for pause := time.Second / 2; len(pending) > 0; {
		batches := nextBatches(pending, needs, readsOnly)
		if len(batches) == 0 {
			return fmt.Errorf("tasks depend on each other in a cycle: %s", strings.Join(slices.Sorted(maps.Keys(pending)), ", "))
		}
		// A store that cannot be asked is for the tasks to report, and the lock expires by itself.
		if err := lock.Check(c.Context()); err != nil && lock.Err() != nil {
			return err
		}
		report.Tasks(len(tasks)-len(pending), len(tasks))
		before := len(pending)
		results := runBatches(c, hooks, lock, batches, needs)
		for _, key := range slices.Sorted(maps.Keys(results)) {
			err := results[key]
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

// batch holds the tasks of one type in one wave. They start and end together, since some look at each other.
type batch struct {
	keys []string
	done chan struct{}
}

// nextBatches returns the tasks of the next wave, or with all those of every wave. Writes go wave by wave, as with kOps:
// its tasks rely on that, as when a role gets its policy before the instances start that use it.
func nextBatches(pending map[string]fi.CloudupTask, needs map[string][]string, all bool) (batches []*batch) {
	for left := maps.Clone(pending); ; {
		wave := slices.DeleteFunc(slices.Sorted(maps.Keys(left)), func(key string) bool {
			return slices.ContainsFunc(needs[key], func(need string) bool { return left[need] != nil })
		})
		for _, keys := range lo.PartitionBy(wave, func(key string) reflect.Type { return reflect.TypeOf(left[key]) }) {
			batches = append(batches, &batch{keys, make(chan struct{})})
		}
		if left = lo.OmitByKeys(left, wave); !all || len(wave) == 0 {
			return batches
		}
	}
}

// runBatches starts each batch when those that it needs have ended. A task is left out of the results if one that it needs has failed.
func runBatches(c *fi.CloudupContext, hooks cloud.Hooks, lock Lock, batches []*batch, needs map[string][]string) map[string]error {
	batchOf, results := map[string]*batch{}, map[string]error{}
	for _, b := range batches {
		maps.Copy(batchOf, lo.SliceToMap(b.keys, func(key string) (string, *batch) { return key, b }))
	}
	var mutex sync.Mutex
	isReady := func(need string) bool {
		if batchOf[need] == nil {
			return true
		}
		<-batchOf[need].done
		mutex.Lock()
		defer mutex.Unlock()
		err, ran := results[need]
		return ran && err == nil
	}
	slots := make(chan struct{}, cloud.TasksAtOnce)
	var all sync.WaitGroup
	for _, b := range batches {
		all.Go(func() {
			defer close(b.done)
			keys := predicates.Filter(b.keys, func(key string) bool { return lo.EveryBy(needs[key], isReady) })
			failed := hooks.BeforeTasks(c, keys)
			var running sync.WaitGroup
			for _, key := range keys {
				slots <- struct{}{}
				running.Go(func() {
					err := cmp.Or(failed[key], lock.Err())
					if err == nil {
						err = runTask(c, hooks, c.AllTasks()[key])
					}
					<-slots
					mutex.Lock()
					defer mutex.Unlock()
					results[key] = err
				})
			}
			running.Wait()
		})
	}
	all.Wait()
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
