package forecast

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

const (
	snapshotKind = "KopsKarpenterSnapshot"
	// snapshotVersion rises when a reader of the last one would misjudge the file.
	snapshotVersion = 1
)

// The parts that a snapshot can do without, as keys of Unread.
const (
	PartCatalog     = "instanceTypes"
	PartVolumes     = "volumes"
	PartBudgets     = "podDisruptionBudgets"
	PartNamespaces  = "namespaces"
	PartDeployments = "deployments"
)

// Header says what a file is.
type Header struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
}

// Snapshot is a cluster at one time. Its objects hold only the fields that scheduling reads.
type Snapshot struct {
	Header
	Cluster string               `json:"cluster"`
	Cloud   kops.CloudProviderID `json:"cloud"`
	Time    time.Time            `json:"time"`
	// Settings holds those of Karpenter's controller that bear on scheduling, by the names of their flags.
	Settings map[string]string `json:"settings,omitempty"`
	// ClusterAutoscaler says that ordinary groups may grow.
	ClusterAutoscaler bool `json:"clusterAutoscaler,omitempty"`
	// OrdinaryNodes holds the group of each node that the cloud launched. Where it does not, the node's label has to do.
	OrdinaryNodes map[string]string `json:"ordinaryNodes,omitempty"`
	// Unread says, for each part that is missing, why it could not be read.
	Unread map[string]string `json:"unread,omitempty"`

	NodeClasses    []*cloud.NodeClass              `json:"nodeClasses"`
	NodePools      []*karpv1.NodePool              `json:"nodePools"`
	NodeClaims     []*karpv1.NodeClaim             `json:"nodeClaims"`
	Nodes          []*corev1.Node                  `json:"nodes"`
	Pods           []*corev1.Pod                   `json:"pods"`
	DaemonSets     []*appsv1.DaemonSet             `json:"daemonSets"`
	Deployments    []*appsv1.Deployment            `json:"deployments,omitempty"`
	Budgets        []*policyv1.PodDisruptionBudget `json:"podDisruptionBudgets"`
	Namespaces     []*corev1.Namespace             `json:"namespaces"`
	VolumeClaims   []*corev1.PersistentVolumeClaim `json:"persistentVolumeClaims"`
	Volumes        []*corev1.PersistentVolume      `json:"persistentVolumes"`
	StorageClasses []*storagev1.StorageClass       `json:"storageClasses"`
	CSINodes       []*storagev1.CSINode            `json:"csiNodes"`
	Catalog        *cloud.InstanceCatalog          `json:"catalog,omitempty"`
}

// Write writes the snapshot as JSON.
func (s *Snapshot) Write(w io.Writer) error {
	s.Header = Header{Kind: snapshotKind, Version: snapshotVersion}
	return json.NewEncoder(w).Encode(s)
}

// ReadSnapshot reads what Write wrote.
func ReadSnapshot(r io.Reader) (*Snapshot, error) {
	const remedy = `Make one with "kops-karpenter snapshot"`
	tooLarge := fmt.Errorf("it is larger than the limit of %d MiB", maxSnapshotSize>>20)
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxSnapshotSize {
			return nil, tooLarge
		}
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSnapshotSize+1))
	if err != nil || len(data) > maxSnapshotSize {
		return nil, cmp.Or(err, tooLarge)
	}
	var header Header
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return nil, fmt.Errorf("it is damaged, or is not a snapshot (%w). %s", err, remedy)
	case header.Kind != snapshotKind || header.Version < 1:
		return nil, errors.New("it is not a snapshot. " + remedy)
	case header.Version > snapshotVersion:
		return nil, fmt.Errorf("it is a snapshot of version %d, and this kops-karpenter reads version %d. Use the newer release that wrote it", header.Version, snapshotVersion)
	}
	s := &Snapshot{}
	if err = json.Unmarshal(data, s); err == nil {
		err = s.check()
	}
	if err != nil {
		return nil, fmt.Errorf("the snapshot is damaged (%w). %s", err, remedy)
	}
	return s, nil
}

