package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kubectl/pkg/util/podutils"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Wake gives the named groups or all their sizes back, and returns once their static nodes are ready.
// It gives the error of each group to goBack, and joins what that returns. That is a BadNodesError if a change from during the hibernation fails.
func Wake(ctx context.Context, f *live.Fleet, names []string, goBack func(error) error) error {
	groups, err := publishedGroups(ctx, f, names)
	if err != nil {
		return err
	}
	running, err := f.ObserveObjects(ctx)
	if err != nil {
		return err
	}
	// A run that was killed may have woken a group in the state store alone.
	asleep := lo.PickBy(groups, func(name string, g *published.Group) bool {
		return g.Hibernation() != nil || running[name] != nil && published.HibernationOf(running[name].Objects()...) != nil
	})
	if len(asleep) > 0 {
		if err := endHibernation(ctx, f, asleep); err != nil {
			return err
		}
	}
	history, err := published.ReadHistory(ctx, f.Base)
	if err != nil {
		return err
	}
	kept, err := published.ReadEarlier(ctx, f.Base, lo.Keys(groups)...)
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		untried := history.Slept[name].Untried
		err := awaitAwake(ctx, f, name, lo.Ternary(untried > 0 && untried == fi.ValueOf(kept[name]).Update, kept[name], nil))
		if errs = append(errs, goBack(err)); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

func endHibernation(ctx context.Context, f *live.Fleet, groups map[string]*published.Group) error {
	names := lo.Keys(groups)
	// A node that is launched from the objects before an update could not join, and their sizes may be old too.
	behind := awaitObjects(ctx, f, channelsTime, names, func(want *Expected, g *live.Group) []Problem {
		problems := want.differences(g, "spec.template")
		for _, pool := range fi.ValueOf(want.Manifest.Groups[g.Spec.Name]).NodePools {
			if have := g.Pool(pool.GetName()); have != nil && published.WakesOtherwise(pool, have.Object) {
				problems = append(problems, problemWith(pool, "has not got its published size yet"))
			}
		}
		return problems
	})
	if behind != nil && !progress.IsTimeout(behind) {
		return behind
	}
	return withLeases(ctx, f, names, func(ctx context.Context) error {
		change := setHibernation(f, groups, nil)
		if err := change.publish(ctx, ops.HistoryWake, func(g *published.Group) bool { return g.Hibernation() != nil }); err != nil {
			return err
		}
		if behind != nil {
			// Channels applies the whole addon once it has changed, which also sets back an edit in the cluster.
			f.Reporter().Say("the cluster's objects differ from the published ones, so the groups wake when channels applies the addon")
			return nil
		}
		return change.editLiveAfterChannels(ctx)
	})
}

// awaitAwake waits for a group's static nodes. If the group has changed from an earlier version while it had no nodes, this is its canary.
func awaitAwake(ctx context.Context, f *live.Fleet, name string, earlier *published.Earlier) error {
	op := f.Begin(live.KarpenterGroup(name))
	err := op.Watch(ctx, hibernationTimeout, func(g *live.Group) (string, error) {
		if published.HibernationOf(g.Objects()...) != nil {
			return "the cluster to hold what was published", nil
		}
		return lo.Ternary(earlier == nil, words.Because("the static nodes", shortPools(g, false)), ""), nil
	})
	if err == nil && earlier != nil {
		op.Say("it has changed while it was hibernated: watching the workloads that ran before")
		err = op.Watch(ctx, ops.DefaultStepOptions().ValidationTimeout, func(g *live.Group) (string, error) {
			waitingFor, err := untriedWorkloads(ctx, f, g, live.NewBaseline(earlier.Ran))
			return lo.CoalesceOrEmpty(words.Because("the static nodes", shortPools(g, false)), waitingFor), err
		})
		if errors.As(err, &failure{}) || progress.IsTimeout(err) {
			return &BadNodesError{Group: name, Update: earlier.Update, Cause: err}
		}
		if err == nil {
			err = live.AwaitLock(ctx, op.Reporter, func() error { return noteTried(ctx, f, name, earlier.Update) })
		}
	}
	if err != nil {
		return fmt.Errorf("waking %s: %w", name, err)
	}
	return nil
}

// noteTried keeps a later run from judging the update again.
func noteTried(ctx context.Context, f *live.Fleet, group string, update int) error {
	lock, err := published.AcquireLock(ctx, f.Base, f.Cluster)
	if err != nil {
		return err
	}
	defer lock.Release()
	return lock.EditHistory(ctx, func(h *published.History) {
		if h.Of(update, group).Outcome = ops.Finished; h.Slept[group].Untried == update {
			delete(h.Slept, group)
		}
	})
}

// untriedWorkloads names the workloads that ran before, and have had no pod ready for as long as a canary soaks. It fails if one crashes on the group's nodes.
func untriedWorkloads(ctx context.Context, f *live.Fleet, g *live.Group, ran live.Baseline) (string, error) {
	pods, err := f.API.Pods(ctx)
	if err != nil {
		return "", err
	}
	running, err := f.ObserveObjects(ctx)
	if err != nil {
		return "", err
	}
	now, nodes := time.Now(), live.NodeNames(g.Machines)
	// A pod on another group's node, or one that waits for such a group to wake, tells nothing of this one.
	byWorkload := lo.GroupBy(predicates.Filter(pods, func(pod *corev1.Pod) bool {
		return ran.Has(pod) && podutil.IsActive(pod) && (nodes.Has(pod.Spec.NodeName) || pod.Spec.NodeName == "" && !awaitsWaking(pod, running))
	}), live.WorkloadOf)
	var untried []string
	for _, workload := range slices.Sorted(maps.Keys(byWorkload)) {
		own := byWorkload[workload]
		if slices.ContainsFunc(own, func(pod *corev1.Pod) bool {
			return podutils.IsPodAvailable(pod, int32(canarySoak/time.Second), metav1.NewTime(now)) && !ran.Crashes(pod, now)
		}) {
			continue
		}
		if crashing, found := lo.Find(own, func(pod *corev1.Pod) bool { return ran.Crashes(pod, now) }); found {
			return "", failuref("%s", failsOnNewNodes(workload, ran.Failure(crashing, now)))
		}
		untried = append(untried, workload+lo.Ternary(slices.ContainsFunc(own, podutils.IsPodReady), "", " ("+whyNotReady(own[0])+")"))
	}
	return words.Because("each workload to have a pod that stays ready for "+canarySoak.String(), untried), nil
}

// awaitsWaking reports whether a pod without a node is one for a hibernated pool, and for no pool that could launch a node now.
func awaitsWaking(pod *corev1.Pod, groups map[string]*live.Group) bool {
	pools := predicates.Filter(lo.FlatMap(lo.Values(groups), func(g *live.Group, _ int) []*live.Pool { return g.Pools }), func(pool *live.Pool) bool {
		return (pool.Spec.Replicas == nil || published.HibernationOf(pool.Object) != nil) && forecast.Admits(pool.NodePool, pod)
	})
	// A DaemonSet's pod is for a node that exists.
	return len(pools) > 0 && !podutil.IsOwnedByDaemonSet(pod) && lo.EveryBy(pools, func(pool *live.Pool) bool { return published.HibernationOf(pool.Object) != nil })
}
