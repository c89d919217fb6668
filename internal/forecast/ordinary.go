package forecast

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// ordinaryNode makes up the node with which an autoscaling group or a managed instance group replaces one.
// It is nil if the group's machine type has changed to one that is not known.
func (s *simulation) ordinaryNode(ctx context.Context, cluster *kops.Cluster, ig *kops.InstanceGroup, old *node) *node {
	n := &node{group: ig.Name, launch: &launch{zone: old.Labels[corev1.LabelTopologyZone], guessed: map[string]string{}}, Node: &corev1.Node{}}
	n.Labels = maps.Clone(old.Labels)
	maps.DeleteFunc(n.Labels, func(key, _ string) bool {
		isZone := s.Catalog != nil && slices.Contains(s.Catalog.ZoneLabels, key)
		return key == corev1.LabelHostname || strings.HasPrefix(key, "karpenter.") || !isKubernetesLabel(key) && !isZone
	})
	labels, _ := nodelabels.BuildNodeLabels(cluster, ig) // It fails only for a role that is no worker's.
	n.Labels = lo.Assign(n.Labels, map[string]string{kops.NodeLabelInstanceGroup: ig.Name}, labels)
	for _, text := range slices.Concat(ig.Spec.Taints, fi.ValueOf(ig.Spec.Kubelet).Taints) {
		if parts, err := util.ParseTaint(text); err == nil {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: parts["key"], Value: parts["value"], Effect: corev1.TaintEffect(parts["effect"])})
		}
	}

	kept := resources.Merge(resources.Subtract(old.Status.Capacity, old.Status.Allocatable), resources.RequestsForPods(old.staticPods()...))
	n.Status.Capacity = lo.Assign(old.Status.Capacity)
	if maxPods := fi.ValueOf(ig.Spec.Kubelet).MaxPods; maxPods != nil {
		n.Status.Capacity[corev1.ResourcePods] = *resources.Quantity(fmt.Sprint(*maxPods))
	}
	names := fi.ValueOf(ig.Spec.MixedInstancesPolicy).Instances
	if len(names) == 0 && ig.Spec.MachineType != "" {
		names = strings.Split(ig.Spec.MachineType, ",")
	}
	if len(names) > 0 && !slices.Contains(names, old.Labels[corev1.LabelInstanceTypeStable]) {
		t := s.bareType(ctx, names[0], n.launch.zone)
		if t == nil {
			return nil
		}
		n.Labels[corev1.LabelInstanceTypeStable], n.Labels[corev1.LabelArchStable] = t.Name, t.Requirements.Get(corev1.LabelArchStable).Any()
		for name, amount := range t.Capacity {
			if _, had := n.Status.Capacity[name]; had && name != corev1.ResourcePods && name != corev1.ResourceEphemeralStorage {
				n.Status.Capacity[name] = amount
			}
		}
	}
	n.Status.Allocatable = resources.Subtract(n.Status.Capacity, kept)
	n.launch.leastAllocatable = n.Status.Allocatable
	n.launch.least, _ = s.priceOf(n)
	n.launch.most = n.launch.least
	n.inherit(old, func(key string) bool {
		return key == corev1.LabelHostname || strings.HasPrefix(key, "karpenter.") || old.claim != nil && old.claim.Labels[key] != ""
	})
	return n
}

// bareType returns an instance type as a NodeClass that says nothing would have it, or nil.
func (m *model) bareType(ctx context.Context, name, zone string) *instanceType {
	if m.Catalog == nil {
		return nil
	}
	class := &cloud.NodeClass{Zones: []string{zone}, Spec: []byte("{}")}
	if types, _ := m.typesOf(ctx, class, scheduling.NewRequirement(corev1.LabelInstanceTypeStable, corev1.NodeSelectorOpIn, name)); len(types) > 0 {
		return types[0]
	}
	return nil
}
