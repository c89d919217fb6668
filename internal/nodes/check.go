package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kubectl/pkg/util/podutils"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// soakInterval is how often the workloads are looked at during a soak.
const soakInterval = 2 * time.Second

// moved is a step whose workloads have yet to prove themselves.
type moved struct {
	// earlier are the claims from before the step, but for those that it took for replacements.
	earlier sets.Set[string]
	// watch is nil until the replacements have joined.
	watch *workloadWatch
	// inherited is set for the step of an earlier run.
	inherited bool
}

// checkFresh checks a step's replacements while the old nodes still run, and notes the workloads that are about to move.
func (r *roller) checkFresh(ctx context.Context, old, fresh []*live.Machine) error {
	if len(fresh) > 0 {
		if err := r.check(ctx, min(r.o.ValidateCount, 1)); err != nil {
			return err
		}
	}
	r.last.earlier = r.last.earlier.Difference(live.ClaimNames(fresh))
	err := r.Retry(ctx, func() (err error) {
		r.last.watch, err = watchWorkloads(ctx, r.Fleet, old)
		return err
	})
	if err != nil {
		return err
	}
	r.last.watch.soak = r.soakAfterStep()
	err = tolerate(r.Fleet, r.Until(ctx, r.o.ValidationTimeout, func() (string, error) {
		unready, err := r.last.watch.daemons(ctx, fresh)
		return words.Because("the daemons of the new nodes", unready), err
	}), r.o)
	if err != nil {
		return err
	}
	return r.markUnchecked(ctx, fresh)
}

func (r *roller) soakAfterStep() time.Duration {
	return cmp.Or(r.o.Soak, lo.Ternary(r.canary && r.soaks == 0, canarySoak, 0))
}

// checkWorkloads waits until the workloads that the last step moved are as ready as before, and watches them if a soak is due.
func (r *roller) checkWorkloads(ctx context.Context) error {
	if r.last == nil {
		return nil
	}
	err := r.Watch(ctx, r.o.ValidationTimeout, func(g *live.Group) (string, error) {
		fresh := predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Alive() && !r.last.earlier.Has(m.Claim.Name) })
		if err := r.markUnchecked(ctx, fresh); err != nil {
			return "", err
		}
		daemons, err := r.last.watch.daemons(ctx, fresh)
		if err != nil {
			return "", err
		}
		unready, err := unreadyWorkloads(ctx, r.API, r.last.watch.workloads)
		return words.Because("the workloads to be as ready as before", append(daemons, unready...)), err
	})
	r.watched = lo.UniqBy(slices.Concat(r.last.watch.workloads, r.watched), (*workload).String)
	if soak := max(r.last.watch.soak, r.o.Soak); err == nil && soak > 0 {
		err = r.soak(ctx, soak)
	}
	if err := tolerate(r.Fleet, err, r.o); err != nil {
		return err
	}
	r.last = nil
	return r.clearUnchecked(ctx)
}

// soak watches the pods on the new nodes, and all the workloads that the run has moved. None may restart, or stay less ready than it was.
func (r *roller) soak(ctx context.Context, duration time.Duration) error {
	r.Say("watching the workloads for %s", duration)
	r.soaks, r.unsoaked = r.soaks+1, false
	restarts := map[types.UID]int32{}
	check := func(g *live.Group) (string, error) {
		pods, err := r.trial.pods(ctx, g)
		if err != nil {
			return "", err
		}
		for _, pod := range pods {
			health := live.HealthOf(pod, time.Now())
			if before, seen := restarts[pod.UID]; seen && health.Restarts > before {
				// If it has begun to crash on the old nodes too, the new ones are not the cause.
				if err := r.trial.noteOld(ctx, g); err != nil {
					return "", err
				}
				if r.trial.watches(pod) {
					return "", failuref("%s", failsOnNewNodes(live.WorkloadOf(pod), fmt.Sprintf("pod %s on node %s has restarted", pod.Name, pod.Spec.NodeName)))
				}
			} else if !seen && podutils.IsPodReady(pod) {
				// A pod that is still starting may restart as it waits for another.
				restarts[pod.UID] = health.Restarts
			}
		}
		unready, err := unreadyWorkloads(ctx, r.API, r.watched)
		return words.Because("the workloads to be as ready as before", unready), err
	}
	for end := time.Now().Add(duration); ; {
		if err := r.Watch(ctx, r.o.ValidationTimeout, check); err != nil || !time.Now().Before(end) {
			return err
		}
		if err := progress.Sleep(ctx, min(soakInterval, time.Until(end))); err != nil {
			return err
		}
	}
}

