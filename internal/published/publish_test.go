package published

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

var errRefused = errors.New("403 AccessDenied")

// change returns an update that changes two groups, keeps one, adds one and removes one, and what it starts from.
func change(t *testing.T) (before, after Update) {
	return release(t, map[string]int{"a": 1, "b": 1, "kept": 1, "gone": 1}), release(t, map[string]int{"a": 2, "b": 2, "kept": 1, "new": 1})
}

// atEveryWrite runs a test once for each write of the change, on a fake clock.
func atEveryWrite(t *testing.T, test func(t *testing.T, nth int, b *bucket, before, after Update)) {
	before, after := change(t)
	b := newBucket(before.Files)
	if err := publish(t.Context(), t, b, after); err != nil {
		t.Fatal(err)
	}
	for nth := range b.writes {
		t.Run(fmt.Sprint(nth), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, nth, newBucket(before.Files), before, after) })
		})
	}
}

func wantContents(t *testing.T, b *bucket, want Files) {
	t.Helper()
	if diff := cmp.Diff(want, b.contents(), cmp.Transformer("text", func(data []byte) string { return string(data) })); diff != "" {
		t.Errorf("the store differs (-want +got):\n%s", diff)
	}
}

func committed(b *bucket, after Update) bool {
	return sameFile(b.contents()[api.ChannelPath], after.Files[api.ChannelPath])
}

// wantMended runs the update again, without faults.
func wantMended(t *testing.T, b *bucket, after Update) {
	t.Helper()
	b.fault = nil
	if err := publish(t.Context(), t, b, after); err != nil {
		t.Fatal(err)
	}
	wantContents(t, b, after.Files)
}

func TestPublishWritesOnlyChangesAndTheChannelLast(t *testing.T) {
	before, after := change(t)
	b := newBucket(before.Files)
	wantMended(t, b, after)
	if len(b.writes) != 13 || slices.Contains(b.writes, api.ConfigPath("kept")) {
		t.Fatalf("wrote %q", b.writes)
	}
	if want := []string{api.ManifestPath, api.RecordPath, api.ChannelPath}; b.writes[0] != api.JournalPath || !slices.Equal(b.writes[7:10], want) {
		t.Errorf("wrote %q, want the journal, six files of groups, %q, and the removals", b.writes, want)
	}
	if b.writes[1] != api.ScriptPath("new") {
		t.Errorf("wrote %q, want the new group's script before any config", b.writes)
	}

	b.writes = nil
	wantMended(t, b, after)
	if len(b.writes) > 0 {
		t.Errorf("the second run wrote %q", b.writes)
	}
}

func TestALastingFailureLeavesAllOrNothing(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, nth int, b *bucket, before, after Update) {
		refused := ""
		b.fault = func(n int, name string) error {
			if n == nth {
				refused = name
			}
			if name == refused {
				return errRefused
			}
			return nil
		}
		start := time.Now()
		if err := publish(t.Context(), t, b, after); !errors.Is(err, errRefused) {
			t.Fatalf("got %v, want the refusal", err)
		}
		if took := time.Since(start); took > 10*time.Second {
			t.Errorf("gave up after %s", took)
		}
		if !committed(b, after) {
			wantContents(t, b, before.Files)
		}
		if s := inspect(t, b, after); len(s.CannotJoin) > 0 {
			t.Errorf("stranded: %q", s.CannotJoin)
		}
		wantMended(t, b, after)
	})
}

func TestOneFailureIsOvercome(t *testing.T) {
	for _, lands := range []bool{false, true} {
		atEveryWrite(t, func(t *testing.T, nth int, b *bucket, _, after Update) {
			b.lands = lands
			b.fault = func(n int, _ string) error { return map[bool]error{true: errRefused}[n == nth] }
			if err := publish(t.Context(), t, b, after); err != nil {
				t.Fatal(err)
			}
			wantContents(t, b, after.Files)
		})
	}
}

func TestASignalLeavesAllOrNothing(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, nth int, b *bucket, before, after Update) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		b.fault = func(n int, _ string) error {
			if n == nth {
				cancel()
			}
			return nil
		}
		switch err := publish(ctx, t, b, after); {
		case err == nil:
			wantContents(t, b, after.Files)
		case errors.Is(err, context.Canceled):
			wantContents(t, b, before.Files)
		default:
			t.Fatal(err)
		}
	})
}

// killAt makes every write from the nth on fail, which leaves what a killed process would.
func killAt(b *bucket, nth int) {
	b.fault = func(n int, _ string) error { return map[bool]error{true: errRefused}[n >= nth] }
}

