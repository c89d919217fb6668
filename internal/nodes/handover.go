package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kubectl/pkg/util/podutils"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

const (
	// steadyAfter is how long a successor must have been ready. Without a readiness probe, a pod that crashes at once is ready for an instant.
	steadyAfter = 3 * time.Second
	// noRoomAfter is how long a successor may go without being made, or without a node while none is launching. Karpenter decides within ten seconds.
	noRoomAfter = 30 * time.Second
)

const templateHash = appsv1.DefaultDeploymentUniqueLabelKey

// lonePod is a Deployment's ready pod on a node that is about to be drained, when it has none on a node that stays.
type lonePod struct {
	*corev1.Pod
	workload *workload
	minReady time.Duration
	// protected says that its budget lets it go only once its successor is ready.
	protected bool
	// state is what its successors were last seen to do, and since when.
	state string
	since time.Time
}

// handOver starts a successor for each lone pod of the machines, and waits until that is ready. A pod that loses its label
// pod-template-hash goes on serving while its ReplicaSet makes another, and the Deployment is never written.
// roomMade says that nodes have been launched for the pods, so that a successor without a node is a fault.
func (d *Drainer) handOver(ctx context.Context, machines []*live.Machine, roomMade bool) error {
	machines = predicates.Filter(machines, func(m *live.Machine) bool { return m.Alive() && m.Node != nil })
	if len(machines) == 0 {
		return nil
	}
	if err := d.relabel(ctx, live.NodeNames(machines)); err != nil {
		return err
	}
	if err := d.awaitFreed(ctx); err != nil {
		return err
	}
	var lone []*lonePod
	err := d.Retry(ctx, func() (err error) {
		lone, err = d.lonePods(ctx, machines)
		return err
	})
	if err != nil || len(lone) == 0 {
		return err
	}
	d.Say("starting a second pod of %s, before the only one goes", words.Brief(lo.Map(lone, func(p *lonePod, _ int) *workload { return p.workload }), ", "))
	err = progress.Each(ctx, d.Reporter, machines, func(m *live.Machine) error { return d.cordon(ctx, m.Node.Name) })
	if err == nil {
		err = progress.Each(ctx, d.Reporter, lone, func(p *lonePod) error { return d.moveLabel(ctx, p.Pod, templateHash, api.TemplateHashLabel) })
	}
	if err == nil {
		err = d.awaitSuccessors(ctx, lone, live.NodeNames(machines), roomMade)
	}
	if failedCheck(err) && (d.Overrule || d.goOn) {
		d.Say("%v; going on all the same", err)
		return nil
	}
	if err != nil {
		return errors.Join(err, d.takeBack(ctx, machines))
	}
	return nil
}

func (d *Drainer) lonePods(ctx context.Context, machines []*live.Machine) (lone []*lonePod, _ error) {
	pods, err := d.API.PodsOfAll(ctx, machines)
	pods = predicates.Filter(pods, func(pod *corev1.Pod) bool {
		return moves(pod) && podutils.IsPodReady(pod) && !d.Stranded.Has(live.WorkloadOf(pod))
	})
	if err != nil || len(pods) == 0 {
		return nil, err
	}
	// A pod on another node that is being drained does not keep its workload up either.
	going, reader := live.NodeNames(machines), newWorkloadReader(d.API)
	nodes, err := d.API.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if node.Spec.Unschedulable || node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == karpv1.DisruptedTaintKey }) {
			going.Insert(node.Name)
		}
	}
	budgets, err := d.readBudgets(ctx)
	if err != nil {
		return nil, err
	}
	for _, pod := range lo.UniqBy(pods, live.WorkloadOf) {
		w := workloadOf(pod)
		state, err := reader.read(ctx, w)
		if err != nil {
			return nil, err
		}
		if state.desired == 0 || slices.ContainsFunc(state.ready, func(other *corev1.Pod) bool { return !going.Has(other.Spec.NodeName) }) {
			continue
		}
		switch deployment, gap, err := d.whyGap(ctx, pod, state); {
		case err != nil:
			return nil, err
		case gap != "":
			d.Say("%s will have no ready pod for a while: %s", w, gap)
		default:
			_, free := budgets.CanEvictPods([]*corev1.Pod{pod}, clock.RealClock{}, nil)
			lone = append(lone, &lonePod{Pod: pod, workload: w, protected: !free, minReady: max(time.Duration(deployment.Spec.MinReadySeconds)*time.Second, steadyAfter)})
		}
	}
	return lone, nil
}

