package nodes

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
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// evacuated is the value of the label that takes a node out of load balancers. It tells our cordon from the user's.
const evacuated = "kops-karpenter"

// EvacuateGroup empties the nodes of an ordinary group in steps, and leaves them running and cordoned. After each step
// it waits until the evicted pods' successors have a node. If it fails, every node takes pods again.
func EvacuateGroup(ctx context.Context, f *live.Fleet, name string, o ops.DrainOptions) error {
	spec, err := f.Group(name)
	if err != nil {
		return err
	}
	return evacuate(ctx, f, spec, o, func() ([]*live.Machine, error) { return f.OrdinaryMachines(ctx, spec) })
}

// EvacuateLabelled is EvacuateGroup for the nodes that have a label, and that no controller looks after any more.
func EvacuateLabelled(ctx context.Context, f *live.Fleet, label string, o ops.DrainOptions) error {
	return evacuate(ctx, f, live.KarpenterGroup("old nodes"), o, func() ([]*live.Machine, error) {
		nodes, err := f.API.Nodes(ctx, client.HasLabels{label})
		var machines []*live.Machine
		for _, node := range nodes {
			machines = append(machines, &live.Machine{Node: node, Instance: &provider.Instance{ProviderID: node.Spec.ProviderID}})
		}
		return machines, err
	})
}

func evacuate(ctx context.Context, f *live.Fleet, spec *kops.InstanceGroup, o ops.DrainOptions, read func() ([]*live.Machine, error)) error {
	d := newDrainer(f, spec, o)
	drained := map[string]bool{}
	// The cloud may add nodes meanwhile, so they are read anew for each step.
	err := d.InSteps(ctx, func() ([]*live.Machine, error) {
		machines, err := read()
		return predicates.Filter(machines, func(m *live.Machine) bool { return !drained[m.Node.Name] }), err
	}, func(machines []*live.Machine) error {
		before, err := unscheduled(ctx, f)
		if err != nil {
			return err
		}
		owners := map[types.UID]bool{}
		for _, m := range machines {
			drained[m.Node.Name] = true
			if err := takeOut(ctx, d, m.Node, owners); err != nil {
				return err
			}
		}
		if err := d.handOver(ctx, machines, false); err != nil {
			return err
		}
		var drains errgroup.Group
		for _, m := range machines {
			drains.Go(func() error { return d.DrainNodes(ctx, []*live.Machine{m}) })
		}
		if err := drains.Wait(); err != nil {
			return err
		}
		return awaitScheduled(ctx, d, owners, before)
	})
	if err != nil {
		return errors.Join(err, putBack(ctx, d))
	}
	return nil
}

// takeOut cordons a node, takes it out of load balancers, and notes the owners of its pods.
func takeOut(ctx context.Context, d *Drainer, node *corev1.Node, owners map[types.UID]bool) error {
	return d.Retry(ctx, func() error {
		pods, err := d.API.PodsOn(ctx, node)
		for _, pod := range predicates.Filter(pods, podutil.IsReschedulable) {
			if owner := metav1.GetControllerOf(pod); owner != nil {
				owners[owner.UID] = true
			}
		}
		if err != nil || node.Spec.Unschedulable {
			return err
		}
		// If the user has set the label already, it must stay afterwards. An annotation then records that the cordon is ours.
		mark := labelMark
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; excluded {
			mark = annotationMark
		}
		return client.IgnoreNotFound(d.API.Patch(ctx, node.DeepCopy(), cordonPatch(mark, `"`+evacuated+`"`, "true")))
	})
}

// putBack undoes takeOut, also after an interrupt and for a run that was killed.
func putBack(ctx context.Context, d *Drainer) error {
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	nodes, err := d.API.Nodes(ctx, client.HasLabels{corev1.LabelNodeExcludeBalancers})
	if err != nil {
		return err
	}
	labelled := func(node *corev1.Node) bool { return node.Labels[corev1.LabelNodeExcludeBalancers] == evacuated }
	nodes = predicates.Filter(nodes, func(node *corev1.Node) bool { return labelled(node) || node.Annotations[api.CordonedAnnotation] != "" })
	var machines []*live.Machine
	for _, node := range nodes {
		machines = append(machines, &live.Machine{Node: node})
	}
	return errors.Join(d.relabel(ctx, live.NodeNames(machines)), d.SetTaint(ctx, machines, DrainTaint, false),
		progress.Each(ctx, d.Reporter, nodes, func(node *corev1.Node) error {
			mark := annotationMark
			if labelled(node) {
				mark = labelMark
			}
			return d.API.Patch(ctx, node, cordonPatch(mark, "null", "null"))
		}))
}