// check finds what no cluster could have given.
func (s *Snapshot) check() error {
	switch {
	case s.Cluster == "" || s.Cloud == "" || s.Time.IsZero():
		return errors.New("it lacks its cluster, cloud or time")
	case s.Nodes == nil || s.Pods == nil || s.NodePools == nil || s.NodeClaims == nil || s.DaemonSets == nil:
		return errors.New("it lacks its nodes, pods, NodePools, NodeClaims or DaemonSets")
	case s.Catalog == nil && s.Unread[PartCatalog] == "":
		return errors.New("it lacks its instance types")
	case slices.Contains(s.NodeClasses, nil) || slices.Contains(s.NodePools, nil) || slices.Contains(s.NodeClaims, nil) ||
		slices.Contains(s.Nodes, nil) || slices.Contains(s.Pods, nil) || slices.Contains(s.DaemonSets, nil) ||
		slices.Contains(s.Budgets, nil) || slices.Contains(s.Namespaces, nil) || slices.Contains(s.VolumeClaims, nil) ||
		slices.Contains(s.Volumes, nil) || slices.Contains(s.StorageClasses, nil) || slices.Contains(s.CSINodes, nil):
		return errors.New("an object is null")
	}
	for _, pool := range s.NodePools {
		if pool.Spec.Template.Spec.NodeClassRef == nil {
			return fmt.Errorf("NodePool %s has no NodeClass", pool.Name)
		}
	}
	seen := map[types.UID]bool{"": true}
	for _, pod := range s.Pods {
		if seen[pod.UID] {
			return fmt.Errorf("pod %s/%s has no UID of its own", pod.Namespace, pod.Name)
		}
		seen[pod.UID] = true
	}
	return nil
}

// Each function here names the fields to keep, so that a field that Kubernetes adds stays out.

func trimMeta(m *metav1.ObjectMeta) metav1.ObjectMeta {
	kept := metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, Labels: m.Labels, OwnerReferences: m.OwnerReferences,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
	}
	for key, value := range m.Annotations {
		isHash := strings.HasPrefix(key, "karpenter.") && (strings.HasSuffix(key, "-hash") || strings.HasSuffix(key, "-hash-version"))
		if isHash || key == karpv1.DoNotDisruptAnnotationKey || key == corev1.PodDeletionCost || key == api.PausedAnnotation || key == api.RolloutAnnotation || key == volume.AnnBindCompleted {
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
		Priority: spec.Priority, Overhead: spec.Overhead, Resources: spec.Resources, ResourceClaims: spec.ResourceClaims,
		InitContainers: trimContainers(spec.InitContainers, spec.HostNetwork), Containers: trimContainers(spec.Containers, spec.HostNetwork),
	}
	for _, v := range spec.Volumes {
		source := corev1.VolumeSource{PersistentVolumeClaim: v.PersistentVolumeClaim}
		if v.Ephemeral != nil {
			source.Ephemeral = &corev1.EphemeralVolumeSource{}
		} else if v.PersistentVolumeClaim == nil {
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

// ReadNodeClass returns what scheduling needs of a NodeClass, as cloud.Forecasts describes.
func ReadNodeClass(driver cloud.Forecasts, object *unstructured.Unstructured, cluster *kops.Cluster, running *cloud.NodeClass) (*cloud.NodeClass, error) {
	class, err := driver.ReadNodeClass(object, cluster, running)
	if err == nil {
		// Stock kOps, groups that are rendered as it would, and v0.1 leave static pods out.
		_, unnumbered := strconv.Atoi(api.RenderingOf(object))
		class.ReservesStaticPods = unnumbered == nil
	}
	return class, err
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
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: claim.Spec.VolumeName, StorageClassName: claim.Spec.StorageClassName, AccessModes: claim.Spec.AccessModes},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: claim.Status.Phase},
	}
}

// trimVolume does not say that a volume is local. Karpenter would then forget its host, and take its pod for movable.
func trimVolume(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	kept := &corev1.PersistentVolume{ObjectMeta: trimMeta(&pv.ObjectMeta), Spec: corev1.PersistentVolumeSpec{NodeAffinity: pv.Spec.NodeAffinity}}
	if pv.Spec.CSI != nil {
		kept.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: pv.Spec.CSI.Driver}
	}
	return kept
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

// maxSnapshotSize leaves room for the largest cluster that Kubernetes supports.
const maxSnapshotSize = 512 << 20
