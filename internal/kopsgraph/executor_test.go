package kopsgraph

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

type testTask struct {
	needs []fi.CloudupTask
	run   func() error
}

func (t *testTask) GetDependencies(map[string]fi.CloudupTask) []fi.CloudupTask { return t.needs }
func (t *testTask) Run(*fi.CloudupContext) error                               { return t.run() }

func runDirect(ctx context.Context, tasks map[string]fi.CloudupTask) error {
	c, _ := fi.NewCloudupContext(ctx, fi.DeletionProcessingModeIgnore, nil, nil, nil, nil, nil, nil, tasks)
	return runTasks(c, cloud.NoHooks{}, RetriesFor(stock.TargetDirect), noLock{}, nil)
}

// The clock of these tests is synctest's, so they take no time.
func TestHowLongAFailingTaskIsTried(t *testing.T) {
	for name, c := range map[string]struct {
		run         func() error
		least, most time.Duration
	}{
		"refused":       {func() error { return errors.New("https response error StatusCode: 403, AccessDenied") }, 15 * time.Second, 25 * time.Second},
		"throttled":     {func() error { return errors.New("googleapi: Error 403: rateLimitExceeded") }, 3 * time.Minute, 4 * time.Minute},
		"not ready":     {func() error { return fi.NewTryAgainLaterError("waiting") }, 10 * time.Minute, 11 * time.Minute},
		"cannot change": {func() error { return fi.CannotChangeField("Name") }, 0, 0},
		"panic":         {func() error { panic("nil") }, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			begin, failing := time.Now(), &testTask{run: c.run}
			err := runDirect(t.Context(), map[string]fi.CloudupTask{"failing": failing, "later": &testTask{needs: []fi.CloudupTask{failing}, run: func() error {
				t.Errorf("%s: a task ran before the one that it needs", name)
				return nil
			}}})
			if took := time.Since(begin); err == nil || !strings.HasPrefix(err.Error(), "failing: ") || took < c.least || took > c.most {
				t.Errorf("%s: after %v: %v", name, took, err)
			}
		})
	}
}

func TestTasksHealStopAndAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running, tries atomic.Int32
		tasks := map[string]fi.CloudupTask{"healing": &testTask{run: func() error {
			if tries.Add(1) < 3 {
				return errors.New("StatusCode: 500")
			}
			return nil
		}}}
		for i := range 5 * cloud.TasksAtOnce {
			tasks[fmt.Sprint(i)] = &testTask{run: func() error {
				defer running.Add(-1)
				if n := running.Add(1); n > cloud.TasksAtOnce {
					t.Errorf("%d tasks run at once", n)
				}
				time.Sleep(time.Second)
				return nil
			}}
		}
		if err := runDirect(t.Context(), tasks); err != nil {
			t.Error(err)
		}

		ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
		defer cancel()
		begin := time.Now()
		err := runDirect(ctx, map[string]fi.CloudupTask{"stuck": &testTask{run: func() error { return errors.New("not yet") }}})
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(begin) != 7*time.Second {
			t.Errorf("after %v: %v", time.Since(begin), err)
		}
	})
}

type losableLock struct{ lost error }

func (l *losableLock) Err() error                  { return l.lost }
func (l *losableLock) Check(context.Context) error { return l.lost }

func TestNoTaskStartsOnceTheLockIsLost(t *testing.T) {
	lock, errLost := &losableLock{}, errors.New("lost")
	first := &testTask{run: func() error {
		lock.lost = errLost
		return nil
	}}
	c, _ := fi.NewCloudupContext(t.Context(), fi.DeletionProcessingModeIgnore, nil, nil, nil, nil, nil, nil, map[string]fi.CloudupTask{
		"first": first, "second": &testTask{needs: []fi.CloudupTask{first}, run: func() error {
			t.Error("a task ran without the lock")
			return nil
		}},
	})
	if err := runTasks(c, cloud.NoHooks{}, RetriesFor(stock.TargetDirect), lock, nil); !errors.Is(err, errLost) {
		t.Errorf("got %v", err)
	}
}
