package published

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

var (
	// ErrLocked reports that another run holds the lock.
	ErrLocked = errors.New("another run is changing this cluster")
	// ErrLockLost reports that this run stalled for so long that another may have taken over.
	ErrLockLost = errors.New("this run lost its lock on the cluster")
)

type lockTiming struct {
	// A holder renews its file every renew. A file that is seen unchanged for expiry is a dead run's.
	renew, expiry time.Duration
	// skew is the largest error expected of another machine's clock.
	skew time.Duration
	// wait is longer than expiry, so that only a live run makes another give up.
	poll, wait time.Duration
}

var defaultTiming = lockTiming{
	renew: 8 * time.Second, expiry: 40 * time.Second, skew: 10 * time.Minute, poll: time.Second, wait: 50 * time.Second,
}

// holder is the content of a lock file.
//
//promise:json file addons/kops-karpenter/locks/*.json
type holder struct {
	Host string `json:"host"`
	// Processes identifies the table in which PID is an index: containers may share a host name.
	Processes string `json:"processes,omitempty"`
	PID       int    `json:"pid"`
	// Renewed is zero in a file that its holder gave up but was not allowed to delete.
	Renewed time.Time `json:"renewed"`
}

func thisProcess() holder {
	// What cannot be read stays empty, and only costs the quick test for a dead holder.
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return holder{Host: host, Processes: strings.TrimSpace(string(boot)) + namespace, PID: os.Getpid()}
}

// hasExited reports whether h was a process next to self that is no more. A host name alone does not tell: two machines may share it.
func (h holder) hasExited(self holder) bool {
	if h.Host == "" || h.Processes == "" || h.Host != self.Host || h.Processes != self.Processes {
		return false
	}
	process, err := os.FindProcess(h.PID)
	if err != nil {
		return false
	}
	defer process.Release() //nolint:errcheck // It only frees a handle.
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}

// Lock is the right to change what is published for a cluster.
type Lock struct {
	writer
	timing lockTiming
	path   string
	self   holder
	stop   func()

	mutex   sync.Mutex
	renewed time.Time
	lost    bool
}

// AcquireLock waits until no other run is changing the cluster, for under a minute, and keeps others out until Release.
// It is not reentrant.
//
// Not every store can create a file atomically, but all list what was written. So a run writes a file of its own and
// holds the lock if it then finds no other. Two that find each other both withdraw, for a random time.
func AcquireLock(ctx context.Context, base vfs.Path, cluster *kops.Cluster) (*Lock, error) {
	w, err := newWriter(ctx, base, cluster)
	if err != nil {
		return nil, err
	}
	return acquireLock(ctx, w, defaultTiming)
}

func acquireLock(ctx context.Context, w writer, timing lockTiming) (*Lock, error) {
	l := &Lock{writer: w, timing: timing, path: api.LocksPath + "/" + rand.Text() + ".json", self: thisProcess()}
	seen := map[string]sighting{}
	deadline := time.Now().Add(timing.wait)
	for attempt := 0; ; attempt++ {
		rival, err := l.try(ctx, seen)
		switch {
		case err != nil:
			return nil, fmt.Errorf("locking the cluster: %w", err)
		case rival == nil:
			l.keepAlive(ctx)
			return l, nil
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%w: process %d on %q. Run the command again when it has ended", ErrLocked, rival.PID, rival.Host)
		case attempt == 0 && (rival.PID != l.self.PID || rival.Host != l.self.Host):
			// A run may also wait for its own work in the background.
			progress.Say(ctx, "Waiting for process %d on %q, which holds the lock on this cluster", rival.PID, rival.Host)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the cluster's lock: %w", ctx.Err())
		case <-time.After(timing.poll/2 + mathrand.N(timing.poll)):
		}
	}
}

