package nodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/validation"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// stuckDrainAfter is how long a protected pod may hold up a drain before that is a fault. A budget paces many an ordinary drain.
const stuckDrainAfter = 5 * time.Minute

// addRolloutFailures puts first what changes have left wrong: workloads that fail on new nodes, and work that nobody carries on.
func addRolloutFailures(ctx context.Context, f *live.Fleet, result *validation.ValidationCluster, manifest *published.Manifest, groups []*live.Group) error {
	if len(groups) == 0 {
		return nil
	}
	record, err := published.ReadRecord(ctx, f.Base)
	if err != nil {
		return err
	}
	failing, err := failingWorkloads(ctx, f, groups)
	if err != nil {
		return err
	}
	left, err := f.API.Pods(ctx, client.HasLabels{api.TemplateHashLabel})
	if err != nil {
		return err
	}
	var failures []*validation.ValidationError
	for _, g := range groups {
		name := g.Spec.Name
		problems, err := abandoned(ctx, f, g, manifest.Groups[name], left)
		if err != nil {
			return err
		}
		drains, err := blockedDrains(ctx, f, g, stuckDrainAfter)
		if err != nil {
			return err
		}
		if len(record.Overwritten(manifest, map[string]bool{name: true})) > 0 {
			problems = append(problems, Problem{api.KindInstanceGroup, name, "stock kOps has overwritten what was published for " + name + `: run "update cluster"`})
		}
		workloads := lo.FilterMap(failing, func(w failingWorkload, _ int) (Problem, bool) { return w.Problem, w.group == name })
		for _, p := range slices.Concat(workloads, problems, drains) {
			failures = append(failures, &validation.ValidationError{Kind: p.kind, Name: p.name, Message: p.message, InstanceGroup: g.Spec})
		}
	}
	result.Failures = append(failures, result.Failures...)
	return nil
}

// failingWorkload ran on a group's old nodes, and has no pod that runs well on the new ones.
type failingWorkload struct {
	Problem
	group string
	pods  []*corev1.Pod
}

// failingWorkloads compares the pods on each group's newest nodes with what the last update found on the nodes that it replaced.
func failingWorkloads(ctx context.Context, f *live.Fleet, groups []*live.Group) (failing []failingWorkload, _ error) {
	kept, err := published.ReadEarlier(ctx, f.Base, lo.Map(groups, func(g *live.Group, _ int) string { return g.Spec.Name })...)
	if err != nil {
		return nil, err
	}
	fresh := lo.SliceToMap(groups, func(g *live.Group) (string, []*live.Machine) {
		t := &trial{earlier: kept[g.Spec.Name]}
		return g.Spec.Name, predicates.Filter(g.Machines, func(m *live.Machine) bool { return t.since(m) && len(t.earlier.Ran) > 0 })
	})
	all, err := f.API.PodsOfAll(ctx, lo.Flatten(lo.Values(fresh)))
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		ran, nodes := live.NewBaseline(kept[name].Ran), live.NodeNames(fresh[name])
		byWorkload := lo.GroupBy(predicates.Filter(all, func(pod *corev1.Pod) bool { return nodes.Has(pod.Spec.NodeName) && ran.Has(pod) }), live.WorkloadOf)
		for _, workload := range slices.Sorted(maps.Keys(byWorkload)) {
			pods := byWorkload[workload]
			how, _ := lo.Coalesce(lo.Map(pods, func(pod *corev1.Pod, _ int) string { return cmp.Or(ran.Failure(pod, now), longUnready(pod, now)) })...)
			if how == "" || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return podutils.IsPodReady(pod) && !live.HealthOf(pod, now).Troubled() }) {
				continue
			}
			kind, key, _ := strings.Cut(workload, " ")
			message := fmt.Sprintf("%s. To take back the change of %s: %s", failsOnNewNodes(workload, how), kept[name].Replaced.UTC().Format(time.RFC3339), command(f, "rollback", name))
			failing = append(failing, failingWorkload{Problem{kind, key, message}, name, pods})
		}
	}
	return failing, nil
}

