package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// parallelWrites bounds the requests in flight.
const parallelWrites = 8

// errOvertaken is for an object that changed after it was looked at.
var errOvertaken = errors.New("changed meanwhile")

// execute takes the steps and reports on each. The error holds the failures that are worth a prompt retry.
// overtaken calls for another look: the change may be one of status, which prompts none.
func (r *poolReconciler) execute(ctx context.Context, p *publication, steps []step) (overtaken bool, _ error) {
	results, errs := make([]*unstructured.Unstructured, len(steps)), make([]error, len(steps))
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for i, s := range steps {
		writes.Go(func() error {
			results[i], errs[i] = r.writer.take(ctx, s, p.specs[keyOf(s.object())])
			return nil
		})
	}
	failures := []error{writes.Wait()}

	for i, s := range steps {
		switch result, err := results[i], errs[i]; {
		case errors.Is(err, errOvertaken) || apierrors.IsConflict(err) || (s.live != nil && apierrors.IsNotFound(err)):
			overtaken = true
		case apierrors.IsInvalid(err):
			r.metrics.errors.WithLabelValues(stageWrite).Inc()
			r.notices.blocked(ctx, s.object(), "Refused", "The API server refuses what was published: "+err.Error())
		case err != nil:
			r.metrics.errors.WithLabelValues(stageWrite).Inc()
			failures = append(failures, fmt.Errorf("failed to %s %s: %w", s.action, keyOf(s.object()), err))
		case s.action == prune:
			r.wrote(ctx, s, s.live, "Pruned", "Deleted, as it is no longer published")
		default:
			r.outcomes[keyOf(result)] = outcomeOf(p, result)
			if s.action == create {
				r.wrote(ctx, s, result, "Created", "Created as published")
			} else if result.GetResourceVersion() != s.live.GetResourceVersion() {
				r.wrote(ctx, s, result, "Restored", "Set to what was published: "+strings.Join(s.fields, ", "))
			}
		}
	}
	return overtaken, errors.Join(failures...)
}

func (r *poolReconciler) wrote(ctx context.Context, s step, object *unstructured.Unstructured, reason, message string) {
	r.metrics.writes.WithLabelValues(string(s.action)).Inc()
	r.notices.done(ctx, object, reason, message)
}

// writer changes NodeClasses and NodePools.
type writer struct {
	client client.Client
	// reader goes past the cache.
	reader client.Reader
}

// take returns the object as the step left it. spec is the wanted spec with its defaults.
func (w writer) take(ctx context.Context, s step, spec any) (*unstructured.Unstructured, error) {
	switch s.action {
	case prune:
		return nil, w.client.Delete(ctx, s.live.DeepCopy(), client.Preconditions{UID: new(s.live.GetUID()), ResourceVersion: new(s.live.GetResourceVersion())})
	case create:
		// An apply cannot be told to create only, and the cache may not have seen a newcomer yet.
		err := w.reader.Get(ctx, client.ObjectKeyFromObject(s.want), s.want.DeepCopy())
		if err == nil {
			return nil, errOvertaken
		}
		if !apierrors.IsNotFound(err) {
			return nil, err
		}
		return live.Restore(ctx, w.client, s.want, nil, spec)
	}

	return live.Restore(ctx, w.client, s.want, s.live, spec)
}
