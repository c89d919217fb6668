package nodes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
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

// errRestarted is wrapped by the error for a pod that restarts during a soak.
var errRestarted = errors.New("pods restarted during the soak")

// moved is a step whose workloads have yet to prove themselves.
type moved struct {
	// earlier are the claims from before the step, but for those that it took for replacements.
	earlier sets.Set[string]
	watch   *workloadWatch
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
	err = tolerate(r.Fleet, r.Until(ctx, r.o.ValidationTimeout, func() (string, error) {
		report, err := r.last.watch.Daemons(ctx, fresh)
		if err != nil {
			return "", err
		}
		return words.Because("the daemons of the new nodes", report.Unready), nil
	}), r.o)
	if err != nil {
		return err
	}
	return r.markUnchecked(ctx, fresh)
}

// checkWorkloads waits until the workloads that the last step moved are as ready as before, and watches them for the soak.
func (r *roller) checkWorkloads(ctx context.Context) error {
	if r.last == nil {
		return nil
	}
	var report, soakStart *workloadReport
	await := func() error {
		return r.Watch(ctx, r.o.ValidationTimeout, func(g *live.Group) (waitingFor string, err error) {
			fresh := predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Alive() && !r.last.earlier.Has(m.Claim.Name) })
			if err := r.markUnchecked(ctx, fresh); err != nil {
				return "", err
			}
			if report, err = r.last.watch.All(ctx, fresh); err != nil {
				return "", err
			}
			if soakStart != nil {
				if restarts := report.Restarts(soakStart); len(restarts) > 0 {
					return "", progress.Permanent(fmt.Errorf("%w: %s", errRestarted, words.Brief(restarts, "; ")))
				}
			}
			return words.Because("the workloads to be as ready as before", report.Unready), nil
		})
	}
	err := await()
	if err == nil && r.o.Soak > 0 {
		r.Say("watching the workloads for %s", r.o.Soak)
		soakStart = report
		for end := time.Now().Add(r.o.Soak); err == nil && time.Now().Before(end); {
			if err = progress.Sleep(ctx, min(soakInterval, time.Until(end))); err == nil {
				err = await()
			}
		}
	}
	if err := tolerate(r.Fleet, err, r.o); err != nil {
		return err
	}
	r.last = nil
	return r.clearUnchecked(ctx)
}

// failedCheck reports whether the error is a check that the cluster did not pass.
func failedCheck(err error) bool { return progress.IsTimeout(err) || errors.Is(err, errRestarted) }

// withWayBack adds the commands that go back to the error of a step whose new nodes did not pass.
func (r *roller) withWayBack(err error, group *live.Group) error {
	if r.last == nil || !failedCheck(err) || errors.As(err, &drainError{}) {
		return err
	}
	if r.last.inherited {
		err = fmt.Errorf("%w\nAn earlier run made that step. If the new nodes are not the cause, go on with --fail-on-validate-error=false", err)
	}
	if driftIsOn(group) {
		err = fmt.Errorf("%w\nKarpenter will go on replacing the other nodes. To stop it:\n  %s", err, r.command("pause"))
	}
	return fmt.Errorf("%w\nTo go back to what the group had before its last change:\n  %s", err, r.command("rollback"))
}

func (r *roller) command(verb string) string {
	return fmt.Sprintf("kops-karpenter %s cluster --name %s --instance-group %s --yes", verb, r.Cluster.Name, r.Spec.Name)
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

func unchecked(m *live.Machine) bool { return m.Claim.Annotations[api.UncheckedAnnotation] != "" }

// markUnchecked records the last step's workloads on its new claims. Without that, each rerun would take the pods
// that the step broke for ones that were broken already, and replace one more node.
func (r *roller) markUnchecked(ctx context.Context, fresh []*live.Machine) error {
	record, err := r.last.watch.Record()
	if err != nil {
		return err
	}
	// Karpenter copies a claim's annotations to a Node that has yet to register.
	err = annotate(ctx, r.Fleet, predicates.Filter(fresh, func(m *live.Machine) bool { return m.Ready() && !unchecked(m) }), api.UncheckedAnnotation, &record)
	if apierrors.IsInvalid(err) {
		// Thousands of workloads do not fit in an annotation, and this run still watches them.
		return nil
	}
	return err
}

func (r *roller) clearUnchecked(ctx context.Context) error {
	group, err := r.Look(ctx)
	if err != nil {
		return err
	}
	return annotate(ctx, r.Fleet, predicates.Filter(group.Machines, unchecked), api.UncheckedAnnotation, nil)
}

// inheritUnchecked takes up the last step of an earlier run that stopped before that step had passed.
func (r *roller) inheritUnchecked(ctx context.Context) error {
	group, err := r.Look(ctx)
	if err != nil {
		return err
	}
	var fresh []*live.Machine
	for _, m := range group.Machines {
		if m.Outdated() {
			// The spec has changed since the steps that made the older nodes.
			fresh = nil
		} else if m.Alive() && unchecked(m) {
			fresh = append(fresh, m)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	newest := fresh[len(fresh)-1].Claim
	watch, err := resumeWatch(r.Fleet, newest.Annotations[api.UncheckedAnnotation])
	if err != nil {
		return fmt.Errorf("the annotation %s of NodeClaim %s cannot be read, so remove it: %w", api.UncheckedAnnotation, newest.Name, err)
	}
	r.Say("an earlier run stopped before its step to %s had passed, so that is checked first", words.Brief(fresh, ", "))
	r.last = &moved{earlier: live.ClaimNames(group.Machines).Difference(live.ClaimNames(fresh)), watch: watch, inherited: true}
	return nil
}

// annotate sets an annotation of the machines' claims, or removes it if the value is nil.
func annotate(ctx context.Context, f *live.Fleet, machines []*live.Machine, key string, value *string) error {
	data, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]*string{key: value}}})
	if err != nil {
		return err
	}
	return progress.Each(ctx, f.Reporter(), machines, func(m *live.Machine) error {
		return f.API.Patch(ctx, m.Claim.DeepCopy(), client.RawPatch(types.MergePatchType, data))
	})
}

// scriptInterval outlasts the time between an update's writes of a group's nodeup config and of its script.
const scriptInterval = time.Minute

// watchJoins is Watch, for new nodes. It ends early once the published script has twice been one that no node can join from,
// as after an update that was killed.
func (r *roller) watchJoins(ctx context.Context, timeout time.Duration, check func(*live.Group) (string, error)) error {
	checked, broken := time.Now(), false
	return r.Watch(ctx, timeout, func(g *live.Group) (string, error) {
		awaited, err := check(g)
		if awaited == "" || err != nil || time.Since(checked) < scriptInterval {
			return awaited, err
		}
		checked = time.Now()
		problems, err := scriptProblems(ctx, r.Fleet, g)
		if len(problems) > 0 && broken {
			return "", progress.Permanent(errors.New(problems[0].String()))
		}
		broken = len(problems) > 0
		return awaited, err
	})
}
