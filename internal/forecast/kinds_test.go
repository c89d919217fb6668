package forecast_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

const (
	overHosts   = `topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]`
	ebsZone     = "topology.ebs.csi.aws.com/zone"
	needsDevice = `containers: [{name: c, resources: {requests: {cpu: 100m, %s: 1}}}]`
)

func pinnedTo(node string) string {
	return `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [` + node + `]}]}]}}}`
}

// onDynamic is a change to general, on whose one node a pod runs.
func onDynamic(cpu, podSpec string, prepare func(*cluster, *corev1.Node, *corev1.Pod), edit func(*group)) func(*cluster) forecast.GroupChange {
	return func(c *cluster) forecast.GroupChange {
		node := c.add(general, "c5.xlarge", zoneA)[0]
		prepare(c, node, c.run("web", cpu, podSpec, node)[0])
		return c.replace(general.with(edit))
	}
}

func asItIs(*cluster, *corev1.Node, *corev1.Pod) {}

func offer(node *corev1.Node, name corev1.ResourceName, amount string) {
	node.Status.Allocatable = lo.Assign(node.Status.Allocatable, corev1.ResourceList{name: resource.MustParse(amount)})
}

func (c *cluster) storageClass(text string) {
	c.StorageClasses = append(c.StorageClasses, decode(c.t, &storagev1.StorageClass{VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}, text))
}

// buffer keeps room for that many pods.
func (c *cluster) buffer(cpu string, pods int) {
	for _, pod := range c.run("spare", cpu, "{}", make([]*corev1.Node, pods)...) {
		pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name = "CapacityBuffer", "spare"
		c.Pods, c.BufferedPods = c.Pods[:len(c.Pods)-1], append(c.BufferedPods, pod)
	}
}

