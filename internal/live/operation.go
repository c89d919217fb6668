package live

import (
	"context"
	"fmt"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// cleanupTimeout bounds the clean-up after an interrupt.
const cleanupTimeout = time.Minute

// Operation is a command's work on one group.
type Operation struct {
	*Fleet
	*progress.Reporter
	Spec *kops.InstanceGroup
}

// Begin starts the work on a group.
func (f *Fleet) Begin(spec *kops.InstanceGroup) *Operation {
	return &Operation{Fleet: f, Reporter: progress.New(f.Progress, spec.Name), Spec: spec}
}

// Watch is Until, for a check of the group's live state.
func (o *Operation) Watch(ctx context.Context, timeout time.Duration, check func(*Group) (string, error)) error {
	return o.Until(ctx, timeout, func() (string, error) {
		group, err := o.Observe(ctx, o.Spec)
		if err != nil {
			return "", err
		}
		return check(group)
	})
}

// Look reads the group's live state, and outlasts a short outage.
func (o *Operation) Look(ctx context.Context) (group *Group, err error) {
	err = o.Watch(ctx, progress.RetryTimeout, func(g *Group) (string, error) {
		group = g
		return "", nil
	})
	return group, err
}

// DeleteClaims has Karpenter drain the machines' nodes and delete their instances.
func (f *Fleet) DeleteClaims(ctx context.Context, machines []*Machine) error {
	claimed := predicates.Filter(machines, func(m *Machine) bool { return m.Claim != nil })
	return progress.Each(ctx, f.Reporter(), claimed, func(m *Machine) error {
		if err := f.API.Delete(ctx, m.Claim.DeepCopy()); err != nil {
			return fmt.Errorf("deleting NodeClaim %s: %w", m.Claim.Name, err)
		}
		return nil
	})
}

// Interruptible returns when ctx ends, for work in kOps that sleeps through that.
func Interruptible(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// CleanupContext is for undoing changes, which has to go on for a while after ctx has ended.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
