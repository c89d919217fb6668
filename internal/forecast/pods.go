package forecast

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kops/upup/pkg/fi"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// workload is what owns a pod, as in Deployment/web. A pod without an owner is its own.
type workload struct{ namespace, owner string }

func workloadOf(pod *corev1.Pod) workload {
	if owner := live.ControllerOf(pod); owner != nil {
		return workload{pod.Namespace, owner.Kind + "/" + owner.Name}
	}
	return workload{pod.Namespace, "Pod/" + pod.Name}
}

// podInfo is a pod with what scheduling asks of it again and again.
type podInfo struct {
	*corev1.Pod
	workload workload
	// home is the node that it runs on in the snapshot, if any.
	home     *node
	requests amounts
	priority int32
	ports    []scheduling.HostPort
	volumes  []*podVolume
	// perNode says that the pod belongs to its node and goes with it, as those of a DaemonSet do.
	perNode bool
	// comesBack says that its owner makes another when its node goes.
	comesBack bool
	// template says that it stands for a DaemonSet's pod on any number of nodes.
	template bool
	// rules is filled in by rulesOf.
	rules *rules
}

func (m *model) newPod(pod *corev1.Pod) *podInfo {
	info := &podInfo{Pod: pod, workload: workloadOf(pod), priority: schedulinghelper.PodPriority(pod), ports: hostPorts(pod)}
	owner := metav1.GetControllerOfNoCopy(pod)
	info.perNode = podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) || owner != nil && pinnedByOperator(pod, owner)
	info.comesBack = owner != nil && !info.perNode && podutils.IsReschedulable(pod)
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if !slices.Contains(m.resources, name) {
			m.resources = append(m.resources, name)
		}
	}
	info.requests = m.amountsOf(requests)
	info.requests[podSlots] = 1
	m.pods = append(m.pods, info)
	return info
}

// pinnedByOperator reports whether a controller other than Kubernetes' own has made the pod for one node by name, as OpenKruise's DaemonSet does.
func pinnedByOperator(pod *corev1.Pod, owner *metav1.OwnerReference) bool {
	terms := requiredNodeTerms(pod)
	return !slices.Contains([]string{"apps/v1", "batch/v1", "v1"}, owner.APIVersion) &&
		len(terms) > 0 && lo.EveryBy(terms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 && term.MatchFields[0].Operator == corev1.NodeSelectorOpIn
	})
}

// hostPorts includes those of sidecars, which Karpenter overlooks.
func hostPorts(pod *corev1.Pod) []scheduling.HostPort {
	ports := scheduling.GetHostPorts(pod)
	for i, container := range pod.Spec.InitContainers {
		if fi.ValueOf(container.RestartPolicy) == corev1.ContainerRestartPolicyAlways {
			ports = append(ports, scheduling.GetHostPorts(&corev1.Pod{Spec: corev1.PodSpec{Containers: pod.Spec.InitContainers[i : i+1]}})...)
		}
	}
	return ports
}

func objectsOf(pods []*podInfo) []*corev1.Pod {
	return lo.Map(pods, func(pod *podInfo, _ int) *corev1.Pod { return pod.Pod })
}

func comesBack(pod *podInfo) bool { return pod.comesBack }

func isPerNode(pod *podInfo) bool { return pod.perNode }

// amounts holds a quantity of each of a model's resources, with CPU in thousandths. A pod's may end early.
type amounts []int64

// The first of a model's resources.
const (
	cpu = iota
	memory
	podSlots
)

func (m *model) amountsOf(list corev1.ResourceList) amounts {
	a := make(amounts, len(m.resources))
	for i, name := range m.resources {
		if amount := list[name]; i == cpu {
			a[i] = amount.MilliValue()
		} else {
			a[i] = amount.Value()
		}
	}
	return a
}

func (a amounts) add(other amounts, times int64) {
	for i, amount := range other {
		a[i] += times * amount
	}
}

// lacking returns the first resource of which there is too little room, or -1. What is not requested passes, even on a node that is overcommitted.
func (a amounts) lacking(room amounts) int {
	for i, wanted := range a {
		if wanted > 0 && wanted > room[i] {
			return i
		}
	}
	return -1
}

func (a amounts) fits(room amounts) bool { return a.lacking(room) < 0 }

// less returns what is left once the pods have taken theirs.
func (a amounts) less(pods []*podInfo) amounts {
	left := slices.Clone(a)
	for _, pod := range pods {
		left.add(pod.requests, -1)
	}
	return left
}

func byName(a, b *podInfo) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

func bySize(a, b *podInfo) int { return slices.Compare(a.requests[:podSlots], b.requests[:podSlots]) }

func largestFirst(pods []*podInfo) []*podInfo {
	return slices.SortedFunc(slices.Values(pods), func(a, b *podInfo) int { return cmp.Or(bySize(b, a), byName(a, b)) })
}

func requiredNodeTerms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	return fi.ValueOf(fi.ValueOf(fi.ValueOf(pod.Spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution).NodeSelectorTerms
}

// requiredTerms returns a pod's required affinity and anti-affinity to other pods.
func requiredTerms(pod *corev1.Pod) (affinity, antiAffinity []corev1.PodAffinityTerm) {
	a := fi.ValueOf(pod.Spec.Affinity)
	return fi.ValueOf(a.PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution, fi.ValueOf(a.PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
}

// alternatives returns the sets of requirements of which a pod's node must meet one.
func alternatives(pod *corev1.Pod) []scheduling.Requirements {
	return provisioning.MakeTopologyNodeFilter(pod, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyHonor).Requirements
}

// untolerated returns the first taint that keeps the pod away.
func untolerated(pod *corev1.Pod, taints []corev1.Taint) *corev1.Taint {
	for i, taint := range taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !schedulinghelper.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, true) {
			return &taints[i]
		}
	}
	return nil
}

// pinTo makes a pod need the node of that name, as a DaemonSet does.
func pinTo(spec *corev1.PodSpec, node string) {
	affinity := fi.ValueOf(spec.Affinity)
	affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
	spec.Affinity = &affinity
}

// String is as in "Deployment shop/web".
func (w workload) String() string { return strings.Replace(w.owner, "/", " "+w.namespace+"/", 1) }
