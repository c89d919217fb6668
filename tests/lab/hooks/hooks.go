// Package hooks lets a test count, fail and hold the requests that reach a stand-in for a cloud.
package hooks

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Request is one call to a cloud API.
type Request struct {
	// Service is "ec2", "s3", "autoscaling", "compute", "storage" and so on.
	Service string
	// Action is the API's own name for the call, as in "DescribeInstances" or "instances.delete".
	// For an object store it is the HTTP method.
	Action string
	// Path is the URL's path. For an object store it ends with the object's key.
	Path string
	// Params holds the query and the form.
	Params url.Values
	// Time is when it arrived.
	Time time.Time
}

// Match selects requests. A nil Match selects all of them.
type Match func(Request) bool

// Action selects the calls with one of the names.
func Action(names ...string) Match {
	return func(r Request) bool { return slices.Contains(names, r.Action) }
}

// Object selects an object store's requests by HTTP method and the end of the key.
func Object(method, keySuffix string) Match {
	return func(r Request) bool { return r.Action == method && strings.HasSuffix(r.Path, keySuffix) }
}

func (m Match) selects(r Request) bool { return m == nil || m(r) }

// Fault is an error that a cloud answers with.
type Fault struct {
	// Status is the HTTP status.
	Status int
	// Code is the cloud's name for the error, as in "AccessDenied" or "rateLimitExceeded".
	Code string
	// Times is how many requests fail. Zero means all of them.
	Times int
}

// Hooks records requests and decides their fate. The zero value is ready for use.
type Hooks struct {
	mu       sync.Mutex
	requests []Request
	rules    []*rule
	delay    atomic.Int64
}

// Delay makes each request wait so long, as a distant cloud would.
func (h *Hooks) Delay(d time.Duration) { h.delay.Store(int64(d)) }

type rule struct {
	match Match
	fault *Fault
	hold  *Hold
	used  int
	off   bool
}

// Requests returns the matching requests since the last Reset, in order of arrival.
func (h *Hooks) Requests(match Match) []Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.requests), func(r Request) bool { return !match.selects(r) })
}

// Count is the length of Requests.
func (h *Hooks) Count(match Match) int { return len(h.Requests(match)) }

// Reset forgets the requests so far. Faults and holds stay.
func (h *Hooks) Reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = nil
}

// Fail answers matching requests with the fault, until heal is called.
func (h *Hooks) Fail(match Match, fault Fault) (heal func()) {
	return h.add(&rule{match: match, fault: &fault})
}

// Hold keeps the first matching request waiting until it is released. One whose client goes away meanwhile is dropped.
func (h *Hooks) Hold(match Match) *Hold {
	hold := &Hold{arrived: make(chan struct{}), released: make(chan struct{})}
	remove := h.add(&rule{match: match, hold: hold})
	hold.release = sync.OnceFunc(func() {
		remove()
		close(hold.released)
	})
	return hold
}

func (h *Hooks) add(r *rule) (remove func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rules = append(h.rules, r)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		r.off = true
	}
}

// Hold is a request that is kept waiting.
type Hold struct {
	arrived, released chan struct{}
	release           func()
}

// Arrived is closed once the request is waiting.
func (h *Hold) Arrived() <-chan struct{} { return h.arrived }

// Release lets the request go on.
func (h *Hold) Release() { h.release() }

// Admit is the server's side. It records the request and waits out a hold, then returns the fault to answer with, if any.
// It fails if the context ends during the hold.
func (h *Hooks) Admit(ctx context.Context, request Request) (*Fault, error) {
	request.Time = time.Now()
	r := h.record(request)
	time.Sleep(time.Duration(h.delay.Load()))
	switch {
	case r == nil:
		return nil, nil
	case r.fault != nil:
		return r.fault, nil
	}
	close(r.hold.arrived)
	select {
	case <-r.hold.released:
		return nil, ctx.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (h *Hooks) record(request Request) *rule {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = append(h.requests, request)
	for _, r := range h.rules {
		if !r.off && r.match.selects(request) {
			r.used++
			r.off = r.hold != nil || r.used == r.fault.Times
			return r
		}
	}
	return nil
}
