package teardown

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/kops/pkg/resources"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

var errDenied = errors.New("denied")

func newTestTeardown(retry ops.Retry, instances provider.Instances) *Teardown {
	return &Teardown{Retry: retry, instances: instances, ledger: &ledger{outcomes: map[string]error{}}, retries: make(chan error, 1)}
}

func TestStage(t *testing.T) {
	for _, tc := range []struct {
		name  string
		retry ops.Retry
		// left is what each attempt leaves, and the last repeats. -1 stands for a listing that fails.
		left     []int
		attempts int
		want     string
	}{
		{name: "done at once", left: []int{0}, attempts: 1},
		{name: "no limits", left: []int{2, 2, 2, 2, 2, 0}, attempts: 6},
		{name: "a failed listing is not an empty one", left: []int{-1, 0}, attempts: 2},
		{name: "progress restarts the count", retry: ops.Retry{Count: 2}, left: []int{3, 3, 2, 2, 1, 1, 0}, attempts: 7},
		{name: "count", retry: ops.Retry{Count: 2}, left: []int{3}, attempts: 3, want: "no progress in --count=2 attempts: 3 left"},
		{name: "relaunches are no progress", retry: ops.Retry{Count: 3}, left: []int{1, 2, 1, 2, 1, 0}, attempts: 4, want: "--count=3"},
		{name: "failed listings are no progress", retry: ops.Retry{Count: 2}, left: []int{-1}, attempts: 2, want: "denied"},
		{name: "wait", retry: ops.Retry{Wait: time.Minute, Interval: 25 * time.Second}, left: []int{20}, attempts: 3, want: "--wait=1m0s: 20 left: x, x, x, x, x and 15 more"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				err := newTestTeardown(tc.retry, nil).stage(t.Context(), "Deleting", func() ([]string, error) {
					n := tc.left[min(attempts, len(tc.left)-1)]
					if attempts++; n < 0 {
						return nil, errDenied
					}
					return slices.Repeat([]string{"x"}, n), nil
				})
				if attempts != tc.attempts || (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
					t.Errorf("after %d attempts: %v; want %d attempts and %q", attempts, err, tc.attempts, tc.want)
				}
			})
		})
	}
}

func TestStageEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		err := newTestTeardown(ops.Retry{Interval: time.Hour}, nil).stage(ctx, "Deleting", func() ([]string, error) { return []string{"x"}, nil })
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

// recorder makes resources whose deleters note the call.
type recorder struct {
	mu      sync.Mutex
	calls   []string
	refused string
}

func (rec *recorder) resource(id string, blocked ...string) *resources.Resource {
	return &resources.Resource{Type: "t", ID: id, Blocked: blocked, Deleter: func(fi.Cloud, *resources.Resource) error {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		if rec.calls = append(rec.calls, id); id == rec.refused {
			return errDenied
		}
		return nil
	}}
}

func listingOf(all ...*resources.Resource) cloud.Listing {
	l := cloud.Listing{}
	for _, r := range all {
		l.Add(r)
	}
	return l
}

// This also pins down that kOps makes exactly one pass when given the count onePass.
func TestDeleteOnce(t *testing.T) {
	rec := &recorder{refused: "subnet"}
	found := listingOf(rec.resource("disk", "t:unlisted-vm"), rec.resource("subnet", "t:disk"), rec.resource("network", "t:subnet"))
	l := newTestTeardown(ops.Retry{}, nil).ledger

	left := l.deleteOnce(t.Context(), nil, found)
	if diff := cmp.Diff([]string{"t:network", "t:subnet"}, left); diff != "" {
		t.Errorf("left after a refusal:\n%s", diff)
	}
	if err := l.failures(left); !errors.Is(err, errDenied) || err.Error() != "t:subnet: denied" {
		t.Errorf("the failures are %v", err)
	}

	rec.refused = ""
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if left := l.deleteOnce(cancelled, nil, found); len(left) != 2 {
		t.Errorf("an interrupted pass left %q", left)
	}
	if left := l.deleteOnce(t.Context(), nil, found); len(left) != 0 {
		t.Errorf("the last pass left %q", left)
	}
	if diff := cmp.Diff([]string{"disk", "subnet", "subnet", "network"}, rec.calls); diff != "" {
		t.Errorf("the deletions:\n%s", diff)
	}
}

func TestDeleteOnceKeepsBatches(t *testing.T) {
	var sizes []int
	batched := func(id string) *resources.Resource {
		return &resources.Resource{Type: "t", ID: id, GroupKey: "zone", GroupDeleter: func(_ fi.Cloud, batch []*resources.Resource) error {
			sizes = append(sizes, len(batch))
			return nil
		}}
	}
	l := newTestTeardown(ops.Retry{}, nil).ledger
	left := l.deleteOnce(t.Context(), nil, listingOf(batched("a"), batched("b")))
	if len(left) > 0 || !slices.Equal(sizes, []int{2}) || !l.deleted("t:a") || !l.deleted("t:b") {
		t.Errorf("left %q after batches of %v", left, sizes)
	}
}

// slowCloud takes a minute to terminate an instance.
type slowCloud struct {
	provider.Instances
	instances []provider.Instance
	goneAt    time.Time
	calls     []string
}

func (c *slowCloud) List(context.Context) ([]provider.Instance, error) {
	if !c.goneAt.IsZero() && !time.Now().Before(c.goneAt) {
		return nil, nil
	}
	return slices.Clone(c.instances), nil
}

func (c *slowCloud) Delete(_ context.Context, instances []provider.Instance) error {
	for _, instance := range instances {
		c.calls = append(c.calls, instance.ID)
	}
	for i := range c.instances {
		c.instances[i].State = provider.InstanceTerminating
	}
	c.goneAt = time.Now().Add(time.Minute)
	return nil
}

func (c *slowCloud) DeleteLaunchTemplates(context.Context, string) ([]string, error) {
	c.calls = append(c.calls, "templates")
	return nil, nil
}

func TestSweepWaitsUntilInstancesHaveGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := &slowCloud{instances: []provider.Instance{
			{ID: "pending", State: provider.InstancePending}, {ID: "stopped", State: provider.InstanceStopped}, {ID: "going", State: provider.InstanceTerminating},
		}}
		teardown, start := newTestTeardown(ops.Retry{Interval: 10 * time.Second}, cloud), time.Now()
		if err := teardown.stage(t.Context(), "Sweeping", func() ([]string, error) { return teardown.sweep(t.Context()) }); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff([]string{"pending", "stopped", "templates"}, cloud.calls); diff != "" || time.Since(start) != time.Minute {
			t.Errorf("after %s:\n%s", time.Since(start), diff)
		}
	})
}

func TestStageNamesTheErrorThatTheClientRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		teardown, said := newTestTeardown(ops.Retry{Wait: time.Minute}, nil), &transcript{}
		err := teardown.stage(progress.With(t.Context(), said), "Deleting", func() ([]string, error) {
			for progress.Sleep(t.Context(), 20*time.Second) == nil {
				teardown.noteRetry(errDenied)
			}
			return nil, nil
		})
		if !errors.Is(err, errDenied) || !strings.Contains(err.Error(), "--wait=1m0s") || strings.Count(said.String(), "tried again: denied") != 2 {
			t.Errorf("got %v after:\n%s", err, said)
		}
	})
}

// transcript keeps what is said.
type transcript struct {
	ops.Progress
	strings.Builder
}

func (t *transcript) Say(line string) { t.WriteString(line + "\n") }
