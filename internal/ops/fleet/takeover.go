package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// evacuated is the value of the label that takes a node out of load balancers. It tells our cordon from the user's.
const evacuated = "kops-karpenter"

// Await calls check until it has nothing left to wait for, and shows the progress.
func (f *Fleet) Await(ctx context.Context, timeout time.Duration, check func() (waitingFor string, err error)) error {
	return f.newProgress(f.cluster.Name).until(ctx, timeout, check)
}

// ProveJoins waits until a group has the nodes that it always keeps. A group that keeps none is made to launch one.
func (f *Fleet) ProveJoins(ctx context.Context, name string, timeout time.Duration) (err error) {
	spec, err := f.group(name)
	if err != nil {
		return err
	}
	s := f.session(spec)
	if !isKarpenter(spec) {
		return s.until(ctx, timeout, func() (string, error) {
			members, err := f.ordinaryMembers(ctx, spec)
			ready := len(filter(members, func(m *Member) bool { return nodeReady(m.Node) && !m.Node.Spec.Unschedulable }))
			if want := int(fi.ValueOf(spec.Spec.MinSize)); ready < want {
				return fmt.Sprintf("its nodes: %d of %d are ready", ready, want), err
			}
			return "", err
		})
	}
	if err := f.WaitPublished(ctx, timeout, name); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		err = errors.Join(err, client.IgnoreNotFound(f.api.Delete(ctx, probePod(name, nil))))
	}()
	return s.watch(ctx, timeout, func(g *Group) (string, error) {
		// One launched before the group was mended would hold its place until Karpenter gives up on it.
		stuck := filter(g.Members, func(m *Member) bool { return outdated(m) && !m.claimIs(karpv1.ConditionTypeRegistered) })
		if err := f.deleteClaims(ctx, stuck); err != nil {
			return "", err
		}
		pool := g.pool(name)
		switch {
		case pool == nil:
			return "its NodePool", nil
		case len(g.short(false)) > 0:
			return "its nodes to join" + holdups(g), nil
		case slices.ContainsFunc(g.Members, (*Member).Ready):
			return "", nil
		}
		return "a first node to join" + holdups(g), client.IgnoreAlreadyExists(f.api.Create(ctx, probePod(name, pool.Spec.Template.Spec.Taints)))
	})
}

// probePod makes a dynamic pool launch a node. It has done its job once the node has joined, and need never run.
func probePod(pool string, taints []corev1.Taint) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kops-karpenter-probe-" + pool},
		Spec: corev1.PodSpec{
			NodeSelector:                  map[string]string{karpv1.NodePoolLabelKey: pool},
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{Name: "pause", Image: "registry.k8s.io/pause:3.10", SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			}}},
		},
	}
	for _, taint := range taints {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists})
	}
	return pod
}

// EvacuateGroup empties the nodes of an ordinary group in steps, and leaves them running and cordoned. After each step
// it waits until the evicted pods' successors have a node. If it fails, every node takes pods again.
func (f *Fleet) EvacuateGroup(ctx context.Context, name string, o DrainOptions) error {
	spec, err := f.group(name)
	if err != nil {
		return err
	}
	return f.evacuate(ctx, spec, o, func() ([]*Member, error) { return f.ordinaryMembers(ctx, spec) })
}

// EvacuateLabelled is EvacuateGroup for the nodes that have a label, and that no controller looks after any more.
func (f *Fleet) EvacuateLabelled(ctx context.Context, label string, o DrainOptions) error {
	return f.evacuate(ctx, karpenterGroup("old nodes"), o, func() ([]*Member, error) {
		nodes, err := f.readNodes(ctx, client.HasLabels{label})
		var members []*Member
		for _, node := range nodes {
			members = append(members, &Member{Node: node, Instance: &provider.Instance{ProviderID: node.Spec.ProviderID}})
		}
		return members, err
	})
}