// The places for the mark that tells our cordon from the user's, as parts of a patch.
const (
	labelMark      = `"labels":{"` + corev1.LabelNodeExcludeBalancers + `"`
	annotationMark = `"annotations":{"` + api.CordonedAnnotation + `"`
)

func cordonPatch(mark, value, unschedulable string) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{%s:%s}},"spec":{"unschedulable":%s}}`, mark, value, unschedulable))
}

// unscheduled returns the pods that have no node, by their owner.
func unscheduled(ctx context.Context, f *live.Fleet) (map[types.UID][]*corev1.Pod, error) {
	pods, err := f.API.Pods(ctx, client.MatchingFields{"spec.nodeName": ""})
	byOwner := map[types.UID][]*corev1.Pod{}
	for _, pod := range predicates.Filter(pods, podutil.IsActive) {
		if owner := metav1.GetControllerOf(pod); owner != nil {
			byOwner[owner.UID] = append(byOwner[owner.UID], pod)
		}
	}
	return byOwner, err
}

// awaitScheduled waits until no owner has more pods without a node than it had before.
// A PodDisruptionBudget paces the workloads that have one, and this paces the rest.
func awaitScheduled(ctx context.Context, d *Drainer, owners map[types.UID]bool, before map[types.UID][]*corev1.Pod) error {
	if len(owners) == 0 {
		return nil
	}
	// A StatefulSet makes the successor only once its pod has gone.
	if err := progress.Sleep(ctx, progress.PollInterval); err != nil {
		return err
	}
	return d.Until(ctx, d.Limit(), func() (string, error) {
		now, err := unscheduled(ctx, d.Fleet)
		var waiting []string
		for owner := range owners {
			if pods := now[owner]; len(pods) > len(before[owner]) {
				waiting = append(waiting, "pod "+client.ObjectKeyFromObject(pods[0]).String()+WhyUnscheduled(pods[0]))
			}
		}
		slices.Sort(waiting)
		return words.Because("a node for the evicted pods", waiting), err
	})
}

// ProveJoins waits until a group has the nodes that it always keeps. A group that keeps none is made to launch one.
func ProveJoins(ctx context.Context, f *live.Fleet, name string, timeout time.Duration) (err error) {
	spec, err := f.Group(name)
	if err != nil {
		return err
	}
	s := f.Begin(spec)
	if !api.IsKarpenter(spec) {
		return s.Until(ctx, timeout, func() (string, error) {
			machines, err := f.OrdinaryMachines(ctx, spec)
			ready := len(predicates.Filter(machines, func(m *live.Machine) bool { return live.NodeReady(m.Node) && !m.Node.Spec.Unschedulable }))
			if want := int(fi.ValueOf(spec.Spec.MinSize)); ready < want {
				return fmt.Sprintf("its nodes: %d of %d are ready", ready, want), err
			}
			return "", err
		})
	}
	if err := WaitPublished(ctx, f, timeout, name); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := live.CleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, client.IgnoreNotFound(f.API.Delete(ctx, probePod(name, nil))))
	}()
	return s.Watch(ctx, timeout, func(g *live.Group) (string, error) {
		// A node that was launched from an earlier, faulty spec would count towards the group's size until Karpenter gives up on it.
		stuck := predicates.Filter(g.Machines, func(m *live.Machine) bool { return m.Outdated() && !m.ClaimIs(karpv1.ConditionTypeRegistered) })
		if err := f.DeleteClaims(ctx, stuck); err != nil {
			return "", err
		}
		pool := g.Pool(name)
		switch {
		case pool == nil:
			return "its NodePool", nil
		case len(shortPools(g, false)) > 0:
			return "its nodes to join" + g.WhyNotReady(), nil
		case slices.ContainsFunc(g.Machines, (*live.Machine).Ready):
			return "", nil
		}
		return "a first node to join" + g.WhyNotReady(), client.IgnoreAlreadyExists(f.API.Create(ctx, probePod(name, pool.Spec.Template.Spec.Taints)))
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
