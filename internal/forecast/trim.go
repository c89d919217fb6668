package forecast

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// Each function here names the fields to keep, so that a field that Kubernetes adds stays out.

func trimMeta(m *metav1.ObjectMeta) metav1.ObjectMeta {
	kept := metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Labels: m.Labels, OwnerReferences: m.OwnerReferences,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
	}
	for key, value := range m.Annotations {
		isHash := strings.HasPrefix(key, "karpenter.") && (strings.HasSuffix(key, "-hash") || strings.HasSuffix(key, "-hash-version"))
		if isHash || key == karpv1.DoNotDisruptAnnotationKey || key == corev1.PodDeletionCost || key == api.PausedAnnotation || key == api.HibernatedAnnotation || key == api.RolloutAnnotation || key == volume.AnnBindCompleted || key == defaultClassAnnotation {
			metav1.SetMetaDataAnnotation(&kept, key, value)
		}
	}
	return kept
}

// TrimPod returns what scheduling reads of a pod.
func TrimPod(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{ObjectMeta: trimMeta(&pod.ObjectMeta), Spec: trimPodSpec(&pod.Spec), Status: corev1.PodStatus{
		Phase: pod.Status.Phase, StartTime: pod.Status.StartTime, NominatedNodeName: pod.Status.NominatedNodeName,
	}}
	// A pod whose creator set its node will have the next one there too.
	if pod.Spec.NodeName != "" && !podutils.IsOwnedByNode(pod) && slices.ContainsFunc(pod.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && e.FieldsV1 != nil && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
	}) {
		pinTo(&kept.Spec, pod.Spec.NodeName)
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady || c.Type == corev1.PodScheduled && c.Status != corev1.ConditionTrue {
			kept.Status.Conditions = append(kept.Status.Conditions, corev1.PodCondition{Type: c.Type, Status: c.Status, Reason: c.Reason})
		}
	}
	return kept
}

func trimPodSpec(spec *corev1.PodSpec) corev1.PodSpec {
	kept := corev1.PodSpec{
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
		TopologySpreadConstraints: spec.TopologySpreadConstraints, SchedulingGates: spec.SchedulingGates, SchedulerName: spec.SchedulerName,
		Priority: spec.Priority, PreemptionPolicy: spec.PreemptionPolicy, Overhead: spec.Overhead, ResourceClaims: spec.ResourceClaims,
		InitContainers: trimContainers(spec.InitContainers, spec.HostNetwork), Containers: trimContainers(spec.Containers, spec.HostNetwork),
	}
	if spec.Resources != nil {
		// A limit of the whole pod stands in for a request that neither the pod nor a container makes.
		ofContainers := resourcehelper.AggregateContainerRequests(&corev1.Pod{Spec: kept}, resourcehelper.PodResourcesOptions{})
		kept.Resources = &corev1.ResourceRequirements{Requests: lo.Assign(lo.OmitByKeys(spec.Resources.Limits, lo.Keys(ofContainers)), spec.Resources.Requests)}
	}
	for _, v := range spec.Volumes {
		source := corev1.VolumeSource{PersistentVolumeClaim: v.PersistentVolumeClaim}
		switch {
		case v.Ephemeral != nil:
			source.Ephemeral = &corev1.EphemeralVolumeSource{}
			if template := v.Ephemeral.VolumeClaimTemplate; template != nil {
				source.Ephemeral.VolumeClaimTemplate = &corev1.PersistentVolumeClaimTemplate{Spec: trimClaimSpec(template.Spec)}
			}
		case inTreeDriver(nil, &v) != "":
			source = v.VolumeSource
		case v.PersistentVolumeClaim == nil:
			continue
		}
		kept.Volumes = append(kept.Volumes, corev1.Volume{Name: v.Name, VolumeSource: source})
	}
	return kept
}

// trimContainers also fills in what the API server adds to a pod, and a template lacks.
func trimContainers(containers []corev1.Container, hostNetwork bool) []corev1.Container {
	var all []corev1.Container
	for _, c := range containers {
		kept := corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, Resources: corev1.ResourceRequirements{Claims: c.Resources.Claims}}
		for _, amounts := range []corev1.ResourceList{c.Resources.Limits, c.Resources.Requests} {
			for name, amount := range amounts {
				if kept.Resources.Requests == nil {
					kept.Resources.Requests = corev1.ResourceList{}
				}
				kept.Resources.Requests[name] = amount
			}
		}
		for _, port := range c.Ports {
			if hostNetwork {
				port.HostPort = port.ContainerPort
			}
			if port.Protocol == "" {
				port.Protocol = corev1.ProtocolTCP
			}
			if port.HostPort != 0 {
				kept.Ports = append(kept.Ports, port)
			}
		}
		all = append(all, kept)
	}
	return all
}

func trimDaemonSet(set *appsv1.DaemonSet) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: trimMeta(&set.ObjectMeta), Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: set.Spec.Template.Labels}, Spec: trimPodSpec(&set.Spec.Template.Spec),
	}}}
}

