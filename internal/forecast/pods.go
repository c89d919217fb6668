package forecast

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kops/pkg/predicates"
	provisioning "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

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

// comesBack reports whether a pod is made again on another node when its own goes.
func comesBack(pod *corev1.Pod) bool {
	return podutils.IsReschedulable(pod) && metav1.GetControllerOfNoCopy(pod) != nil
}

func withoutResourceClaims(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.ResourceClaims = nil
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Resources.Claims = nil
		}
	}
	return pod
}

// alternatives returns the sets of requirements of which a pod's node must meet one.
func alternatives(pod *corev1.Pod) []scheduling.Requirements {
	return provisioning.MakeTopologyNodeFilter(pod, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyHonor).Requirements
}

// requiredTerms returns a pod's required affinity and anti-affinity to other pods.
func requiredTerms(pod *corev1.Pod) (affinity, antiAffinity []corev1.PodAffinityTerm) {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		affinity = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		antiAffinity = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return affinity, antiAffinity
}

func requiredSpread(pod *corev1.Pod) []corev1.TopologySpreadConstraint {
	return predicates.Filter(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable != corev1.ScheduleAnyway })
}

// waitsForOthers reports whether a pod that has no place may get one once others are placed.
func waitsForOthers(pod *corev1.Pod) bool {
	affinity, _ := requiredTerms(pod)
	return len(affinity)+len(requiredSpread(pod)) > 0
}

// labelKeys returns the labels of a node that decide whether the pod can run there, its volumes aside.
func labelKeys(pod *corev1.Pod) []string {
	var keys []string
	if pod.Spec.NodeSelector != nil || pod.Spec.Affinity != nil {
		for _, requirements := range alternatives(pod) {
			keys = append(keys, requirements.Keys().UnsortedList()...)
		}
	}
	for _, constraint := range requiredSpread(pod) {
		keys = append(keys, constraint.TopologyKey)
	}
	for _, term := range allRequiredTerms(pod) {
		keys = append(keys, term.TopologyKey)
	}
	return keys
}

// constraintsKey is equal for pods that select and tolerate the same nodes.
func constraintsKey(pod *corev1.Pod) string {
	spec := corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations}
	if pod.Spec.Affinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	key, _ := spec.Marshal() // Generated code that cannot fail.
	return string(key)
}

// size is an amount of CPU, in thousandths, and of memory.
type size [2]int64

func amounts(list corev1.ResourceList) size {
	return size{list.Cpu().MilliValue(), list.Memory().Value()}
}

// fits passes what is not requested, even on a node that is overcommitted.
func (s size) fits(room size) bool { return s[0] <= max(room[0], 0) && s[1] <= max(room[1], 0) }

func (s size) compare(other size) int { return slices.Compare(s[:], other[:]) }

// podFacts is what is asked again and again of a pod that needs a node.
type podFacts struct {
	size size
	// likeness is equal for pods that scheduling cannot tell apart.
	likeness string
}

func (m *model) factsOf(pod *corev1.Pod) podFacts {
	facts, known := m.facts[pod.UID]
	if !known {
		bare := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels}, Spec: pod.Spec}
		if bare.Spec.NodeName = ""; len(pod.Spec.Volumes) > 0 {
			// An ephemeral volume's claim is named after its pod.
			bare.Name = pod.Name
		}
		likeness, _ := bare.Marshal() // Generated code that cannot fail.
		facts = podFacts{amounts(resources.RequestsForPods(pod)), string(likeness)}
		m.facts[pod.UID] = facts
	}
	return facts
}

func (m *model) sizeOf(pod *corev1.Pod) size { return m.factsOf(pod).size }

func (m *model) likenessOf(pod *corev1.Pod) string { return m.factsOf(pod).likeness }

// untolerated returns the first taint that keeps the pod away.
func untolerated(pod *corev1.Pod, taints []corev1.Taint) *corev1.Taint {
	for i, taint := range taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && scheduling.Taints(taints[i:i+1]).ToleratesPod(pod) != nil {
			return &taints[i]
		}
	}
	return nil
}

// accepts returns kube-scheduler's test of a node's labels and taints for the pod.
func accepts(pod *corev1.Pod) func(*corev1.Node) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	return func(node *corev1.Node) bool {
		matches, _ := affinity.Match(node) // A term that cannot be read matches nothing.
		return matches && untolerated(pod, node.Spec.Taints) == nil
	}
}

func byName(a, b *corev1.Pod) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

func allRequiredTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	affinity, antiAffinity := requiredTerms(pod)
	return slices.Concat(affinity, antiAffinity)
}