// kinds are the ways in which kube-scheduler, or a pod's next node, differ from what Karpenter's scheduler takes them for.
var kinds = []scenario{
	{"a spread over hosts that each have two", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "100m", spec(onEdge, overHosts), slices.Repeat(c.add(edge, "c5.large", zoneA, zoneB), 2)...)
		return c.replace(edge)
	}},
	{"the scheduler's default spread, and a zone with only tainted nodes", 3, 0, func(c *cluster) forecast.GroupChange {
		c.Profiles = map[string]forecast.Profile{corev1.DefaultSchedulerName: {DefaultSpread: decode(c.t, &corev1.PodSpec{}, overZones).TopologySpreadConstraints}}
		c.add(edge.with(func(g *group) { g.taint = "edge:NoSchedule" }), "c5.large", zoneA, zoneB)
		c.run("web", "100m", "{}", slices.Repeat(c.add(general, "c5.large", zoneA, zoneB), 2)...)
		return c.replace(general.with(func(g *group) { g.zones = []string{zoneA} }))
	}},
	{"a scheduler with an extender", 0, 1, onDynamic("1", "{}", func(c *cluster, _ *corev1.Node, _ *corev1.Pod) {
		c.Profiles = map[string]forecast.Profile{corev1.DefaultSchedulerName: {Unknown: "an extender"}}
	}, same)},
	{"a sidecar's host port", 1, 0, onStatic("1m", spec(onEdge, `initContainers: [{name: s, restartPolicy: Always, ports: [{containerPort: 1, hostPort: 443, protocol: TCP}]}]`), func(g *group) { g.replicas = 1 })},
	{"a selector on the storage driver's zone", 0, 0, onDynamic("1", `nodeSelector: {`+ebsZone+`: `+zoneA+`}`, asItIs, same)},
	{"an ephemeral volume in a dropped zone", 0, 0, onDynamic("1", "{}", func(c *cluster, _ *corev1.Node, pod *corev1.Pod) {
		c.mount(pod, ebsZone, zoneA)
		c.storageClass(`{metadata: {name: disks}, provisioner: disks}`)
		c.VolumeClaims[0].Name, c.VolumeClaims[0].Spec.StorageClassName = pod.Name+"-data", new("disks")
		pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
	}, func(g *group) { g.zones = []string{zoneB} })},
	{"volumes of the driver that was built into Kubernetes", 1, 0, func(c *cluster) forecast.GroupChange {
		one := edge.with(func(g *group) { g.zones = []string{zoneA} })
		for i, pod := range c.run("db", "100m", "{}", c.add(one, "c5.large", zoneA, zoneA)...) {
			c.mount(pod, corev1.LabelTopologyZone, zoneA)
			c.Volumes[i].Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{}}
			c.CSINodes = append(c.CSINodes, decode(c.t, &storagev1.CSINode{}, `{metadata: {name: `+pod.Spec.NodeName+`}, spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 1}}]}}`))
		}
		c.Volumes = must(forecast.Gather(c.t.Context(), c.serve().Fleet)).Volumes
		return c.replace(one.with(func(g *group) { g.replicas = 1 }))
	}},
	{"a node with room that can attach no more", 0, 0, func(c *cluster) forecast.GroupChange {
		nodes := c.add(general, "c5.xlarge", zoneA, zoneA)
		for i, pod := range c.run("db", "100m", "{}", nodes...) {
			c.mount(pod, corev1.LabelTopologyZone, zoneA)
			c.Volumes[i].Spec.CSI.VolumeHandle = pod.Name
			c.CSINodes = append(c.CSINodes, decode(c.t, &storagev1.CSINode{}, `{metadata: {name: `+pod.Spec.NodeName+`}, spec: {drivers: [{name: disks, allocatable: {count: 1}}]}}`))
		}
		return forecast.GroupChange{Name: "general", Nodes: []string{nodes[0].Name}, Rolled: true, DrainsFirst: true}
	}},
	{"pods that wait already, and the only group that suits the others", 2, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1500m", spec(onEdge), append(c.add(edge, "c5.large", zoneA, zoneB), nil, nil)...)
		return deleted("edge")
	}},
	{"a pod a zone, and one more that waits", 0, 0, func(c *cluster) forecast.GroupChange {
		two := general.with(func(g *group) { g.zones = []string{zoneA, zoneB} })
		nodes := c.add(two, "c5.large", zoneA, zoneB)
		c.run("web", "1", spec(oneAZone), append(nodes, nil)...)
		return forecast.GroupChange{Name: "general", Nodes: []string{nodes[0].Name}, Rolled: true, DrainsFirst: true}
	}},
	{"a DaemonSet that follows a label which a node gets later", 1, 0, onDynamic("1500m", "{}", func(c *cluster, node *corev1.Node, _ *corev1.Pod) {
		node.Labels["feature.example.com/bpf"] = "true"
		c.daemonSet("tracer", `{nodeSelector: {feature.example.com/bpf: "true"}, containers: [{name: c, resources: {requests: {cpu: 1}}}]}`)
	}, func(g *group) { g.types = small })},
	{"a pod that selects such a label", 0, 1, onDynamic("1", `nodeSelector: {feature.example.com/bpf: "true"}`, func(_ *cluster, node *corev1.Node, _ *corev1.Pod) {
		node.Labels["feature.example.com/bpf"] = "true"
	}, same)},
	{"a resource that a node gets later", 0, 1, onDynamic("0", fmt.Sprintf(needsDevice, "example.com/fuse"), func(_ *cluster, node *corev1.Node, _ *corev1.Pod) {
		offer(node, "example.com/fuse", "20")
	}, same)},
	{"a GPU in slices", 0, 2, func(c *cluster) forecast.GroupChange {
		gpu := edge.with(func(g *group) { g.types, g.replicas = []string{"g4dn.xlarge"}, 1 })
		node := c.add(gpu, "g4dn.xlarge", zoneA)[0]
		offer(node, "nvidia.com/gpu", "4")
		c.run("infer", "0", fmt.Sprintf(needsDevice, "nvidia.com/gpu"), node, node, node)
		return c.replace(gpu)
	}},
	{"an operator's pod on each node, which takes room on the next", 1, 0, onDynamic("1500m", "{}", func(c *cluster, node *corev1.Node, _ *corev1.Pod) {
		c.run("agent", "1", pinnedTo(node.Name), node)[0].OwnerReferences[0] = metav1.OwnerReference{APIVersion: "apps.example.com/v1", Kind: "DaemonSet", Name: "agent", UID: "agent", Controller: new(true)}
	}, func(g *group) { g.types = small })},
	{"a template that names its node", 1, 0, onDynamic("1", "{}", func(_ *cluster, _ *corev1.Node, pod *corev1.Pod) {
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
		*pod = *forecast.TrimPod(pod)
	}, same)},
	{"a pod that preempts another", 1, 0, func(c *cluster) forecast.GroupChange {
		c.run("batch", "1500m", "{}", c.ordinary("nodes", "m5.large", zoneA))
		c.run("web", "1", "priority: 1000", c.add(edge, "c5.large", zoneA)...)
		return deleted("edge")
	}},
	{"do-not-disrupt for a time", 0, 0, onDynamic("1", "{}", func(_ *cluster, _ *corev1.Node, pod *corev1.Pod) {
		pod.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "8h"}
	}, same)},
	{"do-not-disrupt under a grace period", 0, 0, onDynamic("1", "{}", func(c *cluster, _ *corev1.Node, pod *corev1.Pod) {
		pod.Annotations, c.NodeClaims[0].Spec.TerminationGracePeriod = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}, &metav1.Duration{Duration: 10 * time.Minute}
	}, same)},
	{"a CapacityBuffer", 0, 0, onDynamic("1", "{}", func(c *cluster, _ *corev1.Node, _ *corev1.Pod) { c.buffer("1500m", 1) }, same)},
	{"a command that drains first", 0, 0, func(c *cluster) forecast.GroupChange {
		nodes := c.add(general, "c5.large", zoneA, zoneA)
		c.run("web", "100m", "{}", nodes...)
		return forecast.GroupChange{Name: "general", Nodes: []string{nodes[0].Name}, Rolled: true, DrainsFirst: true}
	}},
	{"a pool that now allows spot", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1", "{}", c.add(general, "c5.large", zoneA, zoneB)...)
		return forecast.GroupChange{Name: "general", Objects: general.with(func(g *group) { g.spot = true }).objects(c.t), Widens: true}
	}},
	{"many full nodes at their limit, replaced by the same", 0, 0, func(c *cluster) forecast.GroupChange {
		full := general.with(func(g *group) { g.types, g.maxNodes = small, 60 })
		nodes := c.add(full, "c5.large", slices.Repeat([]string{zoneA, zoneB}, 30)...)
		for _, cpu := range []string{"800m", "600m", "500m"} {
			c.run("app"+cpu, cpu, "{}", nodes...)
		}
		return c.replace(full)
	}},
}
