package cloudup

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/klog/v2"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
)

// tasksAtOnce bounds the requests in flight.
const tasksAtOnce = 24

// patience is how long a failing task is tried again, by the kind of its failure.
type patience struct {
	// notReady is for a task that says that it waits for the cloud.
	notReady time.Duration
	// refused is for a lack of rights, which heals only while a new grant spreads.
	refused time.Duration
	// other covers a new resource that the cloud does not show yet.
	other time.Duration
}

func (u *update) patience() patience {
	const short = 15 * time.Second
	switch {
	case u.simulated:
		return patience{}
	case u.Target == stock.TargetDirect:
		return patience{notReady: 10 * time.Minute, refused: short, other: 3 * time.Minute}
	}
	return patience{notReady: short, refused: short, other: short}
}

// These go by the text, because kOps wraps most errors with %v.
var (
	refusal  = regexp.MustCompile(`(StatusCode:|Error) 40[13]\b|AccessDenied|UnauthorizedOperation|permission denied|read-only file system`)
	hopeless = regexp.MustCompile(`Field cannot be changed|Field is required|TagLimitExceeded|lifecycle set to ExistsAndValidates`)
)

func (p patience) with(err error) time.Duration {
	var later *fi.TryAgainLaterError
	var invalid *field.Error
	switch {
	case errors.As(err, &later):
		return p.notReady
	case errors.As(err, &invalid) || errors.Is(err, errPanic) || hopeless.MatchString(err.Error()):
		return 0
	// GCE answers 403 when it throttles.
	case refusal.MatchString(err.Error()) && !strings.Contains(err.Error(), "ateLimitExceeded"):
		return p.refused
	}
	return p.other
}

// runTasks runs a graph in waves, less the tasks to skip. kOps's own executor starts every task at once,
// tries any failure again for ten minutes, and does not stop when its context ends.
func runTasks(c *fi.CloudupContext, patience patience, skip func(fi.CloudupTask) bool) error {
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
	failingSince := map[string]time.Time{}
	for pause := time.Second / 2; len(pending) > 0; {
		wave := slices.DeleteFunc(slices.Sorted(maps.Keys(pending)), func(key string) bool {
			return slices.ContainsFunc(needs[key], func(need string) bool { return pending[need] != nil })
		})
		if len(wave) == 0 {
			return fmt.Errorf("tasks depend on each other in a cycle: %s", strings.Join(slices.Sorted(maps.Keys(pending)), ", "))
		}
		klog.Infof("Tasks: %d of %d done, running %d", len(tasks)-len(pending), len(tasks), len(wave))
		before := len(pending)
		for i, err := range runWave(c, wave) {
			key := wave[i]
			if err == nil {
				delete(pending, key)
				continue
			}
			if failingSince[key].IsZero() {
				failingSince[key] = time.Now()
			}
			if c.Context().Err() != nil || time.Since(failingSince[key]) >= patience.with(err) {
				return fmt.Errorf("%s: %w", key, err)
			}
			klog.Warningf("%s will be tried again: %v", key, err)
		}
		if len(pending) == before {
			pause = min(2*pause, 5*time.Second)
			select {
			case <-c.Context().Done():
			case <-time.After(pause):
			}
		}
	}
	return nil
}

func runWave(c *fi.CloudupContext, keys []string) []error {
	results := make([]error, len(keys))
	unfound := findSecurityGroups(c, keys)
	var running errgroup.Group
	running.SetLimit(tasksAtOnce)
	for i, key := range keys {
		if unfound != nil && isSecurityGroup(c.AllTasks()[key]) {
			results[i] = unfound
			continue
		}
		running.Go(func() error {
			results[i] = runTask(c, c.AllTasks()[key])
			return nil
		})
	}
	_ = running.Wait() // The errors are in results.
	return results
}

var errPanic = errors.New("the task panicked")

func runTask(c *fi.CloudupContext, task fi.CloudupTask) (err error) {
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
	if err = task.Run(c); err != nil && standInForNewSubnets(c, task) {
		err = task.Run(c)
	}
	if missing := (*fi.ExistsAndWarnIfChangesError)(nil); errors.As(err, &missing) {
		klog.Warning(err)
		return nil
	}
	return err
}
