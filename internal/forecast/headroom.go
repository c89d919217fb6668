package forecast

import (
	"cmp"
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/predicates"
	buffers "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	"sigs.k8s.io/karpenter/pkg/state/virtualpods"
	"sigs.k8s.io/karpenter/pkg/utils/apps"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// readBuffers returns the pods that Karpenter keeps room for, for the CapacityBuffers that are ready.
func readBuffers(ctx context.Context, server *live.API) (pods []*corev1.Pod, _ error) {
	err := live.Each(ctx, server, &buffers.CapacityBufferList{}, func(buffer *buffers.CapacityBuffer) error {
		if !meta.IsStatusConditionTrue(buffer.Status.Conditions, buffers.ReadyForProvisioningCondition) {
			return nil
		}
		resolved, err := apps.ResolveCapacityBuffer(ctx, server, buffer)
		if err != nil {
			return fmt.Errorf("reading the pod template of CapacityBuffer %s/%s: %w", buffer.Namespace, buffer.Name, err)
		}
		pods = append(pods, sparePods(buffer, resolved.PodTemplateSpec)...)
		return nil
	})
	return pods, err
}

func sparePods(buffer *buffers.CapacityBuffer, template corev1.PodTemplateSpec) []*corev1.Pod {
	return lo.Map(virtualpods.BuildVirtualPods(buffer, template), func(pod *corev1.Pod, _ int) *corev1.Pod {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: api.BufferGroup + "/v1beta1", Kind: api.KindBuffer, Name: buffer.Name, UID: buffer.UID, Controller: new(true)}}
		pod.CreationTimestamp, pod.Spec.Priority, pod.Spec.PreemptionPolicy = buffer.CreationTimestamp, nil, new(corev1.PreemptNever)
		return TrimPod(pod)
	})
}

// bufferedAfter returns the pods that Karpenter keeps room for once a change is made.
func bufferedAfter(s *Snapshot, change Change) ([]*corev1.Pod, error) {
	pods := s.BufferedPods
	for _, g := range predicates.Filter(change.Groups, func(g GroupChange) bool { return g.Deleted || g.NewHeadroom }) {
		if pods = predicates.Filter(pods, func(pod *corev1.Pod) bool { return pod.Labels[api.GroupLabel] != g.Name }); len(g.Headroom) == 0 {
			continue
		}
		template, templateErr := api.As[corev1.PodTemplate](g.Headroom[0])
		buffer, bufferErr := api.As[buffers.CapacityBuffer](g.Headroom[len(g.Headroom)-1])
		if err := cmp.Or(templateErr, bufferErr); err != nil {
			return nil, fmt.Errorf("reading the headroom of %s: %w", g.Name, err)
		}
		buffer.UID, buffer.Status.Replicas = types.UID(buffer.Name), buffer.Spec.Replicas
		pods = append(pods, sparePods(buffer, template.Template)...)
	}
	return pods, nil
}

// headroomOf counts a group's spare pods, and those that have a node. It is nil if the group has none.
func (s *simulation) headroomOf(group string) *ops.Headroom {
	own := predicates.Filter(s.buffered, func(pod *podInfo) bool { return pod.Labels[api.GroupLabel] == group })
	return lo.Ternary(len(own) == 0, nil, &ops.Headroom{Pods: len(own), Room: len(own) - len(s.unplaced(own))})
}

// newHeadroom forecasts what a group that loses no node launches for its new headroom. It is nil if it no longer has any.
func (m *model) newHeadroom(ctx context.Context, group string) (*ops.Forecast, error) {
	s, _ := m.simulate(asItRuns)
	s.pick = first
	if _, err := s.settle(ctx, s.buffered); err != nil || s.headroomOf(group) == nil || m.Catalog == nil {
		return nil, err
	}
	launched := lo.FilterMap(s.launched, func(n *placement, _ int) (*node, bool) { return n.node, n.group == group })
	return &ops.Forecast{
		Moved: new(0), Headroom: s.headroomOf(group), Unschedulable: []ops.Pods{}, Unknown: []ops.Pods{},
		Launches: launchesOf(group, launched), HourlyCost: m.costOf(group, nil, launched), Notes: m.Catalog.Prices.Missing,
	}, nil
}