func trimNode(node *corev1.Node) *corev1.Node {
	kept := &corev1.Node{
		ObjectMeta: trimMeta(&node.ObjectMeta),
		Spec:       corev1.NodeSpec{ProviderID: node.Spec.ProviderID, Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
		Status:     corev1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable},
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			kept.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status}}
		}
	}
	return kept
}

// trimConditions drops the messages, which quote the cloud's errors.
func trimConditions(conditions []status.Condition) []status.Condition {
	kept := slices.Clone(conditions)
	for i := range kept {
		kept[i].Message = ""
	}
	return kept
}

func trimNodePool(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.Spec.Template.Annotations = nil
	return &karpv1.NodePool{ObjectMeta: trimMeta(&pool.ObjectMeta), Spec: pool.Spec, Status: karpv1.NodePoolStatus{Conditions: trimConditions(pool.Status.Conditions)}}
}

func trimNodeClaim(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	// The requirements list up to 600 types, and the labels say which was launched.
	claim.Spec.Requirements, claim.Status.Conditions = nil, trimConditions(claim.Status.Conditions)
	return &karpv1.NodeClaim{ObjectMeta: trimMeta(&claim.ObjectMeta), Spec: claim.Spec, Status: claim.Status}
}

func trimBudget(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	budget.Status.Conditions, budget.Status.DisruptedPods = nil, nil
	return &policyv1.PodDisruptionBudget{ObjectMeta: trimMeta(&budget.ObjectMeta), Spec: budget.Spec, Status: budget.Status}
}

func trimNamespace(namespace *corev1.Namespace) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: trimMeta(&namespace.ObjectMeta)}
}

func trimClaim(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: trimMeta(&claim.ObjectMeta),
		Spec:       trimClaimSpec(claim.Spec),
		Status:     corev1.PersistentVolumeClaimStatus{Phase: claim.Status.Phase},
	}
}

// trimVolume keeps of the volume's source only its driver.
func trimVolume(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	kept := &corev1.PersistentVolume{ObjectMeta: trimMeta(&pv.ObjectMeta), Spec: corev1.PersistentVolumeSpec{NodeAffinity: pv.Spec.NodeAffinity}, Status: corev1.PersistentVolumeStatus{Phase: pv.Status.Phase}}
	if spec := &kept.Spec; pv.Status.Phase == corev1.VolumeAvailable {
		spec.Capacity, spec.AccessModes, spec.StorageClassName, spec.VolumeMode, spec.ClaimRef = pv.Spec.Capacity, pv.Spec.AccessModes, pv.Spec.StorageClassName, pv.Spec.VolumeMode, pv.Spec.ClaimRef
	}
	// A driver that was built into Kubernetes counts against the limit of its CSI successor.
	if driver := cmp.Or(fi.ValueOf(pv.Spec.CSI).Driver, inTreeDriver(pv, nil)); driver != "" {
		kept.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver}
	}
	return kept
}

// trimClaimSpec keeps what a volume must offer only while the claim has none.
func trimClaimSpec(spec corev1.PersistentVolumeClaimSpec) corev1.PersistentVolumeClaimSpec {
	kept := corev1.PersistentVolumeClaimSpec{VolumeName: spec.VolumeName, StorageClassName: spec.StorageClassName, AccessModes: spec.AccessModes}
	if spec.VolumeName == "" {
		kept.Resources, kept.Selector, kept.VolumeMode = spec.Resources, spec.Selector, spec.VolumeMode
	}
	return kept
}

func trimService(s *corev1.Service) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name}, Spec: corev1.ServiceSpec{Selector: s.Spec.Selector}}
}

func trimLimitRange(r *corev1.LimitRange) *corev1.LimitRange {
	return &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name}, Spec: r.Spec}
}

func trimRuntimeClass(c *nodev1.RuntimeClass) *nodev1.RuntimeClass {
	return &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: c.Name}, Overhead: c.Overhead, Scheduling: c.Scheduling}
}

func trimPriorityClass(c *schedulingv1.PriorityClass) *schedulingv1.PriorityClass {
	return &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: c.Name}, Value: c.Value, GlobalDefault: c.GlobalDefault, PreemptionPolicy: c.PreemptionPolicy}
}

// trimStorageClass keeps, of the parameters, only the kind of disk.
func trimStorageClass(class *storagev1.StorageClass) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		Parameters: lo.PickByKeys(class.Parameters, []string{"type"}),
		ObjectMeta: trimMeta(&class.ObjectMeta), Provisioner: class.Provisioner, VolumeBindingMode: class.VolumeBindingMode, AllowedTopologies: class.AllowedTopologies,
	}
}

func trimCSINode(node *storagev1.CSINode) *storagev1.CSINode {
	kept := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	for _, driver := range node.Spec.Drivers {
		kept.Spec.Drivers = append(kept.Spec.Drivers, storagev1.CSINodeDriver{Name: driver.Name, Allocatable: driver.Allocatable})
	}
	return kept
}

// trimDeployment keeps what says whether a new pod may start before the old one goes.
func trimDeployment(d *appsv1.Deployment) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name}, Spec: appsv1.DeploymentSpec{Strategy: d.Spec.Strategy}}
}