// whyGap is live.WhyGap for a pod of that workload. It also returns the Deployment, unless there is a gap.
func (d *Drainer) whyGap(ctx context.Context, pod *corev1.Pod, state workloadState) (deployment *appsv1.Deployment, gap string, err error) {
	deployment = &appsv1.Deployment{}
	if state.object != nil && state.object.GetKind() == "Deployment" {
		if deployment, err = api.As[appsv1.Deployment](state.object); err != nil {
			return nil, "", err
		}
	}
	var claims []*corev1.PersistentVolumeClaim
	for _, name := range live.ClaimsOf(pod) {
		claim := &corev1.PersistentVolumeClaim{}
		if err := d.API.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, claim); client.IgnoreNotFound(err) != nil {
			return nil, "", err
		}
		claims = append(claims, claim)
	}
	return deployment, live.WhyGap(pod, deployment, claims), nil
}

// freedByHandOver reports whether the budget that protects a pod will let it go once its successor is ready.
func (d *Drainer) freedByHandOver(ctx context.Context, budget *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	if !live.FreedBySuccessor(budget) || !moves(pod) || !podutils.IsPodReady(pod) || d.Stranded.Has(live.WorkloadOf(pod)) || slices.Contains(d.noSecond, live.WorkloadOf(pod)) {
		return false
	}
	state, err := newWorkloadReader(d.API).read(ctx, workloadOf(pod))
	if err != nil || state.desired != 1 {
		return false
	}
	_, gap, err := d.whyGap(ctx, pod, state)
	return err == nil && gap == ""
}

func (d *Drainer) awaitSuccessors(ctx context.Context, lone []*lonePod, going sets.Set[string], roomMade bool) error {
	ran := live.Baseline{}
	ran.Note(lo.Map(lone, func(p *lonePod, _ int) *corev1.Pod { return p.Pod }), time.Now())
	return d.Until(ctx, cmp.Or(d.podTimeout, d.Limit()), func() (string, error) {
		var waiting []string
		reader := newWorkloadReader(d.API)
		for _, p := range slices.Clone(lone) {
			state, err := reader.read(ctx, p.workload)
			if err != nil {
				return "", err
			}
			// The ReplicaSet may not have let go of the lone pod yet, and others may be on the nodes that go.
			leaves := func(pod *corev1.Pod) bool { return going.Has(pod.Spec.NodeName) }
			state.ready, state.unready = slices.DeleteFunc(state.ready, leaves), slices.DeleteFunc(state.unready, leaves)
			if i := slices.IndexFunc(state.unready, func(pod *corev1.Pod) bool { return ran.Crashes(pod, time.Now()) }); i >= 0 && len(state.ready) == 0 {
				return "", failuref("%s runs on node %s, and fails on another: %s", p.workload, p.Spec.NodeName, ran.Failure(state.unready[i], time.Now()))
			}
			done, err := d.followSuccessor(ctx, p, state, roomMade)
			if err != nil {
				return "", err
			}
			if done {
				lone = lo.Without(lone, p)
			} else if len(state.ready) > 0 {
				waiting = append(waiting, fmt.Sprintf("%s: pod %s has only just become ready", p.workload, state.ready[0].Name))
			} else {
				waiting = append(waiting, fmt.Sprintf("%s: %s", p.workload, state.whyShort()))
			}
		}
		return words.Because("the second pods to be ready", waiting), nil
	})
}

// followSuccessor reports whether a lone pod may go: its successor is steady, or cannot start until it has gone.
func (d *Drainer) followSuccessor(ctx context.Context, p *lonePod, state workloadState, roomMade bool) (bool, error) {
	const noRoom = "no room"
	now := "starting"
	switch placed := slices.ContainsFunc(state.unready, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }); {
	case state.desired == 0:
		return true, nil
	case len(state.ready) > 0:
		now = fmt.Sprint(state.ready[0].UID, live.HealthOf(state.ready[0], time.Now()).Restarts)
	case placed:
	case len(state.unready) == 0:
		now = noRoom
	case !roomMade || repelsItself(p.Pod):
		claims, err := d.API.Claims(ctx)
		if err != nil {
			return false, err
		}
		if !slices.ContainsFunc(claims, func(c *karpv1.NodeClaim) bool {
			return c.DeletionTimestamp == nil && !api.ClaimIs(c, karpv1.ConditionTypeInitialized)
		}) {
			now = noRoom
		}
	}
	if now != p.state {
		p.state, p.since = now, time.Now()
	}
	if now == noRoom && time.Since(p.since) >= noRoomAfter {
		if p.protected {
			d.noSecond = append(d.noSecond, p.workload.String())
			cause := fmt.Errorf("a budget protects the only pod of %s, and there is no room for a second: %s", p.workload, state.whyShort())
			return false, progress.Permanent(protectedError{drainError{cause}, true})
		}
		d.Say("%s will have no ready pod for a while, as there is no room for a second: %s", p.workload, state.whyShort())
		return true, nil
	}
	return len(state.ready) > 0 && time.Since(p.since) >= p.minReady, nil
}

// repelsItself reports whether the pod may be what keeps its successor off a node.
func repelsItself(pod *corev1.Pod) bool {
	return len(fi.ValueOf(fi.ValueOf(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule })
}
