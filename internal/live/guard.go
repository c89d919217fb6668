package live

import (
	"context"
	"net/http"
)

type guardKey struct{}

// WithGuard returns a context under which no write reaches the API server unless guard allows it at that moment.
// Ending a context is not enough for a process that was stopped: it may write before it notices.
func WithGuard(ctx context.Context, guard func() error) context.Context {
	return context.WithValue(ctx, guardKey{}, guard)
}

// MayWrite asks the context's guard, if it has one. Writes to the cloud and the state store ask for themselves.
func MayWrite(ctx context.Context) error {
	if guard, ok := ctx.Value(guardKey{}).(func() error); ok {
		return guard()
	}
	return nil
}

type guarded struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go cancel a request that has timed out.
func (g guarded) WrappedRoundTripper() http.RoundTripper { return g.next }

func (g guarded) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		if err := MayWrite(r.Context()); err != nil {
			return nil, err
		}
	}
	return g.next.RoundTrip(r)
}
