//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// session is what the lab needs of a test, outside of one.
type session struct {
	// TB is nil. Embedding it is the only way to implement it.
	testing.TB

	ctx context.Context
	dir string

	mu       sync.Mutex
	cleanups []func()
	log      []string
	failed   bool
}

// run calls the body as a test is called, and then ends all that it has started. It shows the log only after a failure.
func run(interrupted context.Context, body func(*session)) (ok bool) {
	ctx, cancel := context.WithCancel(interrupted)
	s := &session{ctx: ctx}
	var running sync.WaitGroup
	running.Go(func() {
		s.must(adoptOrphans())
		var err error
		s.dir, err = os.MkdirTemp("", "kops-karpenter-lab-")
		s.must(err)
		body(s)
	})
	running.Wait()
	cancel()
	for cleanup := s.nextCleanup(); cleanup != nil; cleanup = s.nextCleanup() {
		cleanup()
	}
	endChildren()
	if err := os.RemoveAll(s.dir); err != nil {
		s.Error(err)
	}
	if s.Failed() && interrupted.Err() == nil {
		fmt.Fprintln(os.Stderr, strings.Join(s.log, "\n"))
	}
	fmt.Fprintln(os.Stderr, "The lab has ended.")
	return !s.Failed()
}

// nextCleanup takes them one at a time, since a background step may still be adding one.
func (s *session) nextCleanup() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.cleanups) == 0 {
		return nil
	}
	cleanup := s.cleanups[0]
	s.cleanups = s.cleanups[1:]
	return cleanup
}

func (s *session) must(err error) {
	if err != nil {
		s.Fatal(err)
	}
}

func (s *session) Helper()                  {}
func (s *session) Name() string             { return "lab" }
func (s *session) Context() context.Context { return s.ctx }

func (s *session) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = slices.Insert(s.cleanups, 0, cleanup)
}

func (s *session) TempDir() string {
	dir, err := os.MkdirTemp(s.dir, "")
	s.must(err)
	return dir
}

func (s *session) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

func (s *session) record(line string, failure bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log, s.failed = append(s.log, line), s.failed || failure
}

func (s *session) Log(args ...any)                   { s.record(fmt.Sprint(args...), false) }
func (s *session) Logf(format string, args ...any)   { s.record(fmt.Sprintf(format, args...), false) }
func (s *session) Error(args ...any)                 { s.record(fmt.Sprint(args...), true) }
func (s *session) Errorf(format string, args ...any) { s.record(fmt.Sprintf(format, args...), true) }
func (s *session) Fatalf(format string, args ...any) { s.Fatal(fmt.Sprintf(format, args...)) }

func (s *session) Fatal(args ...any) {
	s.Error(args...)
	runtime.Goexit()
}