// longUnready describes a pod that has not been ready for as long as a rolling update would wait, or that is not ready and has crashed lately.
// Such a pod is in CrashLoopBackOff only between its starts.
func longUnready(pod *corev1.Pod, now time.Time) string {
	ready, _ := lo.Find(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	if ready.Status != corev1.ConditionFalse || !live.HealthOf(pod, now).Restless && now.Sub(ready.LastTransitionTime.Time) < ops.DefaultStepOptions().ValidationTimeout {
		return ""
	}
	return whyNotReady(pod)
}

// PodProblem says that a pod's workload ran on old nodes and fails on new ones, and how to go back. It is empty otherwise.
func PodProblem(ctx context.Context, f *live.Fleet, pod client.ObjectKey) (string, error) {
	running, err := f.Inventory(ctx)
	if err != nil {
		return "", err
	}
	failing, err := failingWorkloads(ctx, f, lo.Values(running.Groups))
	found, _ := lo.Find(failing, func(w failingWorkload) bool {
		return slices.ContainsFunc(w.pods, func(other *corev1.Pod) bool { return client.ObjectKeyFromObject(other) == pod })
	})
	return found.message, err
}

// abandoned returns what a command has begun in a group, if none is at work there. orphans are the pods that any handover has left.
func abandoned(ctx context.Context, f *live.Fleet, g *live.Group, stored *published.Group, orphans []*corev1.Pod) (problems []Problem, _ error) {
	name, staying := g.Spec.Name, live.NodeNames(live.Alive(g.Machines))
	if hold := stored.Hold(); hold != nil && whyWaiting(stored) == "" {
		problems = append(problems, Problem{api.KindInstanceGroup, name, hold.Describe(name)})
	}
	for _, pod := range orphans {
		if key := client.ObjectKeyFromObject(pod).String(); staying.Has(pod.Spec.NodeName) && podutil.IsActive(pod) {
			problems = append(problems, Problem{"Pod", key, "pod " + key + ` has no owner, since a drain was cut short. "rolling-update cluster --yes" gives it back to its ReplicaSet`})
		}
	}
	if len(problems) == 0 {
		return nil, nil
	}
	by, _, err := whoRuns(ctx, f, name, stored.Hold() != nil)
	return lo.Ternary(by == "", problems, nil), err
}

// whoRuns returns who is at work on a group, and what they did last. For a held group, that may be an update that has yet to come to it.
func whoRuns(ctx context.Context, f *live.Fleet, group string, held bool) (by, doing string, err error) {
	if by, doing, err = runOn(ctx, f.API, group); by != "" || !held || err != nil {
		return by, cmp.Or(doing, "starting"), err
	}
	by, _, err = runOn(ctx, f.API, "")
	return by, "waiting for its turn, and for the cluster to hold what was published", err
}

// blockedDrains returns the drains that have gone on for so long, and that a pod holds up.
func blockedDrains(ctx context.Context, f *live.Fleet, g *live.Group, after time.Duration) (problems []Problem, _ error) {
	d := newDrainer(f, g.Spec, ops.DrainOptions{})
	var budgets pdb.Limits
	for _, m := range g.Machines {
		if m.Claim == nil || m.Node == nil || m.Claim.DeletionTimestamp == nil || time.Since(m.Claim.DeletionTimestamp.Time) < after {
			continue
		}
		var err error
		if budgets == nil {
			if budgets, err = d.readBudgets(ctx); err != nil {
				return nil, err
			}
		}
		found, err := d.obstacles(ctx, budgets, m.Node)
		if err != nil {
			return nil, err
		}
		if age := duration.HumanDuration(time.Since(m.Claim.DeletionTimestamp.Time)); len(found) > 0 {
			problems = append(problems, Problem{"Node", m.Node.Name, words.Because(fmt.Sprintf("node %s has been draining for %s", m, age), found)})
		}
	}
	return problems, nil
}
