package teardown

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/kops/pkg/resources"
	resourceops "k8s.io/kops/pkg/resources/ops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// onePass is the count with which kOps gives up after one pass, without sleeping.
const onePass = -1

// ledger drives kOps's deletion a pass at a time, since that takes no context and keeps its outcomes to itself.
type ledger struct {
	mu sync.Mutex
	// outcomes holds the result of the latest attempt on each resource, by key.
	outcomes map[string]error
}

// deleted reports whether this run has deleted the resource. A cloud may go on listing it for a while.
func (l *ledger) deleted(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	err, tried := l.outcomes[key]
	return tried && err == nil
}

// failures says why the resources could not be deleted.
func (l *ledger) failures(keys []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, key := range keys {
		if err := l.outcomes[key]; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
	}
	return errors.Join(errs...)
}

// deleteOnce tries each resource that is not yet deleted, once those it depends on are. It returns the keys of those that remain.
func (l *ledger) deleteOnce(ctx context.Context, c fi.Cloud, found cloud.Listing) []string {
	remaining := maps.Clone(found)
	maps.DeleteFunc(remaining, func(key string, _ *resources.Resource) bool { return l.deleted(key) })
	pass := cloud.Listing{}
	for key, original := range remaining {
		r := *original
		// kOps would wait for ever on something that is not in the listing. The cloud itself refuses what is still in use.
		r.Blocked = slices.DeleteFunc(slices.Clone(r.Blocked), func(other string) bool { return remaining[other] == nil })
		r.GroupDeleter = func(c fi.Cloud, batch []*resources.Resource) error { return l.remove(ctx, c, original, batch) }
		pass[key] = &r
	}
	if resourceops.DeleteResources(c, pass, onePass, 0, 0) == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(pass)), l.deleted)
}

// remove deletes a batch with the deleter of its first resource.
func (l *ledger) remove(ctx context.Context, c fi.Cloud, first *resources.Resource, batch []*resources.Resource) error {
	err := ctx.Err()
	switch {
	case err != nil:
	case first.GroupDeleter != nil:
		err = first.GroupDeleter(c, batch)
	default:
		err = first.Deleter(c, first)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range batch {
		l.outcomes[cloud.ResourceKey(r)] = err
	}
	return err
}
