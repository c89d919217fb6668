package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/validation"
)

// revalidateInterval is kOps's pause between two validations of a rolling update that pass.
const revalidateInterval = 10 * time.Second

// Patience says how long a validation is repeated.
type Patience struct {
	// Wait is how long failures are waited out.
	Wait time.Duration
	// Count is how many validations in a row must pass. One is made in any case.
	Count int
	// Interval is the pause between two validations.
	Interval time.Duration
}

// ValidateUntil validates until enough validations have passed or the time is up, and returns the last.
func (f *Fleet) ValidateUntil(ctx context.Context, o ValidateOptions, patience Patience) (*validation.ValidationCluster, error) {
	return f.newProgress(f.cluster.Name).repeat(ctx, patience, patience.Interval, func() (*validation.ValidationCluster, error) {
		return f.Validate(ctx, o)
	})
}

// repeat pauses for retry after a validation that failed.
func (p *progress) repeat(ctx context.Context, patience Patience, retry time.Duration, validate func() (*validation.ValidationCluster, error)) (*validation.ValidationCluster, error) {
	deadline := time.Now().Add(patience.Wait)
	for passed := 0; ; {
		result, err := validate()
		pause := min(retry, time.Until(deadline))
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil && len(result.Failures) == 0:
			if passed++; passed >= patience.Count {
				return result, nil
			}
			pause = patience.Interval
			p.say("validated %d of %d times; checking again in %s", passed, patience.Count, pause)
		case !time.Now().Before(deadline) || errors.Is(err, errCloudOnly):
			return result, err
		case err != nil:
			passed = 0
			p.waitingFor("an error to pass: " + err.Error())
		default:
			passed = 0
			p.waitingFor(validity(result))
		}
		if err := sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func validity(result *validation.ValidationCluster) string {
	messages := make([]string, len(result.Failures))
	for i, failure := range result.Failures {
		messages[i] = failure.Message
	}
	slices.Sort(messages)
	return because("the cluster to validate", messages)
}

// awaitValid waits until the cluster has passed validation count times in a row, but for the failures that do not matter.
func (s *session) awaitValid(ctx context.Context, timeout time.Duration, count int, matters func(*validation.ValidationError) bool) error {
	if count <= 0 {
		return nil
	}
	patience := Patience{Wait: timeout, Count: count, Interval: revalidateInterval}
	result, err := s.repeat(ctx, patience, revalidateInterval/2, func() (*validation.ValidationCluster, error) {
		result, err := s.validate(ctx, ValidateOptions{}, func(g *kops.InstanceGroup) bool { return g == s.spec })
		if err == nil {
			result.Failures = filter(result.Failures, matters)
		}
		return result, err
	})
	if err == nil && len(result.Failures) > 0 {
		return timeoutError{timeout, validity(result)}
	}
	return err
}
