//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"path"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
)

const (
	diskDriver = "disk.example.com"
	zoneKey    = corev1.LabelTopologyZone
	hostKey    = corev1.LabelHostname
)

// schedulerProfiles are those of the lab's kube-scheduler, beside its default one.
const schedulerProfiles = `
profiles:
- schedulerName: default-scheduler
- schedulerName: zonal
  pluginConfig:
  - name: PodTopologySpread
    args: {defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]}
`

// schedulerClasses are there for every case.
const schedulerClasses = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: shop}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: lab}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: sandbox, overhead: {podFixed: {cpu: 250m}},
 scheduling: {nodeSelector: {disk: ssd}, tolerations: [{key: dedicated, operator: Exists}]}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: patient}, value: 2000, preemptionPolicy: Never}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: -10}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: zonal, annotations: {storageclass.kubernetes.io/is-default-class: "true"}},
 provisioner: disk.example.com, volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: first-zone}, provisioner: disk.example.com, volumeBindingMode: WaitForFirstConsumer,
 allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [zone-0]}]}]}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}
`

// drawing draws the nodes and workloads of one case.
type drawing struct {
	*rand.Rand
	name  string
	zones int
	// features names what has been drawn.
	features sets.Set[string]
}

func among[T any](d *drawing, values ...T) T { return values[d.IntN(len(values))] }

// has draws whether to add a feature, which it does once in so many times.
func (d *drawing) has(feature string, onceIn int) bool {
	drawn := d.IntN(onceIn) == 0
	if drawn {
		d.features.Insert(feature)
	}
	return drawn
}

// fixedNode is a node with what it can attach and the disks that are local to it.
type fixedNode struct {
	*corev1.Node
	attachLimit, localDisks int
}

func (d *drawing) group(name string, size int) []fixedNode {
	cpus, attachLimit, localDisks := among(d, 2, 4, 4, 8), among(d, 2, 25, 25), among(d, 0, 0, 2)
	capacity := corev1.ResourceList{"cpu": resource.MustParse(fmt.Sprint(cpus)), "memory": resource.MustParse(fmt.Sprint(cpus*among(d, 2, 4), "Gi")), "pods": resource.MustParse(among(d, "110", "110", "110", "6"))}
	if d.IntN(3) == 0 {
		capacity["example.com/device"] = resource.MustParse("2")
	}
	own := map[string]string{kops.NodeLabelInstanceGroup: name, "disk": among(d, "ssd", "ssd", "hdd")}
	taints := among(d, nil, nil, nil, nil, []corev1.Taint{{Key: "dedicated", Effect: among(d, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule)}})
	firstZone := d.IntN(d.zones)
	return lo.Times(size, func(i int) fixedNode {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%s-%d", d.name, name, i)}, Spec: corev1.NodeSpec{Taints: taints},
			Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
		node.Labels = lo.Assign(own, map[string]string{hostKey: node.Name, zoneKey: fmt.Sprint("zone-", (firstZone+i)%d.zones)})
		return fixedNode{node, attachLimit, localDisks}
	})
}

// drawnWorkload is a ReplicaSet with the claim that it mounts, if any.
type drawnWorkload struct {
	*appsv1.ReplicaSet
	claim *corev1.PersistentVolumeClaim
}

// workload may refer to those before it, which are numbered from 0.
func (d *drawing) workload(number int) drawnWorkload {
	app := func(number int) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": fmt.Sprint("app-", number)}}
	}
	name := fmt.Sprint(d.name, "-app-", number)
	own := lo.Assign(app(number).MatchLabels, map[string]string{"tier": among(d, "front", "back"), "track": among(d, "blue", "green")})
	w := drawnWorkload{ReplicaSet: &appsv1.ReplicaSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "ReplicaSet"}, ObjectMeta: metav1.ObjectMeta{Namespace: among(d, "shop", "shop", "shop", "lab"), Name: name},
		Spec: appsv1.ReplicaSetSpec{Replicas: new(1 + d.Int32N(5)), Selector: app(number), Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: own}}},
	}}
	spec := &w.Spec.Template.Spec
	*spec = corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(0)), Affinity: &corev1.Affinity{}}
	d.containers(spec)
	d.nodeRules(spec)

	peers := func() (*metav1.LabelSelector, []string) {
		if d.has("matchLabelKeys", 4) {
			return &metav1.LabelSelector{MatchLabels: map[string]string{"tier": own["tier"]}}, []string{"track"}
		}
		return app(number), nil
	}
	for _, key := range []string{zoneKey, hostKey} {
		if d.has("spread by "+path.Base(key), 6) {
			c := corev1.TopologySpreadConstraint{TopologyKey: key, MaxSkew: among[int32](d, 1, 1, 2), WhenUnsatisfiable: corev1.DoNotSchedule}
			if c.LabelSelector, c.MatchLabelKeys = peers(); d.has("minDomains", 4) {
				c.MinDomains = new(2 + d.Int32N(3))
			} else if d.has("preferred spread", 6) {
				c.WhenUnsatisfiable = corev1.ScheduleAnyway
			}
			if d.has("inclusion policies", 4) {
				c.NodeAffinityPolicy, c.NodeTaintsPolicy = new(among(d, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)), new(corev1.NodeInclusionPolicyHonor)
			}
			spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, c)
		}
	}
	if d.has("default spread", 8) {
		spec.SchedulerName = "zonal"
	}
	other := func(key string) corev1.PodAffinityTerm {
		t := corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: app(d.IntN(number + 1))}
		if d.has("namespaceSelector", 3) {
			t.NamespaceSelector = among(d, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: map[string]string{"team": "shop"}})
		}
		return t
	}
	if d.has("anti-affinity", 5) {
		t := other(among(d, hostKey, hostKey, zoneKey))
		if d.IntN(3) > 0 {
			t.LabelSelector, t.MatchLabelKeys = peers()
		}
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{t}}
	}
	if d.has("affinity", 10) {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{other(among(d, hostKey, zoneKey, zoneKey))}}
	}
	if d.has("priority", 6) {
		spec.PriorityClassName = among(d, "high", "high", "patient", "low")
	}

	claim := corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: among(d, nil, new("zonal"), new("first-zone"), new("local")),
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
	}
	switch kind := lo.Ternary(fi.ValueOf(claim.StorageClassName) == "local", "local ", ""); {
	case d.has(kind+"ephemeral volume", 10):
		spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: claim}}}}}
	case d.has(kind+"volume", 8):
		w.Spec.Replicas = new(int32(1))
		w.claim = &corev1.PersistentVolumeClaim{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, ObjectMeta: w.ObjectMeta, Spec: claim}
		spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
	}
	return w
}

func (d *drawing) containers(spec *corev1.PodSpec) {
	amounts := func() corev1.ResourceList {
		return corev1.ResourceList{"cpu": resource.MustParse(among(d, "100m", "100m", "250m", "250m", "500m", "500m", "1", "2500m")), "memory": resource.MustParse(among(d, "128Mi", "256Mi", "512Mi", "1Gi", "3Gi"))}
	}
	port := func() []corev1.ContainerPort {
		return []corev1.ContainerPort{{ContainerPort: 8080, HostPort: among[int32](d, 80, 443), Protocol: among(d, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP)}}
	}
	main := corev1.Container{Name: "main", Image: "app"}
	switch {
	case d.has("pod-level resources", 8):
		spec.Resources = among(d, &corev1.ResourceRequirements{Requests: amounts()}, &corev1.ResourceRequirements{Limits: amounts()})
	case d.has("sidecar", 6):
		sidecar := corev1.Container{Name: "sidecar", Image: "app", RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Resources: corev1.ResourceRequirements{Requests: amounts()}}
		if d.has("sidecar's port", 3) {
			sidecar.Ports = port()
		}
		spec.InitContainers = []corev1.Container{sidecar, {Name: "init", Image: "app", Resources: corev1.ResourceRequirements{Limits: amounts()}}}
	case d.has("device", 12):
		main.Resources.Limits = corev1.ResourceList{"example.com/device": resource.MustParse("1")}
	default:
		main.Resources.Requests = amounts()
	}
	if spec.InitContainers == nil && d.has("host port", 12) {
		main.Ports = port()
	}
	spec.Containers = []corev1.Container{main}
}

func (d *drawing) nodeRules(spec *corev1.PodSpec) {
	if d.has("toleration", 2) {
		spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	}
	switch {
	case d.has("RuntimeClass", 10):
		spec.RuntimeClassName = new("sandbox")
	case d.has("nodeSelector", 10):
		spec.NodeSelector = map[string]string{"disk": "ssd"}
	case d.has("node affinity", 10):
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: lo.Times(1+d.IntN(2), func(int) corev1.NodeSelectorTerm {
			return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: zoneKey, Operator: among(d, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn), Values: []string{fmt.Sprint("zone-", d.IntN(d.zones))}},
			}}
		})}}
	}
}