func TestAfterAKillThePlanIsTheSameAndOneRunMends(t *testing.T) {
	atEveryWrite(t, func(t *testing.T, nth int, b *bucket, before, after Update) {
		killAt(b, nth)
		if err := publish(t.Context(), t, b, after); err == nil {
			t.Fatal("the run succeeded")
		}
		running := before
		if committed(b, after) {
			running = after
		}
		var stranded []string
		s := inspect(t, b, after)
		for _, name := range slices.Sorted(maps.Keys(running.Groups)) {
			if !sameFile(b.contents()[api.ConfigPath(name)], running.Files[api.ConfigPath(name)]) {
				stranded = append(stranded, name)
			}
			if name != "gone" && !sameFile(s.Configs[name], running.Files[api.ConfigPath(name)]) {
				t.Errorf("the config that %s runs on is given as %q", name, s.Configs[name])
			}
		}
		if !slices.Equal(s.CannotJoin, stranded) {
			t.Errorf("stranded: got %q, want %q", s.CannotJoin, stranded)
		}
		if s.Announced == nil || !sameFile(s.Announced.Raw, running.Files[api.ManifestPath]) {
			t.Error("the manifest that the cluster runs on was not found")
		}

		// Going back works as well as going on.
		wantMended(t, newBucket(b.contents()), before)
		wantMended(t, b, after)
	})
}

func TestAKilledFirstPublicationStillCreates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		update, b := release(t, map[string]int{"a": 1}), newBucket(nil)
		killAt(b, 5)
		if err := publish(t.Context(), t, b, update); err == nil || b.contents()[api.ManifestPath] == nil {
			t.Fatalf("got %v after %q", err, b.writes)
		}
		if s := inspect(t, b, update); len(s.Baseline().Groups) > 0 {
			t.Error("a group that was never announced counts as running")
		}
		wantMended(t, b, update)
	})
}

func TestStockKilledBeforeTheChannel(t *testing.T) {
	before, after := change(t)
	b := newBucket(after.Files)
	b.files[api.ChannelPath] = before.Files[api.ChannelPath]
	if s := inspect(t, b, after); s.Announced != nil || len(s.Changes) != 1 {
		t.Errorf("announced: %v, changes: %q", s.Announced, s.Changes.Paths())
	}
	if err := lock(t, b).RemoveGroup(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), "update cluster") {
		t.Errorf("removing a group: got %v", err)
	}
}

func TestInspectCostsAtMostTwoRequestsAGroup(t *testing.T) {
	revisions := map[string]int{}
	for i := range 50 {
		revisions[fmt.Sprint("g", i)] = 1
	}
	update := release(t, revisions)
	for opaque, want := range map[bool]int{false: 5, true: 105} {
		b := newBucket(update.Files)
		b.opaque = opaque
		if s := inspect(t, b, update); len(s.Changes) > 0 || b.reads != want {
			t.Errorf("opaque=%t: %d requests, want %d; changes: %q", opaque, b.reads, want, s.Changes.Paths())
		}
	}
}

func TestAnOrdinaryGroupKeepsItsConfig(t *testing.T) {
	before, after := change(t)
	after.Groups["gone"] = false
	changes := inspect(t, newBucket(before.Files), after).Changes
	if _, ok := changes[api.ConfigPath("gone")]; ok {
		t.Error("the config is removed")
	}
	if _, ok := changes[api.ScriptPath("gone")]; !ok {
		t.Error("the script stays")
	}
}

func TestConfirmSeesAnotherRunsUpdate(t *testing.T) {
	before, after := change(t)
	b := newBucket(before.Files)
	planned := inspect(t, b, before).Stored
	wantMended(t, b, after)
	if err := lock(t, b).Confirm(t.Context(), planned); !errors.Is(err, ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestRemoveGroupFinishesAfterAKill(t *testing.T) {
	before, after := release(t, map[string]int{"a": 1, "b": 1}), release(t, map[string]int{"a": 1})
	for nth := range 8 {
		synctest.Test(t, func(t *testing.T) {
			b := newBucket(before.Files)
			l := lock(t, b)
			killAt(b, nth)
			if err := l.RemoveGroup(t.Context(), "b"); (err == nil) != (nth == 7) {
				t.Errorf("killed at %d of %q: got %v", nth, b.writes, err)
			}
			b.fault = nil
			if err := l.RemoveGroup(t.Context(), "b"); err != nil {
				t.Fatal(err)
			}
			wantContents(t, b, after.Files)
		})
	}
}

func TestRemoveGroupDoesNotSetOffAKilledUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, after := change(t)
		b := newBucket(before.Files)
		killAt(b, 9)
		if err := publish(t.Context(), t, b, after); err == nil {
			t.Fatal("the run succeeded")
		}
		b.fault = nil
		if err := lock(t, b).RemoveGroup(t.Context(), "b"); err != nil {
			t.Fatal(err)
		}
		want := release(t, map[string]int{"a": 1, "kept": 1, "gone": 1})
		if s := inspect(t, b, want); len(s.CannotJoin) > 0 || !sameFile(s.Announced.Raw, want.Files[api.ManifestPath]) {
			t.Errorf("stranded: %q, announced:\n%s", s.CannotJoin, s.Announced.Raw)
		}
	})
}