// invalidError is a cluster that does not validate. Like a drain that does not end, that may have nothing to do with the change.
type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// verdict returns the error of a step whose new nodes did not pass as a BadNodesError, and any other as it is.
func (r *roller) verdict(ctx context.Context, err error, group *live.Group) error {
	// An error that is one already may be another group's.
	if _, isBad := errors.AsType[*BadNodesError](err); isBad || !failedCheck(err) {
		return err
	}
	if errors.As(err, &drainError{}) || errors.As(err, &invalidError{}) || r.last == nil && r.replaced == 0 && r.soaks == 0 {
		evidence, unread := r.evidence(ctx)
		if evidence == "" {
			return errors.Join(err, unread)
		}
		err = fmt.Errorf("%s: %w", evidence, err)
	}
	if r.last != nil && r.last.inherited && r.update == 0 {
		err = fmt.Errorf("%w\nAn earlier run made that step. If the new nodes are not the cause, go on with --fail-on-validate-error=false", err)
	}
	return r.badNodes(err, group)
}

// evidence says what has long been wrong with the new nodes or their pods, once a wait has run out. It is empty if nothing has.
func (r *roller) evidence(ctx context.Context) (string, error) {
	g, err := r.Look(ctx)
	if err != nil {
		return "", err
	}
	long := time.Now().Add(-min(r.o.ValidationTimeout, r.Limit()) / 2)
	fresh := predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Alive() && r.trial.isNew(m) })
	// Karpenter gives up on a node that does not join, and launches another, so the one that is joining may be young.
	if i := slices.IndexFunc(fresh, func(m *live.Machine) bool { return !m.Ready() }); i >= 0 && (fresh[i].Created().Before(long) || !slices.ContainsFunc(fresh, (*live.Machine).Ready)) {
		return "a new node is not ready (" + fresh[i].WhyNotReady() + ")", nil
	}
	pods, err := r.trial.pods(ctx, g)
	for _, pod := range pods {
		if !podutils.IsPodReady(pod) && pod.CreationTimestamp.Time.Before(long) {
			return failsOnNewNodes(live.WorkloadOf(pod), whyNotReady(pod)), nil
		}
	}
	return "", err
}

// badNodes adds the commands that go back, unless the group goes back by itself.
func (r *roller) badNodes(err error, group *live.Group) error {
	if r.update == 0 && r.hold == nil && driftIsOn(group) {
		err = fmt.Errorf("%w\nKarpenter will go on replacing the other nodes. To stop it:\n  %s", err, command(r.Fleet, "pause", r.Spec.Name))
	}
	if r.update == 0 && !r.rolledBack {
		err = fmt.Errorf("%w\nTo go back to what the group had before its last change:\n  %s", err, command(r.Fleet, "rollback", r.Spec.Name))
	}
	return &BadNodesError{Group: r.Spec.Name, Update: r.update, Cause: err}
}

func command(f *live.Fleet, verb, group string) string {
	return fmt.Sprintf("kops-karpenter %s cluster --name %s --instance-group %s --yes", verb, f.Cluster.Name, words.Shell(group))
}

// driftIsOn reports whether Karpenter replaces drifted nodes of the group by itself, once no run has it locked.
func driftIsOn(g *live.Group) bool {
	return slices.ContainsFunc(g.Pools, func(pool *live.Pool) bool {
		own, err := api.As[karpv1.NodePool](published.WithoutOverride(pool.Object))
		return err != nil || !api.HoldsDrift(own)
	})
}

func pausedError(group string, pause *ops.Pause, waiting int) error {
	return fmt.Errorf(`%s was %s, with %s still to replace. Run "resume cluster" first, or choose other groups with --instance-group`, group, pause, words.Count(waiting, "node"))
}

// canarySoak is how long a canary watches the workloads after its first step and its last, unless the user has chosen.
const canarySoak = time.Minute