// try takes the lock, or returns who is in the way.
func (l *Lock) try(ctx context.Context, seen map[string]sighting) (*holder, error) {
	rival, err := l.findRival(ctx, seen)
	if rival != nil || err != nil {
		return rival, err
	}
	if err := l.renew(ctx); err != nil {
		return nil, err
	}
	if rival, err = l.findRival(ctx, seen); rival != nil || err != nil {
		l.withdraw(ctx)
	}
	return rival, err
}

// sighting is when a lock file was first seen with its present content.
type sighting struct {
	content string
	since   time.Time
}

// findRival returns a live run that has a lock file, and clears away the files of dead ones.
func (l *Lock) findRival(ctx context.Context, seen map[string]sighting) (*holder, error) {
	files, err := listFiles(ctx, l.base, api.LocksPath)
	if err != nil {
		return nil, err
	}
	var rival *holder
	for path, file := range files {
		if path == l.path || !strings.HasSuffix(path, ".json") {
			continue
		}
		data, err := readFile(ctx, file)
		if err != nil {
			return nil, err
		}
		if data == nil {
			continue
		}
		if last, ok := seen[path]; !ok || last.content != string(data) {
			seen[path] = sighting{content: string(data), since: time.Now()}
		}
		var other holder
		readable := json.Unmarshal(data, &other) == nil
		dead := time.Since(seen[path].since) > l.timing.expiry ||
			readable && (other.hasExited(l.self) || time.Since(other.Renewed) > l.timing.expiry+l.timing.skew)
		if !dead {
			rival = &other
		} else if err := file.Remove(ctx); err != nil {
			klog.V(2).Infof("Leaving the lock file of a dead run: %v", err)
		}
	}
	return rival, nil
}

func (l *Lock) write(ctx context.Context, renewed time.Time) error {
	content := l.self
	content.Renewed = renewed.UTC()
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return l.put(ctx, l.path, data)
}

func (l *Lock) renew(ctx context.Context) error {
	// Without its monotonic reading, the time also counts while the machine sleeps.
	now := time.Now().Round(0)
	if err := l.write(ctx, now); err != nil {
		return err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	// A lock that expired during this write stays lost. The first write has no earlier one to measure from.
	l.lost = l.lost || l.stop != nil && time.Since(l.renewed) > l.timing.expiry
	l.renewed = now
	return nil
}

// keepAlive renews the lock until Release. It outlives ctx, since an interrupted run still has writes to undo.
func (l *Lock) keepAlive(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	l.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		l.withdraw(ctx)
	})
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(l.timing.renew):
			}
			err := l.Check(ctx)
			if err == nil {
				err = l.renew(ctx)
			}
			if errors.Is(err, ErrLockLost) {
				return
			}
			if err != nil && ctx.Err() == nil {
				progress.Say(ctx, "warning: Renewing the cluster's lock: %v", err)
			}
		}
	})
}

// Err fails once other runs may have taken this one for dead. It makes no request, and a nil Lock has nothing to lose.
func (l *Lock) Err() error {
	if l == nil {
		return nil
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.lost = l.lost || time.Since(l.renewed) > l.timing.expiry; l.lost {
		return ErrLockLost
	}
	return nil
}

// Check is Err, and also asks the store.
func (l *Lock) Check(ctx context.Context) error {
	if l == nil {
		return nil
	}
	data, err := readFile(ctx, l.base.Join(l.path))
	if err != nil {
		return err
	}
	l.mutex.Lock()
	l.lost = l.lost || data == nil
	l.mutex.Unlock()
	return l.Err()
}

func (l *Lock) withdraw(ctx context.Context) {
	if l.put(ctx, l.path, nil) == nil {
		return
	}
	if err := l.write(ctx, time.Time{}); err != nil {
		progress.Say(ctx, "warning: The cluster's lock could not be released, and will expire: %v", err)
	}
}

// Release gives the lock up. It may be called more than once, on a nil Lock, and after the context of Lock has ended.
func (l *Lock) Release() {
	if l != nil {
		l.stop()
	}
}