func (f *Fleet) evacuate(ctx context.Context, spec *kops.InstanceGroup, o DrainOptions, read func() ([]*Member, error)) error {
	s := f.session(spec)
	drained := map[string]bool{}
	// The cloud may add nodes meanwhile, so they are read anew for each step.
	err := s.inSteps(ctx, o, func() ([]*Member, error) {
		members, err := read()
		return filter(members, func(m *Member) bool { return !drained[m.Node.Name] }), err
	}, func(members []*Member) error {
		before, err := f.homeless(ctx)
		if err != nil {
			return err
		}
		owners := map[types.UID]bool{}
		for _, m := range members {
			drained[m.Node.Name] = true
			if err := s.takeOut(ctx, m.Node, owners); err != nil {
				return err
			}
		}
		var drains errgroup.Group
		for _, m := range members {
			drains.Go(func() error { return s.drainNodes(ctx, []*Member{m}, o) })
		}
		if err := drains.Wait(); err != nil {
			return err
		}
		return s.awaitRehomed(ctx, o, owners, before)
	})
	if err != nil {
		return errors.Join(err, s.putBack(ctx))
	}
	return nil
}

// takeOut cordons a node, takes it out of load balancers, and notes the owners of its pods.
func (s *session) takeOut(ctx context.Context, node *corev1.Node, owners map[types.UID]bool) error {
	return s.retry(ctx, func() error {
		pods, err := s.podsOn(ctx, node)
		for _, pod := range filter(pods, podutil.IsReschedulable) {
			if owner := metav1.GetControllerOf(pod); owner != nil {
				owners[owner.UID] = true
			}
		}
		if err != nil || node.Spec.Unschedulable {
			return err
		}
		return client.IgnoreNotFound(s.api.Patch(ctx, node.DeepCopy(), cordonPatch(`"`+evacuated+`"`, "true")))
	})
}

// putBack undoes takeOut, also after an interrupt and for a run that was killed.
func (s *session) putBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	nodes, err := s.readNodes(ctx, client.MatchingLabels{corev1.LabelNodeExcludeBalancers: evacuated})
	if err != nil {
		return err
	}
	var members []*Member
	for _, node := range nodes {
		members = append(members, &Member{Node: node})
	}
	return errors.Join(s.setTaint(ctx, members, drainTaint, false),
		each(ctx, s.progress, nodes, func(node *corev1.Node) error { return s.api.Patch(ctx, node, cordonPatch("null", "null")) }))
}

func cordonPatch(label, unschedulable string) client.Patch {
	return client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}},"spec":{"unschedulable":%s}}`, corev1.LabelNodeExcludeBalancers, label, unschedulable))
}

// homeless returns the pods that have no node, by their owner.
func (f *Fleet) homeless(ctx context.Context) (map[types.UID][]*corev1.Pod, error) {
	pods, err := list[*corev1.Pod](ctx, f.api, &corev1.PodList{}, client.MatchingFields{"spec.nodeName": ""})
	byOwner := map[types.UID][]*corev1.Pod{}
	for _, pod := range filter(pods, podutil.IsActive) {
		if owner := metav1.GetControllerOf(pod); owner != nil {
			byOwner[owner.UID] = append(byOwner[owner.UID], pod)
		}
	}
	return byOwner, err
}

// awaitRehomed waits until no owner has more pods without a node than it had before.
// A PodDisruptionBudget paces the workloads that have one, and this paces the rest.
func (s *session) awaitRehomed(ctx context.Context, o DrainOptions, owners map[types.UID]bool, before map[types.UID][]*corev1.Pod) error {
	if len(owners) == 0 {
		return nil
	}
	// A StatefulSet makes the successor only once its pod has gone.
	if err := sleep(ctx, pollInterval); err != nil {
		return err
	}
	return s.until(ctx, o.limit(), func() (string, error) {
		now, err := s.homeless(ctx)
		var waiting []string
		for owner := range owners {
			if pods := now[owner]; len(pods) > len(before[owner]) {
				waiting = append(waiting, "pod "+client.ObjectKeyFromObject(pods[0]).String()+whyUnscheduled(pods[0]))
			}
		}
		slices.Sort(waiting)
		return because("a node for the evicted pods", waiting), err
	})
}

func whyUnscheduled(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return " (" + condition.Message + ")"
		}
	}
	return ""
}
