package nodes

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// awaitDrift waits until Karpenter has replaced the groups' outdated nodes, and the workloads are ready on the new ones.
func (g *guarded) awaitDrift(ctx context.Context, names []string) error {
	if err := WaitDriftKnown(ctx, g.f, g.o.ValidationTimeout, names...); err != nil {
		return err
	}
	var drifting []*roller
	for _, name := range names {
		spec, err := g.f.Group(name)
		if err != nil {
			return err
		}
		group, err := g.f.Begin(spec).Look(ctx)
		if err != nil {
			return err
		}
		if hold := published.HoldOf(group.Pools...); hold != nil || group.Pause() != nil && slices.ContainsFunc(group.Machines, hasDrifted) {
			return fmt.Errorf("--wait: Karpenter will not replace the nodes of %s, which is %s", name, lo.Ternary(hold != nil, "held", "paused"))
		}
		r := g.rollers[name]
		if !slices.ContainsFunc(group.Machines, hasDrifted) || !driftIsOn(group) {
			continue
		}
		if r == nil {
			if r, err = g.start(ctx, group, nil); err != nil {
				return err
			}
		}
		drifting = append(drifting, r)
	}
	for _, r := range drifting {
		if err := r.awaitDrift(ctx); err != nil {
			return err
		}
		g.ends = append(slices.DeleteFunc(g.ends, func(end ops.Rollout) bool { return end.Group == r.Spec.Name }), ops.Rollout{Group: r.Spec.Name, Outcome: ops.Finished})
	}
	return nil
}

func (r *roller) awaitDrift(ctx context.Context) error {
	var group *live.Group
	for left := math.MaxInt; left > 0; {
		err := r.Watch(ctx, stallTimeout, func(g *live.Group) (string, error) {
			stale := predicates.Filter(g.Machines, hasDrifted)
			r.Total = max(r.Total, len(stale))
			if group, r.Done = g, r.Total-len(stale); len(stale) < left {
				left = len(stale)
				return "", nil
			}
			return "Karpenter to replace " + words.Count(left, "node"), nil
		})
		if progress.IsTimeout(err) {
			return fmt.Errorf(`--wait: in %s, %w. "explain node" says what keeps them`, r.Spec.Name, err)
		} else if err != nil {
			return err
		}
	}
	// In a busy cluster some pod is always starting, so only those that are there now are waited for.
	var starting sets.Set[types.UID]
	err := r.Watch(ctx, r.o.ValidationTimeout, func(g *live.Group) (string, error) {
		pods, err := r.trial.pods(ctx, g)
		pods = predicates.Filter(pods, func(pod *corev1.Pod) bool {
			return !podutils.IsPodReady(pod) && (starting == nil || starting.Has(pod.UID))
		})
		if err != nil {
			return "", err
		}
		starting = sets.New(lo.Map(pods, func(pod *corev1.Pod, _ int) types.UID { return pod.UID })...)
		unready, err := unreadyWorkloads(ctx, r.API, r.watched)
		return words.Because("the workloads to be ready", append(unready, lo.Map(pods, func(pod *corev1.Pod, _ int) string { return live.WorkloadOf(pod) + ": " + whyNotReady(pod) })...)), err
	})
	if progress.IsTimeout(err) {
		return r.badNodes(err, group)
	}
	return err
}
