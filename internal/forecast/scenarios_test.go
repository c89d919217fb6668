package forecast_test

import (
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
)

// onStatic is a change to edge, on each of whose two nodes one pod runs.
func onStatic(cpu, podSpec string, edit func(*group)) func(*cluster) forecast.GroupChange {
	return func(c *cluster) forecast.GroupChange {
		c.add(general, "")
		c.run("web", cpu, podSpec, c.add(edge, "c5.large", zoneA, zoneB)...)
		return c.replace(edge.with(edit))
	}
}

func same(*group) {}

func deleted(name string) forecast.GroupChange {
	return forecast.GroupChange{Name: name, Deleted: true}
}

type scenario struct {
	name                   string
	unschedulable, unknown int
	build                  func(*cluster) forecast.GroupChange
}

var scenarios = []scenario{
	{"the same again", 0, 0, onStatic("1", spec(onEdge, oneAHost), same)},
	{"a new taint", 2, 0, onStatic("1", spec(onEdge), func(g *group) { g.taint = "team:NoSchedule" })},
	{"a new taint, with another group to go to", 0, 0, onStatic("1", "{}", func(g *group) { g.taint = "team:NoSchedule" })},
	{"a taint that is only a preference", 0, 0, onStatic("1", spec(onEdge), func(g *group) { g.taint = "team:PreferNoSchedule" })},
	{"a dropped label", 2, 0, onStatic("1", spec(onEdge), func(g *group) { g.label = "" })},
	{"a second term of node affinity", 0, 0, onStatic("1", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
		{matchExpressions: [{key: tier, operator: In, values: [edge]}]}, {matchExpressions: [{key: tier, operator: In, values: [front]}]}]}}}`, func(g *group) { g.label = "front" })},
	{"pods tied to a node by name", 2, 0, onStatic("1", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
		{matchFields: [{key: metadata.name, operator: In, values: [edge-1]}]}]}}}`, same)},
	{"a selector that Karpenter launches nothing for", 2, 0, onStatic("1", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
		{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [x]}]}]}}}`, func(g *group) { g.taint = "team:NoSchedule" })},
	{"more reserved for the system", 2, 0, onStatic("1500m", spec(onEdge), func(g *group) { g.class = `kubelet: {kubeReserved: {cpu: 500m}}` })},
	{"fewer pods a node", 2, 0, onStatic("1", spec(onEdge), func(g *group) { g.class = `kubelet: {maxPods: 1}` })},
	{"a type that is not on sale", 2, 0, onStatic("1", spec(onEdge), func(g *group) { g.types = []string{"c9.large"} })},
	{"spot", 0, 0, onStatic("1", spec(onEdge), func(g *group) { g.spot, g.types = true, []string{"c5.large", "m5.large"} })},
	{"one zone for pods that want one each", 1, 0, onStatic("1", spec(onEdge, oneAZone), func(g *group) { g.zones = []string{zoneA} })},
	{"zones that the cloud chooses", 0, 2, onStatic("1", spec(onEdge, oneAZone), same)},
	{"a spread over the one zone that the pods can use", 0, 0, onStatic("1", spec(onEdge, overZones), func(g *group) { g.zones = []string{zoneA} })},
	{"dynamic resource claims", 0, 2, onStatic("1", `resourceClaims: [{name: gpu}]`, same)},
	{"a smaller type", 2, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "3", spec(onEdge), c.add(edge.with(func(g *group) { g.types = nil }), "c5.xlarge", zoneA, zoneB)...)
		return c.replace(edge)
	}},
	{"fewer replicas, with anti-affinity", 1, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "100m", spec(oneAHost), c.add(edge, "c5.large", zoneA, zoneB)...)
		return forecast.GroupChange{Name: "edge", Objects: edge.with(func(g *group) { g.replicas = 1 }).objects(c.t)}
	}},
	{"a host port", 1, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "0", `containers: [{name: c, ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]}]`, c.add(edge, "c5.large", zoneA, zoneB)...)
		return c.replace(edge.with(func(g *group) { g.replicas = 1 }))
	}},
	{"room only for a tight packing", 0, 1, func(c *cluster) forecast.GroupChange {
		nodes := c.add(edge.with(func(g *group) { g.name = "old" }), "c5.large", zoneA)
		c.add(edge, "c5.large", zoneA, zoneB)
		c.run("small", "100m", "{}", nodes[0], nodes[0])
		c.run("large", "1850m", "{}", nodes[0])
		return deleted("old")
	}},
	{"full nodes, replaced by the same", 0, 1, func(c *cluster) forecast.GroupChange {
		// Largest first, these do not fit on two nodes.
		nodes := c.add(edge, "c5.large", zoneA, zoneB)
		c.run("large", "800m", "{}", nodes...)
		c.run("medium", "600m", "{}", nodes...)
		c.run("small", "500m", "{}", nodes...)
		c.run("web", "0", spec(oneAZone), nodes[0])
		return c.replace(edge)
	}},
	{"static pods on the new nodes", 2, 0, func(c *cluster) forecast.GroupChange { return withKubeProxy(c, "") }},
	{"static pods that the class has reserved for", 0, 0, func(c *cluster) forecast.GroupChange { return withKubeProxy(c, "2") }},
	{"a static pod's place under maxPods", 2, 0, func(c *cluster) forecast.GroupChange {
		change := withKubeProxy(c, "2")
		decode(c.t, &change.Objects[0].Object, `spec: {amiFamily: Custom, subnetSelectorTerms: [{id: subnet-a}], kubelet: {maxPods: 2, kubeReserved: {cpu: 100m}}}`)
		return change
	}},
	{"a DaemonSet that the new taint keeps off", 0, 0, func(c *cluster) forecast.GroupChange {
		c.daemonSet("proxy", spec(onEdge, "containers: [{name: c}]"))
		c.add(edge, "c5.large", zoneA, zoneB)
		return c.replace(edge.with(func(g *group) { g.taint = "team:NoSchedule" }))
	}},
	{"a pod that is pending already", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("huge", "64", "{}", nil)
		c.run("web", "1", spec(onEdge, oneAHost), nil)
		return onStatic("1", spec(onEdge, oneAHost), same)(c)
	}},
	{"a label that something else put on the node", 0, 1, func(c *cluster) forecast.GroupChange {
		node := c.add(edge, "c5.large", zoneA, zoneB)[0]
		node.Labels["feature.node.kubernetes.io/avx"] = "true"
		c.run("web", "1", `nodeSelector: {feature.node.kubernetes.io/avx: "true"}`, node)
		return c.replace(edge)
	}},
	{"pods that no drain brings back or evicts", 0, 0, func(c *cluster) forecast.GroupChange {
		nodes := c.add(edge, "c5.large", zoneA, zoneB)
		c.run("debug", "100m", "{}", nodes[0])[0].OwnerReferences = nil
		c.run("batch", "100m", "{}", nodes[0])[0].Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
		c.run("web", "100m", "{}", nodes...)
		c.run("api", "100m", "{}", nodes...)
		c.run("cache", "100m", "{}", nodes...)
		c.budget("all", "web", 2, 2)
		c.budget("one", "api", 1, 2)
		c.budget("two", "api", 1, 2)
		c.budget("fine", "cache", 1, 2)
		return c.replace(edge)
	}},

	{"a dynamic group, node by node", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1500m", spec(overZones), c.add(general, "m5.large", zoneA, zoneB, zoneA, zoneB)...)
		return c.replace(general)
	}},
	{"a limit on nodes", 1, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1500m", "{}", c.add(general, "m5.large", zoneA, zoneB, zoneA)...)
		return c.replace(general.with(func(g *group) { g.types, g.maxNodes = small, 2 }))
	}},
	{"a limit on CPU that small nodes keep to", 0, 0, func(c *cluster) forecast.GroupChange {
		c.add(general.with(func(g *group) { g.limit = "8" }), "")
		c.run("web", "1", spec(oneAHost), c.add(edge, "c5.large", zoneA, zoneB, zoneA)...)
		return deleted("edge")
	}},
	{"nodes that the pods cannot use still count against a limit", 1, 0, func(c *cluster) forecast.GroupChange {
		c.add(general.with(func(g *group) { g.types, g.maxNodes = small, 2 }), "c5.large", zoneA)[0].Spec.Unschedulable = true
		c.run("web", "1500m", "{}", c.add(edge, "c5.large", zoneA, zoneB)...)
		return deleted("edge")
	}},
	{"a floor group bursts", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1500m", spec(onEdge), c.add(edge, "c5.large", zoneA, zoneB)...)
		return forecast.GroupChange{Name: "edge", Objects: c.floor(edge.with(func(g *group) { g.replicas = 1 }))}
	}},
	{"a floor group's drift bursts for pods that would rather be apart", 0, 0, ratherApart(false)},
	{"a floor group's rolling update does not", 0, 0, ratherApart(true)},
	{"a rolling update gives each node of a dynamic group a replacement", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "100m", "{}", c.add(general, "m5.large", zoneA, zoneB)...)
		change := c.replace(general)
		change.Rolled = true
		return change
	}},
	{"more pods than one batch, and room for a few", 588, 12, func(c *cluster) forecast.GroupChange {
		nodes := slices.Repeat(c.add(general, "c5.2xlarge", slices.Repeat([]string{zoneA}, 30)...), 10)
		c.run("web", "310m", "{}", nodes...)
		c.run("api", "300m", "{}", nodes...)
		return c.replace(general.with(func(g *group) { g.types, g.maxNodes = small, 2 }))
	}},
	{"more pods than one batch, of which only some are too large", 30, 0, func(c *cluster) forecast.GroupChange {
		nodes := c.add(general, "c5.2xlarge", slices.Repeat([]string{zoneA, zoneB}, 15)...)
		c.run("large", "3", "{}", nodes...)
		c.run("web", "100m", spec(overZones), slices.Repeat(nodes, 20)...)
		return c.replace(general.with(func(g *group) { g.types = small }))
	}},
	{"a preference for zones, which a static pool's new node may not meet", 0, 0, onStatic("100m", spec(strings.NewReplacer("DoNotSchedule", "ScheduleAnyway").Replace(overZones)), same)},
	{"a GPU", 1, 0, func(c *cluster) forecast.GroupChange {
		c.run("train", "1", `containers: [{name: c, resources: {requests: {nvidia.com/gpu: 1}}}]`, c.add(general, "g4dn.xlarge", zoneA)...)
		return c.replace(general.with(func(g *group) { g.types = []string{"c5.xlarge"} }))
	}},
	{"a GPU, kept", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("train", "1", `containers: [{name: c, resources: {requests: {nvidia.com/gpu: 1}}}]`, c.add(general, "g4dn.xlarge", zoneA)...)
		return c.replace(general)
	}},
	{"a volume in a dropped zone", 1, 0, func(c *cluster) forecast.GroupChange {
		for i, pod := range c.run("db", "1500m", "{}", c.add(general, "c5.large", zoneA, zoneB)...) {
			c.mount(pod, "topology.ebs.csi.aws.com/zone", []string{zoneA, zoneB}[i])
		}
		return c.replace(general.with(func(g *group) { g.zones = []string{zoneA} }))
	}},
	{"a local volume", 1, 0, func(c *cluster) forecast.GroupChange {
		pod := c.run("db", "1", "{}", c.add(general, "c5.large", zoneA)...)[0]
		c.mount(pod, corev1.LabelHostname, pod.Spec.NodeName)
		return c.replace(general)
	}},
	{"a limit on attached volumes", 1, 0, func(c *cluster) forecast.GroupChange {
		one := edge.with(func(g *group) { g.zones = []string{zoneA} })
		for _, pod := range c.run("db", "100m", "{}", c.add(one, "c5.large", zoneA, zoneA)...) {
			c.mount(pod, corev1.LabelTopologyZone, zoneA)
			c.CSINodes = append(c.CSINodes, decode(c.t, &storagev1.CSINode{}, `{metadata: {name: `+pod.Spec.NodeName+`}, spec: {drivers: [{name: disks, nodeID: "", allocatable: {count: 1}}]}}`))
		}
		return c.replace(one.with(func(g *group) { g.replicas = 1 }))
	}},
	{"volumes that could not be read", 0, 1, func(c *cluster) forecast.GroupChange {
		c.mount(c.run("db", "1", "{}", c.add(general, "c5.large", zoneA)...)[0], corev1.LabelTopologyZone, zoneA)
		c.Volumes, c.Unread[forecast.PartVolumes] = nil, "listing persistentvolumes: forbidden"
		return c.replace(general)
	}},
	{"instance types that could not be read", 1, 1, func(c *cluster) forecast.GroupChange {
		nodes := c.add(edge, "c5.large", zoneA, zoneB)
		c.run("web", "1", spec(onEdge), nodes[0])
		c.run("api", "1", `tolerations: [{operator: Exists, key: team}]`, nodes[1])
		c.Catalog, c.Unread[forecast.PartCatalog] = nil, "it takes ec2:DescribeInstanceTypes"
		return c.replace(edge.with(func(g *group) { g.taint = "team:NoSchedule" }))
	}},
	{"prices that could not be read", 0, 0, func(c *cluster) forecast.GroupChange {
		for i := range c.Catalog.Types {
			c.Catalog.Types[i].OnDemand = 0
		}
		c.Catalog.Prices.Missing = []string{"The AWS price list was not read (it takes pricing:GetProducts): AWS answered AccessDeniedException."}
		return onStatic("1", spec(onEdge), same)(c)
	}},

	{"a deleted group, with nowhere to go", 2, 0, func(c *cluster) forecast.GroupChange {
		onStatic("1", spec(onEdge), same)(c)
		return deleted("edge")
	}},
	{"a deleted group, with an ordinary group as room", 1, 0, func(c *cluster) forecast.GroupChange {
		c.ordinary("nodes", "m5.large", zoneA)
		c.run("web", "1500m", "{}", c.add(edge, "c5.large", zoneA, zoneB)...)
		return deleted("edge")
	}},
	{"the same, with the cluster autoscaler", 0, 1, func(c *cluster) forecast.GroupChange {
		c.ordinary("nodes", "m5.large", zoneA)
		c.run("web", "1500m", "{}", c.add(edge, "c5.large", zoneA, zoneB)...)
		c.ClusterAutoscaler = true
		return deleted("edge")
	}},
	{"nodes that are no room: cordoned, not ready, being drained, or hostile", 1, 0, func(c *cluster) forecast.GroupChange {
		c.ordinary("nodes", "m5.large", zoneA).Spec.Unschedulable = true
		c.ordinary("nodes", "m5.large", zoneA).Status.Conditions = nil
		c.ordinary("nodes", "m5.large", zoneA).Spec.Taints = []corev1.Taint{karpv1.DisruptedNoScheduleTaint}
		c.run("loner", "100m", spec(oneAHost), c.ordinary("nodes", "m5.large", zoneA))
		c.run("web", "100m", `tolerations: [{key: karpenter.sh/disrupted, operator: Exists}]`, c.add(edge, "c5.large", zoneA)...)
		return deleted("edge")
	}},
	{"a node that has not finished joining", 0, 1, func(c *cluster) forecast.GroupChange {
		delete(c.add(edge.with(func(g *group) { g.name = "new" }), "c5.large", zoneA)[0].Labels, karpv1.NodeInitializedLabelKey)
		c.run("web", "1", "{}", c.add(edge, "c5.large", zoneA)...)
		return deleted("edge")
	}},
	{"a pool that is not ready", 0, 2, func(c *cluster) forecast.GroupChange {
		onStatic("1", "{}", same)(c)
		c.NodePools[0].Status.Conditions = []status.Condition{{Type: status.ConditionReady, Status: metav1.ConditionFalse}}
		return deleted("edge")
	}},
	{"one instance", 0, 0, func(c *cluster) forecast.GroupChange {
		onStatic("1500m", spec(onEdge), same)(c)
		return forecast.GroupChange{Name: "edge", Nodes: []string{"i-edge-1"}}
	}},
	{"a migration from an ordinary group", 0, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1500m", "{}", c.ordinary("nodes", "m5.large", zoneA), c.ordinary("nodes", "m5.large", zoneB))
		return forecast.GroupChange{Name: "nodes", Deleted: true, Objects: edge.objects(c.t)}
	}},
	{"a migration to an ordinary group that is too small", 1, 0, func(c *cluster) forecast.GroupChange {
		c.run("web", "1500m", "{}", c.add(general, "m5.large", zoneA, zoneB)...)
		return forecast.GroupChange{Name: "general", Deleted: true, Ordinary: &kops.InstanceGroup{
			ObjectMeta: metav1.ObjectMeta{Name: "nodes"}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode, MachineType: "m5.large", MinSize: new(int32(1))},
		}}
	}},
	{"an ordinary group with a smaller type", 1, 0, func(c *cluster) forecast.GroupChange {
		nodes := []*corev1.Node{c.ordinary("nodes", "c5.xlarge", zoneA), c.ordinary("nodes", "c5.xlarge", zoneB)}
		c.run("web", "3", "{}", nodes[0])
		c.run("api", "1", "{}", nodes[1])
		return forecast.GroupChange{Name: "nodes", AllNodes: true, Ordinary: &kops.InstanceGroup{
			ObjectMeta: metav1.ObjectMeta{Name: "nodes"}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode, MachineType: "c5.large"},
		}}
	}},
}

// floor returns a static group's objects, with a burst pool.
func (c *cluster) floor(g group) []*unstructured.Unstructured {
	burst := g.with(func(g *group) { g.replicas, g.maxNodes = 0, 3 }).objects(c.t)[1]
	burst.SetName(g.name + api.BurstSuffix)
	burst.SetLabels(map[string]string{api.GroupLabel: g.name})
	return append(g.objects(c.t), burst)
}

// ratherApart replaces a floor group's only node, whose three pods prefer a node each.
func ratherApart(rolled bool) func(*cluster) forecast.GroupChange {
	return func(c *cluster) forecast.GroupChange {
		one := edge.with(func(g *group) { g.replicas = 1 })
		preference := strings.NewReplacer("DoNotSchedule", "ScheduleAnyway", corev1.LabelTopologyZone, corev1.LabelHostname).Replace(overZones)
		c.run("web", "100m", spec(onEdge, preference), slices.Repeat(c.add(one, "c5.large", zoneA), 3)...)
		return forecast.GroupChange{Name: "edge", Objects: c.floor(one), AllNodes: true, Rolled: rolled}
	}
}

// withKubeProxy shrinks nodes until the pods fit only if kube-proxy is forgotten, or counted once where the class has it.
func withKubeProxy(c *cluster, rendering string) forecast.GroupChange {
	nodes := c.add(edge, "c5.xlarge", zoneA, zoneB)
	for _, pod := range c.run("kube-proxy", "100m", "{}", nodes...) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: pod.Spec.NodeName, Controller: new(true)}}
	}
	pods := c.run("web", "1850m", spec(onEdge), nodes...)
	if rendering == "" {
		return c.replace(edge)
	}
	for _, pod := range pods {
		pod.Spec.Containers[0].Resources.Requests["cpu"] = resource.MustParse("1750m")
	}
	change := c.replace(edge.with(func(g *group) { g.class = `kubelet: {kubeReserved: {cpu: 100m}}` }))
	change.Objects[0].SetAnnotations(map[string]string{api.RenderingAnnotation: rendering})
	return change
}
