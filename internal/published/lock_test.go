package published

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

func TestLockAdmitsOneAtATime(t *testing.T) {
	timing := defaultTiming
	timing.poll = 5 * time.Millisecond
	for name, base := range map[string]vfs.Path{"bucket": newBucket(nil).base(), "folder": vfs.NewFSPath(t.TempDir())} {
		var inside, entered atomic.Int32
		var runs sync.WaitGroup
		for range 8 {
			runs.Go(func() {
				l, err := acquireLock(t.Context(), writer{base: base}, timing)
				if err != nil {
					t.Error(err)
					return
				}
				defer l.Release()
				if inside.Add(1) > 1 {
					t.Errorf("%s: two hold the lock", name)
				}
				time.Sleep(timing.poll)
				entered.Add(1)
				inside.Add(-1)
			})
		}
		runs.Wait()
		if left := must(listFiles(t.Context(), base, api.LocksPath))(t); entered.Load() != 8 || len(left) > 0 {
			t.Errorf("%s: %d entered, and left %v", name, entered.Load(), left)
		}
	}
}

func TestALiveRunKeepsItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucket(nil)
		ctx, cancel := context.WithCancel(t.Context())
		first := must(AcquireLock(ctx, b.base(), &kops.Cluster{}))(t)
		defer first.Release()
		cancel()
		time.Sleep(time.Hour)
		if _, err := AcquireLock(t.Context(), b.base(), &kops.Cluster{}); !errors.Is(err, ErrLocked) {
			t.Errorf("got %v", err)
		}
		if err := first.Check(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestAHostNameAloneProvesNoDeath(t *testing.T) {
	mac := holder{Host: "macbook", PID: math.MaxInt32}
	if mac.hasExited(holder{Host: "macbook"}) {
		t.Error("another machine's process is taken for dead")
	}
}

func TestADeadRunsLockExpires(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	here := thisProcess()
	here.PID = child.Process.Pid
	container := here
	container.Processes = "another"

	for name, c := range map[string]struct {
		holder holder
		age    time.Duration
		atOnce bool
	}{
		"on this machine":                  {holder: here, atOnce: true},
		"in a container of the same name":  {holder: container},
		"elsewhere":                        {holder: holder{Host: "elsewhere"}},
		"elsewhere, long ago":              {holder: holder{Host: "elsewhere"}, age: time.Hour, atOnce: true},
		"elsewhere, by a clock that lags":  {holder: holder{Host: "elsewhere"}, age: 5 * time.Minute},
		"elsewhere, by a clock that leads": {holder: holder{Host: "elsewhere"}, age: -time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			c.holder.Renewed = start.Add(-c.age)
			b := newBucket(Files{api.LocksPath + "/dead.json": must(json.Marshal(c.holder))(t)})
			lock(t, b).Release()
			if waited := time.Since(start); c.atOnce && waited > 0 || !c.atOnce && waited < defaultTiming.expiry || len(b.files) > 0 {
				t.Errorf("%s: waited %s, and left %q", name, waited, b.files.Paths())
			}
		})
	}
}

func TestARunThatLostItsLockLeavesTheManifest(t *testing.T) {
	before, after := change(t)
	b := newBucket(before.Files)
	l := lock(t, b)
	b.fault = func(int, string) error {
		delete(b.files, l.path)
		return nil
	}
	if err := l.Publish(t.Context(), inspect(t, b, after)); !errors.Is(err, ErrLockLost) {
		t.Errorf("got %v", err)
	}
	if !sameFile(b.contents()[api.ManifestPath], before.Files[api.ManifestPath]) {
		t.Error("the manifest was written")
	}
}
