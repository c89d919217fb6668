package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

const (
	// guardInterval is the least time between two looks at the pods on new nodes.
	guardInterval = 2 * time.Second
	// stuckAfter is how long a pod may be unable to start. A registry that a new node asks for many images at once may turn it away for a moment.
	stuckAfter = 45 * time.Second
)

// BadNodesError reports that a group's new nodes do not join, or that workloads fail on them.
type BadNodesError struct {
	Group string
	// Update is the history's entry for the change, if the group is to go back from it unasked, and otherwise 0.
	Update int
	Cause  error
}

func (e *BadNodesError) Error() string { return "rolling " + e.Group + ": " + e.Cause.Error() }
func (e *BadNodesError) Unwrap() error { return e.Cause }

// failure is a check that new nodes, or the pods on them, have not passed. Waiting longer would not help.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func failuref(format string, args ...any) error {
	return progress.Permanent(failure{fmt.Errorf(format, args...)})
}

// failedCheck reports whether the error is a check that the cluster did not pass.
func failedCheck(err error) bool { return progress.IsTimeout(err) || errors.As(err, &failure{}) }

// trial compares how workloads fare on a group's new nodes with how they did on the old ones.
type trial struct {
	fleet *live.Fleet
	spec  *kops.InstanceGroup
	// earlier is the version that is being replaced. It is nil if the nodes go for another reason, or no version was kept.
	earlier *published.Earlier
	// known are the claims from before the run, less those whose step has not passed.
	known sets.Set[string]

	mutex sync.Mutex
	ran   live.Baseline
	// stuck holds since when each pod has been unable to start.
	stuck map[types.UID]time.Time
}

func startTrial(ctx context.Context, op *live.Operation, g *live.Group, hold *published.Hold) (*trial, error) {
	t := &trial{
		fleet: op.Fleet, spec: op.Spec, ran: live.Baseline{}, stuck: map[types.UID]time.Time{},
		known: live.ClaimNames(g.Machines).Difference(live.ClaimNames(predicates.Filter(g.Machines, unchecked))),
	}
	kept, err := published.ReadEarlier(ctx, op.Base, op.Spec.Name)
	if e := kept[op.Spec.Name]; e != nil && e.Err == nil {
		fromBefore := func(m *live.Machine) bool { return m.Outdated() && m.Created().Before(e.Replaced) }
		if hold != nil && hold.Update == e.Update && e.Update > 0 || slices.ContainsFunc(g.Machines, fromBefore) || slices.ContainsFunc(g.Machines, unchecked) {
			t.earlier, t.ran = e, live.NewBaseline(e.Ran)
		}
	}
	if err != nil {
		return nil, err
	}
	return t, op.Retry(ctx, func() error { return t.noteOld(ctx, g) })
}

// since reports whether a machine was asked for after the change.
func (t *trial) since(m *live.Machine) bool {
	return t.earlier != nil && !m.Created().Before(t.earlier.Replaced.Truncate(time.Second))
}

func (t *trial) isNew(m *live.Machine) bool {
	return m.Claim != nil && !m.Outdated() && (!t.known.Has(m.Claim.Name) || t.since(m))
}

// noteOld reads how the workloads fare on the old nodes. Those of a change that has been overtaken tell nothing.
func (t *trial) noteOld(ctx context.Context, g *live.Group) error {
	pods, err := t.fleet.API.PodsOfAll(ctx, predicates.Filter(g.Machines, func(m *live.Machine) bool { return !t.isNew(m) && !t.since(m) }))
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.ran.Note(pods, time.Now())
	return err
}

// pods returns those on the new nodes whose workloads ran well on the old ones.
func (t *trial) pods(ctx context.Context, g *live.Group) ([]*corev1.Pod, error) {
	pods, err := t.fleet.API.PodsOfAll(ctx, predicates.Filter(g.Machines, t.isNew))
	return predicates.Filter(pods, t.watches), err
}

// failures says how pods fail, once for each workload.
func (t *trial) failures(pods []*corev1.Pod, now time.Time) []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	found, stuck := map[string]string{}, map[types.UID]time.Time{}
	for _, pod := range pods {
		text := t.ran.Failure(pod, now)
		if text != "" && !t.ran.Crashes(pod, now) {
			if stuck[pod.UID] = cmp.Or(t.stuck[pod.UID], now); now.Sub(stuck[pod.UID]) < stuckAfter {
				continue
			}
		}
		if name := live.WorkloadOf(pod); text != "" {
			found[name] = cmp.Or(found[name], failsOnNewNodes(name, text))
		}
	}
	t.stuck = stuck
	return slices.Sorted(maps.Values(found))
}

func failsOnNewNodes(workload, how string) string {
	return workload + " ran on the old nodes, and fails on the new ones: " + how
}

// check returns a failure if a workload that ran well on the old nodes crashes or cannot start on a new one.
func (t *trial) check(ctx context.Context, g *live.Group) error {
	pods, err := t.pods(ctx, g)
	if err != nil || len(t.failures(pods, time.Now())) == 0 {
		return err
	}
	// If it has begun to fail on the old nodes too, the new ones are not the cause.
	if err := t.noteOld(ctx, g); err != nil {
		return err
	}
	if found := t.failures(pods, time.Now()); len(found) > 0 {
		return failuref("%s", words.Brief(found, "; "))
	}
	return nil
}

// guard checks again and again, whatever else the command waits for, and calls fail with the first failure.
func (t *trial) guard(ctx context.Context, fail func(error)) (stop func()) {
	return progress.Every(ctx, guardInterval, func(ctx context.Context) {
		start := time.Now()
		g, err := t.fleet.Observe(ctx, t.spec)
		if err == nil {
			err = t.check(ctx, g)
		}
		// The command's own waits report an API server that does not answer.
		if errors.As(err, &failure{}) {
			fail(err)
		}
		// In a large cluster, this leaves most of the client's requests to the command.
		_ = progress.Sleep(ctx, 3*time.Since(start))
	})
}

// watches reports whether the pod's workload ran well on the old nodes.
func (t *trial) watches(pod *corev1.Pod) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.ran.Has(pod)
}
