package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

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
		// One launched before the group was corrected would hold its place until Karpenter gives up on it.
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
